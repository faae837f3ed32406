"""The admin UI over HTTP. The routes are found in the application, so a new page is covered."""

import re
import tomllib
from datetime import timedelta
from pathlib import Path

import pytest
from sqlalchemy import insert, update

import registry.ui
from registry.app import create_app
from registry.auth import logins
from registry.db.tables.access import AuditEntry, Login
from registry.db.tables.base import now
from registry.db.tables.rollouts import FieldTotal
from registry.ui import debugger_runner
from registry.ui.request_context import COOKIE
from tests.support.fleet.registry import fields, shared_rig
from tests.support.fleet.visitor import Visitor, text_of

ROLES = ("reader", "author", "operator", "admin")
# Who may use a route, whatever it declares; the first match holds. It is the API's policy.
POLICY = [
    (r"\w+ /ui/(tokens|audit|fleet/{device}/team)\b.*", {"admin"}),
    (r"POST /ui/team", set()),
    (r"\w+ /ui/(enrolment|rollouts/new)\b.*", {"operator", "admin"}),
    (r"\w+ /ui/(schemas/{name}/(cases|review|drafts|training)\b.*|playground/{name}/saving)", {"author", "admin"}),
    (r"GET .*|POST /ui/(checks|publish/file|debugger/.*|playground/.*|schemas/{name}/(diffs|scores))", set(ROLES)),
    (r"POST /ui/(publish|schemas/{name}/(mode|versions/.*))", {"author", "admin"}),
    (r"POST .*", {"operator", "admin"}),
]
OPEN = r"/ui/(login|login/provider|login/callback|logout|static/.*)"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with shared_rig(folder / "db", folder) as started:
        yield started


@pytest.fixture(scope="module")
def admin(rig):
    with Visitor(rig.url, rig.admin_token) as visitor:
        yield visitor


@pytest.fixture(scope="module")
def routes(rig):
    """(method, template, a path that fits it)"""
    return [
        (method, route.path_format, rig.url + re.sub(r"\{\w+\}", "1", route.path_format))
        for route in create_app(rig.database, "mqtt://127.0.0.1:1").routes
        for method in sorted(route.methods - {"OPTIONS"})
        if route.path_format.startswith("/ui")
    ]


def test_an_empty_registry_says_what_to_do_next(rig, admin):
    assert admin.get(rig.url).headers["location"] == "/ui"
    for path, advice in {
        "": "maskwire vocab add",
        "schemas": "maskwire publish",
        "builds": "maskwire vocab add",
        "fleet": "makes a token on the Enrolment page",
        "rollouts": "maskwire rollout start",
        "debugger": "Publish a schema first",
    }.items():
        assert advice in admin.read(path), path


def test_every_route_serves_exactly_the_roles_that_the_api_does(rig, routes):
    for role in ROLES:
        with Visitor(rig.url, rig.client.create_token(f"the-{role}", role).token) as visitor:
            for method, template, path in routes:
                if not re.fullmatch(OPEN, template):
                    allowed = next(roles for pattern, roles in POLICY if re.fullmatch(pattern, f"{method} {template}"))
                    answer = visitor.get(path) if method == "GET" else visitor.send_form(path)
                    assert answer.status_code in ((200, 400, 404) if role in allowed else (403,)), (role, template)
                    assert "script-src 'self';" in answer.headers["content-security-policy"]
                    assert answer.headers["cache-control"] == "no-store"


def test_no_route_serves_a_stranger(rig, routes):
    with Visitor(rig.url) as stranger:
        stranger.headers["Authorization"] = f"Bearer {rig.admin_token}"
        for method, template, path in routes:
            if re.fullmatch(OPEN, template):
                continue
            if method == "GET":
                assert stranger.get(path).headers["location"].startswith("/ui/login?next=%2Fui"), template
            else:
                assert "signed out" in text_of(stranger.send_form(path), 401)
        assert "unknown or revoked" in text_of(stranger.send_form("login", token="mw_0"), 401)
        assert "only enrols devices" in text_of(stranger.send_form("login", token=rig.enrol_token), 403)


def test_the_cookie_does_not_open_the_api(rig, admin):
    answer = admin.get(f"{rig.url}/v1/schemas", headers={"Cookie": f"{COOKIE}={admin.cookies[COOKIE]}"})
    assert answer.status_code == 401


def test_every_form_needs_its_own_proof_and_its_own_site(rig, admin, routes):
    with Visitor(rig.url, rig.admin_token) as other:
        entries = rig.count(AuditEntry)
        for method, template, path in routes:
            for proof, site in ("", "same-origin"), (other.proof, "same-origin"), (admin.proof, "same-site"):
                if method == "POST":
                    answer = admin.post(path, data={"proof": proof}, headers={"Sec-Fetch-Site": site})
                    assert "another site" in text_of(answer, 403), template
    assert rig.count(AuditEntry) == entries
    with Visitor(rig.url) as fresh:
        fresh.cookies.clear()
        assert fresh.send_form("login", proof=logins.csrf_token(""), token=rig.admin_token).status_code == 403


def test_signing_in_replaces_the_cookie_and_leads_only_to_our_pages(rig):
    ours = "/ui/schemas/%E5%B7%A5%E5%8D%95/versions/1.0.0?after=3"
    for wanted in (ours, "//other.invalid", "/ui/../v1", "/ui/\\other.invalid", "/uiother", "/ui\r\nX: y"):
        with Visitor(rig.url) as visitor:
            before = visitor.cookies[COOKIE]
            form = {"proof": visitor.proof, "token": f" {rig.admin_token}\n", "next": wanted}
            answer = visitor.post("login", data=form, headers={"X-Forwarded-Proto": "https"})
            assert answer.headers["location"] == (ours if wanted == ours else "/ui")
            cookie = answer.headers["set-cookie"]
            assert before not in cookie and rig.admin_token not in cookie
            assert {"httponly", "secure", "samesite=lax", "path=/ui"} <= set(cookie.lower().split("; "))


