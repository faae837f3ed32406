"""An adapter from a training job to a device, on real processes, with a tiny base model."""

import json

import psutil
import pytest
from click.testing import CliRunner

from maskwire.labels.examples import dump_examples, read_examples
from maskwire_cli.main import cli
from tests.support.servers.endpoints import Endpoint, chat_reply
from tests.support.servers.stack import DevStack

pytestmark = pytest.mark.slow
pytest.importorskip("peft")

from tests.support.tiny_base import TRIPS, trips, write_tiny_base  # noqa: E402


class TrainingStack(DevStack):
    def spawn(self, name, *arguments, env=None):
        bases = {"MASKWIRE_TRAINER_BASES": str(self.folder / "tiny"), "MASKWIRE_TRAINER_THREADS": "1"}
        return super().spawn(name, *arguments, env=bases | {"MASKWIRE_WORKER_MODEL_THREADS": "1"} | (env or {}))


def test_a_killed_job_resumes_and_its_adapter_is_scored_rolled_out_and_rolled_back(tmp_path):
    _, model = write_tiny_base(tmp_path / "tiny")
    with TrainingStack(tmp_path) as stack:
        client = stack.client()
        stack.run("model", "add", "tiny-q8", model)
        client.wait(client.publish("trip", TRIPS, examples=trips(8)))
        client.add_cases("trip", trips(12)[8:])
        device = stack.enrol(model)
        stack.start_agent(device)
        client.roll_out_to_all("trip", "1.0.0")
        stack.wait_for_version(device, "trip", "1.0.0")

        client.train("trip")
        stack.wait_until(lambda: list(stack.directory.glob("registry.training/*/*/*.pt")), "a checkpoint")
        children = psutil.Process(stack.process.popen.pid).children()
        variables = {name for each in children for name in each.as_dict(["environ"], {})["environ"]}
        assert "PATH" in variables and not [name for name in variables if name.startswith("MASKWIRE_")]
        stack.process.kill()
        (stack.directory / "env").unlink()
        stack.start_servers()
        job = stack.json("train", "trip", "--status", "-o", tmp_path / "trip.gguf")
        assert (job["published"], job["adapter"]["report"]["model"]) == ("1.0.1", "tiny-q8.gguf")
        assert (tmp_path / "trip.gguf").stat().st_size == job["adapter"]["size"]
        [score] = job["evaluation"]["scores"]
        assert (score["state"], score["baseline"], score["cases"], score["notes"][1:]) == ("ready", "1.0.0", 4, [])

        stack.run("rollout", "start", "trip", "1.0.1", "--all", "--reason", "a tiny model's score is chance")
        assert stack.wait_for_version(device, "trip", "1.0.1").adapter_path
        assert "uses its adapter" in stack.run("agent", "status", "--dir", device)
        result = stack.attempt("generate", "trip", "Fly from Oslo to Lima", "--dir", device, "--threads", 1, "--json")
        assert json.loads(result.stdout)["version"] == "1.0.1" and not list(device.glob("learned/*.npz"))
        client.roll_back("trip")
        assert stack.wait_for_version(device, "trip", "1.0.0").adapter_path is None


def test_a_local_training_asks_the_cloud_once_and_holds_out_only_the_given_examples(tmp_path):
    base, model = write_tiny_base(tmp_path / "tiny")
    (tmp_path / "trip.json").write_text(json.dumps(TRIPS))
    (tmp_path / "trip.jsonl").write_bytes(dump_examples(trips(5)))
    arguments = ["train", "--schema", tmp_path / "trip.json", "--examples", tmp_path / "trip.jsonl", "--base", base]
    arguments += ["-o", tmp_path / "trip.gguf", "--write-examples", 3, "--threads", 1, "--json", "--model"]
    with Endpoint() as cloud:
        cloud.will(chat_reply(json.dumps([each.to_json() for each in trips(8)[5:]])))
        env = {"MASKWIRE_CLOUD_URL": cloud.url, "MASKWIRE_CLOUD_MODEL": "large"}
        assert CliRunner().invoke(cli, [*map(str, arguments), "missing.gguf"], env=env).exit_code
        result = CliRunner().invoke(cli, [*map(str, arguments), str(model)], env=env, catch_exceptions=False)
    report, [request] = json.loads(result.stdout), cloud.requests
    assert (report["examples"], report["held_out"]) == (8, 5)
    assert b"Fly" not in request.body
    assert [each.model_labelled for each in read_examples(tmp_path / "trip.model-labelled.jsonl")] == [True] * 3
