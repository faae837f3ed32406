"""Every route, for every kind of caller. The routes are found in the application, so a new one is covered."""

import base64
import re
import socket
from datetime import timedelta

import httpx
import pytest
from sqlalchemy import update

from maskwire.client import Client, RegistryError
from registry.app import create_app
from registry.db.tables.access import AccessToken, AuditEntry
from registry.db.tables.base import now
from tests.support.fleet.registry import problem, shared_rig

HOLDERS = {
    "reader": {"reader", "author", "operator", "admin"},
    "author": {"author", "admin"},
    "operator": {"operator", "admin"},
    "admin": {"admin"},
    "enroll": {"enroll"},
}
# What a route must ask for, whatever it declares; the first match holds.
POLICY = [
    (r"\w+ /v1/(tokens|audit)\b.*", {"admin"}),
    (r"\w+ /v1/schemas/{name}/(cases|review|trainings)\b.*", {"author"}),
    (r"GET /(v1/schemas|confluent)\b.*", {"reader"}),
    (
        r"POST /v1/schemas/{name}/(checks|diffs|roll(outs|backs)/preview|versions/{version}/scores)",
        {"reader"},
    ),
    (r"POST /confluent/(compatibility/.*|subjects/{subject})", {"reader"}),
    (r"\w+ /(v1/schemas/{name}(/versions(/{version})?)?|confluent/.*)", {"author"}),
    (r"GET .*", {"reader", "operator", "admin", None}),
    (r".*", {"operator", "admin", "enroll", None}),
]


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with shared_rig(folder / "db", folder) as started:
        yield started


@pytest.fixture(scope="module")
def routes(rig):
    """(method, template, a path that fits it, handler), apart from the health check and the description."""
    found = [
        (method, route.path_format, re.sub(r"\{\w+\}", "1", route.path_format), handler)
        for route in create_app(rig.database, "mqtt://127.0.0.1:1").routes
        for handler in route.route_handlers
        for method in handler.http_methods
        if method != "OPTIONS" and not re.match(r"/($|healthz$|(schema|ui)(/|$))", route.path_format)
    ]
    described = rig.http.get("/schema/openapi.json").json()["paths"]
    assert {(method.upper(), path) for path in described for method in described[path] if path != "/healthz"} <= {
        route[:2] for route in found
    }
    return found


def refusal(response, status):
    if response.request.url.path.startswith("/confluent"):
        assert (response.status_code, str(response.json()["error_code"])[:3]) == (status, str(status)), response.text
        return response.json()["message"]
    return problem(response, status)


def test_every_route_serves_exactly_the_roles_that_hold_its_own(rig, routes):
    callers = {role: rig.client.create_token(f"the-{role}", role).token for role in HOLDERS if role != "enroll"}
    callers["enroll"] = rig.enrol_token
    for method, template, path, handler in routes:
        role = handler.opt["role"]
        assert role in next(roles for pattern, roles in POLICY if re.fullmatch(pattern, f"{method} {template}")), (
            template
        )
        for caller, token in callers.items():
            response = rig.http.request(method, path, headers={"Authorization": f"Bearer {token}"}, json={})
            if role is None:
                assert 400 <= response.status_code < 500, (method, path, caller)
            elif caller in HOLDERS[role]:
                assert response.status_code not in (401, 403) and response.status_code < 500, (method, path, caller)
            else:
                assert f"the role {role}" in refusal(response, 403), (method, path, caller)


def test_no_route_serves_a_caller_without_a_good_token(rig, routes):
    expired, revoked = (rig.client.create_token(name, "admin", 3600).token for name in ("expired", "revoked"))
    rig.write(lambda session: session.execute(update(AccessToken).filter_by(name="expired").values(expires_at=now())))
    rig.client.revoke_token("revoked")
    headers = ["", "Bearer mw_guess", rig.admin_token, "Basic !", f"Bearer {expired}", f"Bearer {revoked}"]
    before = rig.count(AuditEntry)
    for method, _, path, handler in routes:
        for header in headers:
            response = rig.http.request(method, path, headers={"Authorization": header}, json={})
            if handler.opt["role"] is None:
                assert 400 <= response.status_code < 500, (method, path)
            else:
                refusal(response, 401)
    assert rig.count(AuditEntry) == before


def test_only_confluents_routes_take_the_token_as_a_password(rig):
    basic = {"Authorization": "Basic " + base64.b64encode(f"anyone:{rig.admin_token}".encode()).decode()}
    assert rig.http.get("/confluent/subjects", headers=basic).json() == []
    problem(rig.http.get("/v1/schemas", headers=basic), 401)