@pytest.mark.parametrize("end", ["sign-out", "revocation", "age"])
def test_a_login_ends(rig, end):
    with Visitor(rig.url, rig.client.create_token(end, "reader").token) as visitor:
        assert visitor.get("schemas").status_code == 200
        if end == "sign-out":
            visitor.send_form("logout")
        elif end == "revocation":
            rig.client.revoke_token(end)
        else:
            mine = Login.sha256 == logins.sha256_hex(visitor.cookies[COOKIE].encode())
            rig.write(
                lambda session: session.execute(update(Login).where(mine).values(expires_at=now() - timedelta(1)))
            )
        assert visitor.get("schemas").headers["location"] == "/ui/login?next=%2Fui%2Fschemas"


def test_bad_input_gets_a_page_that_names_it(admin):
    for answer, status, said in [
        (admin.get("fleet?after=x"), 400, "after must be a whole number"),
        (admin.get("fleet?search=%00"), 400, "NUL"),
        (admin.get("fleet?search=%ff"), 400, "UTF-8"),
        (admin.get("fleet?status=odd"), 400, "one of online"),
        (admin.get("fleet?label=site"), 200, "No device matches"),
        (admin.get(f"schemas?search={'x' * 257}"), 400, "limit of 256"),
        (admin.get("schemas/none"), 404, "no schema named 'none'"),
        (admin.get("no/such/page"), 404, "no page at this address"),
        (admin.get("static/router.py"), 404, "no such file"),
        (admin.send_form("publish", name="a b", schema="{}"), 400, "not a schema name"),
        (admin.send_form("publish", name="a", schema='{\r\n"a": 1, "a": 2}'), 400, "line 2"),
        (
            admin.send_form("publish", name="a", schema="{}", reason="x" * 2001),
            400,
            "The reason can have at most 2,000 characters",
        ),
        (admin.send_form("tokens", name="a", role="enroll"), 400, "The role is not one of the choices"),
        (admin.send_form("enrolment", name="a", uses="1", expires_in="9", labels="site"), 400, "KEY=VALUE"),
    ]:
        assert said in text_of(answer, status)


def test_an_author_manages_a_version(rig, admin):
    for schema in fields(a="string"), fields(a="string") | {"title": "Second"}:
        rig.publish_version("managed", schema)
    admin.send_form("schemas/managed/mode", mode="FORWARD")
    admin.send_form("schemas/managed/versions/1.0.0/deprecation", deprecation="use the next")
    admin.send_form("schemas/managed/versions/1.0.1/deletion")
    assert rig.client.schema("managed").mode == "FORWARD"
    assert [(each.version, each.deprecation) for each in rig.client.versions("managed")] == [("1.0.0", "use the next")]
    assert re.search(r"1\.0\.1 patch deleted .* 1\.0\.0 first deprecated", admin.read("schemas/managed"))


def test_drift_advice_leads_to_the_suggested_schema(rig, admin):
    rig.publish_version("drifting", fields(note={"type": "string", "maxLength": 40}))
    key = {"version_id": rig.client.version("drifting").id, "field": "/note"}
    rows = [key | {"counter": "seen", "total": 100}, key | {"counter": "at_cap", "total": 60}]
    rig.write(lambda session: session.execute(insert(FieldTotal), rows))
    assert "/note at cap" in admin.read("schemas/drifting/versions/1.0.0")
    assert '"maxLength": 40' in admin.read("publish", name="drifting")
    assert '"maxLength": 80' in admin.read("publish", name="drifting", advised=1)


def test_a_large_fleet_is_previewed_only_when_asked(rig, admin, monkeypatch):
    rig.publish_version("large", fields(a="string"))
    monkeypatch.setattr("registry.ui.pages.rollouts.MAX_EAGER_DEVICES", -1)
    assert "Preview it first" in admin.read("rollouts/new", name="large")
    plan = {"name": "large", "version": "1.0.0"}
    assert "0 devices can take 1.0.0" in text_of(admin.send_form("rollouts/new", **plan, stages="5, 100%"))
    assert "'most' is not a stage" in text_of(admin.send_form("rollouts/new", **plan, stages="most, 100%"), 400)


def test_the_debugger_is_stopped_at_its_limit_and_the_api_goes_on(rig, admin, small_gguf, monkeypatch):
    rig.add_vocabulary(small_gguf)
    slow = fields(["a"], a={"type": "string", "pattern": r"^(a+)+\1b$"}) | {"x-maskwire": {"defer": ["pattern"]}}
    rig.publish_version("slow", slow)
    monkeypatch.setattr(debugger_runner, "CPU_SECONDS", 1)
    with pytest.MonkeyPatch.context() as crowded:
        crowded.setattr(debugger_runner._slots, "_value", 0)
        assert "try again in a moment" in text_of(admin.get("debugger/slow/1.0.0"), 429)
    answer = admin.send_form("debugger/slow/1.0.0", text='{"a": "' + "a" * 200 + '"}')
    assert "stopped at its limit of 1 s" in text_of(answer, 400)
    assert debugger_runner._slots._value == debugger_runner.MAX_AT_ONCE


def test_the_wheel_takes_every_template_and_static_file(pytestconfig):
    settings = tomllib.loads((pytestconfig.rootpath / "pyproject.toml").read_text())
    folder = Path(registry.ui.__file__).parent
    taken = {
        path
        for pattern in settings["tool"]["setuptools"]["package-data"]["registry.ui"]
        for path in folder.glob(pattern)
    }
    assert taken == {path for path in folder.rglob("*.*") if path.suffix not in (".py", ".pyc")}
