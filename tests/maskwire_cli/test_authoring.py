"""The commands of authors and admins, run in this process."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from maskwire import MaskwireError
from maskwire_cli.main import cli
from tests.support.fleet.registry import fields, shared_rig, working
from tests.support.servers.processes import free_port
from tests.support.servers.stack import clean_environment

OLD = fields(["to"], to={"type": "integer", "minimum": 16, "maximum": 30})
WIDER = fields(["to"], to={"type": "integer", "minimum": 16, "maximum": 31})
LONGER = {**OLD, "properties": {**OLD["properties"], "fan": {"type": "boolean"}}}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with shared_rig(folder / "db", folder) as started, working(started):
        yield started


@pytest.fixture
def run(rig, tmp_path):
    """Runs a command that must end with `status`. A schema among the arguments is saved as a file first."""

    def invoke(*arguments, status=0, **env):
        words = []
        for number, argument in enumerate(arguments):
            if isinstance(argument, dict):
                (path := tmp_path / f"{number}.json").write_text(json.dumps(argument))
            words.append(str(path) if isinstance(argument, dict) else argument)
        result = CliRunner().invoke(cli, words, env={"MASKWIRE_URL": rig.url, "MASKWIRE_TOKEN": rig.admin_token} | env)
        assert result.exit_code == status, (result.output, result.exception)
        assert isinstance(result.exception, MaskwireError | SystemExit | None), result.exception
        return result

    return invoke


def test_an_authors_day(run):
    assert json.loads(run("publish", "ac", OLD, "--json").stdout)["version"] == "1.0.0"
    assert "Unchanged" in run("check", "ac", OLD).stdout
    assert "Admitted as 1.1.0" in run("check", "ac", LONGER).stdout
    assert 'witness: {"to":31}' in run("check", "ac", WIDER, status=1).stdout
    refused = run("publish", "ac", WIDER, "--json", status=1)
    assert json.loads(refused.stdout)["findings"][0]["witness"] == {"to": 31}
    assert 'witness: {"to":31}' in refused.stderr and "new major version 2.0.0" in str(refused.exception)
    assert "breaking: ac 1.0.0 does not accept" in run("publish", "ac", WIDER, "--version", "2.0.0").stdout
    again = run("publish", "ac", OLD)
    assert "Already published as ac 1.0.0" in again.stdout and "ac 2.0.0 stays the latest" in again.stderr

    assert run("diff", "ac", "1.0.0").stdout.splitlines()[:3] == [
        "ac 1.0.0 → 2.0.0",
        "  ~ /properties/to/maximum: from 30 to 31",
        "backward: 2.0.0 accepts every document of 1.0.0",
    ]
    assert [run("mode", "ac", *mode).stdout for mode in ([], ["backward"])] == ["FULL_TRANSITIVE\n", "BACKWARD\n"]
    run("deprecate", "ac", "1.0.0", "--reason", "too cold\u009b2J")
    assert "deprecated: too cold\\u009b2J" in run("schemas", "ac").stdout
    printed = run("schemas", "ac", "1.0.0")
    assert json.loads(printed.stdout) == OLD and "deprecated" in printed.stderr
    run("delete", "ac", status=2)
    run("delete", "ac", "1.0.0")
    assert ["deleted:" in run("schemas", "ac", *flag).stdout for flag in ([], ["--deleted"])] == [False, True]
    assert run("schemas", "--search", "TO").stdout.splitlines()[1].split() == ["ac", "1", "2.0.0", "-", "BACKWARD"]
    actions = [line.split()[3] for line in run("audit-log", "--subject", "ac", "--limit", "3").stdout.splitlines()[1:]]
    assert actions == ["version.delete", "version.deprecate", "schema.mode"]


def test_a_readers_token_is_enough_for_ci_until_it_is_revoked(run):
    token = run("token", "create", "ci", "--role", "reader", "--expires", "90d").stdout.strip()
    run("token", "create", "never", "--role", "reader", "--expires", "soon", status=2)
    run("check", "new", OLD, MASKWIRE_TOKEN=token)
    assert "the role author" in str(run("publish", "new", OLD, status=1, MASKWIRE_TOKEN=token).exception)
    run("token", "revoke", "ci")
    assert "revoked" in run("check", "new", OLD, status=2, MASKWIRE_TOKEN=token).stderr
    assert run("token", "list").stdout.splitlines()[-1].split()[:4] == ["ci", "reader", "-", "revoked"]


def test_check_tells_a_refusal_from_a_failure_to_check(run):
    nowhere = {"MASKWIRE_URL": f"http://127.0.0.1:{free_port()}"}
    malformed, pinned = {"type": "strnig"}, {"$ref": "maskwire:ac@1.0.0"}
    for status, words, arguments in [
        (0, "Admitted as 1.1.0", (LONGER, "--against", OLD)),
        (0, "Admitted as 3.3.0", ("ac", LONGER, "--against", OLD, "--against-version", "3.2.1")),
        (0, "Admitted as 2.0.0", (WIDER, "--against", OLD, "--mode", "BACKWARD")),
        (0, "Admitted as 2.0.0", (WIDER, "--against", OLD, "--version", "2.0.0")),
        (1, 'witness: {"to":31}', (WIDER, "--against", OLD)),
        (1, "or higher, not 1.0.1", (LONGER, "--against", OLD, "--version", "1.0.1")),
        (1, "(at /type)", (malformed, "--against", OLD)),
        (2, "cannot be checked against", (OLD, "--against", malformed)),
        (2, "without --against", (pinned, "--against", OLD)),
        (2, "missing.json", (OLD, "--against", "missing.json")),
        (2, "not a version", (LONGER, "--against", OLD, "--version", "two")),
        (2, "cannot reach the registry", ("ac", OLD)),
        (2, "need --against", ("ac", OLD, "--mode", "NONE")),
        (2, "give NAME and FILE", (OLD,)),
    ]:
        assert words in run("check", *arguments, status=status, **nowhere).output, arguments
    assert "(at /type)" in run("check", "ac", malformed, status=1).stdout


def test_checking_against_a_file_needs_no_server_extra(tmp_path):
    for name, schema in [("old.json", OLD), ("new.json", WIDER)]:
        (tmp_path / name).write_text(json.dumps(schema))
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['litestar', 'sqlalchemy', 'pgqueuer', 'asyncpg']))\n"
        "from maskwire_cli.main import main; main()"
    )
    command = [sys.executable, "-c", program, "check", "new.json", "--against", "old.json", "--json"]
    result = subprocess.run(command, cwd=tmp_path, env=clean_environment(), capture_output=True, text=True, timeout=300)
    assert (result.returncode, json.loads(result.stdout)["findings"][0]["witness"]) == (1, {"to": 31}), result.stderr