def test_the_description_and_the_health_check_need_no_token(rig):
    description = httpx.get(f"{rig.url}/schema/openapi.json", trust_env=False)
    assert description.json()["paths"]["/v1/schemas"]["get"]["security"] == [{"token": []}]
    assert not re.search(r"https?://", description.text)
    assert httpx.get(f"{rig.url}/healthz", trust_env=False).json() == {"status": "ok"}


def test_every_route_with_a_body_refuses_one_too_large_unread_and_one_too_deep(rig, routes):
    url, with_body = (
        httpx.URL(rig.url),
        [route for route in routes if "data" in route[3].parsed_fn_signature.parameters],
    )
    assert len(with_body) > 10
    for method, _, path, handler in with_body:
        token = rig.enrol_token if handler.opt["role"] == "enroll" else rig.admin_token
        headers, limit = {"Authorization": f"Bearer {token}"}, handler.resolve_request_max_body_size()
        # A route that takes no token may want its signature first.
        allowed = (400, 401, 413) if handler.opt["role"] is None else ()
        # None of the body is sent, so an answer shows that none was awaited.
        with socket.create_connection((url.host, url.port), timeout=60) as connection:
            head = f"{method} {path} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {token}\r\n"
            connection.sendall(f"{head}Content-Length: {limit + 1}\r\n\r\n".encode())
            assert int(connection.recv(4096).split()[1]) in (413, *allowed), path
        for opening in (b"[", b'{"schema":'):
            response = rig.http.request(method, path, headers=headers, content=opening * min(20_000, limit // 10))
            assert response.status_code in allowed or "200 levels" in refusal(response, 400), path


def test_a_body_of_no_stated_length_is_cut_off_at_the_limit(rig):
    assert "262,144" in problem(rig.http.post("/v1/tokens", content=(b" " * 65_536 for _ in range(5))), 413)
    nested = {"schemaType": "JSON", "schema": "[" * 100_000}
    assert "200 levels" in refusal(rig.http.post("/confluent/subjects/deep/versions", json=nested), 422)


def test_a_token_is_shown_once_stored_hashed_and_ends_by_expiry_or_revocation(rig):
    made = rig.client.create_token("李@example.com", "reader", 600)
    assert abs(made.expires_at - made.created_at - timedelta(seconds=600)) < timedelta(seconds=60)
    stored = [rig.rows(table.__table__.select()) for table in (AccessToken, AuditEntry)]
    assert made.token[3:] not in str([stored, rig.http.get("/v1/tokens").text])

    def state():
        return next(token.state for token in rig.client.tokens() if token.name == made.name)

    with Client(rig.url, made.token) as client:
        assert (list(client.schemas()), state()) == ([], "active")
        rig.write(
            lambda session: session.execute(update(AccessToken).filter_by(name=made.name).values(expires_at=now()))
        )
        with pytest.raises(RegistryError, match="expired at"):
            list(client.schemas())
        assert state() == "expired"
        assert rig.client.revoke_token(made.name) == rig.client.revoke_token(made.name)
        assert state() == "revoked"
    entries = [(entry.actor, entry.action) for entry in rig.client.audit_log(action="token", subject=made.name)]
    assert entries == [("admin", "token.revoke"), ("admin", "token.create")]
    for body, status in [
        ({"name": made.name, "role": "reader"}, 409),
        ({"name": "(system)", "role": "reader"}, 400),
        ({"name": "a", "role": "enroll"}, 400),
        ({"name": "a", "role": "reader", "expires_in": 0}, 400),
    ]:
        problem(rig.http.post("/v1/tokens", json=body), status)


def test_the_audit_log_comes_newest_first_in_pages(rig):
    with Client(rig.url, rig.client.create_token("pager", "admin").token) as client:
        for number in range(5):
            client.create_token(f"page-{number}", "reader")
    pages, after = [], 0
    while after is not None:
        page = rig.http.get("/v1/audit", params={"by": "pager", "limit": 2, "after": after}).json()
        pages.append("".join(entry["subject"][-1] for entry in page["items"]))
        after = page["next"]
    assert pages == ["43", "21", "0"]


def test_every_operation_has_a_summary_and_a_description_that_says_who_may_call_it(rig):
    paths = rig.http.get("/schema/openapi.json").json()["paths"]
    operations = [operation for methods in paths.values() for operation in methods.values()]
    assert len(operations) >= 72
    for operation in operations:
        assert " " in operation["summary"], f"give {operation['operationId']} a docstring"
        assert re.fullmatch(
            r"[A-Z].{15,}\. It needs (a token with the role `\w+`|no token)\..*", operation["description"]
        )
    assert len({operation["summary"] for operation in operations}) == len(operations)
