"""An author's pages in Chromium: the editor, its draft and verdicts, retiring a version, and the debugger."""

import json
import re

import jsonschema_rs
import pytest
from playwright.sync_api import expect
from sqlalchemy import delete

from compiler_worker.jobs import builds
from device_agent.store.spool import Spool
from maskwire import SchemaError
from registry.db.tables.access import Login
from tests.support.browser import MARKUP, button, go, run_job, sign_in
from tests.support.fleet.registry import shared_rig
from tests.support.tickets import ticket

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def rig(tmp_path_factory, small_gguf):
    folder = tmp_path_factory.mktemp("authoring")
    with shared_rig(folder / "db", folder) as started:
        started.add_vocabulary(small_gguf)
        yield started


@pytest.fixture(autouse=True)
def without_drafts(page):
    yield
    page.goto("schemas")
    page.evaluate("sessionStorage.clear()")


def fields(*names, **more):
    return {"type": "object", "properties": {name: {} for name in names} | more}


def write(page, text):
    page.get_by_label("JSON Schema").focus()
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(text if isinstance(text, str) else json.dumps(text, indent=2, ensure_ascii=False))


def text_in(page):
    return page.evaluate("ace.edit('editor').getValue()")


def marked(page):
    """The line and the text of each place that the editor marks."""
    return page.evaluate(
        """() => Object.values(ace.edit("editor").session.getMarkers()).filter((each) => /fault/.test(each.clazz))
                 .map(({ range }) => [range.start.row + 1, ace.edit("editor").session.getTextRange(range)])"""
    )


def open_file(page, data, name="文件.json"):
    page.evaluate("answer = new Promise((done) => ['replaced', 'refused'].map((e) => addEventListener(e, done))); 0")
    page.get_by_label("Open a file").set_input_files({"name": name, "mimeType": "", "buffer": data})
    page.evaluate("answer.then(() => null)")


def expire(rig):
    rig.write(lambda session: session.execute(delete(Login)))


def test_a_dry_run_stores_nothing_and_a_publish_builds(page, rig):
    page.goto("publish")
    page.get_by_label("Name").fill("工单")
    write(page, '{"type": }')
    button(page, "Publish").click()
    expect(page.get_by_role("alert")).to_contain_text("line 1, column 10")
    assert text_in(page) == '{"type": }'

    open_file(page, json.dumps(ticket()).encode())
    assert text_in(page) == json.dumps(ticket())
    expect(run_job(page, rig, "Dry run")).to_contain_text("It would be published as 工单 1.0.0")
    expect(page.locator(".note.good")).to_contain_text("ms a token")
    assert list(rig.client.schemas("工单")) == []

    expect(run_job(page, rig, "Publish")).to_contain_text("1 of 1 build ready")
    page.get_by_role("link", name="See the version").click()
    stored = rig.client.version("工单", "1.0.0")
    assert list(json.loads(bytes(stored.schema))["properties"].items()) == list(ticket()["properties"].items())
    expect(page.get_by_role("table")).to_contain_text(f"{stored.builds[0].size / 1000:.1f} KB")
    expect(page.locator("td .dim")).to_contain_text(f"Its masks take at most {stored.builds[0].worst_case}.")
    expect(page.locator("main :is(.breaks, .warn)")).to_have_count(0)


def test_examples_are_published_from_files_shown_as_text_and_downloaded(page, rig):
    rows = [{"text": f"{MARKUP} {number}", "document": {"note": MARKUP}} for number in range(60)]
    files = {"first.jsonl": "\n".join(map(json.dumps, rows)), "改.csv": "text,note,age\n请退款,退款,30\n"}
    page.goto("publish")
    page.get_by_label("Name").fill("taught")
    write(page, '{"type": "object", "properties": {"note": {"type": "string"}}}')
    for name, text in files.items():
        page.get_by_label("Choose examples").set_input_files({"name": name, "mimeType": "", "buffer": text.encode()})
        expect(page.get_by_label("The file of examples")).to_have_value(name)
        expect(run_job(page, rig, "Publish")).to_contain_text("reach every device")
    expect(page.locator("#outcome")).to_contain_text("改.csv: the schema has no field for the columns 'age'")

    page.get_by_role("link", name="See the version").click()
    expect(page.locator("#examples li").first).to_contain_text(f"{MARKUP} 0")
    page.get_by_role("link", name="Next page").click()
    expect(page.locator("#examples li").last).to_contain_text("请退款")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download 61 examples").click()
    assert json.loads(download.value.path().read_text().splitlines()[59]) == rows[59]

    # A warning about an example points into its document, which is no place in the schema.
    page.goto("publish?name=taught")
    write(page, fields(note={"type": "string", "enum": [MARKUP]}))
    assert "(at /note)" in "".join(run_job(page, rig, "Dry run").locator(".note.warn").all_inner_texts())
    assert marked(page) == [[6, '"enum"']]


