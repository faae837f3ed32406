import json
import subprocess
import sys

import pytest

from tests.support.servers.stack import MASKWIRE, error_line, run_maskwire

pytestmark = pytest.mark.slow


@pytest.fixture
def schema(tmp_path):
    path = tmp_path / "schema.json"
    path.write_text(
        '{"type": "string", "pattern": "^温度[a-z ]{20,}$", "x-maskwire": {"source": "written"}}', encoding="utf-16"
    )
    return path


def test_a_schema_file_needs_no_server_and_a_closed_document_is_flagged(q4_model, schema):
    command = [*MASKWIRE, "generate", "--schema", schema, "--model", q4_model, "--max-tokens", "32", "--json", "-"]
    run = subprocess.run(command, input="讲一个 long story\n".encode(), capture_output=True)
    result = json.loads(run.stdout)
    assert (run.returncode, result["document"], result["best_guess"][:2]) == (3, None, "温度")
    assert (result["version"], result["closed_by_budget"]) == (None, True)
    assert result["fields"][""]["reason"] == "budget" and "see --max-tokens" in run.stderr.decode()


def test_a_document_that_needs_review_is_not_printed(q4_model, schema):
    never = {"type": "string", "minLength": 3, "maxLength": 3, "pattern": r"^(.)\1$"}
    schema.write_text(json.dumps(never | {"x-maskwire": {"defer": ["pattern"], "source": "written"}}))
    result = run_maskwire("generate", "--schema", schema, "--model", q4_model, "--threads", 1, "hello")
    assert (result.returncode, result.stdout) == (3, "")
    assert result.stderr.splitlines()[0] == "retry the document: failed"
    assert result.stderr.splitlines()[-2] == "needs review: 1 of 1 values, marked with !"
    assert result.stderr.splitlines()[-1].startswith('! the document: "')


def test_bad_input_gets_one_line(q4_model, schema, tmp_path):
    def line(model, *options):
        return error_line(run_maskwire("generate", "--schema", schema, "--model", model, "hello", *options))

    assert "gone.gguf: No such file" in line(tmp_path / "gone.gguf")
    assert "needs a budget of at least" in line(q4_model, "--max-tokens", 1)
    schema.write_text('{"type": "text"}')
    assert "/type" in line(q4_model)


@pytest.mark.parametrize("arguments", [["hello"], ["--dir", "d", "hello"], ["--schema", "s", "hello"]])
def test_a_wrong_form_shows_both_right_ones(arguments):
    result = run_maskwire("generate", *arguments)
    assert result.returncode == 2
    assert "NAME PROMPT --dir DIR, or --schema FILE --model GGUF PROMPT" in result.stderr


@pytest.mark.parametrize(("arguments", "extra"), [(["generate", "a", "b", "--dir", "d"], "llama"), (["demo"], "all")])
def test_a_missing_extra_is_named(arguments, extra):
    program = "import sys; sys.modules['llama_cpp'] = sys.modules['jinja2'] = None; import maskwire_cli.__main__"
    result = subprocess.run([sys.executable, "-c", program, *arguments], capture_output=True, text=True)
    assert f"install maskwire[{extra}]" in error_line(result)
