"""The adapter for outlines-core."""

import json
import marshal
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import outlines_core
from outlines_core import Guide, Index
from outlines_core.json_schema import build_regex_from_schema

from benchmarks.engines import END, TOKENS, MaskEngine, UnsupportedSchemaError
from maskwire import Vocabulary

_GAP = "\N{SYMBOL FOR SPACE}"


def regex_for(schema: Any) -> str:
    """outlines-core's regular expression, with a space after each comma and colon and no other whitespace."""
    regex = build_regex_from_schema(json.dumps(schema), _GAP)
    return regex.replace(f",{_GAP}", ", ").replace(f":{_GAP}", ": ").replace(_GAP, "")


class OutlinesCore(MaskEngine):
    every = 12
    seconds = 2
    largest = 800

    def __init__(self, vocabulary: Path) -> None:
        super().__init__(vocabulary)
        self._vocabulary_path = vocabulary  # a stored index is used without it
        self._vocabulary = None
        self._address, self._count = self.words.buffer_info()[0], TOKENS // 32

    @staticmethod
    def stored_vocabulary(vocabulary: Vocabulary) -> bytes:
        return marshal.dumps({piece: [token] for token, piece in enumerate(vocabulary.pieces()) if piece})

    def compile(self, schema: Any) -> bytes:
        if self._vocabulary is None:
            self._vocabulary = outlines_core.Vocabulary(END, marshal.loads(self._vocabulary_path.read_bytes()))
        try:
            index = Index(regex_for(schema), self._vocabulary)
        except (TypeError, ValueError) as error:
            raise UnsupportedSchemaError(str(error)) from None
        return bytes(index.__reduce__()[1][0])

    def open(self, path: Path) -> Index:
        return Index.from_binary(path.read_bytes())

    def start(self, grammar: Index) -> Guide:
        return Guide(grammar, max_rollback=0)

    def fill(self, matcher: Guide) -> None:
        matcher.write_mask_into(self._address, self._count, 4)

    def walk(self, matcher: Guide, tokens: list[int]) -> list[int]:
        clock, words, address, count, times = perf_counter_ns, self.words, self._address, self._count, []
        fill, advance = matcher.write_mask_into, matcher.advance
        for token in tokens:
            try:
                start = clock()
                fill(address, count, 4)
                advance(token, False)
                end = clock()
            except ValueError:
                break
            if not words[token >> 5] >> (token & 31) & 1:
                break
            times.append(end - start)
        return times


ENGINE = OutlinesCore
