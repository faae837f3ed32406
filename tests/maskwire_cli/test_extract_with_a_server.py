"""`maskwire extract --server`, against a scripted server on loopback."""

import json

import pytest
from click.testing import CliRunner

from maskwire_cli.commands.extract import command
from tests.device_agent.remote.test_remote import NOW, RIGHT, TEXT, server, store, writes  # noqa: F401 (fixtures)


@pytest.fixture
def run(server, store, tmp_path):  # noqa: F811
    rows = [{"text": TEXT}, {"audio": "call.wav"}, {"text": TEXT}]
    (inputs := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    server.script = writes(RIGHT)
    fixed = ["order", inputs, "--dir", store.directory, "--server", server.url, "--reference-time", NOW.isoformat()]
    return lambda *more: CliRunner().invoke(command, [*map(str, (*fixed, *more))], env={"MASKWIRE_SERVER_KEY": "key"})


def test_texts_go_to_the_server_a_recording_fails_alone_and_a_run_resumes(run, server, tmp_path):  # noqa: F811
    output = tmp_path / "results.jsonl"
    assert [run("-o", output, "--in-flight", 2).exit_code for _ in range(2)] == [3, 3]
    results = [json.loads(line) for line in output.read_text().splitlines()]
    assert [each["document"] for each in results] == [RIGHT, None, RIGHT]
    assert "a server reads only texts" in results[1]["error"]
    assert (len(server.requests), server.key) == (2, "Bearer key")


def test_an_option_for_a_local_model_is_refused(run, server):  # noqa: F811
    result = run("--gpu-layers", 0)
    assert (result.exit_code, "leave out --gpu-layers" in result.output, server.requests) == (2, True, [])
