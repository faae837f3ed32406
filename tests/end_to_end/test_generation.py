"""Publish, patch and generate, with separate processes on PostgreSQL and Mosquitto and a real Q4 model."""

import json
import shutil
from pathlib import Path

import jsonschema_rs
import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent import Generator
from device_agent.llama.bindings import llama
from device_agent.store.reader import StoreReader
from tests.support.servers.stack import ProductionStack, error_line, run_maskwire

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
SENTENCE = "Please cancel order 553018, I bought the lamp by mistake."


@pytest.fixture(scope="module")
def stack(q4_model, tmp_path_factory):
    with ProductionStack(tmp_path_factory.mktemp("stack")) as stack:
        stack.run("vocab", "add", q4_model)
        stack.device = stack.enrol(q4_model)
        stack.agent = stack.start_agent(stack.device)
        yield stack


def release(stack, name, schema):
    version = stack.publish(name, schema)["version"]
    stack.run("rollout", "start", name, version, "--all")
    stack.wait_for_version(stack.device, name, version)
    return version


def generate(device, name, *options):
    return run_maskwire("generate", name, SENTENCE, "--dir", device, "--threads", 1, "--max-tokens", 90, *options)


def letter(name):
    """Two versions of this are compatible, yet write no document in common, so a document shows which one wrote it."""
    field = {"type": "string", "pattern": f"^{name}{{30}}$"}
    return {"type": "object", "properties": {name: field}, "minProperties": 1, "x-maskwire": {"source": "written"}}


def test_publish_extract_patch_extract_and_roll_back(stack):
    first, second = (json.loads((EXAMPLES / name).read_bytes()) for name in ("ticket.json", "ticket-v2.json"))
    second["required"].append("product")

    def extract(schema, version):
        result = json.loads(generate(stack.device, "ticket", "--json").stdout)
        assert (result["name"], result["version"]) == ("ticket", version)
        assert list(result["fields"]) == [f"/{name}" for name in schema["properties"]]
        assert result["fields"]["/order_id"]["value"] == "553018"
        jsonschema_rs.validate(schema, result["document"] or result["best_guess"])
        return stack.json("agent", "status", "--dir", stack.device)["schemas"]["ticket"]

    whole = extract(first, release(stack, "ticket", first))
    stack.run("mode", "ticket", "FORWARD")
    patched = extract(second, release(stack, "ticket", second))
    assert patched["arrival"] == "patch"
    assert 0 < patched["transferred"] < whole["transferred"] / 2

    stack.run("rollback", "ticket")
    stack.wait_for_version(stack.device, "ticket", "1.0.0")
    restored = extract(first, "1.0.0")
    assert (restored["path"], restored["transferred"]) == (whole["path"], 0)


def test_a_generation_ends_on_the_version_it_began_with_and_the_model_stays_loaded(stack, monkeypatch):
    loads, load = [], llama.llama_model_load_from_file
    monkeypatch.setattr(llama, "llama_model_load_from_file", lambda *arguments: loads.append(1) or load(*arguments))
    old = release(stack, "letters", letter("a"))
    old_artifact = StoreReader(stack.device).snapshot().schemas["letters"].path
    written, swaps = [], []

    def swap_once(text):
        written.append(text)
        if not swaps:
            swaps.append(release(stack, "letters", letter("b")))
            old_artifact.unlink()  # as the agent does, once it no longer needs a version

    with Generator(stack.device, threads=1) as generator:
        during = generator.generate("letters", "Write letters.", on_text=swap_once)
        after = generator.generate("letters", "Write letters.")
    assert len(written) > 1
    assert (during.version, during.document) == (old, {"a": "a" * 30})
    assert (after.version, after.document) == (swaps[0], {"b": "b" * 30})
    assert len(loads) == 1


def test_a_restarted_device_generates_with_broker_and_registry_stopped(stack):
    release(stack, "offline", letter("c"))
    stack.stop_servers()
    try:
        stack.agent.kill()
        stack.agent = stack.start_agent(stack.device)
        stack.agent.wait_until(lambda: "broker" in stack.agent.log, "it found the broker gone")
        assert json.loads(generate(stack.device, "offline").stdout) == {"c": "c" * 30}
        assert stack.agent.popen.poll() is None
    finally:
        stack.start_servers()


def test_each_fault_on_the_device_gets_one_line(stack, tmp_path):
    release(stack, "faults", letter("d"))
    device = shutil.copytree(stack.device, tmp_path / "device")

    def line(*arguments):
        result = generate(*arguments)
        assert (result.stdout, len(result.stderr.splitlines())) == ("", 1), result.stderr
        return error_line(result)

    assert "has no schema 'fault' (it has faults" in line(device, "fault")
    assert f"{tmp_path}/gone.gguf: No such file" in line(device, "faults", "--model", tmp_path / "gone.gguf")
    assert "not an enrolled device" in line(tmp_path, "faults")
    artifact = StoreReader(device).snapshot().schemas["faults"].path
    data = artifact.read_bytes()
    artifact.unlink()
    artifact.write_bytes(data[: len(data) // 2])
    assert f"artifact {artifact}" in line(device, "faults")
