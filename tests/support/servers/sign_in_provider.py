"""A real OpenID Connect provider on loopback: Django OAuth Toolkit, which shares no code with the registry's client.

It requires PKCE and the client's secret. It asks for no password: its page has one button for each person.
"""

import contextlib
import json
import subprocess
import sys
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIServer, make_server

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

CLIENT_ID, CLIENT_SECRET = "maskwire", "a-secret-for-tests"


class ThreadingServer(ThreadingMixIn, WSGIServer):
    """A browser opens connections that it does not use, which would block a server with one thread."""


@contextlib.contextmanager
def sign_in_provider(folder, callback, people):
    """Yields the issuer's URL. `people` has each person's claims, and under "userinfo" those that no ID token has."""
    command = [sys.executable, "-P", __file__, str(folder / "provider.db"), callback, json.dumps(people)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/o"
        finally:
            process.terminate()


def _serve(database, callback, people):
    import django
    from django.conf import settings

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    oauth = {"OIDC_ENABLED": True, "OIDC_RSA_PRIVATE_KEY": key.decode(), "OAUTH2_VALIDATOR_CLASS": "__main__.Claims"}
    settings.configure(
        SECRET_KEY="for tests",
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF="__main__",
        LOGIN_URL="/login",
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database}},
        INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "oauth2_provider"],
        MIGRATION_MODULES=dict.fromkeys(("auth", "contenttypes", "oauth2_provider")),
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ],
        SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
        OAUTH2_PROVIDER=oauth | {"SCOPES": dict.fromkeys(("openid", "email", "profile"), "")},
    )
    django.setup()
    from django.contrib import auth
    from django.core.management import call_command
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse, HttpResponseRedirect
    from django.urls import include, path
    from oauth2_provider.models import Application
    from oauth2_provider.oauth2_validators import OAuth2Validator

    class Claims(OAuth2Validator):
        oidc_claim_scope = None

        def get_additional_claims(self, request):
            return {"email": f"{request.user.username}@example.com", **people[request.user.username]}

        def get_userinfo_claims(self, request):
            return super().get_userinfo_claims(request) | people[request.user.username].get("userinfo", {})

    def login(request):
        if request.method == "GET":
            return HttpResponse(
                "<form method=post>" + "".join(f"<button name=who value={n}>{n}</button>" for n in people)
            )
        auth.login(request, auth.get_user_model().objects.get_or_create(username=request.POST["who"])[0])
        return HttpResponseRedirect(request.GET["next"])

    globals().update(Claims=Claims)
    globals().update(urlpatterns=[path("login", login), path("o/", include("oauth2_provider.urls"))])
    call_command("migrate", run_syncdb=True, verbosity=0)
    client = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "hash_client_secret": False}
    flow = {"client_type": "confidential", "authorization_grant_type": "authorization-code", "algorithm": "RS256"}
    Application.objects.create(**client, **flow, redirect_uris=callback, skip_authorization=True)
    server = make_server("127.0.0.1", 0, get_wsgi_application(), ThreadingServer)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    _serve(*sys.argv[1:3], json.loads(sys.argv[3]))
