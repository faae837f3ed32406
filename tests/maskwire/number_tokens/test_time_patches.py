import copy
import json
from decimal import Decimal
from random import Random

import pytest

from maskwire.number_tokens import TimedWord, TimePatch, TimePatchError, align_words, time_patches, transcript_id
from maskwire.validator import Validator
from tests.support.grammars import EFFORT, grammar_of
from tests.support.number_tokens import example

SCHEMA = example("transcript")
WORDS = ("the", "a", "milk", "sugar", "with", "coffee", "tea", "and")


@pytest.fixture(scope="module")
def grammar():
    return grammar_of(SCHEMA)


def transcript(*segments):
    return {"segments": [{"start": start, "end": end, "text": text} for start, end, text in segments]}


def timed(text, start, step=0.25):
    return [TimedWord(word, start + step * n, start + step * (n + 1)) for n, word in enumerate(text.split())]


def times_of(document):
    return [(each["start"], each["end"]) for each in document["segments"]]


TWO = transcript((0, 2, 'Say "hi".'), (2, 5, "开灯"))


def test_a_patch_is_taken_whole_even_if_half_of_it_would_be_invalid(grammar):
    patch = TimePatch(transcript_id(TWO), {"/segments/0/end": 2.5, "/segments/1/start": Decimal("2.500")})
    before = copy.deepcopy(TWO)
    assert TimePatch.from_json(patch.to_json()).apply(grammar, TWO) == transcript(
        (0, 2.5, 'Say "hi".'), (2.5, 5, "开灯")
    )
    assert before == TWO
    assert times_of(TimePatch(transcript_id(TWO), {"/segments/0/start": 1e-6}).apply(grammar, TWO))[0] == (1e-6, 2)


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ({"/segments/0/end": 2.5}, "fails at /segments/1/start: the segment starts too early"),
        ({"/segments/1/end": 2}, "fails at /segments/1/end: the segment ends at 2"),
        ({"/segments/0/end": 1.0000001}, "more than 6 decimals"),
        ({"/segments/0/text": 1}, "may change only the segments' times, and '/segments/0/text' is not one"),
        ({"/segments/2/start": 6}, "is not one"),
        ({"/segments/00/end": 1}, "is not one"),
        ({"/segments/1/end": 15.5}, "moves /segments/1/end by 10.5 s, but the limit is 10 s"),
        ({"/segments/1/end": 8.5}, "after the recording's end"),
        *(({"/segments/1/end": value}, "must be a number") for value in ("4", True, None, -1, float("nan"), 10**400)),
    ],
)
def test_a_wrong_patch_is_refused_with_its_reason(grammar, times, message):
    with pytest.raises(TimePatchError, match=message):
        TimePatch(transcript_id(TWO), {"/segments/0/start": 0.5, **times}).apply(grammar, TWO, duration=8)


def test_a_patch_names_its_transcript_and_has_limits(grammar, monkeypatch):
    patch = TimePatch(transcript_id(TWO), {"/segments/0/start": 0.5})
    with pytest.raises(TimePatchError, match="is for the transcript"):
        patch.apply(grammar, patch.apply(grammar, TWO))
    for text in ("[", "[]", '{"transcript": "a", "times": [], "text": 1}', '{"transcript": 1, "times": {}}'):
        with pytest.raises(TimePatchError):
            TimePatch.from_json(text)
    with pytest.raises(TimePatchError, match="limit of 8 MiB"):
        TimePatch.from_json(b" " * (9 << 20))
    monkeypatch.setattr(time_patches, "MAX_TIMES", 1)
    with pytest.raises(TimePatchError, match="has 2 times"):
        TimePatch("", {"a": 1, "b": 2})


def test_a_random_patch_is_taken_exactly_if_the_validator_accepts_the_result(grammar):
    random, validator, outcomes = Random(0), Validator(SCHEMA), set()
    document = transcript((3594, 3595, "a"), (3596, 3597, "b"), (3597, 3599, "c"))
    for _ in range(200 * EFFORT):
        expected, times = copy.deepcopy(document), {}
        for index, name in random.sample([(n, name) for n in range(3) for name in ("start", "end")], 3):
            item = expected["segments"][index]
            times[f"/segments/{index}/{name}"] = item[name] = item[name] + random.randint(-3, 3) / 2
        try:
            found = TimePatch(transcript_id(document), times).apply(grammar, document)
        except TimePatchError:
            found = None
        assert found == (expected if validator.is_valid(expected) else None)
        outcomes.add(found is None)
    assert outcomes == {True, False}


def aligned(grammar, document, words, **options):
    return times_of(align_words(grammar, document, words, **options).apply(grammar, document, **options))


def test_words_are_aligned_despite_spelling_and_repeats(grammar):
    document = transcript(
        (0, 3, "Moka, please."), (3, 6, "Yes."), (6, 9, "Yes."), (9, 12, "It's twenty one. 打开客厅的灯")
    )
    words = [*timed("mocha please", 0.5), *timed("um", 2), *timed("yes", 4), *timed("YES!", 7)]
    words += timed("its twenty-one 打开 客厅 的 灯", 10)
    assert aligned(grammar, document, words) == [(0.5, 1), (4, 4.25), (7, 7.25), (10, 11.5)]
    assert aligned(grammar, document, words, duration=11.4)[-1] == (10, 11.4)


def test_a_segment_that_was_not_heard_keeps_its_times_but_gives_way(grammar):
    document = transcript((0, 2, "one two three"), (2, 4, "mumble"), (4, 6, "four five six"), (6, 7, "oh"))
    words = [*timed("one two three", 1.5), *timed("four five six", 3.5), TimedWord("oh", 6.5, 6.5)]
    assert aligned(grammar, document, words) == [(1.5, 2.25), (2.25, 3.5), (3.5, 4.25), (6, 7)]


def test_the_words_of_another_recording_are_refused(grammar):
    document = transcript((0, 2, "one two three"), (2, 4, "four five six"))
    for words in ([], timed("quite another thing was said here", 0), timed("one two three four five six", 20)):
        with pytest.raises(TimePatchError, match="only 0 of the transcript's 6 words"):
            align_words(grammar, document, words)
    with pytest.raises(TimePatchError, match="must be in order"):
        align_words(grammar, document, [TimedWord("one", 2, 1)])
    with pytest.raises(TimePatchError, match="starts too early"):
        aligned(grammar, document, [*timed("one two three", 2), *timed("four five six", 2)])


def test_times_are_given_in_the_schemas_unit_and_grid():
    time = {"type": "integer", "multipleOf": 100, "description": "milliseconds"}
    item = {"properties": {"start": time, "end": time, "text": {"type": "string"}}}
    grammar = grammar_of({"properties": {"segments": {"timed_segments": True, "items": item}}})
    assert aligned(grammar, transcript((0, 2000, "a b")), timed("a b", 0.44, 0.31)) == [(400, 1100)]


@pytest.mark.parametrize("seed", range(5 * EFFORT))
def test_the_true_times_are_found_although_words_are_misheard(grammar, seed):
    random, clock, words, true, segments = Random(seed), 1.0, [], [], []
    for _ in range(40):
        own = timed(text := " ".join(random.choices(WORDS, k=9)), clock)
        true.append((clock, own[-1].end))
        segments.append((clock + random.uniform(-0.4, 1), own[-1].end + random.uniform(-1, 0.4), text))
        own[random.randrange(9)].word = "other"
        words, clock = words + own, own[-1].end + 1
    document = json.loads(json.dumps(transcript(*segments)), parse_float=lambda text: round(float(text), 2))
    assert aligned(grammar, document, words) == true
