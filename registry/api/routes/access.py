"""Routes for tokens and the audit log."""

from litestar.params import FromPath, JSONBody

from maskwire.resources.access import AuditInfo, NewToken, TokenInfo, TokenRequest
from maskwire.resources.common import Page
from registry.api.routing import Actor, After, Db, Filter, Limit, Session, for_admins
from registry.auth import audit, tokens


@for_admins.get("/tokens")
async def list_tokens(session: Session, after: After = 0, limit: Limit = 100, search: Filter = "") -> Page[TokenInfo]:
    """List the tokens, without their secrets. `search` looks in names, roles and teams."""
    return await tokens.list_all(session, after, limit, search)


@for_admins.post("/tokens", response_headers={"Cache-Control": "no-store"}, errors=[409, 413])
async def create_token(db: Db, actor: Actor, data: JSONBody[TokenRequest]) -> NewToken:
    """Create a token. Its secret is returned only this once."""
    async with db.write() as session:
        return await tokens.issue(session, data, actor)


@for_admins.delete("/tokens/{name:str}", status_code=200, errors=[404, 409])
async def revoke_token(db: Db, actor: Actor, name: FromPath[str]) -> TokenInfo:
    """Revoke a token. It stops working at once, and its name cannot be used again. The last admin token stays."""
    async with db.write() as session:
        return await tokens.revoke(session, name, actor)


@for_admins.get("/audit")
async def list_audit(
    session: Session, after: After = 0, limit: Limit = 100, by: Filter = "", action: Filter = "", subject: Filter = ""
) -> Page[AuditInfo]:
    """Read the audit log, newest first. An `action` such as `version` also matches `version.publish`."""
    return await audit.list_all(session, after, limit, by, action, subject)
