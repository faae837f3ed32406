"""The client's calls for tokens and the audit log."""

from collections.abc import Iterator
from urllib.parse import quote

from maskwire.client.connection import RegistryConnection
from maskwire.resources.access import AuditInfo, NewToken, RoleName, TokenInfo, TokenRequest, check_token_name
from maskwire.resources.common import Page


class AccessCalls(RegistryConnection):
    """Calls that need an admin's token."""

    def tokens(self) -> Iterator[TokenInfo]:
        """List the tokens, without their secrets."""
        return self._pages("/v1/tokens", Page[TokenInfo])

    def create_token(
        self, name: str, role: RoleName, expires_in: int | None = None, *, team: str | None = None
    ) -> NewToken:
        """Create a token that expires after `expires_in` seconds, or never. Only this result has its secret.

        With `team`, the role holds only within that team.
        """
        return self._post("/v1/tokens", NewToken, TokenRequest(name, role, expires_in, team))

    def revoke_token(self, name: str) -> TokenInfo:
        """Revoke a token. Its name cannot be used again."""
        return self._call("DELETE", f"/v1/tokens/{quote(check_token_name(name), safe='')}", TokenInfo)

    def audit_log(
        self, *, by: str | None = None, action: str | None = None, subject: str | None = None
    ) -> Iterator[AuditInfo]:
        """List the audit log, newest first. An `action` such as "version" also matches "version.publish"."""
        return self._pages("/v1/audit", Page[AuditInfo], by=by, action=action, subject=subject)
