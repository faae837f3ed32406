"""The pages for signing in with a token or at the provider, for choosing a team, and for signing out."""

import re
from urllib.parse import quote, urlencode, urlsplit

from litestar.datastructures import State

from registry.api.routing import Db
from registry.auth import logins
from registry.auth.oidc import SignInProvider
from registry.errors import NotFoundError
from registry.ui import rendering
from registry.ui.forms import FormFields
from registry.ui.pages import for_anyone, for_readers
from registry.ui.request_context import Html, InjectedContext, redirect_to

ATTEMPT_COOKIE = "maskwire_sign_in"
ATTEMPT_SECONDS = 600
MAX_NEXT_CHARS = 1000


@for_anyone.get("/login")
async def login_page(context: InjectedContext, state: State) -> Html:
    start = None
    if provider := state.sign_in_provider:
        # The cookie of the attempt must be set for the host that the provider returns to.
        own = urlsplit(provider.redirect_url)
        start = f"{own.scheme}://{own.netloc}{rendering.url('login', 'provider', next=context.query['next'])}"
    # The form's CSRF token needs a cookie. This one gives no access, and signing in replaces it.
    if context.cookie:
        return context.page("login", provider_url=start)
    context.cookie = logins.new_cookie()
    return context.set_cookie(context.page("login", provider_url=start), context.cookie)


@for_anyone.post("/login")
async def sign_in(db: Db, context: InjectedContext) -> Html:
    async with db.write() as session:
        await logins.sign_out(session, context.cookie)
        cookie = await logins.sign_in(session, context.form["token"].strip())
    return context.set_cookie(_redirect_to_own(context.form["next"]), cookie)


@for_anyone.get("/login/provider")
async def go_to_provider(context: InjectedContext, state: State) -> Html:
    address, secrets = await _provider(state).begin()
    wanted = context.query["next"] if len(context.query["next"]) <= MAX_NEXT_CHARS else ""
    attempt = quote(urlencode(secrets | {"next": wanted}), safe="")  # Litestar decodes a cookie once
    return context.set_cookie(rendering.redirect(address), attempt, ATTEMPT_COOKIE, ATTEMPT_SECONDS)


@for_anyone.get("/login/callback")
async def return_from_provider(db: Db, context: InjectedContext, state: State) -> Html:
    attempt = FormFields.parse(context.request.cookies.get(ATTEMPT_COOKIE, "").encode())
    person = await _provider(state).finish(attempt, context.query)
    async with db.write() as session:
        await logins.sign_out(session, context.cookie)
        cookie = await logins.sign_in_person(session, person)
    response = context.set_cookie(_redirect_to_own(attempt["next"]), "", ATTEMPT_COOKIE, 0)
    return context.set_cookie(response, cookie)


@for_readers.post("/team")
async def choose_team(db: Db, context: InjectedContext) -> Html:
    async with db.write() as session:
        cookie = await logins.choose_team(session, context.cookie, context.form.text("team"))
    return context.set_cookie(redirect_to(), cookie)


@for_anyone.post("/logout")
async def sign_out(db: Db, context: InjectedContext) -> Html:
    async with db.write() as session:
        await logins.sign_out(session, context.cookie)
    return redirect_to("login")


def _provider(state: State) -> SignInProvider:
    provider: SignInProvider | None = state.sign_in_provider
    if provider is None:
        raise NotFoundError("this registry has no sign-in provider: sign in with a token")
    return provider


def _redirect_to_own(wanted: str) -> Html:
    """Redirects to `wanted` if it is a page of the UI, and otherwise to the overview."""
    is_ours = re.fullmatch(rf"{rendering.PREFIX}(/[\w%~-][\w.%~-]*)*(\?[!-~]*)?", wanted, re.ASCII)
    return rendering.redirect(wanted) if is_ours else redirect_to()
