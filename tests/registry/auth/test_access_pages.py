"""Sign-in, tokens and the audit log in Chromium."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from registry.auth import tokens
from tests.support.fleet.teams import Team
from tests.support.servers.processes import PATIENCE_SECONDS, find_program
from tests.support.tickets import ticket

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("location", ["postgresql"], indirect=True)]


@pytest.fixture
def browser(rig):
    """It starts after the rig, because no other event loop can run beside Playwright's."""
    program = find_program("chromium", "Chromium", [])
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=flags) as opened:
        yield opened


@pytest.fixture
def page(browser, rig):
    with browser.new_context(base_url=f"{rig.url}/ui/") as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        yield page
    assert faults == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_a_person_signs_in_at_the_provider_and_switches_teams(rig, provider, page):
    for name in ("billing.invoice", "客服.ticket", "search.query"):
        rig.publish_version(name, ticket())
    page.goto("schemas")
    page.get_by_role("link", name="Sign in with your account").click()
    button(page, "mei").click()
    names = page.locator("tbody .name")
    expect(names).to_have_text(["billing.invoice"])
    expect(page.locator(".me")).to_contain_text("mei@example.com")

    button(page, "Team: billing").click()
    page.get_by_label("Act for").select_option("客服")
    button(page, "Switch").click()
    expect(page.locator(".me")).to_contain_text("reader in 客服")
    page.goto("schemas")
    expect(names).to_have_text(["客服.ticket"])
    button(page, "Sign out").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in to the registry")


def test_tokens_and_the_audit_log(rig, page, small_gguf):
    rig.add_vocabulary(small_gguf)
    billing = Team(rig, "billing", small_gguf)
    device, moved = billing.add_device(), rig.add_device(small_gguf)

    async def create_many(session):
        for number in range(60):
            await tokens.create(session, f"ci-{number}", tokens.Role.READER)

    rig.write(create_many)
    page.goto("tokens")
    page.get_by_label("Token").fill(rig.admin_token)
    page.keyboard.press("Enter")
    rows, dialog = page.locator("tbody tr"), page.locator(":popover-open")

    def search(words):
        page.get_by_role("searchbox").fill(words)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    button(page, "New token").click()
    expect(dialog.get_by_role("option", name=re.compile("^operator"))).not_to_contain_text(re.compile("also|publish"))
    dialog.get_by_label("Name", exact=True).fill("发布")
    dialog.get_by_label("Team").fill("billing")
    button(dialog, "Create").click()
    expect(rows.first).to_contain_text(re.compile(r"发布.*reader\s*billing", re.DOTALL))
    search("batch")
    expect(rows).to_contain_text(["used up"])
    search("admin")
    button(rows.last, "Revoke").click()
    button(dialog, "Revoke the token").click()
    expect(dialog.get_by_role("alert")).to_contain_text("is the last admin token")

    page.goto("enrolment")
    button(page, "New enrolment token").click()
    dialog.get_by_label("Name", exact=True).fill("line")
    dialog.get_by_label("Devices it can enrol").fill("99999999")
    button(dialog, "Create").click()
    expect(dialog.get_by_role("alert")).to_have_text("The number of devices must be at most 10,000,000.")
    button(dialog, "Cancel").click()
    search("billing")
    button(rows.first, "Revoke").click()
    dialog.get_by_role("checkbox").check()
    with page.expect_navigation():
        button(dialog, "Revoke the token").click()

    page.goto("audit")
    page.get_by_label("Schema, token or device").fill(name := rig.listed(device).name)
    page.keyboard.press("Enter")
    expect(rows.locator(".chip")).to_have_text(["device.revoke", "device.enrol"])
    expect(rows.first).to_contain_text(re.compile(f"{name}.*token billing-batch-1", re.DOTALL))

    page.goto(f"fleet/{moved.id}")
    button(page, "Move").click()
    dialog.get_by_label("Team").select_option("billing")
    with page.expect_navigation():
        button(dialog, "Move the device").click()
    assert billing.client.device(moved.id).team == "billing"
    page.goto(f"rollouts/{2**60}")
    expect(page.get_by_role("alert")).to_have_text("There is no page at this address.")
