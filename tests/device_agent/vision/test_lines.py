from random import Random

import numpy as np
import pytest
from PIL import Image, ImageDraw

from device_agent.vision.lines import find_lines
from tests.support.pictures import RECEIPT_LINES, page


@pytest.mark.parametrize("seed", range(12))
def test_each_line_is_found_with_its_gaps_and_its_length(seed):
    random = Random(seed)
    lines = random.choices(RECEIPT_LINES, k=random.randint(3, 9))
    paper, ink = random.choice([("white", "black"), ("#ddd8c0", "#555"), ("#202124", "#eee")])
    picture = page(lines, random.randint(18, 30), paper, ink)
    picture = picture.rotate(random.uniform(-8, 8), Image.Resampling.BICUBIC, expand=True, fillcolor=paper)
    noisy = np.asarray(picture) + np.random.default_rng(seed).normal(0, 6, (picture.height, picture.width, 3))
    found = find_lines(Image.fromarray(noisy.clip(0, 255).astype(np.uint8)))
    assert [len(each.breaks) for each in found] == [line.count("\t") for line in lines]
    for each, line in zip(found, lines, strict=True):
        least, most = each.characters()
        assert least <= len("".join(line.split())) <= most + 2


def test_rules_and_boxes_are_no_print():
    plain, boxed = page(RECEIPT_LINES), page(RECEIPT_LINES)
    for number in range(len(RECEIPT_LINES)):
        ImageDraw.Draw(boxed).rectangle((10, 18 + 48 * number, 422, 58 + 48 * number), outline="black")
    assert [each.ink.shape for each in find_lines(boxed)] == [each.ink.shape for each in find_lines(plain)]


def test_a_page_is_found_on_a_patterned_table():
    grain = Image.fromarray(np.random.default_rng(0).integers(30, 150, (12, 200), np.uint8))
    table = grain.resize((800, 700), Image.Resampling.BICUBIC).convert("RGB")
    table.paste(page(RECEIPT_LINES), (150, 200))
    assert len(find_lines(table)) == len(RECEIPT_LINES)


@pytest.mark.parametrize("size", [(1, 1), (1, 900), (900, 1), (300, 200)])
def test_a_plain_picture_has_no_lines(size):
    assert find_lines(Image.new("RGB", size, "grey")) == []


def test_the_ink_shows_case_and_a_full_stop():
    line, stopped = find_lines(page(["HARBOUR Market anna", "Acme Inc."]))
    capitals, mixed, small = line.word_shapes(3)
    assert capitals.small < 0.3 < 0.42 < mixed.small and (mixed.starts_tall, small.starts_tall) == (True, False)
    assert (line.ends_in_dot(), stopped.ends_in_dot()) == (False, True)


def test_a_long_line_is_cut_between_words():
    [line] = find_lines(page(["million minimum million minimum"]))
    parts = line.wrapped(line.ink.shape[1] / line.height * 0.7)
    assert len(parts) == 2 and sum(part.characters()[0] for part in parts) == line.characters()[0]
