"""Gates that fail on the production processes, with PostgreSQL and with Mosquitto over mutual TLS."""

import pytest
from playwright.sync_api import expect, sync_playwright

from maskwire.client import Mode
from maskwire.resources.rollouts import RolloutRequest, Stage
from tests.support.servers.processes import PATIENCE_SECONDS, find_program
from tests.support.servers.stack import ProductionStack
from tests.support.tickets import ticket

pytestmark = pytest.mark.slow

DOCUMENTS = 8
ACTION = {
    "type": "object",
    "properties": {"action": {"enum": ["refund", "cancel"]}},
    "required": ["action"],
    "x-maskwire": {"source": "written"},
}
WITH_STORY = ACTION | {
    "properties": ACTION["properties"] | {"story": {"type": "string", "description": "A long story about it"}},
    "required": ["action", "story"],
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with ProductionStack(tmp_path_factory.mktemp("gates"), heartbeat_seconds=1) as started:
        yield started


@pytest.fixture
def page(stack):
    program = find_program("chromium", "Chromium", [])
    flags = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=flags) as browser:
        opened = browser.new_context(base_url=f"{stack.env['MASKWIRE_URL']}/ui/").new_page()
        opened.set_default_timeout(PATIENCE_SECONDS * 1000)
        opened.goto("login")
        opened.locator("input[name=token]").fill(stack.env["MASKWIRE_TOKEN"])
        opened.keyboard.press("Enter")
        expect(opened.locator("input[name=token]")).to_have_count(0)
        yield opened


def test_a_version_that_a_real_model_cannot_finish_is_rolled_back_while_the_operator_watches(stack, page, q4_model):
    from device_agent import Generator

    client = stack.client()
    stack.run("vocab", "add", q4_model)
    stack.start_agent(device := stack.enrol(q4_model))
    client.wait(client.publish("工单", ACTION))
    client.set_mode("工单", Mode.FORWARD)
    version = client.wait(client.publish("工单", WITH_STORY)).result.version
    client.roll_out_to_all("工单", "1.0.0")

    def work(version):
        stack.wait_for_version(device, "工单", version)
        with Generator(device, context=512, threads=1) as generator:
            texts = (f"Refund order {number}." for number in range(DOCUMENTS))
            return {generator.generate("工单", text, max_tokens=14).status for text in texts}

    assert work("1.0.0") == {"valid"}
    page.goto("rollouts/new?name=工单")
    page.get_by_label("Stages", exact=True).fill("100")
    page.get_by_label("Documents that a gate needs").fill(str(DOCUMENTS))
    page.get_by_role("button", name="Start the rollout").click()
    budget = page.locator(".gate").filter(has=page.get_by_text("Budget", exact=True))
    expect(budget).to_contain_text(f"0 of the {DOCUMENTS} documents")
    assert work(version) == {"needs_review"}
    expect(budget).to_contain_text(f"100% closed by the budget in {DOCUMENTS} documents, against 0%")
    expect(page.get_by_role("alert")).to_contain_text("Stage 100% failed")
    stack.wait_for_version(device, "工单", "1.0.0")

    page.goto("schemas/工单")
    page.get_by_role("link", name="Quality").click()
    rows = page.locator("#totals tbody tr")
    expect(rows).to_contain_text([version, "1.0.0"])
    assert [row.locator("td").all_inner_texts()[1:4] for row in rows.all()] == [
        [str(DOCUMENTS), "0%", "100%"],
        [str(DOCUMENTS), "0%", "0%"],
    ]


def test_simulated_devices_that_raise_or_go_silent_fail_their_gates(stack, small_gguf):
    client, gates = stack.client(), {"raise": "errors", "silent:70": "silence"}
    stack.run("vocab", "add", small_gguf)
    token = client.create_enrolment_token("simulated", uses=10, labels={"site": "made-up"}).token
    breaks = [f"--break=ticket@1.{minor}.0:{how}" for minor, how in enumerate(gates, 1)]
    env = stack.env | {"MASKWIRE_ENROLL_TOKEN": token}
    stack.spawn("simulate", "simulate", "--devices", 10, "--model", small_gguf, *breaks, env=env)
    for minor in range(len(gates) + 1):
        client.wait(client.publish("ticket", ticket(*"abcd"[:minor])))
    labels = {"site": ["made-up"]}
    first = client.roll_out("ticket", RolloutRequest("1.0.0", all=True, labels=labels))
    for minor, gate in enumerate(gates.values(), 1):
        stack.wait_until(lambda: client.rollout_by_id(first.id).running == 10, "every device on 1.0.0")
        stack.wait_until(lambda: client.quality("ticket", "1.0.0").totals, "counts")
        request = RolloutRequest(f"1.{minor}.0", labels=labels, stages=[Stage(100)], soak_seconds=2)
        client.roll_out("ticket", request)
        stack.wait_until(lambda: client.rollout("ticket").ended_at, f"a verdict on {gate}")
        assert f"failed {gate} (" in client.rollout("ticket").reason
    assert "7 of 10 devices have gone silent" in client.rollout("ticket").reason
