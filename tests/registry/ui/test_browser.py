"""The admin UI in Chromium, on PostgreSQL with real devices. One browser and one registry serve all the tests."""

import asyncio
import contextlib
import json
import re

import jsonschema_rs
import pytest
from playwright.sync_api import expect

from device_agent.store.spool import Spool
from maskwire.resources.rollouts import RolloutRequest
from maskwire.system import serving
from registry.app import create_app
from registry.db.database import Database
from tests.support.browser import MARKUP, button, go, run_job, select_words, sign_in
from tests.support.fleet.model_worker import RuleWorker, order, order_cases
from tests.support.fleet.registry import shared_rig
from tests.support.servers.processes import wait_until
from tests.support.tickets import ticket

pytestmark = pytest.mark.slow

SHORT_MARKUP = "<img src=x>"


@pytest.fixture(scope="module")
def rig(postgres, tmp_path_factory, small_gguf):
    with shared_rig(postgres.empty_database(), tmp_path_factory.mktemp("browser")) as started:
        started.add_vocabulary(small_gguf)
        for _ in range(3):
            started.add_device(small_gguf)
        yield started


@pytest.fixture(scope="module")
def replica(rig):
    """The address of a second API, which shares only the database with the first."""
    listener = serving.listen("127.0.0.1", 0, "a test")

    async def serve(stop):
        async with Database(rig.location) as database:
            await serving.serve(create_app(database, "mqtt://127.0.0.1:1"), listener, stop, lambda: None)

    async def start():
        return (stop := asyncio.Event()), asyncio.create_task(serve(stop))

    async def end():
        stop.set()
        await running

    stop, running = rig.call(start())
    yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    rig.call(end())


@contextlib.contextmanager
def signed_in_as(page, rig, role):
    sign_in(page, rig.client.create_token(role, role).token)
    try:
        yield
    finally:
        sign_in(page, rig.admin_token)


def running(rig, name):
    rig.settle()
    return sorted(device.versions[name] for device in rig.devices.values())


def test_a_staged_rollout_is_previewed_steered_and_followed_live(page, rig):
    rig.deploy("staged", ticket())
    rig.publish_version("staged", ticket("a"))
    page.goto("rollouts/new?name=staged")
    page.get_by_label("Soak time for each stage").select_option("none")
    page.get_by_label("Stages", exact=True).fill("1%, 60%, 100%")
    page.keyboard.press("Tab")
    expect(page.locator("#preview li")).to_have_text(
        [re.compile(r"1%\s*1 device"), re.compile("60%"), re.compile("3 d")]
    )
    go(page, "Start the rollout")
    assert running(rig, "staged") == ["1.0.0", "1.0.0", "1.1.0"]
    expect(page.get_by_role("heading", name="1 of 3 devices run 1.1.0")).to_be_visible()

    button(page, "Pause").click()
    page.keyboard.type("lunch")
    go(page, "Pause it")
    assert rig.client.rollout("staged").reason == "paused by admin: lunch"
    button(page, "Resume").click()
    go(page, "Resume it")
    for device in rig.devices.values():
        with Spool(device.store.directory) as spool:
            spool.add("staged", device.versions["staged"], {"generations": 200})
    rig.settle(60)
    expect(page.locator(".timeline")).to_contain_text("Stage 1% passed its gates")
    expect(page.locator("[aria-current=step]")).to_contain_text("60%")
    expect(page.locator(".chart .area.series-0")).to_be_visible()

    button(page, "Promote").click()
    page.get_by_label("To every device").check()
    page.get_by_role("dialog").get_by_label("Reason").fill("seen enough")
    go(page, "Promote it")
    assert running(rig, "staged") == ["1.1.0"] * 3
    expect(page.locator(".timeline")).to_contain_text("by admin: seen enough")

    rig.client.roll_out("staged", RolloutRequest(rig.publish_version("staged", ticket("a", "b"))))
    page.goto(f"rollouts/{rig.client.rollout('staged').id}")
    button(page, "Abort").click()
    page.get_by_role("dialog").get_by_label("Reason").fill("wrong day")
    go(page, "Abort it")
    assert rig.client.rollout("staged").reason == "aborted by admin: wrong day"


