"""What leaves a device: a real model, the embedded stack, and a second model's server standing in for the cloud."""

import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent import Generator, Violation
from device_agent.store.reader import StoreReader
from maskwire import Vocabulary
from tests.support.models import install
from tests.support.servers.capture import opened
from tests.support.servers.stack import DevStack

pytestmark = pytest.mark.slow

AIR = json.loads((Path(__file__).parents[2] / "examples" / "air-conditioner.json").read_bytes())
RECOVERY = {"privacy": {"cloud_completion": True}, "recovery": {"retries": 0, "timeout": 100}}
ASKING = AIR | {"x-maskwire": {"source": "written", **RECOVERY}}
WISH = "Set it to something comfortable"
# The tests' model is too small to answer a wish with a number unless it must. Which number is its own choice.
TWO_DIGITS = {"guided_regex": "[0-9]{2}"}


class CloudStack(DevStack):
    def __init__(self, folder, model):
        super().__init__(folder)
        self._model = model

    def _set_up(self):
        cloud = install(self.folder / "cloud", self._model, Vocabulary.from_gguf(self._model), {})
        server = self.spawn("cloud", "agent", "serve", "--dir", cloud, "--port", 0, "--threads", 1, "--context", 512)
        server.wait_for_log("/v1")
        self._settings = {"MASKWIRE_CLOUD_URL": re.search(r"http\S+", server.log)[0]}
        self._settings |= {"MASKWIRE_CLOUD_MODEL": self._model.stem, "MASKWIRE_CLOUD_OPTIONS": json.dumps(TWO_DIGITS)}
        super()._set_up()

    def spawn(self, name, *arguments, env=None):
        return super().spawn(name, *arguments, env=self._settings if name == "dev" else env)


@pytest.fixture(scope="module")
def stack(q4_model, tmp_path_factory):
    """`captured` has every message on every topic, from before the device first connects."""
    with CloudStack(tmp_path_factory.mktemp("cloud"), q4_model) as stack:
        stack.run("vocab", "add", q4_model)
        stack.device, stack.captured, subscribed = stack.enrol(q4_model), [], []
        broker, tap = urlsplit(StoreReader(stack.device).identity().broker), Client(CallbackAPIVersion.VERSION2)
        tap.on_subscribe = lambda *_: subscribed.append(True)
        tap.on_message = lambda _client, _data, message: stack.captured.append(message)
        tap.connect(broker.hostname, broker.port)
        tap.subscribe("#", qos=1)
        tap.loop_start()
        stack.wait_until(lambda: subscribed, "the capture has begun")
        stack.agent, client = stack.start_agent(stack.device), stack.client()
        for name, schema in {"plain": AIR, "asking": ASKING}.items():
            client.roll_out_to_all(name, client.wait(client.publish(name, schema)).result.version)
        for name in ("plain", "asking"):
            stack.wait_for_version(stack.device, name, "1.0.0")
        with Generator(stack.device, threads=1, context=512) as stack.generator:
            yield stack
        tap.disconnect()
        tap.loop_stop()


def ask(stack, name, cloud_text):
    seen = []

    def needs_a_temperature(command):
        """The wish names no number. Whether the model writes null or guesses differs between processors."""
        seen.append(command)
        if command["temperature"] is None or len(seen) == 1:
            yield Violation("/temperature", "rule", "a temperature is needed")

    result = stack.generator.generate(name, WISH, rules=[needs_a_temperature], cloud_text=cloud_text)
    return result, [(step.action, *step.pointers, step.outcome) for step in result.steps]


def questions(stack):
    return sum(entry.action == "cloud.complete" for entry in stack.client().audit_log())


def test_the_cloud_supplies_a_comfortable_temperature(stack):
    result, steps = ask(stack, "asking", WISH)
    assert (result.status, steps) == ("valid", [("cloud", "/temperature", "fixed")])
    assert 16 <= result.document["temperature"] <= 30


def test_an_illegal_answer_is_refused(stack):
    result, steps = ask(stack, "asking", "Set it to 95.")
    assert steps == [("cloud", "/temperature", "refused"), ("review", "/temperature", "done")]
    assert result.steps[0].detail == "the answer is not legal here"
    assert (result.status, result.document, "temperature" in result.partial) == ("needs_review", None, False)


def test_by_default_no_text_crosses_the_broker_or_reaches_the_cloud(stack):
    def capture():
        return b"\n".join(part for each in list(stack.captured) for part in opened(each.topic.encode() + each.payload))

    asked, text = questions(stack), "Zanzibar suite: set AC-417 to 22 degrees, 谢谢王阿姨"
    result = stack.generator.generate("plain", text, cloud_text=text, share=True)
    assert result.fields["/device_id"].value == "AC-417"
    stack.generator.close()  # which leaves its counters for the agent
    stack.wait_until(lambda: re.search(rb'"plain"[^{}]*\{[^{}]*"generations":1\b', capture()), "the counters' report")
    for secret in ("Zanzibar", "AC-417", "王阿姨", WISH):
        for spelling in (secret, json.dumps(secret)[1:-1]):
            assert spelling.encode() not in capture()
    assert questions(stack) == asked
