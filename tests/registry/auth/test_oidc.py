"""Sign-in at an OpenID Connect provider, over plain HTTP."""

import json

import httpx
import pytest
from joserfc.jwk import RSAKey

from registry.auth.oidc import SignInProvider
from registry.errors import SetupError
from tests.support.fleet.visitor import Visitor, text_of

on_sqlite = pytest.mark.parametrize("location", [pytest.param("sqlite", marks=pytest.mark.slow)], indirect=True)


def authorise(visitor, person, wanted="", **changes):
    """Goes to the provider and answers its page. Returns the address that it sends the browser back to."""
    address = httpx.URL(visitor.get("login/provider", params={"next": wanted}).headers["Location"])
    with httpx.Client(base_url=address.copy_with(raw_path=b"/")) as browser:
        answer = browser.get(address.copy_merge_params(changes))
        answer = browser.get(browser.post(answer.headers["Location"], data={"who": person}).headers["Location"])
    return answer.headers["Location"]


@on_sqlite
def test_groups_give_roles_and_a_bad_sign_in_gives_nothing(rig, provider, monkeypatch):
    with Visitor(rig.url) as visitor, Visitor(rig.url) as other:

        def refusal(address, status=403):
            text = text_of(visitor.get(address), status)
            assert visitor.get("schemas").status_code == 303
            return text

        assert "guest@example.com has a role" in refusal(authorise(visitor, "guest"))
        assert "no 'groups' claim" in refusal(authorise(visitor, "nobody"))
        assert "did not sign you in" in refusal(authorise(visitor, "root", scope="openid unknown"))
        assert "not started in this browser" in refusal(authorise(other, "root"))
        assert "not started in this browser" in refusal("login/callback?code=x&state=")
        assert "nonce" in refusal(authorise(visitor, "root", nonce="of another sign-in"), 502)

        answer = authorise(visitor, "mei", "/ui/schemas?search=%E9%80%80&x=1")
        attempt = visitor.cookies["maskwire_sign_in"]
        assert visitor.get(answer).headers["Location"] == "/ui/schemas?search=%E9%80%80&x=1"
        replayed = httpx.get(answer, headers={"Cookie": f"maskwire_sign_in={attempt}"})
        assert "invalid_grant" in text_of(replayed, 502)
        assert "author, operator in billing" in visitor.get("schemas").text
        assert "the role admin" in text_of(visitor.get("tokens"), 403)
        assert "start with 'billing.'" in text_of(visitor.get("schemas/客服.ticket"), 403)

        visitor._read_proof()
        assert "no role there" in text_of(visitor.send_form("team", team=""), 403)
        assert visitor.send_form("team", team="客服").status_code == 303
        assert "reader in 客服" in visitor.get("schemas").text
        assert "earlier sign-in" in text_of(visitor.send_form("team", team="billing"), 403)
        monkeypatch.setenv("MASKWIRE_OIDC_GROUPS", json.dumps({"platform": "admin"}))
        assert visitor.get("schemas").status_code == 303

        assert visitor.get(authorise(visitor, "root", "//example.com/")).headers["Location"] == "/ui"
        assert "user:root@example.com user.sign_in" in visitor.read("audit")
        cookie = visitor.cookies["maskwire_login"]
        visitor._read_proof()
        visitor.send_form("logout")
        assert httpx.get(f"{rig.url}/ui/schemas", headers={"Cookie": f"maskwire_login={cookie}"}).status_code == 303


@on_sqlite
def test_a_provider_with_other_keys_or_another_issuer_is_refused_and_tokens_still_work(rig, provider, monkeypatch):
    with Visitor(rig.url, rig.admin_token) as visitor:
        answer = authorise(visitor, "root")
        metadata = rig.application.state.sign_in_provider._client.server_metadata
        [key] = httpx.get(metadata["jwks_uri"]).json()["keys"]
        metadata["jwks"] = {"keys": [key | {"n": RSAKey.generate_key(2048).as_dict()["n"]}]}
        assert "bad_signature" in text_of(visitor.get(answer), 502)
        metadata |= {"jwks": {"keys": [key]}, "issuer": f"{provider}/other"}
        assert "iss" in text_of(visitor.get(authorise(visitor, "root")), 502)

        monkeypatch.setenv("MASKWIRE_OIDC_ISSUER", f"{provider}/nothing")
        rig.application.state.sign_in_provider = SignInProvider.from_settings()
        assert "404" in text_of(visitor.get("login/provider"), 502)
        assert "Tokens" in visitor.read("tokens")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("ISSUER", "http://id.example.com", "MASKWIRE_OIDC_ISSUER"),
        ("CLIENT_ID", "", "MASKWIRE_OIDC_CLIENT_ID is not set"),
        ("REDIRECT_URL", "https://maskwire.example.com", "must end with /ui/login/callback"),
        ("GROUPS", "", "no one could sign in"),
        ("GROUPS", "staff=admin", "must be a JSON object"),
        ("GROUPS", '{"staff": "billing:boss"}', "write ROLE or TEAM:ROLE"),
        ("GROUPS", '{"staff": ":admin"}', "not a team's name"),
    ],
)
def test_a_wrong_setting_stops_the_start(monkeypatch, name, value, cause):
    good = {"ISSUER": "https://id.example.com", "CLIENT_ID": "maskwire", "GROUPS": '{"staff": "reader"}'}
    good["REDIRECT_URL"] = "https://maskwire.example.com/ui/login/callback"
    for key, text in (good | {name: value}).items():
        monkeypatch.setenv(f"MASKWIRE_OIDC_{key}", text)
    with pytest.raises(SetupError, match=cause):
        SignInProvider.from_settings()