def test_a_rollback_takes_one_click_and_a_stale_page_cannot_repeat_it(page, rig):
    for more in (), ("a",), ("a", "b"):
        rig.deploy("undone", ticket(*more))
    page.goto(f"rollouts/{rig.client.rollout('undone').id}")
    stale = page.locator("form[action$=rollback]").evaluate(
        "form => [form.action, Object.fromEntries(new FormData(form))]"
    )
    go(page, "Roll back to 1.1.0")
    assert page.request.post(stale[0], form=stale[1]).status == 409
    assert running(rig, "undone") == ["1.1.0"] * 3
    expect(page.get_by_role("heading", name="3 of 3 devices are back on 1.1.0")).to_be_visible()

    page.goto("schemas/undone")
    button(page, "Pin devices").click()
    page.get_by_role("dialog").get_by_label("Version").select_option("1.1.0")
    page.get_by_label("One device").fill(next(iter(rig.devices))[:8])
    go(page, "Pin")
    button(page, "Roll back").click()
    go(page, "Roll back now")
    assert running(rig, "undone") == ["1.0.0", "1.0.0", "1.1.0"]
    page.goto("schemas/undone")
    go(page, "Unpin")
    assert running(rig, "undone") == ["1.0.0"] * 3


@pytest.mark.parametrize(
    ("role", "offered"),
    [("reader", ["Try a change"]), ("author", ["New version", "Save"]), ("operator", ["Try a change", "Roll out"])],
)
def test_a_role_is_offered_only_what_it_may_do(page, rig, role, offered):
    rig.publish_version("roles", ticket())
    with signed_in_as(page, rig, role):
        page.goto("schemas/roles")
        tools = ["Playground", "Quality", *["Review", "Labelled cases", "Train"] * (role == "author"), "Debug"]
        expect(page.locator("main :is(button, .button):visible")).to_have_text([*tools, *offered])
        assert ("Enrolment" in (menu := page.get_by_label("Sections").inner_text())) == (role == "operator")
        assert "Tokens" not in menu
        assert page.goto("tokens").status == 403
        expect(page.get_by_role("alert")).to_contain_text(f"has the role {role}")


def test_a_token_is_shown_once_and_revoked(page, rig):
    page.goto("tokens")
    button(page, "New token").click()
    page.keyboard.type("ci\n")
    secret = page.locator(".copyable code").inner_text()
    reading = {"url": "/v1/schemas", "headers": {"Authorization": f"Bearer {secret}"}}
    assert rig.http.get(**reading).status_code == 200
    assert secret not in page.reload().text()
    page.get_by_role("row").filter(has=page.get_by_role("link", name="ci", exact=True)).get_by_role("button").click()
    go(page, "Revoke the token")
    assert rig.http.get(**reading).status_code == 401


def test_the_debugger_names_the_keyword_and_offers_the_next_tokens(page, rig):
    rig.publish_version("debugged", ticket())
    page.goto("debugger/debugged/1.0.0")
    page.get_by_label("Partial output").fill('{"name": "李娜",\n"action": "rez')
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("Forbidden by enum.*/properties/action/enum", re.S))
    expect(page.locator("mark")).to_have_text("z")
    expect(page.locator(".token")).to_have_text(["f", "p"])
    expect(page.locator(".graph .current")).to_contain_text('"refund"')
    expect(page.get_by_role("row").last).to_contain_text("/action")
    for example in page.locator(".example").all():
        is_valid = jsonschema_rs.is_valid(ticket(), json.loads(example.locator(".mono").inner_text()))
        assert example.locator(".badge").inner_text() == ("accepted" if is_valid else "rejected")
    assert set(page.locator(".example .badge").all_inner_texts()) == {"accepted", "rejected"}
    button(page, "p").click()
    expect(page.get_by_label("Partial output")).to_have_value('{"name": "李娜",\n"action": "rep')
    expect(page.locator(".ghost")).to_have_text('air"}')


