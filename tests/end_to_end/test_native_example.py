"""The C++ example, as one long process with a real Q4 model. Its counters alone decide two staged rollouts."""

import json
import subprocess
from pathlib import Path

import jsonschema_rs
import pytest
from click.testing import CliRunner

from maskwire.client import Mode
from maskwire.resources.rollouts import Gates, RolloutRequest, Stage
from maskwire_cli.main import cli
from tests.support.fleet.registry import fields, shared_rig
from tests.support.servers.processes import find_program

pytestmark = pytest.mark.slow

llama_cpp = pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

EXAMPLE = Path(__file__).parents[2] / "examples" / "llama-cpp" / "extract.cpp"
# llama-cpp-python installs llama.cpp's headers and libraries beside itself.
LLAMA = Path(llama_cpp.__file__).parents[1]
DOCUMENTS = 2
TEXT = "Turn the air conditioner off."


def command(*actions, **more):
    schema = fields(["action", "device"], action={"enum": list(actions)}, device="string", **more)
    return schema | {"x-maskwire": {"whitespace": "fixed"}}


def built(folder):
    assert CliRunner().invoke(cli, ["export", "--target", "native", "-o", str(folder)]).exit_code == 0
    libraries = LLAMA / "llama_cpp" / "lib"
    for line in (
        [find_program("cc", "A C compiler", []), "-c", "maskwire.c", "maskwire_store.c"],
        [
            *(
                find_program("c++", "A C++ compiler", []),
                "-std=c++17",
                "-Wall",
                "-Wextra",
                "-Werror",
                "-pthread",
                "-I.",
            ),
            *(f"-I{LLAMA}/include", EXAMPLE, "maskwire.o", "maskwire_store.o", "-o", "extract"),
            *(f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama"),
        ],
    ):
        subprocess.run(line, cwd=folder, check=True)
    return folder / "extract"


def test_the_example_generates_and_its_counters_decide_rollouts(q4_model, tmp_path):
    program, pipes = built(tmp_path), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    schemas = {"1.0.0": command("on", "off")}
    with shared_rig(tmp_path / "db", tmp_path) as rig:
        rig.add_vocabulary(q4_model)
        device = rig.add_device(q4_model)
        rig.deploy("空调", schemas["1.0.0"])
        rig.client.set_mode("空调", Mode.FORWARD)  # which admits a narrowed enum

        def start(schema):
            schemas[version := rig.publish_version("空调", schema)] = schema
            # The latency of a shared machine says nothing about a version.
            gates = Gates(min_documents=DOCUMENTS, latency=1000)
            stages = [Stage(100, shadow=True), Stage(100)]
            rig.client.roll_out("空调", RolloutRequest(version, stages=stages, soak_seconds=0, gates=gates))
            return version

        def progress():
            for _ in range(2):
                rig.settle(120)
            rollout = rig.client.rollout("空调")
            return rollout.state, rollout.stage

        with subprocess.Popen([program, device.store.directory, "空调", "40", "1"], **pipes) as example:

            def generate(version):
                for _ in range(DOCUMENTS):
                    print(TEXT, file=example.stdin, flush=True)
                    result = json.loads(example.stdout.readline())
                    assert result["version"] == version
                    jsonschema_rs.validate(schemas[version], result["document"])
                    assert TEXT[slice(*result["spans"]["/device"])] == result["document"]["device"]
                return result["document"]

            added = start(command("on", "off", fan="boolean"))
            assert progress() == ("running", 1)
            generate("1.0.0")
            assert progress() == ("running", 2)
            document = generate(added)
            assert progress() == ("done", 2)

            start(command(*{"on", "off"} - {document["action"]}, fan="boolean"))
            assert progress() == ("running", 1)
            assert generate(added) == document
            assert progress() == ("rolled_back", 1)
            assert "2 of 2 documents are invalid under the candidate" in rig.client.rollout("空调").reason
    assert example.returncode == 0