def test_a_refusal_shows_a_true_witness_and_so_does_the_diff(page, rig):
    rig.publish_version("narrowed", old := ticket())
    new = ticket()
    new["properties"]["action"]["enum"].remove("退款")
    page.goto("publish?name=narrowed")
    write(page, json.dumps(new))
    expect(run_job(page, rig, "Publish")).to_contain_text(
        "This change needs the new major version 2.0.0, which you must state"
    )
    witness = json.loads(page.locator(".witness pre").inner_text())
    assert jsonschema_rs.is_valid(old, witness) and not jsonschema_rs.is_valid(new, witness)
    assert rig.client.schema("narrowed").latest == "1.0.0"

    page.get_by_label("Version").fill("2.0.0")
    expect(run_job(page, rig, "Publish")).to_contain_text("Published narrowed 2.0.0")
    page.goto("schemas/narrowed")
    expect(run_job(page, rig, "Diff from 1.0.0").locator(".witness")).to_contain_text("退款")
    expect(page.locator(".diff .removed")).to_contain_text("退款")


def test_the_editor_marks_each_error_at_its_place(page, rig):
    page.goto("publish")
    page.get_by_label("Name").fill("placed")
    write(page, '{\n"title": "𠮷😀工单", oops\n}')
    page.keyboard.press("Control+Enter")
    expect(button(page, "Line 2")).to_be_visible()
    assert marked(page) == [[2, "o"]]
    expect(page.locator(".ace_gutter-cell")).to_have_text(["1", "2", "3"])
    expect(page.locator(".ace_gutter-cell.ace_error")).to_have_text("2")
    write(page, '\ufeff{"a": oops}')
    page.keyboard.press("Control+Enter")
    expect(button(page, "Line 1")).to_be_visible()
    assert marked(page) == [[1, "o"]]

    write(page, fields("名", **{"a/b": {"anyOf": [{}, {"pattern": f"({MARKUP}"}]}}))
    run_job(page, rig, "Dry run")
    assert marked(page) == [[9, '"pattern"']]
    page.locator(".ace_gutter-cell.ace_error").hover(position={"x": 8, "y": 8})
    expect(page.locator(".ace_tooltip:visible")).to_contain_text("pattern")

    rig.publish_version("placed", fields(名={"title": "a"}, 数={"type": "integer", "maximum": 5}))
    write(page, fields(名={"title": "b"}, 数={"type": "integer", "maximum": 9}))
    run_job(page, rig, "Dry run")
    assert marked(page) == [[9, '"maximum"']]
    button(page, "Line 9").click()
    page.keyboard.press("Control+f")
    expect(page.get_by_placeholder("Search for")).to_be_focused()
    assert page.evaluate("['', '<b>'].map((text) => `${trustedTypes.defaultPolicy.createHTML(text)}`)") == ["", ""]


def test_the_second_of_two_authors_is_stopped_with_the_difference(page, rig):
    rig.publish_version("shared", fields("a"), "2.2.0")
    page.goto("publish?name=shared")
    write(page, fields("a", "second"))
    rig.publish_version("shared", fields("a", "first"))
    page.reload()  # The draft must not take the newer version for its base.
    expect(run_job(page, rig, "Publish")).to_contain_text("You started from shared 2.2.0")
    expect(page.locator("section", has_text="from your base 2.2.0 to 2.3.0")).to_contain_text("/properties/first")
    assert rig.client.schema("shared").latest == "2.3.0"

    write(page, fields("a", "first", "second"))
    button(page, "Use 2.3.0 as the base").click()
    expect(run_job(page, rig, "Publish")).to_contain_text("Published shared 2.4.0")
    write(page, fields("a", "first", "second", "third"))
    expect(run_job(page, rig, "Dry run")).to_contain_text("published as shared 2.5.0")
    page.get_by_label("Name").fill("copied")
    expect(run_job(page, rig, "Dry run")).to_contain_text("published as copied 1.0.0")


