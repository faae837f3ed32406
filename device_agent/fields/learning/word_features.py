"""Describes each word of a text as a vector: the model's hidden states there, and its spelling and neighbours.

A decoder's state at a word has seen only what came before it. So the text is read twice in a row, and the second
reading has seen all of it.
"""

import re
import zlib
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from device_agent.fields.learning.crf import Matrix
from device_agent.fields.model_parts import ModelParts
from device_agent.fields.reading.passage import Passage
from device_agent.llama.hidden_states import MAX_TOKENS

HASHED = 2048
_DEPTHS = (0.2, 0.48)  # the layers for the first and the second reading, as shares of the model's depth
_SPELLING, _BIAS = 0.6, 0.8  # the sizes of these parts of a vector, beside 1 for the states
_CHUNK, _MARGIN = MAX_TOKENS // 2 - 16, 24

States = NDArray[np.float16]


class TokenRun(NamedTuple):
    """What the model reads in one pass. `first` and `second` are where each reading has the run's share of the text."""

    tokens: list[int]
    first: slice
    second: slice


def state_layers(layers: int) -> list[int]:
    """Returns the layers whose output describes a word, in the first and in the second reading."""
    return [int(depth * layers) for depth in _DEPTHS]


def token_runs(model: ModelParts, passage: Passage) -> tuple[list[TokenRun], list[range]]:
    """Returns the runs that cover a text, and for each word its tokens, counted through the runs' shares in turn."""
    codec, bos = model.codec, model.engine.tokenizer.bos
    opening = [*([bos.token] if bos and model.engine.tokenizer.adds_bos else []), *codec.tokenize(b"Text:")]
    # A byte that the vocabulary lacks ends `tokenize`. The words after it get the last state.
    between, tokens, runs = codec.tokenize(b"\nText:"), codec.tokenize(f" {passage.text}".encode()), []
    for start in range(0, len(tokens), _CHUNK - _MARGIN):
        skip = min(start, _MARGIN)
        chunk = tokens[start - skip : start + _CHUNK - _MARGIN]
        run = [*opening, *chunk, *between, *chunk]
        first = slice(len(opening) + skip, len(opening) + len(chunk))
        runs.append(TokenRun(run, first, slice(len(run) - len(chunk) + skip, len(run))))
    ends = np.cumsum([len(codec.bytes_of(token)) for token in tokens]) - 1
    offsets = np.array([0, *accumulate(len(character.encode()) for character in passage.text)])
    spans = offsets[np.array(passage.words)]
    firsts, lasts = (np.minimum(np.searchsorted(ends, each), len(ends) - 1) for each in (spans[:, 0] + 1, spans[:, 1]))
    return runs, [range(first, last + 1) for first, last in zip(firsts, lasts, strict=True)]


def word_states(model: ModelParts, passage: Passage, lora: bytes | None = None) -> States:
    """Returns a row for each word: the mean hidden states of its tokens, in each of the two readings."""
    reader, (runs, words), rows = model.engine.hidden_states, token_runs(model, passage), []
    for run in runs:
        first, second = reader.read(run.tokens, state_layers(reader.layers), lora)
        rows.append(np.hstack([first[run.first], second[run.second]]))
    states = np.vstack(rows)
    means = [states[word.start : word.stop].mean(0) for word in words]
    return np.asarray(np.clip(np.nan_to_num(np.stack(means)), -6e4, 6e4), np.float16)


@dataclass(frozen=True)
class WordScale:
    """The mean and the spread of each dimension of the states, over the examples' words."""

    mean: Matrix
    spread: Matrix

    def vectors(self, passage: Passage, states: States) -> Matrix:
        """Returns a row for each word."""
        halves = ((states - self.mean) / self.spread).reshape(len(states), 2, -1)
        halves /= np.linalg.norm(halves, axis=2, keepdims=True) * np.sqrt(2) + 1e-6
        return np.hstack([halves.reshape(len(states), -1), spelling_features(passage)], dtype=np.float32)


def spelling_features(passage: Passage) -> Matrix:
    """Returns the part of each word's vector that needs no model."""
    return np.hstack([_SPELLING * _spellings(passage), np.full((len(passage.words), 1), _BIAS)], dtype=np.float32)


def _spellings(passage: Passage) -> Matrix:
    words = ["", "", *(passage[span].lower() for span in passage.words), "", ""]
    rows = np.zeros((len(passage.words), HASHED), np.float32)

    def add(row: int, feature: str, size: float) -> None:
        rows[row, zlib.crc32(feature.encode()) % HASHED] += size

    for row, span in enumerate(passage.words):
        before, word, after = words[row + 1 : row + 4]
        add(row, f"word {word}", 1.5)
        add(row, f"shape {_shape(passage[span])}", 1.0)
        for feature in (f"ends {word[-3:]}", f"starts {word[:3]}", f"after {before} {word}", f"before {word} {after}"):
            add(row, feature, 0.5)
        for distance in (-2, -1, 1, 2):
            add(row, f"{distance} {words[row + 2 + distance]}", 0.8 / abs(distance))
    for target in ("number", "date", "time"):
        for mention in passage.mentions(target):
            for index, row in enumerate(passage.words_in((mention.start, mention.end))):
                add(row, f"in {target}", 0.8)
                add(row, f"{'inside' if index else 'begins'} {target}", 0.6)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.float32)


def _shape(word: str) -> str:
    for pattern, mark in (
        (r"\d+", f"0{min(len(word), 12)}"),
        ("[a-z]+", "a"),
        ("[A-Z]+", "A"),
        ("[\u3400-\u9fff]", "中"),
    ):
        word = re.sub(pattern, mark, word)
    return word
