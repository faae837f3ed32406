"""The context of a browser's request, and the guard that authenticates it and checks its CSRF token."""

import hmac
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import unquote, urlencode

from litestar import Request, Response, get, post
from litestar.connection import ASGIConnection
from litestar.di import NamedDependency
from litestar.handlers import BaseRouteHandler
from litestar.types import Guard

from registry.api.token_guard import admit
from registry.auth import logins, tokens
from registry.auth.tokens import Role
from registry.db.tables.access import AccessToken
from registry.errors import ForbiddenError
from registry.ui import rendering
from registry.ui.forms import FormFields

COOKIE = "maskwire_login"
PAGE_ITEMS = 50

Html = Response[str]


@dataclass
class RequestContext:
    """Who made a request and what it holds. Handlers and templates get it as `context`."""

    request: Request[Any, Any, Any]
    cookie: str
    query: FormFields
    form: FormFields
    token: AccessToken | None = None
    teams: list[str | None] = field(default_factory=list)

    @property
    def actor(self) -> str:
        assert self.token is not None
        return self.token.name

    @property
    def team(self) -> str | None:
        return self.token.team if self.token else None

    @property
    def csrf_token(self) -> str:
        return logins.csrf_token(self.cookie)

    @property
    def after(self) -> int:
        return self.query.number("after")

    def can(self, role: str) -> bool:
        return self.token is not None and tokens.holds(self.token, Role(role))

    def here(self, **changes: object) -> str:
        """Returns the address of this list's first page, with `changes` made to the query."""
        return rendering.url(*self.path, **{**self.query, "after": None, "done": None, **changes})

    @property
    def path(self) -> list[str]:
        return [unquote(part) for part in self.request.scope["path"].split("/")[2:] if part]

    def page(self, template: str, /, status: int = 200, **values: object) -> Html:
        return rendering.page(template, status, context=self, **values)

    def set_cookie(self, response: Html, value: str, name: str = COOKIE, seconds: int | None = None) -> Html:
        # TLS usually ends at a proxy, so the scheme in the request's headers counts too.
        headers = self.request.headers
        schemes = self.request.scope["scheme"], headers.get("Origin", ""), headers.get("X-Forwarded-Proto", "")
        secure = any(scheme.startswith("https") for scheme in schemes)
        response.set_cookie(
            name, value, max_age=seconds, path=rendering.PREFIX, secure=secure, httponly=True, samesite="lax"
        )
        return response


InjectedContext = NamedDependency[RequestContext]


class PageGroup:
    """Declares pages that need a token with `role`. If it is None, they are open to everyone."""

    def __init__(self, role: Role | None) -> None:
        opt, guards = {"role": role}, [page_guard(role)]
        self.get, self.post = partial(get, opt=opt, guards=guards), partial(post, opt=opt, guards=guards)


def context_of(request: Request[Any, Any, Any]) -> RequestContext:
    """Returns the request's context, which is created on first use."""
    blank = RequestContext(request, request.cookies.get(COOKIE, ""), FormFields(), FormFields())
    context: RequestContext = request.scope["state"].setdefault("context", blank)
    return context


def page_guard(role: Role | None) -> Guard:
    """Returns the guard that every page has, so no handler can forget the role or the CSRF check."""

    async def guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
        assert isinstance(connection, Request)
        context = context_of(connection)
        if role is not None:
            async with connection.app.state.database.read() as session:
                context.token, context.teams = await logins.identify(session, context.cookie)
            admit(connection.scope, context.token, role)
        context.query = FormFields.parse(connection.scope["query_string"])
        if connection.method == "POST":
            # A site on another port or subdomain can plant a cookie of its own, but cannot fake this header.
            if connection.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
                raise ForbiddenError("this form was sent from another site, so nothing was changed")
            context.form = FormFields.parse(await connection.body())
            sent = context.form["proof"].encode()
            if not (context.cookie and hmac.compare_digest(sent, context.csrf_token.encode())):
                raise ForbiddenError("this form is from an earlier sign-in or another site; try again, or reload")

    return guard


def redirect_to(*path: object, **query: object) -> Html:
    """Redirects to the UI page with these path segments and query parameters."""
    return rendering.redirect(rendering.url(*path, **query))


def redirect_to_login(request: Request[Any, Any, Any]) -> Html:
    """Redirects to the sign-in page, which then returns to the requested page."""
    query = request.scope["query_string"].decode("latin-1")
    wanted = rendering.url(*context_of(request).path) + f"?{query}" * bool(query)
    return rendering.redirect(f"{rendering.url('login')}?{urlencode({'next': wanted})}")
