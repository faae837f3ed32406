"""The documents that a batch replays. Nothing here needs llama.cpp, which a GPU server seldom has."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tiktoken
import xgrammar

from compiler_worker import compile_schema
from maskwire import Grammar, MaskwireError, SchemaError, TokenRejected, Vocabulary

MAX_SCHEMA_BYTES = 4000  # xgrammar needs minutes to compile some larger ones
_QWEN2_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass(frozen=True)
class ReplayedDocument:
    """A valid instance of a corpus schema that both engines accept."""

    schema: Any
    ours: Grammar
    theirs: xgrammar.CompiledGrammar
    tokens: list[int]


def read_documents(data: Path, every: int, vocabulary: Vocabulary) -> list[ReplayedDocument]:
    pieces = vocabulary.pieces()
    ranks = {piece: token for token, piece in enumerate(pieces) if piece}
    tokenizer = tiktoken.Encoding("qwen2", pat_str=_QWEN2_SPLIT, mergeable_ranks=ranks, special_tokens={})
    compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo(pieces, stop_token_ids=list(vocabulary.eos_ids)))
    documents = []
    for path in sorted((data / "maskbench").glob("*.json"))[::every]:
        content = json.loads(path.read_bytes())
        schema, valid = content["schema"], [test["data"] for test in content.get("tests", []) if test["valid"]]
        if not valid or len(json.dumps(schema)) > MAX_SCHEMA_BYTES:
            continue
        tokens = tokenizer.encode(json.dumps(valid[0], ensure_ascii=False))
        try:
            ours = Grammar.from_bytes(compile_schema(schema, vocabulary, extra_keys="spec").data, vocabulary)
            matcher = ours.matcher()
            for token in tokens:
                matcher.advance(token)
            theirs = compiler.compile_json_schema(json.dumps(schema), strict_mode=False)
        except (SchemaError, TokenRejected, RuntimeError):
            continue
        if all(map(xgrammar.GrammarMatcher(theirs).accept_token, tokens)):
            documents.append(ReplayedDocument(schema, ours, theirs, tokens))
    if not documents:
        raise MaskwireError(f"{data / 'maskbench'} has no usable schemas: see docs/benchmarks/README.md")
    return documents
