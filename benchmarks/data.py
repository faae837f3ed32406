"""The public data, as every engine receives it: the same schemas and the same tokens."""

import copy
import ctypes
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jsonschema_rs

from compiler_worker.automata.formats import FORMATS
from device_agent.llama.bindings import llama
from maskwire import MaskwireError
from maskwire.versioning.inspection import subschemas

QWEN2 = "vocab/ggml-vocab-qwen2.gguf"
LLAMA = "vocab/ggml-vocab-llama-spm.gguf"


@dataclass(frozen=True)
class CorpusCase:
    """A corpus schema, with its valid and invalid instances as tokens."""

    name: str
    position: int  # in the whole corpus, so that a subset is the same in a quick run
    schema: Any
    valid: list[list[int]]
    invalid: list[list[int]]


class CorpusTokenizer:
    """The model's own tokenizer, run by llama.cpp."""

    def __init__(self, gguf: Path) -> None:
        parameters = llama.llama_model_default_params()
        parameters.vocab_only = True
        model = llama.llama_model_load_from_file(bytes(gguf), parameters)
        if not model:
            raise MaskwireError(f"llama.cpp cannot read {gguf}")
        self._vocabulary = llama.llama_model_get_vocab(model)

    def __call__(self, text: bytes) -> list[int]:
        tokens = (ctypes.c_int32 * (len(text) + 1))()
        return tokens[: llama.llama_tokenize(self._vocabulary, text, len(text), tokens, len(tokens), False, False)]


def serialised(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


def read_corpus(data: Path, every: int) -> Iterator[tuple[int, str, dict[str, Any]]]:
    files = sorted((data / "maskbench").glob("*.json"))
    if not files:
        raise MaskwireError(
            f"there are no schemas in {data / 'maskbench'}; docs/benchmarks/README.md says where to get them"
        )
    for position in range(0, len(files), every):
        yield position, files[position].stem, json.loads(files[position].read_bytes())


def read_cases(data: Path, every: int, tokenize: CorpusTokenizer) -> list[CorpusCase]:
    cases = []
    for position, name, content in read_corpus(data, every):
        schema, tests = content["schema"], content.get("tests", [])
        valid = [tokenize(serialised(test["data"])) for test in tests if test["valid"]]
        invalid = _invalid_for_us(schema, [test["data"] for test in tests if not test["valid"]])
        cases.append(CorpusCase(name, position, schema, valid, [tokenize(serialised(value)) for value in invalid]))
    return cases


def _formats(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("format"), str):
        yield value["format"]
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _formats(child)


def _invalid_for_us(schema: Any, invalid: list[Any]) -> list[Any]:
    """Leaves out an instance that is invalid only by a format which the compiler warns that it does not enforce."""
    if not _unenforced_formats(schema):
        return invalid
    try:
        strict = jsonschema_rs.validator_for(schema, validate_formats=True, retriever=_no_retrieval)
        lenient = independent_validator(schema)
    except (ValueError, jsonschema_rs.ReferencingError):
        return invalid
    return [value for value in invalid if strict.is_valid(value) or not lenient.is_valid(value)]


def _unenforced_formats(schema: Any) -> dict[str, Any]:
    return {name: lambda _: True for name in _formats(schema) if name not in FORMATS}


def independent_validator(schema: Any) -> Any:
    """jsonschema-rs, asserting the formats that the compiler enforces."""
    return jsonschema_rs.validator_for(
        _with_ecma_dots(schema), validate_formats=True, retriever=_no_retrieval, formats=_unenforced_formats(schema)
    )


def _with_ecma_dots(schema: Any) -> Any:
    """In a standard pattern, "." matches no line break. In jsonschema-rs, it matches a carriage return."""

    def spelt(pattern: str) -> str:
        parts = r"\\.|\[(?:\\.|[^\]])*\]|\."
        return re.sub(parts, lambda part: "[^\n\r\u2028\u2029]" if part[0] == "." else part[0], pattern)

    for part, _ in subschemas(schema := copy.deepcopy(schema)):
        if isinstance(patterns := part.get("patternProperties"), dict):
            part["patternProperties"] = {spelt(pattern): each for pattern, each in patterns.items()}
    return schema


def _no_retrieval(uri: str) -> Any:
    """Without this, jsonschema-rs would fetch a schema's references."""
    raise LookupError(f"{uri} is outside the schema")