def extract(page, rig, worker, text):
    page.get_by_label("Text", exact=True).fill(text)
    with page.expect_response("**/playground/*"):
        button(page, "Extract").click()
        wait_until(lambda: rig.call(worker.service.answer_next()), "the text reached the worker", str)
    expect(page.locator("#marked")).to_have_text(text)


def test_a_correction_in_the_playground_becomes_an_example_of_the_next_version(page, rig):
    rig.publish_version("tried", order("cautious"))
    page.goto("playground/tried")
    expect(page.locator("main")).to_contain_text("No worker with a model is running")
    worker, text = RuleWorker(rig), f"👨‍👩‍👧 𠮷 7 号 for 王先生，\n{MARKUP} 😀其实是李娜要一打"
    extract(page, rig, worker, text)
    expect(page.locator("mark")).to_have_text(["7", "王先生"])
    assert [tag.get_attribute("data-label") for tag in page.locator(".tag").all()] == ["count 97%", "name 41%, review"]
    expect(page.locator(".why")).to_have_text("The model is not sure.")
    assert page.locator("main :is(img, script)").count() == 0

    for field, words in ("name", "李娜"), ("count", "一打"):
        select_words(page, words)
        button(page, f"Use selection for {field}").click()
        expect(page.locator("mark.info").last).to_have_text(words)
    expect(page.get_by_label("count", exact=True)).to_have_value("12")
    page.get_by_label("count", exact=True).fill("many")
    button(page, "Save as an example").click()
    expect(page.get_by_role("alert")).to_contain_text("at /count")
    page.get_by_label("count", exact=True).fill("12")
    button(page, "Save as an example").click()
    expect(page.locator("#drafts")).to_contain_text("Examples reach every device")
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size({"width": 1280, "height": 720})

    expect(run_job(page, rig, "Publish as the next version")).to_contain_text("Published tried 1.0.1")
    assert [(each.text, each.document) for each in rig.client.examples("tried")] == [
        (text, {"name": "李娜", "count": 12})
    ]
    page.goto("playground/tried")
    expect(button(page, "Publish as the next version")).to_have_count(0)


def test_cases_from_a_sheet_and_from_the_playground_score_a_version(page, rig):
    rig.deploy("scored", order())
    worker = RuleWorker(rig)
    page.goto("playground/scored")
    page.get_by_label("Text", exact=True).fill("5 pens for Ana")
    button(page, "Extract").click()
    expect(page.locator("#waiting")).to_contain_text("Waiting for the worker")
    rig.call(worker.service.answer_next())
    button(page, "Save as a labelled case").click()
    expect(page.locator("#result")).to_contain_text("Saved as a labelled case")

    rows = "".join(f"{each.text},{each.document['name']},{each.document['count']}\r\n" for each in order_cases())
    page.goto("schemas/scored/cases")
    sheet = {"name": "标注.csv", "mimeType": "text/csv", "buffer": f"text,name,count\r\n{rows}".encode("gbk")}
    page.locator("[type=file]").set_input_files(sheet)
    expect(page.locator("[type=file]:valid")).to_have_count(1)
    page.get_by_label("Encoding").fill("gbk")
    button(page, "Add the cases").click()
    expect(page.locator("#cases")).to_contain_text(re.compile("24 added.*25 cases.*客户A", re.S))

    page.goto(f"schemas/scored/versions/{rig.publish_version('scored', order('blind'))}")
    expect(page.locator("#score")).to_contain_text("is being scored")
    worker.work()
    expect(page.locator("#score")).to_contain_text("Clearly worse than 1.0.0 on 25 labelled cases")
    expect(page.locator("#score").get_by_role("row", name="/name")).to_contain_text("1.00 → 0.00")

    rig.work()
    page.get_by_role("link", name="Roll out", exact=True).click()
    expect(page.locator("#preview")).to_contain_text(re.compile("give a reason.*Score on labelled cases", re.S))
    button(page, "Start the rollout").click()
    expect(page.get_by_role("alert")).to_contain_text("clearly worse than 1.0.0")
    page.locator("[name=reason]").fill("Names are no longer used")
    go(page, "Start the rollout")
    expect(page.locator(".score")).to_contain_text("Clearly worse than 1.0.0")


