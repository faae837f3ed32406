"""Finds the examples whose texts are most like a text, by the cosine of their character n-grams' TF-IDF."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np


class NearestTexts:
    """An inverted index of texts."""

    def __init__(self, texts: Sequence[str]) -> None:
        holders = defaultdict[str, list[int]](list)
        for index, text in enumerate(texts):
            for gram in _grams(text):
                holders[gram].append(index)
        self._holders, self._norms = dict(holders), np.full(len(texts), 1e-9)
        for indexes in holders.values():
            self._norms[indexes] += self._weight(indexes)

    def ranked(self, text: str) -> list[int]:
        """Returns the indexes of all texts, the nearest first."""
        likeness = np.zeros(len(self._norms))
        for indexes in filter(None, map(self._holders.get, sorted(_grams(text)))):
            likeness[indexes] += self._weight(indexes)
        return [int(index) for index in np.argsort(-likeness / np.sqrt(self._norms), kind="stable")]

    def _weight(self, holders: list[int]) -> float:
        return math.log(1 + len(self._norms) / len(holders)) ** 2


def _grams(text: str) -> set[str]:
    """Returns n-grams of about a word's length: one or two Han characters, or four letters."""
    text = f" {text.lower()} "
    sizes = ((1, 2) if not character.isascii() else (4,) for character in text)
    return {text[at : at + size] for at, each in enumerate(sizes) for size in each}
