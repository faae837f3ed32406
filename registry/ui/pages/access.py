"""The pages for tokens, enrolment tokens and the audit log."""

from maskwire.resources.access import TokenRequest
from maskwire.resources.devices import EnrolmentTokenRequest, TokenRevocation
from registry.api.routing import Db, Session
from registry.auth import audit, tokens
from registry.db.tables.base import now
from registry.fleet import enrolment
from registry.ui import forms
from registry.ui.pages import for_admins, for_operators
from registry.ui.request_context import PAGE_ITEMS, Html, InjectedContext, redirect_to


@for_admins.get("/tokens")
async def tokens_page(session: Session, context: InjectedContext) -> Html:
    found = await tokens.list_all(session, context.after, PAGE_ITEMS, context.query.filter("search"), newest_first=True)
    return context.page("tokens", tokens=found, new=None)


@for_admins.post("/tokens")
async def create_token(db: Db, context: InjectedContext) -> Html:
    values = {name: context.form.text(name) for name in ("name", "role", "expires_in", "team")}
    request = forms.body(TokenRequest, values)
    async with db.write() as session:
        new = await tokens.issue(session, request, context.actor)
        found = await tokens.list_all(session, 0, PAGE_ITEMS, newest_first=True)
    # Do not redirect, because only this response has the secret.
    return context.page("tokens", tokens=found, new=new)


@for_admins.post("/tokens/revocations")
async def revoke_token(db: Db, context: InjectedContext) -> Html:
    async with db.write() as session:
        await tokens.revoke(session, context.form["name"], context.actor)
    return redirect_to("tokens", done="revoked")


@for_operators.get("/enrolment")
async def enrolment_page(session: Session, context: InjectedContext) -> Html:
    search = context.query.filter("search")
    found = await enrolment.list_tokens(session, context.after, PAGE_ITEMS, search, newest_first=True)
    return context.page("enrolment", tokens=found, new=None, now=now())


@for_operators.post("/enrolment")
async def create_enrolment_token(db: Db, context: InjectedContext) -> Html:
    values = {name: context.form.text(name) for name in ("name", "uses", "expires_in", "team")}
    request = forms.body(EnrolmentTokenRequest, {**values, "labels": context.form.labels("labels")})
    async with db.write() as session:
        new = await enrolment.create_token(session, context.actor, request)
        found = await enrolment.list_tokens(session, 0, PAGE_ITEMS, newest_first=True)
    return context.page("enrolment", tokens=found, new=new, now=now())


@for_operators.post("/enrolment/revocations")
async def revoke_enrolment_token(db: Db, context: InjectedContext) -> Html:
    request = forms.body(TokenRevocation, {"name": context.form["name"], "devices": "devices" in context.form})
    async with db.write() as session:
        await enrolment.revoke_token(session, context.actor, request.name, with_devices=request.devices)
    return redirect_to("enrolment", done="revoked")


@for_admins.get("/audit")
async def audit_page(session: Session, context: InjectedContext) -> Html:
    actor, action, subject = map(context.query.filter, ("by", "action", "subject"))
    entries = await audit.list_all(session, context.after, PAGE_ITEMS, actor, action, subject)
    return context.page("audit", entries=entries)
