import itertools
import json
import re
import signal
import subprocess

import psutil
import pytest

from tests.support.fleet.visitor import Visitor
from tests.support.servers.processes import wait_until
from tests.support.servers.stack import MASKWIRE, clean_environment, error_line, run_maskwire

pytestmark = pytest.mark.slow


def start_demo(*options, env, stderr=subprocess.PIPE):
    return subprocess.Popen(
        [*MASKWIRE, "demo", *options],
        env=clean_environment() | env,
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    )


def test_the_demo_patches_extracts_rolls_back_and_stays_up(q4_model, tmp_path):
    elsewhere = {"TMPDIR": str(tmp_path), "MASKWIRE_DEVICE_MQTT_URL": "not for the demo"}
    with start_demo("--model", q4_model, "--stay", "--json", env=elsewhere, stderr=None) as demo:
        try:
            shown = json.loads("".join(itertools.takewhile(lambda line: line != "}\n", demo.stdout)) + "}")
            with Visitor(shown["ui"].removesuffix("/ui"), shown["token"]) as visitor:
                assert re.search(r"Devices 31 .* ticket 1\.1\.0 site= ?berlin or shenzhen running", visitor.read(""))
        finally:
            demo.send_signal(signal.SIGINT)
    assert demo.returncode == 0
    steps = shown["steps"]
    generated = next(step for step in steps if "maskwire generate" in step.get("command", ""))
    extractions = [step for step in steps if step.get("schema") == "ticket"]
    assert [step["version"] for step in extractions] == ["1.0.0", "1.0.0", "1.1.0"]
    for step in extractions:
        assert "order_id" in json.loads(step["output"]) if step["status"] == "valid" else "/order_id" in step["fields"]
    spoken = next(step for step in steps if step.get("prompt", "").endswith(".ogg"))["fields"]["/temperature"]
    assert spoken["value"] == 24
    assert 1 < spoken["times"][0] < spoken["times"][1] < 3
    assert "order_id" in generated["output"]
    assert sum("--examples" in step.get("command", "") for step in steps) == 4
    _, patched, restored = (step["output"] for step in steps if "agent status" in step.get("command", ""))
    assert "as a patch" in patched
    assert "already held, replacing 1.1.0" in restored
    assert list(tmp_path.glob("maskwire-demo-*")) == []


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_an_interrupted_demo_leaves_no_process(tmp_path, stop):
    with start_demo("--no-model", env={"TMPDIR": str(tmp_path)}) as demo:
        assert any("maskwire publish" in line for line in demo.stdout), demo.stderr.read()
        children = psutil.Process(demo.pid).children(recursive=True)
        demo.send_signal(stop)
        assert "Traceback" not in demo.stderr.read()
    assert demo.returncode != 0
    assert len(children) >= 2
    wait_until(lambda: not any(map(is_alive, children)), "the demo's processes to end")
    assert stop == signal.SIGKILL or list(tmp_path.glob("maskwire-demo-*")) == []


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_model_that_cannot_be_used_is_refused_at_once(q4_model, small_gguf, tmp_path):
    assert "No such file" in error_line(run_maskwire("demo", "--model", tmp_path / "gone.gguf"))
    assert "only a vocabulary" in error_line(run_maskwire("demo", "--model", small_gguf))
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path)}
    assert "or use --no-model" in error_line(run_maskwire("demo", env=offline))