@pytest.mark.parametrize("start", ["publish", "publish?name=source"])
def test_a_draft_that_did_not_start_from_a_schema_cannot_replace_it_unseen(page, rig, start):
    name = f"taken-{len(start)}"
    rig.publish_version("source", fields("a"))
    page.goto(start)
    page.get_by_label("Name").fill(name)
    write(page, fields("a", "second"))
    # The other author's version arrives after this one has pressed the button.
    other = rig.client.publish(name, fields("a", "first"))
    for action in "Publish", "Dry run":
        expect(run_job(page, rig, action)).to_contain_text(f"{name} 1.0.0 already exists, and this draft did not start")
        expect(page.locator(".change", has_text="removed")).to_contain_text("/properties/first")
    assert rig.client.schema(name).latest == rig.finish(other).result.version

    write(page, fields("a", "first", "second"))
    button(page, "Use 1.0.0 as the base").click()
    expect(run_job(page, rig, "Publish")).to_contain_text(f"Published {name} 1.1.0")


def test_the_content_of_an_earlier_version_does_not_make_that_the_base(page, rig):
    rig.publish_version("undone", fields("a"))
    rig.publish_version("undone", fields("a", "b"), "2.0.0")
    page.goto("publish?name=undone")
    write(page, fields("a"))
    expect(run_job(page, rig, "Publish")).to_contain_text("already undone 1.0.0")
    write(page, fields("a", "b", "c"))
    expect(run_job(page, rig, "Publish")).to_contain_text("Published undone 2.1.0")

    rig.publish_version("undone", fields("a", "b", "c", "d"))
    write(page, fields("a", "b", "c", "d"))
    expect(run_job(page, rig, "Dry run")).to_contain_text("already undone 2.2.0")
    expect(page.locator("#based-on")).to_have_text("Based on 2.2.0")


def test_a_second_click_or_a_reload_does_not_hide_a_publish_and_the_next_starts_clean(page, rig):
    rig.publish_version("twice", fields("a"))
    page.goto("publish?name=twice")
    write(page, fields("a", "b"))
    page.get_by_label("Version").fill("1.5.0")
    page.get_by_label("Reason").fill("adds b")
    for _ in range(2):
        button(page, "Publish").click()
        expect(page.locator("#outcome")).to_contain_text("Waiting for a worker")
    page.reload()
    rig.work()
    expect(page.locator("#outcome strong").first).to_have_text(re.compile("Published|Nothing"))
    assert "Published twice 1.5.0" in page.locator("#outcome").inner_text()
    expect(page.get_by_text("Your unpublished draft is restored")).to_be_hidden()
    expect(page.locator("#edited")).to_be_hidden()

    write(page, fields("a", "b", "c"))
    expect(run_job(page, rig, "Publish")).to_contain_text("Published twice 1.6.0")
    assert [each.reason for each in rig.client.versions("twice")] == [None, "adds b", None]


def test_a_draft_is_shown_only_to_its_author_and_for_its_schema(page, rig):
    rig.publish_version("mine", fields("a"))
    page.goto("publish?name=mine")
    write(page, draft := '{"title": "草稿"}')
    page.goto("publish")
    assert text_in(page) == ""
    for token, is_shown in (rig.client.create_token("colleague", "author").token, False), (rig.admin_token, True):
        expire(rig)
        sign_in(page, token)
        page.goto("publish?name=mine")
        assert (text_in(page) == draft) == is_shown


