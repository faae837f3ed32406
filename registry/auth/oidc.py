"""Signs people in at an OpenID Connect provider, by the authorization code flow with PKCE.

Authlib reads the provider's metadata and keys, and checks the ID token. What must last from the start of a sign-in to
its end is kept by the browser, so any replica can finish it.
"""

import contextlib
import hmac
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from authlib.integrations.httpx_client import AsyncOAuth2Client

from maskwire.protocol.definitions import one_line
from registry.errors import ForbiddenError, SetupError, UpstreamError
from registry.settings import settings

TIMEOUT_SECONDS = 10
MAX_NAME_CHARS = 128


class Person(NamedTuple):
    """Whom the provider signed in. `subject` is the provider's id, which stays the same if the name changes."""

    name: str
    subject: str
    groups: list[str]


class _ProviderClient(AsyncOAuth2Mixin[Any], AsyncOpenIDMixin, BaseApp[Any]):
    client_cls = AsyncOAuth2Client


class SignInProvider:
    """The provider that the MASKWIRE_OIDC_* variables describe."""

    def __init__(self, issuer: str) -> None:
        settings.check("oidc")
        if not settings.oidc_groups:
            raise SetupError("MASKWIRE_OIDC_GROUPS gives no group a role, so no one could sign in")
        self.redirect_url, self._groups_claim = settings.oidc_redirect_url, settings.oidc_groups_claim
        scopes = " ".join(dict.fromkeys(["openid", *settings.oidc_scopes.replace(",", " ").split()]))
        self._client = _ProviderClient(
            framework=FrameworkIntegration("maskwire"),
            client_id=settings.oidc_client_id,
            client_secret=settings.oidc_client_secret,
            server_metadata_url=f"{issuer.removesuffix('/')}/.well-known/openid-configuration",
            client_kwargs={"scope": scopes, "code_challenge_method": "S256", "timeout": TIMEOUT_SECONDS},
        )

    @classmethod
    def from_settings(cls) -> Self | None:
        """Returns None if no provider is set up. It calls no one, so the API starts while the provider is down."""
        return cls(issuer) if (issuer := settings.oidc_issuer) else None

    async def begin(self) -> tuple[str, dict[str, str]]:
        """Returns the address to send the browser to, and the secrets that `finish` needs."""
        with _calling_provider():
            secrets = await self._client.create_authorization_url(self.redirect_url)
        return secrets.pop("url"), secrets

    async def finish(self, secrets: Mapping[str, str], answer: Mapping[str, str]) -> Person:
        """Returns the person. `answer` is the query with which the provider sent the browser back."""
        state, nonce, verifier = (secrets.get(key) for key in ("state", "nonce", "code_verifier"))
        if not (state and nonce and verifier and hmac.compare_digest(state.encode(), answer.get("state", "").encode())):
            raise ForbiddenError("this sign-in was not started in this browser, or it took too long: sign in again")
        if not answer.get("code"):
            cause = answer.get("error_description") or answer.get("error") or "it gave no reason"
            raise ForbiddenError(f"the provider did not sign you in: {one_line(cause)}")
        with _calling_provider():
            token = await self._client.fetch_access_token(
                self.redirect_url, code=answer["code"], code_verifier=verifier
            )
            if (claims := await self._client.parse_id_token(token, nonce)) is None:
                raise UpstreamError("the sign-in provider sent no ID token")
            if self._groups_claim not in claims and "userinfo_endpoint" in self._client.server_metadata:
                token["userinfo"] = claims  # Authlib checks that both are about one person
                claims.update(await self._client.userinfo(token=token) | claims)
        name = one_line(claims.get("email") or claims.get("preferred_username") or claims["sub"])[:MAX_NAME_CHARS]
        groups = claims.get(self._groups_claim)
        if not isinstance(groups, list | str):
            raise ForbiddenError(
                f"the provider sent no {self._groups_claim!r} claim for {name}: ask an admin to put you in a group, "
                "or to check MASKWIRE_OIDC_SCOPES and MASKWIRE_OIDC_GROUPS_CLAIM"
            )
        return Person(name, str(claims["sub"]), [groups] if isinstance(groups, str) else list(map(str, groups)))


@contextlib.contextmanager
def _calling_provider() -> Iterator[None]:
    try:
        yield
    except httpx2.TransportError as error:
        raise UpstreamError(
            f"the sign-in provider does not answer ({type(error).__name__}); a token still works"
        ) from error
    except (httpx2.HTTPError, AuthlibBaseError, ValueError, RuntimeError) as error:
        raise UpstreamError(f"the sign-in provider's answer was refused: {one_line(error)}") from error
