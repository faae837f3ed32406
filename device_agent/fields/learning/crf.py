"""A linear-chain conditional random field over BIO labels, in numpy.

Label 0 is outside any value; field k has the labels 2k+1 (begins) and 2k+2 (inside). Training is gradient descent with
momentum, on features that are uncorrelated, so that a fixed number of steps is enough. A step costs one
forward-backward pass, which is linear in the number of words. With sequences of one item, it is logistic regression.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
Labels = NDArray[np.intp]

_STEPS = 100
_MOMENTUM = 0.85
_TRANSITION_DECAY = 0.5
_LEAST = 0.002  # the least probability of a span that is reported


def train(features: Matrix, labels: Sequence[Labels], classes: int, decay: float) -> tuple[Matrix, Matrix]:
    """Returns the weights and the transition scores. `features` has a row for each word of each sequence in turn."""
    lengths = np.array([len(each) for each in labels])
    present = np.arange(lengths.max()) < lengths[:, None]
    wanted, seen = np.eye(classes, dtype=np.float32)[np.concatenate(labels)], np.zeros((classes, classes), np.float32)
    for each in labels:
        np.add.at(seen, (each[:-1], each[1:]), 1)
    allowed = np.zeros((classes, classes), np.float32)
    for inside in range(2, classes, 2) if lengths.max() > 1 else ():
        allowed[:, inside] = -30
        allowed[inside - 1 : inside + 1, inside] = 0
    rates = 0.3 / (0.1 * np.square(features).sum(0) + decay)[:, None]
    weights, transitions = np.zeros((features.shape[1], classes), np.float32), np.zeros_like(seen)
    speed, transition_speed = np.zeros_like(weights), np.zeros_like(seen)
    scores = np.zeros((*present.shape, classes), np.float32)
    for _ in range(_STEPS):
        scores[present] = features @ weights
        forward, backward, _, expected = _forward_backward(scores, allowed + transitions, present)
        speed = _MOMENTUM * speed - rates * (features.T @ ((forward * backward)[present] - wanted) + decay * weights)
        transition_speed = _MOMENTUM * transition_speed - 0.1 * (expected - seen + _TRANSITION_DECAY * transitions) / (
            seen + expected + _TRANSITION_DECAY
        )
        weights, transitions = weights + speed, transitions + transition_speed
    return weights.astype(np.float32), allowed + transitions


def score_gradient(scores: Matrix, transitions: Matrix, labels: Labels) -> Matrix:
    """Returns the gradient of one sequence's loss: each label's probability, less 1 where it is the right one."""
    forward, backward, _, _ = _forward_backward(scores[None], transitions, np.ones((1, len(scores)), bool))
    return np.asarray((forward * backward)[0] - np.eye(scores.shape[1])[labels], np.float32)


def span_probabilities(scores: Matrix, transitions: Matrix) -> Iterator[tuple[int, int, int, float]]:
    """Yields a field, a first and a last word, and the probability that exactly those words are its value."""
    forward, backward, steps, _ = (
        each[0] for each in _forward_backward(scores[None], transitions, np.ones((1, len(scores)), bool))
    )
    moves = np.exp(transitions)
    for first, field in np.argwhere((forward * backward)[:, 1::2] > _LEAST).tolist():
        label, inside = 2 * field + 1, 2 * field + 2
        path = forward[first, label]
        for last in range(first, len(scores)):
            go_on = moves[label, inside] * steps[last + 1, inside] if last + 1 < len(scores) else 0.0
            longer = path * go_on * backward[last + 1, inside] if go_on else 0.0
            if (probability := path * backward[last, label] - longer) > _LEAST:
                yield field, first, last, min(1.0, float(probability))
            if longer < _LEAST:
                break
            path, label = path * go_on, inside


def class_probabilities(scores: Matrix) -> Matrix:
    """Returns the softmax of one row of scores."""
    odds = np.exp(scores - scores.max())
    return np.asarray(odds / odds.sum(), np.float32)


def _forward_backward(
    scores: Matrix, transitions: Matrix, present: NDArray[np.bool_]
) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """Returns the scaled forward and backward values, the scaled odds of each label, and the expected transitions."""
    steps, moves = np.exp(np.maximum(scores - scores.max(2, keepdims=True), -30)), np.exp(transitions)
    forward, backward, expected = np.zeros_like(steps), np.ones_like(steps), np.zeros_like(moves)
    for at in range(steps.shape[1]):
        reached = steps[:, at] * (forward[:, at - 1] @ moves if at else moves[0])
        total = reached.sum(1, keepdims=True)
        forward[:, at] = reached / total
        steps[:, at] /= total
    for at in range(steps.shape[1] - 2, -1, -1):
        ahead = steps[:, at + 1] * backward[:, at + 1] * present[:, at + 1, None]
        backward[:, at] = np.where(present[:, at + 1, None], ahead @ moves.T, 1)
        expected += forward[:, at].T @ ahead * moves
    return forward, backward, steps, expected
