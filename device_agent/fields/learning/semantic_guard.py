"""The semantic guard: logistic regression on the hidden states of each sentence, which tells stopped texts from clean.

A stopped text may be clean but for one sentence. So training runs twice, and the second run takes from each stopped
text only the sentence that the first found worst.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from device_agent.fields.learning import crf
from device_agent.fields.learning.crf import Matrix
from device_agent.fields.learning.tagger import principal_directions
from device_agent.fields.reading.passage import Passage

MIN_STOPPED, MAX_TEXTS = 10, 500  # stopped phrasings that are needed; texts of each kind that are used
MIN_CAUGHT, MAX_FALSE_ALARMS = 0.5, 0.02  # the guard is on only if it does this well on texts that it has not seen

_FOLDS, _DECAY = 5, 0.02
_SAME_PHRASING = 0.5  # two texts share this much of their pairs of words
_SENTENCE = re.compile(r"(?s).+?(?:[。！？；\n]|[.!?;]\s|\Z)")


@dataclass(frozen=True)
class SemanticGuard:
    """A trained guard. It fires if any sentence scores above zero."""

    weights: Matrix

    def fires(self, passage: Passage, words: Matrix) -> bool:
        """`words` has the vector of each word."""
        return bool((sentence_vectors(passage, words) @ self.weights).max() > 0)


def sentence_vectors(passage: Passage, words: Matrix) -> Matrix:
    """Returns a row for each sentence: the direction of its words' mean, and a constant."""
    sentences = filter(None, (passage.words_in(match.span()) for match in _SENTENCE.finditer(passage.text)))
    means = np.stack([words[each.start : each.stop, :-1].mean(0) for each in sentences])
    means /= np.linalg.norm(means, axis=1, keepdims=True) + 1e-6
    return np.hstack([means, np.full((len(means), 1), 0.3)], dtype=np.float32)


def phrasings(passages: Sequence[Passage]) -> list[int]:
    """Returns a number for each text, which texts of nearly the same words share."""
    firsts: list[set[tuple[str, ...]]] = []
    numbers = []
    for passage in passages:
        words = ["", *(passage[span].lower() for span in passage.words), ""]
        pairs: set[tuple[str, ...]] = set(pairwise(words))
        alike = (n for n, other in enumerate(firsts) if len(pairs & other) >= _SAME_PHRASING * len(pairs | other))
        numbers.append(number := next(alike, len(firsts)))
        firsts += [pairs] * (number == len(firsts))
    return numbers


def train_guard(
    clean: Sequence[Matrix], stopped: Sequence[Matrix], groups: Sequence[int]
) -> tuple[SemanticGuard | None, dict[str, Any]]:
    """Takes each text's `sentence_vectors`, and the stopped texts' `phrasings`. Returns the guard if it helps.

    Each fold holds out whole phrasings. The report says how many of them were caught, and how many clean texts.
    """
    report: dict[str, Any] = {"on": False, "stopped": len(stopped), "phrasings": len(set(groups)), "clean": len(clean)}
    if len(set(groups)) < MIN_STOPPED or len(clean) < MIN_STOPPED:
        return None, report
    caught = alarms = 0
    for fold in range(_FOLDS):
        held = [group % _FOLDS == fold for group in groups]
        kept = [each for each, is_held in zip(stopped, held, strict=True) if not is_held]
        weights = _fit([each for index, each in enumerate(clean) if index % _FOLDS != fold], kept)
        caught += sum((each @ weights).max() > 0 for each, is_held in zip(stopped, held, strict=True) if is_held)
        alarms += sum((each @ weights).max() > 0 for each in clean[fold::_FOLDS])
    report |= {"caught": float(caught / len(stopped)), "false_alarms": float(alarms / len(clean))}
    report["on"] = report["caught"] >= MIN_CAUGHT and report["false_alarms"] <= MAX_FALSE_ALARMS
    return SemanticGuard(_fit(clean, stopped)) if report["on"] else None, report


def _fit(clean: Sequence[Matrix], stopped: Sequence[Matrix]) -> Matrix:
    harmless = np.vstack(clean)
    harmless = harmless[:: 1 + len(harmless) // (4 * MAX_TEXTS)]
    first = _regress(harmless, np.vstack([each[-8:] for each in stopped]))
    return _regress(harmless, np.stack([each[(each @ first).argmax()] for each in stopped]))


def _regress(harmless: Matrix, harmful: Matrix) -> Matrix:
    rows = np.vstack([harmless, harmful])
    basis = principal_directions(rows)
    labels = [np.array([int(index >= len(harmless))]) for index in range(len(rows))]
    weights = basis @ crf.train(rows @ basis, labels, 2, _DECAY)[0]
    return np.asarray(weights[:, 1] - weights[:, 0], np.float32)