def test_a_draft_outlives_a_reload_and_an_expired_sign_in_but_not_signing_out(page, rig):
    page.goto("publish")
    page.get_by_label("Name").fill("kept")
    write(page, draft := '{"title": "草稿", "type": "string"}')
    page.get_by_label("Reason").fill("原因")
    expire(rig)
    button(page, "Dry run").click()
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Sign in in a new tab").click()
    sign_in(opened.value, rig.admin_token)
    opened.value.close()
    expect(run_job(page, rig, "Dry run")).to_contain_text("published as kept 1.0.0")

    expire(rig)
    page.reload()
    page.get_by_label("Token").fill(rig.admin_token)
    go(page, "Sign in")
    expect(page.get_by_text("Your unpublished draft is restored")).to_be_visible()
    assert (text_in(page), page.get_by_label("Reason").input_value()) == (draft, "原因")
    go(page, "Sign out")
    sign_in(page, rig.admin_token)
    page.goto("publish")
    assert text_in(page) == ""


def test_a_file_is_read_in_its_own_encoding_or_refused(page, rig):
    text = '{\n"title": "维修工单",\n"description": "客户提交的维修请求，包括姓名、地址和故障的说明"\n}'
    page.goto("publish")
    for encoding in "utf-8-sig", "utf-16", "gbk":
        write(page, "old")
        open_file(page, text.replace("\n", "\r\n").encode(encoding))
        assert text_in(page) == text
    expect(page.locator("#opened")).to_contain_text("Read 文件.json as GB18030")
    open_file(page, text.encode().replace("址".encode(), b"\xff"))
    expect(page.get_by_role("alert")).to_contain_text("save it as UTF-8")
    assert text_in(page) == text


def test_a_file_that_is_no_json_schema_leaves_the_draft_and_says_what_to_do(page, rig):
    page.goto("publish")
    for name in "first", "second":
        open_file(page, b"{}", f"{name}.schema.json")
        expect(page.get_by_label("Name")).to_have_value(name)
    page.get_by_label("Name").fill("typed")
    open_file(page, b"{}")
    for name, data, advice in ("a.YML", b"type: object", "maskwire convert"), ("a.json", b"\r\n", "a.json is empty"):
        open_file(page, data, name)
        assert advice in page.get_by_role("alert").inner_text().lower()
        assert (text_in(page), page.get_by_label("Name").input_value()) == ("{}", "typed")
    write(page, "type: object")
    button(page, "Dry run").click()
    expect(page.get_by_role("alert")).to_contain_text("(line 1, column 1). This page takes plain JSON")


def test_a_verdict_names_the_step_and_goes_when_the_text_changes(page, rig):
    rig.publish_version("judged", fields("a"))
    page.goto("publish?name=judged")
    write(page, fields("a", "b"))
    expect(run_job(page, rig, "Dry run").locator(".note.good")).to_contain_text("judged 1.1.0, a minor change")
    page.get_by_label("JSON Schema").press("x")
    expect(page.locator(".note.good")).to_have_count(0)
    button(page, "Publish").click()
    expect(page.get_by_role("alert")).to_contain_text("Not valid JSON")
    expect(page.locator("#outcome")).to_be_empty()

    write(page, fields("a", "b"))
    button(page, "Dry run").click()
    expect(page.locator("#outcome")).to_contain_text("Waiting for a worker")
    write(page, {"type": "string"})
    rig.work()
    expect(page.locator("#outcome")).to_contain_text("/properties/b")
    expect(page.locator(".note.good")).to_have_count(0)


def test_a_verdict_is_in_view_on_a_phone(page, rig):
    rig.publish_version("phoned", fields("a"))
    page.set_viewport_size({"width": 390, "height": 780})
    try:
        page.goto("publish?name=phoned")
        write(page, {"type": "string"})
        button(page, "Dry run").evaluate("button => button.scrollIntoView({block: 'end'})")
        expect(run_job(page, rig, "Dry run").get_by_role("alert")).to_be_in_viewport(ratio=0.99)
    finally:
        page.set_viewport_size({"width": 1280, "height": 720})


def test_a_major_that_is_published_on_purpose_blocks_nothing(page, rig):
    rig.publish_version("meant", fields("a"))
    page.goto("publish?name=meant")
    write(page, {"type": "string"})
    expect(run_job(page, rig, "Dry run")).to_contain_text("blocks the publish")
    page.get_by_label("Version").fill("2.0.0")
    expect(run_job(page, rig, "Publish")).to_contain_text("Published meant 2.0.0, a major change")
    expect(page.locator("#outcome")).not_to_contain_text("blocks")


