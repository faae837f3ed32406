"""What holds for every text, and the forms and comparisons of values."""

import json
import random
import re
import unicodedata
from datetime import datetime

import pytest
from jsonschema_rs import validator_for

from device_agent.conversion import find_mentions, matches, string_forms

TARGETS = ["number", "date", "time", "date-time", "duration"]
PIECES = [
    *"0159零一二两三十百千万亿壹拾廿点半分秒时天周月年号日块毛个刻差到后前下上明晚-/.,:%，  ½İ😀\ud800",
    "12",
    "30",
    "2026",
]
PIECES += ["小时", "下午", "分之", "底", "am", "pm", "k", "th", "T", "P", "Z", "+08:00", "9999", "000"]
PIECES += [f"{word} " for word in ("a", "one", "twenty", "hundred", "trillion", "and", "point", "half", "first", "the")]
PIECES += [f"{word} " for word in ("in", "at", "to", "past", "next", "Friday", "Dec", "days", "hours", "ago", "night")]


def check_random_texts(seed, count):
    rng = random.Random(seed)
    formats = {target: validator_for({"format": target}, validate_formats=True) for target in TARGETS[1:]}
    seen = set()
    for _ in range(count):
        text = "".join(rng.choices(PIECES, k=rng.randint(1, 30)))
        reference = rng.choice([None, datetime(2028, 2, 29, 23, 59)])
        for target in TARGETS:
            position = 0
            for start, end, value, doubt in find_mentions(text, target, reference):
                assert position <= start < end <= len(text), (text, target)
                assert value is not None or doubt, (text, target)
                assert json.loads(json.dumps(value, allow_nan=False)) == value
                assert doubt or target == "number" or formats[target].is_valid(value), (text, value)
                position = end
                seen.add(target)
    assert seen == set(TARGETS)


def test_mentions_are_in_order_and_have_a_valid_value_or_a_doubt():
    check_random_texts(15, 500)


@pytest.mark.slow
@pytest.mark.parametrize("filler", ["1,", "一"])
def test_a_mention_is_found_after_a_long_repetitive_text(filler):
    text = filler * (200_000 // len(filler)) + "。明天下午三点起，共两小时"
    for target in ("number", "date-time"):
        assert find_mentions(text, target, datetime(2026, 3, 4))[-1].start > 199_000


def test_an_unknown_target_is_refused():
    with pytest.raises(ValueError, match="'colour'"):
        find_mentions("red", "colour")


@pytest.mark.parametrize(
    ("span", "pattern", "expected"),
    [
        ("138 0013 8000", r"1\d{10}", "13800138000"),
        ("１３８－００１３－８０００", r"1\d{10}", "13800138000"),
        ("幺三八 零零幺三 八零零零", r"1\d{10}", "13800138000"),
        ("five five five, oh one two three", r"\d{7}", "5550123"),
        ("(555) 123-4567", r"\d{3}-\d{3}-\d{4}", "555-123-4567"),
        ("555.123.4567", r"\d{10}", "5551234567"),
        ("+86 138 0013 8000", r"\+\d+", "+8613800138000"),
        ("sku 4417", r"[A-Z]+-\d+", "SKU-4417"),
        ("Sku 4417", r"\w+", "Sku4417"),
        ("138 0013 800", r"1\d{10}", None),
        ("12.50", r"\d+", None),
        ("-35", r"\d+", None),
        ("3-5", r"\d+", None),
        ("三五百", r"\d+.*", None),
    ],
)
def test_the_first_form_that_fits(span, pattern, expected):
    assert next((form for form in string_forms(span) if re.fullmatch(pattern, form, re.ASCII)), None) == expected


def test_no_form_adds_or_drops_a_letter_or_a_digit():
    def letters(text):
        return [letter for letter in unicodedata.normalize("NFKC", text).lower() if letter.isalnum()]

    rng = random.Random(15)
    for _ in range(1000):
        span = "".join(rng.choices("0011238９ａBxß号 -.,()+/_　", k=rng.randrange(16)))
        forms = string_forms(span)
        assert forms[0] == span
        assert all(letters(form) == letters(span) for form in forms), span


@pytest.mark.parametrize(
    ("target", "value", "same", "different"),
    [
        ("number", 1, 1.0, [True, "1", 1.01, None]),
        ("date", "2026-03-05", "2026-03-05", ["2026-03-06", "soon", 5]),
        ("time", "01:00:00+08:00", "17:00:00Z", ["01:00:00Z", "17:00"]),
        ("time", "15:30:00+08:00", "15:30", ["03:30"]),
        ("date-time", "2026-03-05T01:00:00+08:00", "2026-03-04t17:00:00z", ["2026-03-05T17:00:00Z"]),
        ("duration", "PT90M", "PT1H30M", ["P90M", "90"]),
        ("string", "138 0013 8000", "13800138000", ["1380013800"]),
    ],
)
def test_matches(target, value, same, different):
    assert matches(value, same, target)
    assert not [label for label in different if matches(value, label, target)]
    assert not matches(None, None, target)
