"""Source files through the commands, against a real registry."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from maskwire.resources.checks import Mode
from maskwire_cli.main import cli
from tests.support.fleet.registry import shared_rig, working

SOURCE = (Path(__file__).parents[2] / "examples" / "air-conditioner.ts").read_text()


def test_check_and_publish_a_type_and_read_its_source_back(tmp_path):
    path = tmp_path / "空调.ts"
    with shared_rig(tmp_path / "db", tmp_path) as rig, working(rig):

        def run(*words, status=0):
            result = CliRunner().invoke(cli, words, env={"MASKWIRE_URL": rig.url, "MASKWIRE_TOKEN": rig.admin_token})
            assert result.exit_code == status, (result.output, result.exception)
            return result

        path.write_text(SOURCE)
        assert json.loads(run("publish", "ac", f"{path}:Command", "--json").stdout)["version"] == "1.0.0"
        path.write_text(SOURCE.replace("@maximum 30", "@maximum 31"))
        assert '"temperature":31' in run("check", "ac", f"{path}:Command", status=1).stdout
        path.write_text(SOURCE.replace("string | null", "Date"))
        assert "(line 16)" in str(run("publish", "ac", f"{path}:Command", status=1).exception)
        origin = json.loads(run("schemas", "ac", "--origin", "--json").stdout)
    assert origin == {"language": "typescript", "file": "空调.ts", "type": "Command", "files": {"空调.ts": SOURCE}}


def test_a_library_of_definitions_is_published_and_referred_to(tmp_path):
    library, user = tmp_path / "library.json", tmp_path / "user.json"
    library.write_text('{"$defs": {"country": {"enum": ["CN", "DE"]}}}')
    user.write_text('{"$ref": "maskwire:places@1.0.0#/$defs/country"}')
    with shared_rig(tmp_path / "db", tmp_path) as rig, working(rig):

        def run(*words):
            env = {"MASKWIRE_URL": rig.url, "MASKWIRE_TOKEN": rig.admin_token}
            return CliRunner().invoke(cli, list(map(str, words)), env=env)

        assert run("publish", "places", library).stdout.startswith("Published places 1.0.0")
        assert run("publish", "country", user).stdout.startswith("Published country 1.0.0")
        (old := tmp_path / "old.json").write_text(library.read_text())
        library.write_text('{"$defs": {"country": {"enum": ["CN"]}}}')
        for words in (["check"], ["check", "--against", old], ["publish"]):
            assert "#/$defs/country was not checked, and may be breaking" in run(*words, "places", library).stderr
        assert "only holds definitions" in str(run("explain", library).exception)
        library.write_text('{"swagger": "2.0", "definitions": {"country": {"enum": ["CN"]}}}')
        assert "it is an OpenAPI document" in str(run("publish", "api", library).exception)


@pytest.mark.slow
def test_a_base_stops_a_publish_that_would_drop_a_change_and_chooses_the_major(tmp_path):
    path = tmp_path / "ticket.json"
    with shared_rig(tmp_path / "db", tmp_path) as rig, working(rig):

        def run(verb, schema, *words):
            path.write_text(json.dumps(schema))
            env = {"MASKWIRE_URL": rig.url, "MASKWIRE_TOKEN": rig.admin_token}
            return CliRunner().invoke(cli, [verb, "t", str(path), *words], env=env)

        def fields(*names, kind="object"):
            return {"type": kind, "properties": {name: {} for name in names}}

        run("publish", fields("a"))
        assert "Published t 1.1.0" in run("publish", fields("a", "first"), "--base", "1.0.0").stdout
        assert "Already published as t 1.1.0" in run("publish", fields("a", "first"), "--base", "1.0.0").stdout
        for words in ["check"], ["publish"], ["publish", "--version", "2.0.0"]:
            second = run(words[0], fields("a", "second"), "--base", "1.0.0", *words[1:])
            assert second.exit_code == 1
            assert "Changes from your base 1.0.0 to 1.1.0:\n  + /properties/first" in second.output
        assert "t has no version 1.9.0" in run("check", fields("b"), "--base", "1.9.0").stdout

        run("publish", fields(kind="string"), "--version", "2.0.0", "--base", "1.1.0")
        older = run("check", fields("a", "first", "second"), "--base", "1.1.0")
        assert "Admitted as 1.2.0, a minor change" in older.stdout and "2.0.0 stays the latest" in older.stderr
        # The mode admits a wider type as a new major, but that would follow 2.0.0.
        rig.client.set_mode("t", Mode.BACKWARD)
        assert "would follow 2.0.0" in run("check", fields("a", kind=["object", "null"]), "--base", "1.1.0").stdout
        assert [each.version for each in rig.client.versions("t")] == ["1.0.0", "1.1.0", "2.0.0"]

        assert "drops" not in run("publish", fields("a", "third"), "--version", "3.0.0").stderr
        dropping = run("publish", fields("a", "fourth"), "--version", "4.0.0")
        assert "drops /properties/third, which t 3.0.0 has" in dropping.stderr
