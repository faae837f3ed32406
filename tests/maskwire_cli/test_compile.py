import json
import subprocess
import sys

from maskwire import Grammar, Vocabulary


def maskwire(folder, schema, *arguments):
    (folder / "schema.json").write_text(json.dumps(schema))
    return subprocess.run(
        [sys.executable, "-m", "maskwire_cli", *map(str, arguments)], cwd=folder, capture_output=True, text=True
    )


def test_compile_reports_and_writes_both_files(tmp_path, small_gguf):
    options = ["--model", small_gguf, "-o", "a", "--vocabulary-output", "v", "--samples", 50, "--json"]
    report = json.loads(maskwire(tmp_path, {"const": "中", "x-unit": 1}, "compile", "schema.json", *options).stdout)
    assert (report["size"], report["samples"], report["states"]) == ((tmp_path / "a").stat().st_size, 50, 1)
    assert "x-unit" in report["warnings"][0]
    assert (
        Grammar.open(tmp_path / "a", Vocabulary.open(tmp_path / "v")).matcher().shortest_completion() == '"中"'.encode()
    )


def test_a_refused_schema_is_one_line_and_writes_nothing(tmp_path, small_gguf):
    run = maskwire(tmp_path, {"type": "text"}, "compile", "schema.json", "--model", small_gguf, "-o", "a")
    assert (run.returncode, run.stdout) == (1, "")
    assert run.stderr.startswith("error: type must be")
    assert run.stderr.count("\n") == 1
    assert not (tmp_path / "a").exists()


def test_audit_exits_1_on_a_finding(tmp_path):
    run = maskwire(tmp_path, {"type": "string"}, "audit", "schema.json", "--json")
    assert (run.returncode, json.loads(run.stdout)["findings"][0]["rule"]) == (1, "unbounded-string")
    assert maskwire(tmp_path, {"type": "boolean"}, "audit", "schema.json").returncode == 0
