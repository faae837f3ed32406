"""A real speech model travels from `maskwire dev` to a real agent, hears a command, and is rolled back."""

import json

import pytest

pytest.importorskip("pywhispercpp", reason="needs the speech extra")

from device_agent import Generator, Store
from device_agent.errors import NoModelError
from tests.support import models
from tests.support.servers.stack import DevStack, error_line
from tests.support.speech import encoded, say

pytestmark = pytest.mark.slow

ROOM = {"type": "string", "enum": ["kitchen", "bedroom", "garage"], "description": "The room whose light to turn on."}
LIGHT = {"type": "object", "description": "Turn on a light.", "properties": {"room": ROOM}, "required": ["room"]}


@pytest.fixture(scope="module")
def stack(tmp_path_factory, q4_model):
    with DevStack(tmp_path_factory.mktemp("stack")) as stack:
        stack.run("vocab", "add", q4_model)
        stack.publish("light", LIGHT)
        stack.client().roll_out_to_all("light", "1.0.0")
        yield stack
        assert "Traceback" not in stack.logs()


def test_a_delivered_speech_model_hears_a_command_and_is_rolled_back(stack, q4_model, whisper):
    device, client, command = stack.enrol(q4_model), stack.client(), say("Turn on the light in the kitchen.")
    agent, store, tiny = stack.start_agent(device), Store(device), models.whisper("tiny")
    stack.wait_for_version(device, "light", "1.0.0")
    assert "speech, whisper Q8_0" in stack.run("model", "add", "tiny", "openai/whisper-tiny")
    client.add_model("base", whisper)

    def hears_with(file):
        def has_swapped():
            path = store.snapshot().speech_model_path
            return path and path.stat().st_size == file.stat().st_size

        stack.wait_until(has_swapped, f"{file.name} on the device")
        result = generator.generate("light", command)
        assert "kitchen" in result.transcript.lower() and result.fields["/room"].value == "kitchen"
        assert generator.model().speech.get().path.read_bytes() == file.read_bytes()

    with Generator(device, threads=1) as generator:
        with pytest.raises(NoModelError, match="roll one out"):
            generator.generate("light", command)
        stack.run("model", "rollout", "tiny", "--all")
        hears_with(tiny)
        client.roll_out_to_all("base", "base")
        hears_with(whisper)
        client.roll_back("base")
        hears_with(tiny)
        client.roll_back("tiny")
        stack.wait_until(lambda: not store.snapshot().speech_model_path, "no speech model")
        with pytest.raises(NoModelError):
            generator.generate("light", command)
    assert agent.stop() == 0 and agent.log.count("downloading the model") == 2


def test_a_device_with_no_network_gets_speech_models_from_its_image_and_by_files(stack, q4_model, whisper, tmp_path):
    client, device, stick = stack.client(), tmp_path / "device", tmp_path / "stick"
    for name, file in [("tiny", models.whisper("tiny")), ("base", whisper)]:
        client.add_model(name, file)
    client.roll_out_to_all("tiny", "tiny")
    assert "and the speech model tiny" in stack.run("image", "--dir", device, "--model", q4_model)
    stick.mkdir()
    assert "speech model tiny: " in stack.run("agent", "sync", stick, "--dir", device)

    (tmp_path / "order.wav").write_bytes(encoded(say("Turn on the light in the kitchen.")))
    (rows := tmp_path / "rows.csv").write_text("audio\norder.wav\n")
    extract = "extract", "light", rows, "--dir", device, "--threads", 1, "-o", tmp_path / "out.jsonl"
    stack.attempt(*extract)
    assert "kitchen" in json.loads((tmp_path / "out.jsonl").read_text())["transcript"]

    client.roll_out_to_all("base", "base")
    stack.run("devices", "sync", stick)
    status = stack.json("agent", "sync", stick, "--dir", device)["speech_model"]
    assert (status["name"], status["previous_name"]) == ("base", "tiny")
    assert "speech_model" in error_line(stack.attempt(*extract))
    client.roll_back("base")
    client.roll_back("tiny")
