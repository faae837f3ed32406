import json

import pytest

from registry.auth.oidc import SignInProvider
from tests.support.servers.sign_in_provider import CLIENT_ID, CLIENT_SECRET, sign_in_provider

GROUPS = {"platform": "admin", "billing-dev": ["billing:author", "billing:operator"], "客服组": "客服:reader"}
PEOPLE = {
    "root": {"userinfo": {"groups": ["platform", "unknown"]}},
    "mei": {"groups": ["billing-dev", "客服组"]},
    "guest": {"groups": ["unknown"]},
    "nobody": {},
}


@pytest.fixture
def provider(rig, monkeypatch):
    """Gives the rig's API a sign-in provider."""
    callback = f"{rig.url}/ui/login/callback"
    with sign_in_provider(rig.folder, callback, PEOPLE) as url:
        variables = {"ISSUER": url, "CLIENT_ID": CLIENT_ID, "CLIENT_SECRET": CLIENT_SECRET, "REDIRECT_URL": callback}
        for name, value in (variables | {"GROUPS": json.dumps(GROUPS)}).items():
            monkeypatch.setenv(f"MASKWIRE_OIDC_{name}", value)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        rig.application.state.sign_in_provider = SignInProvider.from_settings()
        yield url
