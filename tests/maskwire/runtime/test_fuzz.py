"""The loaders and the runtime under AddressSanitizer and UBSan, on mutated files whose checksums were repaired.

MASKWIRE_TEST_EFFORT multiplies the number of cases, and MASKWIRE_FUZZ_SEED picks other cases.
"""

import json
import os
import re
import signal
import subprocess
from itertools import accumulate
from pathlib import Path

import pytest

import maskwire
from compiler_worker import compile_choice, compile_regex, compile_schema
from maskwire import FormatError, Grammar, Vocabulary
from maskwire.matching.file_format import (
    ARTIFACT_FORMAT,
    ARTIFACT_MAGIC,
    NONE,
    as_words,
    pack_words,
    read_sections,
    write_sections,
)
from tests.support.grammars import BYTES, EFFORT, awkward_pieces, awkward_vocabulary, byte_vocabulary
from tests.support.servers.processes import find_program

pytestmark = pytest.mark.slow

RUNTIME = Path(maskwire.__file__).parent / "runtime"
DRIVER = Path(__file__).parent / "c" / "fuzz.c"
FIRST_CASE = int(os.environ.get("MASKWIRE_FUZZ_SEED", "0")) << 32

TREE = {"type": "object", "properties": {"a": {"type": "array", "items": {"$ref": "#"}}, "b": {"$ref": "#"}}}
RECORD = {
    "type": "object",
    "properties": {"a": {"type": "string"}, "ab": {"enum": ["x", "xz", "中", 1, None]}, "b": {"type": "number"}},
    "required": ["ab"],
}
SCHEMAS = [
    True,
    TREE,
    RECORD,
    RECORD | {"additionalProperties": False, "minProperties": 2, "maxProperties": 2},
    {"type": "object", "minProperties": 3, "properties": {"a": {}}, "additionalProperties": {"type": "boolean"}},
    {"type": "object", "minProperties": 3, "propertyNames": {"pattern": "^[abx]{1,2}$"}},
    {"type": "object", "patternProperties": {"^a": {"type": "integer"}, "b$": {"minimum": 2}}, "maxProperties": 3},
    {"type": "array", "uniqueItems": True, "minItems": 3, "items": {"type": ["string", "number"], "maxLength": 2}},
    {"type": "array", "uniqueItems": True, "minItems": 3, "items": {"enum": [f"a{n}" for n in range(40)]}},
    {"required": [f"k{n}" for n in range(40)], "type": "object", "x-maskwire": {"key_order": "any"}},
    {"type": "object", "propertyNames": {"pattern": "^[ab]{1,2}$"}},
    # Witnesses: some undeclared key must have a value that is not an integer.
    {"type": "object", "not": {"properties": {"a": {}}, "additionalProperties": {"type": "integer"}}},
    {"type": "array", "uniqueItems": True, "minItems": 2, "items": {"enum": ["a", "ab", 1, 10, True]}},
    {"type": "array", "prefixItems": [{"type": "null"}], "contains": {"type": "string"}, "minItems": 3, "maxItems": 5},
    {"type": "array", "items": {"type": "string", "minLength": 2, "maxLength": 40}},
    {"type": "array", "items": {"type": "string", "pattern": '^[a-c"\\n]+(中|x[^a]z)$', "maxLength": 6}},
    {"type": "array", "items": {"anyOf": [{"type": "string", "pattern": text} for text in ("^[^b]*$", "^[ -z]+$")]}},
    {"type": "number", "minimum": -1.5, "exclusiveMaximum": 20, "multipleOf": 0.25},
    {"timed_segments": True, "minItems": 2, "items": {"properties": {"a": {"format": "bbox_xyxy_norm"}}}},
    {"format": "bbox_xyxy"},
    {"properties": {"a": {"type": "string", "format": "date"}, "b": {"type": "array", "items": {"$ref": "#"}}}},
    {"oneOf": [RECORD, {"required": ["b"], "properties": {"b": {"type": "array", "items": RECORD}}}]},
]
OPTIONS = [("spec", "declared", "bounded"), ("spec", "any", "fixed")]


def short_tokens():
    """The matcher's block is sized by the longest token, so short ones leave it the least slack."""
    return Vocabulary.from_tokens([*BYTES, b"", *(piece[:3] for piece in awkward_pieces(1, 150))], eos_ids=[256])


def missing_bytes():
    """With bytes that no token spells alone, every mask is checked against the completion."""
    pieces = [b"" if piece in b"#z\xb8" else piece for piece in BYTES]
    return Vocabulary.from_tokens([*pieces, b"", *awkward_pieces(2, 60)], eos_ids=[256])


