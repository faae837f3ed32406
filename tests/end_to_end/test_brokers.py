"""The gateway and real agents, as processes, on a Mosquitto whose publishes may be discarded."""

import contextlib
import math
import shutil

import httpx
import pytest

from device_agent.store.reader import StoreReader
from device_agent.telemetry.status import read_status
from maskwire.tokenizers.gguf import read_gguf
from tests.support.servers.lossy_proxy import LossyProxy
from tests.support.servers.mosquitto import Mosquitto
from tests.support.servers.processes import free_port
from tests.support.servers.stack import ProductionStack
from tests.support.tickets import ticket

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def stack(tmp_path_factory, small_gguf):
    """`proxy` stands between everyone and the broker. `monitor` asks the gateway."""
    folder, port = tmp_path_factory.mktemp("brokers"), free_port()
    with contextlib.ExitStack() as running:
        proxy = running.enter_context(LossyProxy(running.enter_context(Mosquitto(tmp_path_factory.mktemp("b"))).port))
        stack = running.enter_context(ProductionStack(folder, heartbeat_seconds=1, device_mqtt_url=proxy.url))
        stack.services["gateway"].stop()
        key = stack.gateway_env["MASKWIRE_ONLINE_KEY_FILE"]
        stack.gateway_env = {
            "MASKWIRE_ONLINE_KEY_FILE": key,
            "MASKWIRE_MQTT_URL": proxy.url,
            "MASKWIRE_MONITOR_PORT": str(port),
        }
        stack.start_service("gateway")
        stack.proxy, stack.api = proxy, stack.client()
        stack.monitor = running.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False))
        stack.api.wait(stack.api.add_vocabulary("small", *read_gguf(small_gguf)))
        for schema in (ticket(), ticket("urgent")):
            stack.api.wait(stack.api.publish("ticket", schema))
        yield stack
        assert "Traceback" not in stack.logs()


@pytest.fixture
def device(stack, small_gguf):
    stack.api.roll_out_to_all("ticket", "1.0.0")
    folder = stack.enrol(small_gguf)
    agent = stack.start_agent(folder)
    stack.wait_for_version(folder, "ticket", "1.0.0")
    yield folder, agent
    agent.stop()


def problems(folder):
    return [problem.code for problem in read_status(StoreReader(folder)).problems]


def test_a_broker_that_acknowledges_nothing_shows_on_both_sides_until_it_recovers(stack, device):
    folder, agent = device
    stack.proxy.rate, connections = 0, stack.proxy.connections
    stack.api.roll_out_to_all("ticket", "1.1.0")
    stack.wait_until(lambda: stack.monitor.get("/readyz").text == "no acknowledgements from the broker\n", "a 503")
    stack.wait_until(lambda: problems(folder) == ["broker"], "the agent's problem")
    assert "acknowledges no messages" in agent.log
    metrics = stack.monitor.get("/metrics").text
    assert "maskwire_gateway_unacknowledged 1.0" in metrics and "maskwire_gateway_pace +Inf" in metrics
    assert 'maskwire_gateway_publishes_total{outcome="lost"} 0.0' not in metrics

    stack.proxy.rate = math.inf
    stack.wait_for_version(folder, "ticket", "1.1.0")
    stack.wait_until(lambda: stack.monitor.get("/readyz").is_success and not problems(folder), "recovery")
    assert stack.proxy.connections == connections


def test_two_agents_on_copies_of_one_store_are_shown_and_parted(stack, device, tmp_path):
    folder, agent = device
    original = StoreReader(folder).identity().device
    copy = shutil.copytree(folder, tmp_path / "copy", ignore=shutil.ignore_patterns("*.tmp"))  # the agent is writing
    twin = stack.start_agent(copy)
    stack.wait_until(lambda: problems(folder) == problems(copy) == ["copied"], "both agents know")
    assert "maskwire agent reenroll" in agent.log and "maskwire agent reenroll" in twin.log
    assert stack.api.device(original).copied and "online, copied" in stack.run("devices")

    twin.stop()
    own = stack.json("agent", "reenroll", "--dir", copy, "--name", "副本")["device"]
    assert read_status(StoreReader(copy)).schemas["ticket"].version == "1.0.0"
    twin = stack.start_agent(copy)
    stack.api.roll_out_to_all("ticket", "1.1.0")
    for each in (folder, copy):
        stack.wait_for_version(each, "ticket", "1.1.0")
    stack.wait_until(lambda: all(stack.api.device(each).in_sync for each in (original, own)), "two healthy devices")
    twin.stop()