def test_an_old_major_is_judged_against_itself(page, rig):
    rig.publish_version("older", fields("a"))
    rig.publish_version("older", {"type": "string"}, "2.0.0")
    page.goto("schemas/older/versions/1.0.0")
    with page.expect_navigation():
        page.get_by_role("link", name="Edit as a new version").click()
    write(page, fields("a", "b"))
    expect(run_job(page, rig, "Publish")).to_contain_text("Published older 1.1.0, a minor change")


def test_a_version_without_a_good_build_gets_no_tick(page, rig, monkeypatch):
    def fail(*arguments, **options):
        raise SchemaError("no token spells it", "/type")

    monkeypatch.setattr(builds, "build_artifact", fail)
    page.goto("publish")
    page.get_by_label("Name").fill("unbuilt")
    write(page, {"type": "string", "title": "never built"})
    expect(run_job(page, rig, "Publish")).to_contain_text("but no device can run it")
    expect(page.locator("#outcome").locator(".good, a:text('Roll out')")).to_have_count(0)
    page.goto("debugger/unbuilt/1.0.0")
    expect(page.get_by_role("alert")).to_contain_text("no token spells it")


def test_an_empty_note_deprecates_and_the_lists_mark_it(page, rig):
    rig.publish_version("retired", fields("a"))
    page.goto(version := "schemas/retired/versions/1.0.0")
    button(page, "Deprecate").click()
    go(page, "Save")
    assert rig.client.version("retired").deprecation == "use a newer version"
    for path in "schemas?search=retired", "debugger":
        page.goto(path)
        expect(page.locator("tbody tr, .tile").filter(has_text="retired")).to_contain_text("deprecated")
    page.goto(version)
    go(page, "Remove the deprecation")
    assert rig.client.version("retired").deprecation is None


def test_a_deleted_version_is_marked_and_its_links_work(page, rig):
    rig.publish_version("gone", fields("a"))
    page.goto(version := "schemas/gone/versions/1.0.0")
    button(page, "Delete").click()
    go(page, "Delete the version")
    never_published = rig.finish(rig.client.check("unknown", fields("a"))).id
    for path in (
        version,
        "schemas/gone",
        "publish?name=gone",
        "publish?name=gone&from=1.0.0",
        "debugger/gone/1.0.0",
        "audit?subject=gone",
        f"schemas/unknown/jobs/{never_published}",
    ):
        assert page.goto(path).status == 200, path
        for link in page.locator("main a").evaluate_all("links => links.map((link) => link.href)"):
            assert page.request.get(link).status == 200, (path, link)
    page.goto("debugger/gone/1.0.0")
    expect(page.get_by_role("alert")).to_contain_text("Deleted")


def test_a_devices_slow_masks_are_in_view_and_explained(page, rig, small_gguf):
    device, _ = rig.add_device(small_gguf), rig.deploy("slow", fields("a"))
    with Spool(device.store.directory) as spool:
        spool.add("slow", "1.0.0", {"calls": 1200, "generations": 1200, "mask_overruns": 37, "latency_ms": 1_500_000})
    rig.settle(90)
    page.goto(f"fleet/{device.id}")
    usage = page.locator("section", has_text="Slow masks are tokens whose masks took more than 2 ms")
    assert usage.locator("td").all_inner_texts()[-2:] == ["37", "1,250 ms"]
    assert usage.locator(".scroll").evaluate("table => table.scrollWidth - table.clientWidth") == 0


def test_the_debugger_keeps_what_is_typed_while_it_works(page, rig):
    rig.publish_version("typed", fields("a"))
    page.goto("debugger/typed/1.0.0")
    held = []
    page.route("**/debugger/typed/*", lambda route: held.append(route), times=1)
    page.keyboard.type('{"a"')
    with page.expect_request("**/debugger/typed/*"):
        page.keyboard.press("Control+Enter")
    page.keyboard.type(": ]")
    held[0].continue_()
    expect(page.locator("pre.wrapped")).to_contain_text('{"a"')
    expect(page.locator("form[aria-busy], .note.good")).to_have_count(0)
    page.keyboard.type("x")
    expect(page.get_by_label("Partial output")).to_have_value('{"a": ]x')