def artifacts_for(vocabulary):
    artifacts = [compile_schema(schema, vocabulary, *options) for schema in SCHEMAS for options in OPTIONS]
    artifacts += [compile_regex(pattern, vocabulary) for pattern in (r'(ab|"|é)+\d{2}', r"[^x]{0,9}x")]
    return [artifact.data for artifact in (*artifacts, compile_choice(["a", "ab", "é"], vocabulary))]


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory):
    program = tmp_path_factory.mktemp("fuzz") / "fuzz"
    flags = ["-std=c99", "-O1", "-g", "-fno-strict-aliasing", "-fsanitize=address,undefined", "-fno-sanitize-recover"]
    compiler = find_program("cc", "A C compiler", [])
    subprocess.run([compiler, *flags, "-I", RUNTIME, DRIVER, RUNTIME / "maskwire.c", "-o", program], check=True)
    return program


def test_the_driver_calls_every_public_function():
    functions = set(re.findall(r"\bmw_\w+(?=\()", (RUNTIME / "maskwire.h").read_text()))
    assert functions and functions <= set(re.findall(r"\bmw_\w+(?=\()", DRIVER.read_text()))


def test_the_originals_hold_every_kind_of_node():
    kinds = set()
    for artifact in artifacts_for(awkward_vocabulary()):
        sections = read_sections(artifact)[1]
        kinds |= {as_words(sections["NODE"])[start] for start in as_words(sections["INDX"])[:-1]}
    names = re.search(r"enum \{ N_CHOICE = 1,[^}]*", (RUNTIME / "layout.h").read_text())[0].count("N_")
    assert kinds == set(range(1, names + 1))


@pytest.mark.parametrize(("make", "cases"), [(short_tokens, 9000), (awkward_vocabulary, 4000), (missing_bytes, 4000)])
def test_a_mutated_file_is_refused_or_runs_safely(fuzzer, tmp_path, make, cases):
    vocabulary, files = make(), []
    for number, data in enumerate([vocabulary.data, *artifacts_for(vocabulary)]):
        files.append(tmp_path / f"{number:02}.bin")
        files[-1].write_bytes(data)
    cases *= EFFORT
    # The runtime never allocates, and the leak checker cannot run in every container.
    environment = os.environ | {"ASAN_OPTIONS": "detect_leaks=0"}
    done = subprocess.run(
        [fuzzer, str(FIRST_CASE), str(cases), *files], capture_output=True, text=True, env=environment
    )
    last = done.stdout.rstrip().rpartition("\n")[2]
    problem = "it hangs" if done.returncode == -signal.SIGPROF else done.stderr
    assert done.returncode == 0, f"{problem}\nto repeat it: {fuzzer} {last} 1 {tmp_path}/*.bin"
    counts = json.loads(last)
    # A run in which the loaders refuse everything, or nothing, has tested little.
    assert min(counts["refused"], counts["accepted"]) > cases / 5
    assert counts["steps"] > 3 * cases
    assert counts["finished"] > cases / 50


def open_raw_lexer(flags=0, exits=NONE, states=1, edges=1):
    """Opens an artifact, written word by word, whose root is a lexer for text that is not JSON."""
    vocabulary = byte_vocabulary()
    sections = read_sections(compile_regex("a", vocabulary).data)[1]
    meta = [0, *as_words(sections["META"])[1:]]
    exit_words = 1  # of single bytes, only the quote closes a string
    edge_list = 7 + 7 * states
    lexer = [7, flags, 0, NONE, 1, 0, states, *[edge_list, edges, edge_list + 2 * edges, 1, 0, 0, 1] * states]
    lexer += [*(word for start in range(edges) for word in (start, 0)), 0]
    nodes = [lexer, [8, NONE, NONE, 0, 0, 0, exits, 0], [9, exit_words, *[0] * exit_words]]
    index = pack_words(accumulate(map(len, nodes), initial=0))
    required = {"META": pack_words(meta), "INDX": index, "NODE": b"".join(map(pack_words, nodes))}
    return Grammar.from_bytes(
        write_sections(ARTIFACT_MAGIC, ARTIFACT_FORMAT, vocabulary.fingerprint, required, {}), vocabulary
    )


@pytest.mark.parametrize("change", [{"flags": 1}, {"exits": 2}], ids=["a free string", "exit tokens"])
def test_text_that_is_not_json_cannot_claim_a_closing_quote(change):
    assert open_raw_lexer().matcher().is_complete
    with pytest.raises(FormatError, match="a node of its automaton is damaged"):
        open_raw_lexer(**change)


def test_shared_edge_lists_cannot_make_loading_quadratic():
    with pytest.raises(FormatError, match="more than 2\\^28 transitions"):
        open_raw_lexer(states=20_000, edges=20_000)
