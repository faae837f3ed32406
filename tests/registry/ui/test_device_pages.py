"""Enrolment, the fleet and one device in Chromium, on PostgreSQL and on Mosquitto with mutual TLS."""

import os
import shlex
import signal
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.servers.processes import PATIENCE_SECONDS, Process, find_program
from tests.support.servers.stack import ProductionStack, clean_environment
from tests.support.tickets import ticket

pytestmark = pytest.mark.slow

NAME = "收银台 1/2"


@pytest.fixture(scope="module")
def stack(tmp_path_factory, small_gguf):
    with ProductionStack(tmp_path_factory.mktemp("devices")) as started:
        started.run("vocab", "add", small_gguf)
        client = started.client()
        for name, fields in (("ticket", ""), ("ticket", "a"), ("order", "")):
            client.wait(client.publish(name, ticket(*fields)))
        client.roll_out_to_all("ticket", "1.1.0")
        client.roll_out_to_all("order", "1.0.0")
        yield started


@pytest.fixture(scope="module")
def page(stack):
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_program("chromium", "Chromium", []), args=flags) as browser,
    ):
        opened, faults = browser.new_context(base_url=f"{stack.env['MASKWIRE_URL']}/ui/").new_page(), []
        opened.on("pageerror", lambda error: faults.append(error))
        opened.set_default_timeout(PATIENCE_SECONDS * 1000)
        opened.goto("login")
        opened.get_by_label("Token").fill(stack.env["MASKWIRE_TOKEN"])
        with opened.expect_navigation():
            opened.keyboard.press("Enter")
        yield opened
        assert faults == []


@pytest.fixture(scope="module")
def device(stack, page, small_gguf):
    """The id of a device that was set up by pasting the Enrolment page's lines into a fresh shell."""
    page.goto("enrolment")
    press(page, "New enrolment token")
    page.get_by_role("textbox", name="Name").fill("shops")
    page.get_by_label("Labels for those devices").fill("site=berlin, tier=canary，城市=x")
    press(page, "Create")
    expect(page.get_by_role("alert")).to_contain_text("is not a label's key")
    page.get_by_label("Labels for those devices").fill("site=berlin, tier=canary，city=深圳, 南山")
    press(page, "Create")
    lines = page.locator(".copyable code").inner_text().replace("MODEL.gguf", shlex.quote(str(small_gguf)))
    env = clean_environment() | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shell = Process(["sh", "-ec", lines], stack.folder / "shell.log", cwd=stack.folder, env=env, start_new_session=True)
    client = stack.client()
    try:
        shell.wait_until(lambda: any(each.in_sync and each.schemas for each in client.devices()), "the first sync")
        yield next(client.devices()).id
    finally:
        os.killpg(shell.popen.pid, signal.SIGTERM)
        shell.stop()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def go(page, name):
    with page.expect_navigation():
        press(page, name)


def test_the_enrolment_lines_give_a_running_device_with_the_tokens_labels(stack, device):
    typed = {"site": "berlin", "tier": "canary", "city": "深圳, 南山"}
    assert stack.client().device(device).labels.items() >= typed.items()
    stack.wait_for_version(stack.folder / "device", "ticket", "1.1.0")


def test_a_page_goes_on_updating_after_a_dialog_with_an_error_is_cancelled(stack, page, device):
    page.goto(f"fleet/{device}")
    press(page, "Edit labels")
    page.get_by_role("dialog").get_by_role("textbox").fill("site=paris\nsite=rome")
    press(page, "Save")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("a device has one value")
    stack.client().label_device(device, {"floor": "7"})
    expect(page.locator("#unreachable")).to_contain_text("There is newer information")
    press(page, "Cancel")
    expect(page.get_by_role("link", name="floor=7")).to_be_visible()
    expect(page.locator("#unreachable")).to_be_hidden()
    assert page.locator(".problem").count() == 0


def test_a_pin_is_set_seen_and_removed_on_the_devices_page(stack, page, device):
    page.goto(f"fleet/{device}")
    row = page.get_by_role("row").filter(has=page.get_by_role("link", name="ticket", exact=True))
    row.get_by_role("button", name="Pin", exact=True).click()
    page.get_by_role("dialog").get_by_role("combobox").select_option("1.0.0")
    go(page, "Pin the device")
    expect(row).to_contain_text("pinned to 1.0.0")
    stack.wait_for_version(stack.folder / "device", "ticket", "1.0.0")
    go(page, "Unpin")
    stack.wait_for_version(stack.folder / "device", "ticket", "1.1.0")

    page.goto("schemas/ticket")
    press(page, "Pin devices")
    page.get_by_label("Or those with these labels").fill("site=berlni")
    go(page, "Pin")
    expect(page.locator(".note.warn").first).to_contain_text("The pin holds no device")


def test_filters_take_what_people_type(page, device):
    def found(label):
        page.get_by_label("Label", exact=True).fill(label)
        go(page, "Filter")
        return page.locator("tbody tr").count()

    page.goto("fleet")
    assert [found(each) for each in ("berlin", "深圳", "tier=canary site=berlin", "rome", "site=")] == [1, 1, 1, 0, 0]
    expect(page.get_by_role("alert")).to_contain_text("KEY=VALUE")
    expect(page.get_by_label("Label", exact=True)).to_have_value("site=")

    page.goto("fleet?schema=ticket&version=1.1.0")
    page.get_by_label("Schema", exact=True).select_option("order")
    assert found("") == 1 and "version" not in page.url
    with page.expect_navigation():
        page.get_by_role("link", name="city=深圳, 南山").click()
    assert page.locator("tbody tr").count() == 1


def test_a_device_with_an_unknown_vocabulary_is_counted_as_failing_and_found_by_name(stack, page, device):
    stack.run("agent", "enroll", "--dir", stack.folder / "odd", "--vocabulary", "0" * 64, "--name", NAME)
    stack.wait_until(lambda: stack.client().device(NAME).problems, "its problem")
    page.goto("fleet")
    with page.expect_navigation():
        page.get_by_role("link", name="Failing 1").click()
    expect(page.locator("tbody tr")).to_contain_text([NAME])
    expect(page.locator("tbody .badge")).to_have_text("failing: 1 problem")


def test_a_revoked_device_shows_what_it_still_runs(page, device):
    page.goto(f"fleet/{device}")
    press(page, "Revoke")
    go(page, "Revoke the device")
    expect(page.get_by_role("row", name="ticket 1.1.0 no updates")).to_be_visible()
    expect(page.get_by_text("It keeps running the versions that it had")).to_be_visible()
