"""Rollouts to two sites in Chromium, on the production processes: PostgreSQL, and Mosquitto with mutual TLS."""

import pytest
from playwright.sync_api import expect, sync_playwright

from maskwire.resources.rollouts import RolloutRequest, Stage
from tests.support.servers.processes import PATIENCE_SECONDS, find_program
from tests.support.servers.stack import ProductionStack
from tests.support.tickets import ticket

pytestmark = pytest.mark.slow

SITES = ("paris", "paris", "paris", "rome")


class Operator:
    """A signed-in browser, and a fleet on which 1.2.0 does not load."""

    def __init__(self, stack, page):
        self.stack, self.client, self.page = stack, stack.client(), page

    def send(self, name, version, site=None, **options):
        labels = {"site": [site]} if site else {}
        return self.client.roll_out(name, RolloutRequest(version, not options, labels, **options)).id

    def wait_for(self, name, *versions):
        def running():
            return tuple(each.schemas[name].version if name in each.schemas else None for each in self.client.devices())

        self.stack.wait_until(lambda: running() == versions, f"{name} {versions}")

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def go(self, name):
        with self.page.expect_navigation():
            self.press(name)

    def sees(self, heading):
        expect(self.page.get_by_role("heading", name=heading)).to_be_visible()


@pytest.fixture(scope="module")
def operator(tmp_path_factory, small_gguf):
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
    with (
        ProductionStack(tmp_path_factory.mktemp("sites")) as stack,
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=find_program("chromium", "Chromium", []), args=flags) as browser,
    ):
        stack.run("vocab", "add", small_gguf)
        options = ("--devices", len(SITES), "--model", small_gguf, "--break", "ticket@1.2.0")
        stack.spawn("simulate", "simulate", *options, env=stack.env)
        operator = Operator(stack, browser.new_context(base_url=f"{stack.env['MASKWIRE_URL']}/ui/").new_page())
        client, page = operator.client, operator.page
        for more in range(5):
            client.wait(client.publish("ticket", ticket(*"abcd"[:more])))
        stack.wait_until(lambda: len(list(client.devices())) == len(SITES), "the enrolments")
        for device, site in zip(client.devices(), SITES, strict=True):
            client.label_device(device.id, {"site": site})
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        page.goto("login")
        page.get_by_label("Token").fill(stack.env["MASKWIRE_TOKEN"])
        with page.expect_navigation():
            page.keyboard.press("Enter")
        yield operator


def test_an_operator_takes_versions_through_two_sites_and_back(operator):
    client, page, dialog = operator.client, operator.page, operator.page.get_by_role("dialog")

    # An aborted first rollout is withdrawn.
    first = operator.send("ticket", "1.4.0", stages=[Stage(100)])
    operator.wait_for("ticket", *["1.4.0"] * 4)
    page.goto(f"rollouts/{first}")
    operator.press("Abort")
    expect(dialog).to_contain_text("4 devices had no earlier version")
    operator.go("Abort it")
    operator.wait_for("ticket", *[None] * 4)
    operator.sees("4 of 4 devices have left 1.4.0")
    operator.send("ticket", "1.0.0")

    # The same version goes to the next site, and is undone there alone.
    paris = operator.send("ticket", "1.1.0", "paris")
    page.goto(f"rollouts/{paris}")
    operator.sees("3 of 3 devices run 1.1.0")
    operator.press("Next environment")
    dialog.get_by_label("Devices with these labels").fill("site=rome")
    operator.go("Start the rollout")
    rome = client.steer(client.rollout("ticket").id, "finish")
    assert (rome.version, rome.labels, rome.staged) == ("1.1.0", {"site": ["rome"]}, True)
    operator.wait_for("ticket", *["1.1.0"] * 4)
    operator.sees("1 of 1 device runs 1.1.0")
    operator.go("Roll back to 1.0.0")
    operator.wait_for("ticket", "1.1.0", "1.1.0", "1.1.0", "1.0.0")
    operator.sees("1 of 1 device is back on 1.0.0")

    # An automatic rollback names the devices that it was sent to, and their errors.
    broken = operator.send("ticket", "1.2.0", "paris", stages=[Stage(100)])
    page.goto(f"rollouts/{broken}")
    operator.sees("3 of 3 devices are back on 1.1.0")
    page.get_by_role("link", name="See them all").click()
    expect(page.get_by_role("row")).to_have_count(4)
    expect(page.get_by_role("table")).to_contain_text("ticket 1.2.0: it fails on this device")

    # The failure follows the version, and the schema's Roll back does not choose it.
    operator.send("ticket", "1.3.0")
    operator.wait_for("ticket", *["1.3.0"] * 4)
    page.goto("rollouts/new?name=ticket&version=1.2.0")
    expect(page.locator("#preview")).to_contain_text("1.2.0 has failed before")
    page.goto("schemas/ticket")
    operator.press("Roll back")
    expect(dialog.get_by_label("Return to")).to_have_value("")
    dialog.get_by_label("Return to").select_option(label="1.2.0 (failed before)")
    operator.press("Roll back now")
    expect(dialog.get_by_role("alert")).to_contain_text("Nothing was changed")
    assert client.rollout("ticket").state == "done"
    dialog.get_by_label("Return to").select_option("")
    dialog.get_by_label("Only devices with these labels").fill("site=rome")
    operator.go("Roll back now")
    operator.wait_for("ticket", "1.3.0", "1.3.0", "1.3.0", "1.0.0")
    expect(page.locator("main")).to_contain_text("Rolled back for devices with site=rome")