def test_markup_stays_text_and_every_page_fits_a_phone(page, rig):
    long_name = "长" + "n" * 127
    marked = {"title": MARKUP, "type": "object", "properties": {MARKUP: {"enum": [MARKUP, SHORT_MARKUP]}}}
    rig.deploy(long_name, marked | {"description": f"</textarea>{MARKUP}"})
    rig.finish(rig.client.publish(long_name, marked, reason=MARKUP))
    rig.client.deprecate(long_name, "1.0.0", MARKUP)
    rig.client.create_enrolment_token("marked", labels={"note": MARKUP})
    device = next(iter(rig.devices))
    page.goto(f"fleet/{device}")
    button(page, "Edit labels").click()
    page.get_by_role("textbox").fill(f"note='{MARKUP}'")
    go(page, "Save")
    assert rig.client.device(device).labels["note"] == MARKUP
    rollout = rig.client.roll_out(long_name, RolloutRequest("1.0.1", labels={"note": [MARKUP]})).id
    rig.client.steer(rollout, "pause", MARKUP)
    diff = rig.finish(rig.client.diff(long_name, "1.0.0")).id

    schema = f"schemas/{long_name}"
    page.set_viewport_size({"width": 360, "height": 740})
    for path in (
        *("", "schemas", schema, f"{schema}/versions/1.0.0", f"{schema}/jobs/{diff}", f"debugger/{long_name}/1.0.0"),
        *(f"publish?name={long_name}&from=1.0.0", "debugger", "fleet", f"fleet/{device}", "rollouts"),
        *(f"rollouts/{rollout}", "enrolment", "audit", f"schemas/{SHORT_MARKUP}"),
    ):
        page.goto(path)
        assert "<img src=x" in page.locator("main").text_content(), path
        assert page.locator("main :is(img, script)").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    page.set_viewport_size({"width": 1280, "height": 720})
    page.goto(f"fleet?search={MARKUP}")
    expect(page.get_by_role("searchbox")).to_have_value(MARKUP)


def test_a_login_holds_on_another_replica_but_a_form_from_another_origin_does_not(page, rig, replica):
    page.goto(f"{replica}/ui/tokens")
    button(page, "New token").click()
    page.keyboard.type("from-the-replica\n")
    expect(page.locator(".note")).to_contain_text("Created from-the-replica")

    # Another port is the same site, so the browser sends the cookie. This page even knows the proof.
    fields = {"proof": page.locator("[name=proof]").first.input_value(), "name": "forged", "role": "admin"}
    inputs = "".join(f'<input name="{name}" value="{value}">' for name, value in fields.items())
    form = f'<form method="post" action="{rig.url}/ui/tokens">{inputs}<button>Send</button></form>'
    page.route(f"{replica}/other", lambda route: route.fulfill(content_type="text/html", body=form), times=1)
    page.goto(f"{replica}/other")
    go(page, "Send")
    expect(page.get_by_role("alert")).to_contain_text("sent from another site")
    assert "forged" not in [token.name for token in rig.client.tokens()]


def test_the_keyboard_reaches_the_pages_and_the_theme_is_kept(page, rig):
    def brightness():
        return int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    page.goto("")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_focused()
    with page.expect_navigation(url="fleet"):
        page.keyboard.type("gf")
    page.keyboard.type("/device-1")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.locator("tbody .name")).to_have_text(["device-1"])

    assert brightness() > 200
    page.emulate_media(color_scheme="dark")
    assert brightness() < 50
    button(page, "Switch between light and dark").press("Enter")
    page.reload()
    assert brightness() > 200
    go(page, "Sign out")
    page.goto("fleet")
    expect(page.get_by_role("heading")).to_have_text("Sign in to the registry")
    sign_in(page, rig.admin_token)
