"""Estimates when each word is said. whisper.cpp does not give the attention weights from which others read that.

Before each word, the model has a belief about the timestamp that would end the segment there. That is weighed against
the word's expected length, by dynamic programming over the frames that have speech. The cost is words x frames x 2 s.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

_SPREAD = 0.4  # of the logarithm of a word's length
_DISTRUST = 0.3  # the chance that a belief says nothing
_BLUR = np.hanning(11) / np.hanning(11).sum()
_LONGEST = 100  # frames


def word_frames(
    weights: Sequence[float], beliefs: Sequence[NDArray[np.float32]], frames: NDArray[np.intp]
) -> list[tuple[int, int]]:
    """Returns each word's first frame, and the frame after its last.

    `weights` are the words' expected lengths, in any unit. `beliefs` has the chance of each frame as a word's start.
    """
    count, expected = len(frames), np.array(weights) * len(frames) / sum(weights)
    longest = max(_LONGEST, int(2 * expected.max()))
    lengths = np.arange(longest, -1, -1)
    scores, choices = np.where(np.arange(count + 1), -np.inf, 0.0), []
    for length, belief in zip(expected, beliefs, strict=True):
        likely = np.convolve(belief, _BLUR, "same")[np.minimum(frames, len(belief) - 1)]
        scores[:-1] += np.log(likely + _DISTRUST / count)
        windows = sliding_window_view(np.pad(scores, (longest, 0), constant_values=-np.inf), longest + 1)
        totals = windows - np.log((lengths + 0.1) / length) ** 2 / (2 * _SPREAD**2)
        choices.append(lengths[totals.argmax(axis=1)])
        scores = totals.max(axis=1)
    ends = [count]
    for choice in reversed(choices):
        ends.insert(0, ends[0] - int(choice[ends[0]]))
    firsts = [min(at, count - 1) for at in ends[:-1]]
    return [
        (int(frames[first]), int(frames[max(first, end - 1)]) + 1) for first, end in zip(firsts, ends[1:], strict=True)
    ]
