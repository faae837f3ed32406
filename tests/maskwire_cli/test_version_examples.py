"""Examples through `publish`, `check` and `schemas`, against a real registry."""

import json

from click.testing import CliRunner

from maskwire_cli.main import cli
from tests.support.fleet.registry import shared_rig, working

ROWS = [{"text": "转账500元", "document": {"amount": 500}}, {"text": "查一下余额", "document": {"amount": 1}}]


def test_an_author_publishes_corrects_downloads_and_removes_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {
        "money.json": '{"type": "integer"}',
        "bank.json": '{"type": "object", "properties": {"amount": {"$ref": "maskwire:money@1.0.0"}}}',
        "plain.json": '{"type": "object", "properties": {"amount": {"type": "integer"}}}',
        "good.jsonl": "".join(json.dumps(row) + "\n" for row in ROWS),
        "bad.jsonl": '\n{"text": "转账", "document": {"amont": 5}}\n',
        "fixes.csv": "text,amount,customer\n查一下余额,,Li\n取300元,300,Wu\n",
        "empty.jsonl": "",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with shared_rig(tmp_path / "db", tmp_path) as rig, working(rig):

        def run(words, status=0):
            env = {"MASKWIRE_URL": rig.url, "MASKWIRE_TOKEN": rig.admin_token}
            result = CliRunner().invoke(cli, words.split(), env=env)
            assert result.exit_code == status, (result.output, result.exception)
            return result

        run("publish money money.json")
        for check in ("check bank bank.json", "check plain.json --against plain.json"):
            assert "bad.jsonl, line 2: the schema has no field" in run(f"{check} --examples bad.jsonl", 1).stdout
            assert "reach every device" in run(f"{check} --examples good.jsonl").stderr
        published = run("publish bank bank.json --examples good.jsonl")
        assert "examples: 2" in published.stdout and "reach every device" in published.stderr
        assert "has no examples" in str(run("publish bank bank.json --examples empty.jsonl", 1).exception)
        assert json.loads(run("publish bank --add-examples fixes.csv --json").stdout)["version"] == "1.0.1"
        assert [json.loads(line) for line in run("schemas bank --examples").stdout.splitlines()] == [
            ROWS[0],
            {"text": "查一下余额", "document": {}},
            {"text": "取300元", "document": {"amount": 300}},
        ]
        run("publish bank --no-examples")
        assert run("schemas bank --examples").stdout == ""
        run("publish bank --no-examples --examples good.jsonl", 2)
