"""Splitting a long text into windows."""

import random

import pytest

from device_agent.fields.windows import split_text

PARTS = ["word ", "A sentence ends. ", "订单已经取消。", "没有标点的很长的一句话" * 9, "\n", "x" * 700, ", ", "😀"]


@pytest.mark.parametrize("seed", range(30))
def test_every_character_has_one_owner_that_sees_past_it(seed):
    chance = random.Random(seed)
    text, size = "".join(chance.choices(PARTS, k=chance.randrange(300))), chance.choice([16, 100, 512])
    windows = split_text(text, len, size)
    assert [at for window in windows for at in window.owns if at < len(text)] == list(range(len(text)))
    assert sum(window.tokens for window in windows) <= 1.6 * len(text)
    for window in windows:
        assert window.tokens == window.end - window.start <= size
        assert window.start <= window.owns.start
        assert window.end == len(text) or window.end - window.owns.stop >= size // 16
