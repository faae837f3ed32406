import json
import re

import pytest
from click.testing import CliRunner

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent import Violation
from device_agent.extraction import run
from maskwire_cli.commands.extract import command
from tests.support.fleet.rig import Rig

pytestmark = pytest.mark.slow


def extract(*arguments):
    return CliRunner().invoke(command, [*map(str, arguments), "--threads", "1"])


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_a_schema_file_with_bad_rows_and_a_threshold(q4_model, tmp_path):
    schema, inputs, labels, out = (tmp_path / name for name in ("city.json", "in.csv", "labels.jsonl", "out.jsonl"))
    written = {"x-maskwire": {"source": "written"}}  # so that a text can be too long for the model
    schema.write_text(
        json.dumps({"description": "The city that the text names.", "enum": ["Paris", "Tokyo"]} | written)
    )
    inputs.write_text(
        f"id,text\n甲,I live in Tokyo.\n乙,{'很长' * 3000}\n丙,\n丁,I live in Paris.\n", encoding="gb18030"
    )
    labels.write_text('{"id": "甲", "document": "Tokyo"}\n{"id": "乙", "document": "Paris"}', encoding="utf-16")
    arguments = ("--schema", schema, "--model", q4_model, inputs, "-o", out, "--encoding", "gb18030")

    first = extract(*arguments)
    assert first.exit_code == 3, first.exception
    assert first.stdout.endswith("2 valid, 2 failed\n")
    assert "line 3: the prompt takes" in first.stderr
    assert [(row["id"], row["status"], row["document"]) for row in lines(out.read_text())] == [
        *(("甲", "valid", "Tokyo"), ("乙", "failed", None), ("丙", "failed", None), ("丁", "valid", "Paris"))
    ]

    scored = extract(*arguments, "--expected", labels, "--threshold", 0.51, "--json")
    assert (scored.exit_code, json.loads(scored.stdout)["fields"][""]["accuracy"]) == (1, 0.5)
    assert "error: below the threshold of 51.0%" in scored.stderr
    assert extract(*arguments, "--expected", labels, "--threshold", 0.5).exit_code == 0

    schema.write_text('{"enum": ["Paris"]}')
    assert "cannot resume: the run began with city sha256:" in str(extract(*arguments).exception)


def test_a_run_resumes_only_with_the_same_model_and_settings(q4_model, tmp_path, monkeypatch):
    schema, inputs, out, other = (tmp_path / name for name in ("city.json", "in.txt", "out.jsonl", "other.gguf"))
    schema.write_text('{"const": "Tokyo"}')
    inputs.write_text("a\n")
    other.write_bytes(q4_model.read_bytes() + b"\0")
    (tmp_path / "city_rules.py").write_text("def check(city): return []")
    monkeypatch.syspath_prepend(tmp_path)
    arguments = ("--schema", schema, "--model", q4_model, inputs, "-o", out, "--rule", "city_rules:check")
    assert extract(*arguments).exit_code == 0
    written = out.read_text()
    (tmp_path / "city_rules.py").write_text("def check(city): return [] * 2")
    refusal = str(extract(*arguments, "--model", other, "--context", 999, "--max-tokens", 99).exception)
    assert re.search(r"with model .*, context 4096 \(now 999\), max_tokens null \(now 99\), rules ", refusal)
    assert out.read_text() == written

    # As version 0.1.0 wrote it.
    old = {name: value for name, value in json.loads(written).items() if name != "settings"}
    out.write_text(json.dumps(old) + "\n")
    inputs.write_text("a\nb\n")
    assert "does not record its model" in str(extract(*arguments).exception)
    summary = json.loads(extract(*arguments, "--mix-settings", "--json").stdout)
    assert (summary["valid"], summary["other_settings"], lines(out.read_text())[0]) == (2, 1, old)


def test_json_without_an_output_holds_the_results(q4_model, tmp_path):
    (tmp_path / "city.json").write_text('{"const": "Tokyo"}')
    arguments = ["--schema", str(tmp_path / "city.json"), "--model", str(q4_model), "-", "--format", "csv", "--json"]
    summary = json.loads(CliRunner().invoke(command, [*arguments, "--threads", "1"], input="text\na\nb\n").stdout)
    assert (summary["valid"], [row["document"] for row in summary["results"]]) == (2, ["Tokyo"] * 2)


def never_tokyo(city):
    return [Violation("", "closed", "no office there")] * (city == "Tokyo")


def test_a_rule_judges_each_row(q4_model, tmp_path):
    schema, inputs = tmp_path / "city.json", tmp_path / "in.txt"
    schema.write_text('{"const": "Tokyo"}')
    inputs.write_text("a")
    arguments = ("--schema", schema, "--model", q4_model, inputs, "--rule")
    judged = extract(*arguments, f"{__name__}:never_tokyo")
    (row,) = lines(judged.stdout)
    assert (judged.exit_code, row["status"], row["violations"][0]["keyword"]) == (3, "needs_review", "closed")
    assert "is not MODULE:FUNCTION" in extract(*arguments, "absent:rule").stderr


def test_a_run_keeps_its_version_through_a_swap_and_a_resume(q4_model, tmp_path, monkeypatch):
    inputs, out = tmp_path / "in.txt", tmp_path / "out.jsonl"
    inputs.write_text("a\nb\nc\n")
    with Rig(tmp_path / "registry.db", tmp_path, monkeypatch) as rig:
        rig.add_vocabulary(q4_model)
        device = rig.add_device(q4_model)
        rig.deploy("word", {"const": {"a": 1, "b": 2}})  # the order of the keys shows which version wrote a row
        arguments, outcome = ("word", inputs, "--dir", device.store.directory), run._extract_row

        def swap_then_stop(row, *others):
            if row.text == "b":
                rig.deploy("word", {"const": {"b": 2, "a": 1}}, "1.1.0")
            if row.text == "c":
                raise KeyboardInterrupt
            return outcome(row, *others)

        with monkeypatch.context() as patch:
            patch.setattr(run, "_extract_row", swap_then_stop)
            assert "Aborted" in extract(*arguments, "-o", out).stderr
        assert device.versions == {"word": "1.1.0"}
        resumed = extract(*arguments, "-o", out)
        assert resumed.exit_code == 0, resumed.exception
        assert "Resuming: 2 of 3" in resumed.stderr
        kept, fresh = lines(out.read_text()), lines(extract(*arguments).stdout)
        assert [(row["id"], row["version"], *row["document"]) for row in kept] == [
            (n, "1.0.0", "a", "b") for n in (1, 2, 3)
        ]
        assert [(row["version"], *row["document"]) for row in fresh] == [("1.1.0", "b", "a")] * 3
