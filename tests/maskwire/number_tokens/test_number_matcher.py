"""The masks on a model's own number tokens. The oracle reads those tokens itself, and asks the validator."""

import copy
import itertools
import json
from array import array
from random import Random

import numpy as np
import pytest

from maskwire import BudgetError, MaskwireError, NumberTokens, TokenRejected, VocabularyError
from maskwire.number_tokens import NumberGrammar, NumberTokensError
from maskwire.validator import Validator
from tests.support.grammars import EFFORT, awkward_vocabulary, grammar_of
from tests.support.number_tokens import END, FIRST, PIECES, example, tokens_of, vocabulary_with, whisper_like

PALIGEMMA, FLORENCE = NumberTokens.paligemma(FIRST), NumberTokens.florence(FIRST)
NORM = {"format": "bbox_xyxy_norm"}
STRING = {"type": "string"}


def record(required=None, **members):
    return {"type": "object", "properties": members, "required": list(members) if required is None else required}


def segments(start=None, end=None, text=STRING, **keywords):
    item = record(start={"type": "number", **(start or {})}, end={"type": "number", **(end or {})}, text=text)
    return {"type": "array", "timed_segments": True, "items": item, **keywords}


def boxes(box=NORM, label=STRING, **keywords):
    return {"type": "array", "items": record(label=label, box=box), **keywords}


def fed(native, *parts, **options):
    matcher = native.matcher(**options)
    for token in tokens_of(*parts):
        matcher.advance(token)
    return matcher


def indexes(matcher):
    found = np.flatnonzero(matcher.allowed()[FIRST:])
    assert (np.diff(found) == 1).all()
    return range(found[0], found[-1] + 1) if len(found) else range(0)


def test_whispers_notation_becomes_the_transcript():
    native = NumberGrammar(grammar_of(example("transcript")), whisper_like())
    matcher = fed(native, 0, " a", '"q"', "\\n", " \n", 62, 62, " ", "中文", 150)
    assert matcher.is_complete
    assert matcher.document == {
        "segments": [{"start": 0, "end": 1.24, "text": 'a"q"\\n \n'}, {"start": 1.24, "end": 3, "text": "中文"}]
    }


def test_times_only_go_forward_and_no_segment_is_empty():
    native = NumberGrammar(grammar_of(example("transcript")), whisper_like())
    assert indexes(fed(native)) == range(1500)
    assert not fed(native).is_complete
    assert not indexes(fed(native, 10))
    assert not indexes(fed(native, 10, " "))
    assert not fed(native, 10).allowed()[tokens_of(" \n", " 　", "\t")].any()
    assert indexes(fed(native, 10, " a")) == range(11, 1501)
    assert indexes(fed(native, 10, " a", 20)) == range(20, 1500)
    assert np.flatnonzero(fed(native, 10, " a", 1500).allowed()).tolist() == [END]
    assert indexes(fed(native, 0, "a" * 200)) == range(1, 1501)
    assert not fed(native, 0, " a", "a" * 199).allowed()[:FIRST].any()


def test_paligemma_writes_y_first_and_a_rule_becomes_phrases():
    native = NumberGrammar(grammar_of(example("detections")), vocabulary_with(PALIGEMMA))
    lights = {f"{color} traffic light" for color in ("red", "yellow", "green")}
    assert set(native.labels) == {"car", "person", *lights}
    matcher = fed(native, 256, 512, 768, 1023, " car", " ;", " ", 0, 0, 1, 128, " red", " traffic", " light")
    assert matcher.document["objects"] == [
        {"label": "car", "box": [0.5, 0.25, 0.999023, 0.75]},
        {"label": "traffic_light", "box": [0, 0, 0.125, 0.000977], "attributes": {"color": "red"}},
    ]
    assert indexes(fed(native, 256, 512)) == range(257, 1024)
    assert indexes(fed(native, 256, 512, 300)) == range(513, 1024)
    with pytest.raises(TokenRejected):
        fed(native, 0, 0, 1, 1, " traffic")


def test_florence_repeats_its_label_and_scales_to_the_image():
    native = NumberGrammar(grammar_of(boxes({"format": "bbox_xyxy"})), vocabulary_with(FLORENCE))
    matcher = fed(native, "wheel", 0, 0, 499, 999, 500, 100, 750, 200, "car", 1, 2, 30, 40, size=(640, 480))
    assert [(each["label"], each["box"]) for each in matcher.document] == [
        ("wheel", [0, 0, 320, 480]),
        ("wheel", [320, 48, 480, 96]),
        ("car", [1, 1, 20, 19]),
    ]
    assert not indexes(fed(native, size=(640, 480)))
    with pytest.raises(NumberTokensError, match="pass the image's size"):
        native.matcher()
    grid = {"format": "bbox_xyxy", "prefixItems": [{"maximum": 100}, {"maximum": 50}] * 2}
    native = NumberGrammar(grammar_of(boxes(grid)), vocabulary_with(FLORENCE))
    assert fed(native, "a", 100, 100, 999, 999).document[0]["box"] == [10, 5, 100, 50]


def test_labels_can_be_given_with_what_they_mean():
    labels = {"automobile": "car", "stop light": {"label": "traffic_light", "attributes": {"color": "red"}}}
    grammar, vocabulary = grammar_of(example("detections")), vocabulary_with(FLORENCE)
    matcher = fed(NumberGrammar(grammar, vocabulary, labels=labels), "automobile", 1, 1, 2, 2, "stop light", 1, 1, 2, 2)
    assert [each["label"] for each in matcher.document["objects"]] == ["car", "traffic_light"]
    for wrong in (["bicycle"], ["traffic_light"], {" car": "car"}, [], "car"):
        with pytest.raises(NumberTokensError):
            NumberGrammar(grammar, vocabulary, labels=wrong)


def test_each_kind_of_a_union_gives_its_labels():
    kinds = [
        record(label={"const": "a"}, box=NORM),
        record(label={"enum": ["b", "c"]}, box=NORM, moves={"const": True}),
    ]
    native = NumberGrammar(grammar_of({"items": {"oneOf": kinds}}), vocabulary_with(FLORENCE))
    assert sorted(native.labels) == ["a", "b", "c"]
    assert [each.get("moves") for each in fed(native, "a", 0, 0, 1, 1, "c", 0, 0, 1, 1).document] == [None, True]


def test_windows_continue_one_document():
    native = NumberGrammar(grammar_of(segments(minItems=2, maxItems=3)), whisper_like())
    assert native.matcher(window=(0, 30)).is_complete
    first = fed(native, 0, " a", 1400, window=(0, 30))
    assert first.is_complete
    assert first.partial == [{"start": 0, "end": 28, "text": "a"}]
    with pytest.raises(MaskwireError, match="not complete"):
        _ = first.text
    assert indexes(native.matcher(window=(27, 31.01), after=first)) == range(50, 200)
    last = fed(native, 50, "b", 60, 60, "c", 200, window=(27, 31.01), after=first)
    assert [each["end"] for each in last.document] == [28, 28.2, 31]
    assert first.has_room
    assert not native.matcher(window=(31, 61), after=last).has_room


def test_a_name_in_milliseconds_scales_the_times():
    item = record(start_ms={"type": "integer"}, end_ms={"type": "integer"}, text=STRING)
    schema = {"timed_segments": {"start": "start_ms", "end": "end_ms"}, "items": item}
    matcher = fed(NumberGrammar(grammar_of(schema), whisper_like()), 1, "a", 62)
    assert matcher.document == [{"start_ms": 20, "end_ms": 1240, "text": "a"}]


def test_a_bound_list_and_a_withheld_grant_narrow_the_labels():
    label = {"enum": ["car", "person", "plate"], "x-maskwire": {"sensitive": {"faces": ["person"]}}}
    grammar, vocabulary = grammar_of(boxes(label=label)), vocabulary_with(FLORENCE)
    assert NumberGrammar(grammar, vocabulary).labels == ("car", "plate")
    assert "person" in NumberGrammar(grammar.grant(["faces"]), vocabulary).labels
    grammar = grammar_of(boxes(label={"type": "string", "x-maskwire": {"bind": "things"}}))
    assert NumberGrammar(grammar.bind({"things": ["cup", "lamp"]}), vocabulary).labels == ("cup", "lamp")


RULE = {"if": {"property": "label", "eq": "sign"}, "then": {"property": "words", "required": True}}
WIDE = {"format": "bbox_xyxy_norm", "items": {"minimum": 0.5}}


@pytest.mark.parametrize(
    ("schema", "numbers", "message"),
    [
        (example("detections"), NumberTokens.whisper(FIRST), "timed_segments in exactly one place, but it has none"),
        (record(a=NORM, b=NORM), FLORENCE, "it has 2: /a, /b"),
        ({"items": boxes()}, FLORENCE, "array within an array"),
        (record(found=boxes(), camera=STRING), FLORENCE, "requires /camera, which the model does not write"),
        ({"items": record(label=STRING, box=NORM, score={"type": "number"})}, FLORENCE, r"requires /\*/score"),
        (boxes(contains=record(label={"const": "a"})), FLORENCE, "without prefixItems or contains"),
        ({"items": record(label=STRING, box=NORM) | {"cross_modal_constraints": [RULE]}}, FLORENCE, "pass the labels"),
        (
            {"items": record(label={"enum": ["a", "sign"]}, box=NORM) | {"cross_modal_constraints": [RULE]}},
            FLORENCE,
            "cannot write the label 'sign'",
        ),
        (
            {"items": {"anyOf": [record(label={"const": "a"}, box=NORM), record(label={"const": "b"}, box=WIDE)]}},
            FLORENCE,
            "same bounds on its box",
        ),
        (
            {"items": {"anyOf": [record(label={"const": "a"}, box=NORM), record(box=NORM, label={"const": "b"})]}},
            FLORENCE,
            "in the same order",
        ),
        (boxes(label={"enum": ["a;b", "c"]}), PALIGEMMA, "without a separator"),
        (segments(text={"type": "string", "maxLength": 0}), NumberTokens.whisper(FIRST), "text"),
        (segments(start={"minimum": 31}, minItems=1), NumberTokens.whisper(FIRST), "none fits"),
        (segments(minItems=5), NumberTokens.whisper(FIRST, 4), "only 3 fit"),
    ],
)
def test_a_schema_that_cannot_be_written_is_refused(schema, numbers, message):
    grammar = grammar_of(schema)
    with pytest.raises(NumberTokensError, match=message):
        NumberGrammar(grammar, vocabulary_with(numbers)).matcher()


def test_the_buffers_and_copies_work_as_a_matchers_do():
    with pytest.raises(VocabularyError, match="with_numbers"):
        NumberGrammar(grammar_of(segments()))
    native = NumberGrammar(grammar_of(segments(), vocabulary := whisper_like()))
    matcher = fed(native, 5, " a")
    words, logits = (
        array("I", [0xA5A5A5A5] * (vocabulary.mask_words + 1)),
        np.ones((1, len(vocabulary) + 3), np.float32),
    )
    matcher.fill_mask(words)
    matcher.apply(logits)
    expected = np.flatnonzero(matcher.allowed()).tolist()
    assert [token for token in range(32 * len(words)) if words[token // 32] >> token % 32 & 1] == expected
    assert np.flatnonzero(np.isfinite(logits)).tolist() == expected
    for wrong, error in [
        (np.ones(len(vocabulary)), TypeError),
        (np.ones(9, np.float32), ValueError),
        ([1.0], TypeError),
    ]:
        with pytest.raises(error):
            matcher.apply(wrong)
    other = copy.deepcopy(matcher)
    for token in (FIRST + 5, END, -1, len(vocabulary), len(vocabulary) - 1):
        with pytest.raises(TokenRejected):
            matcher.advance(token)
    for token in tokens_of("b", 9):
        other.advance(token)
    matcher.advance(FIRST + 6)
    matcher.advance(END)
    assert (matcher.document[0]["text"], other.document[0]["text"]) == ("a", "ab")
    assert np.flatnonzero(matcher.allowed()).tolist() == [END]


def read_items(numbers, tokens):
    """Reads the model's notation as (numbers by name, text), without the matcher."""
    names, items, text = [name for name in numbers.order if name != "text"], [], b""
    groups = [list(group) for _, group in itertools.groupby(tokens, lambda token: token >= FIRST)]
    values = [numbers.lowest + (token - FIRST) * numbers.step for token in tokens if token >= FIRST]
    texts, seen = {}, 0
    for group in groups:
        if group[0] >= FIRST:
            seen += len(group)
        else:
            words = b"".join(PIECES[token] for token in group).decode()
            is_last = numbers.order[-1] == "text"
            texts[(seen - is_last) // len(names)] = words.replace(numbers.separator, "").strip()
    for index in range(len(values) // len(names)):
        text = texts.get(index) or text
        items.append((dict(zip(names, values[index * len(names) :], strict=False)), text))
    return items


def random_case(random):
    """Returns a schema whose root is the array, its tokens, and how far a number may be rounded."""
    text = random.choice(
        [
            STRING,
            {"type": "string", "minLength": 3, "maxLength": 5},
            {"type": ["string", "null"], "maxLength": 2},
            {"type": "string", "pattern": '^([a-c]{2}"[a-z\\\\]+\n中)?$'},
            {"enum": ["car", "red traffic light", 'a"q"', "中文"]},
        ]
    )
    counts = {"minItems": (least := random.choice([0, 0, 1, 3])), "maxItems": least + random.choice([1, 2, 40])}
    grid = random.choice([None, None, 0.25])
    limits = {"multipleOf": grid} if grid else {}
    if random.random() < 0.5:
        order = random.choice([("start", "text", "end"), ("start", "end", "text"), ("text", "start", "end")])
        numbers = NumberTokens(FIRST, 17, 0.1, order, separator=random.choice(["", "", ";"]))
        schema = segments({"minimum": 0.15, **limits}, {"maximum": random.choice([1.25, 9]), **limits}, text, **counts)
    else:
        numbers = random.choice([PALIGEMMA, FLORENCE])
        numbers = NumberTokens(FIRST, 16, 1 / 16, numbers.order, numbers.lowest, numbers.separator)
        schema = boxes({**NORM, "items": {"maximum": random.choice([0.7, 1]), **limits}}, text, **counts)
    members = list((schema["items"]["properties"] | {"kind": {"const": 1}, "note": {"type": "null"}}).items())
    random.shuffle(members)
    schema["items"] = record(**dict(members))
    return schema, numbers, (grid or 0) / 2 + 1e-6


@pytest.mark.parametrize("seed", range(30 * EFFORT))
def test_every_walk_ends_in_time_in_a_valid_document_that_says_what_the_tokens_say(seed):
    random = Random(seed)
    schema, numbers, rounding = random_case(random)
    options = {"key_order": random.choice(["declared", "any"]), "whitespace": random.choice(["bounded", "fixed"])}
    grammar = grammar_of(schema, random.choice([None, awkward_vocabulary()]), **options)
    native, validator = NumberGrammar(grammar, vocabulary_with(numbers)), Validator(schema)
    try:
        least, _ = 0, native.matcher(0)
    except BudgetError as error:
        least = error.needed
    for budget in (least, least + 1, least + 7, least + 30):
        matcher, tokens = native.matcher(budget), []
        while True:
            flags = matcher.allowed()
            assert flags.any(), f"dead end after {tokens}"
            assert flags[END] == matcher.is_complete
            for token in [*random.sample(range(END), 5), ord(" "), *range(END, len(flags))]:
                try:
                    matcher.copy().advance(token)
                except TokenRejected:
                    assert not flags[token]
                else:
                    assert flags[token]
            choices = np.flatnonzero(flags).tolist()
            token = max(random.choices(choices, k=random.choice([1, 8])), key=lambda each: (each != END, each))
            matcher.advance(token)
            if token == END:
                break
            tokens.append(token)
        assert len(tokens) <= budget
        document = json.loads(matcher.text)
        assert not validator.errors(document)
        for item, (values, text) in zip(document, read_items(numbers, tokens), strict=True):
            found = dict(zip(("x1", "y1", "x2", "y2"), item["box"], strict=True)) if "box" in item else item
            assert {name: found[name] for name in values} == pytest.approx(values, abs=rounding)
            assert item.get("text", item.get("label")).strip() == text


@pytest.mark.parametrize(
    ("schema", "order", "count"),
    [
        (segments({"minimum": 0.2}, {"maximum": 1.1}, minItems=2, maxItems=2), ("start", "text", "end"), 6),
        (boxes({**NORM, "items": {"minimum": 0.1}}, minItems=1, maxItems=1), PALIGEMMA.order, 6),
    ],
)
def test_exactly_the_valid_numbers_are_accepted(schema, order, count):
    numbers, validator = NumberTokens(FIRST, count, 0.25, order), Validator(schema)
    start = NumberGrammar(grammar_of(schema), vocabulary_with(numbers)).matcher()
    for a, b, c, d in itertools.product(range(count), repeat=4):
        if numbers.are_times:
            parts = a, "x", b, c, "x", d
            document = [{"start": one / 4, "end": other / 4, "text": "x"} for one, other in ((a, b), (c, d))]
        else:
            parts, document = (a, b, c, d, "x"), [{"label": "x", "box": [b / 4, a / 4, d / 4, c / 4]}]
        matcher = start.copy()
        try:
            for token in tokens_of(*parts):
                matcher.advance(token)
        except TokenRejected:
            assert not validator.is_valid(document)
        else:
            assert validator.is_valid(document)
            assert matcher.document == document


@pytest.mark.parametrize(
    ("schema", "document"),
    [
        (NORM, [0.0005, 0.0005, 0.5005, 0.5005]),
        (record(face=record(box=NORM, name=STRING)), {"face": {"box": [0.0005, 0.0005, 0.5005, 0.5005], "name": "a"}}),
        ({"items": NORM, "maxItems": 1}, [[0.0005, 0.0005, 0.5005, 0.5005]]),
    ],
)
def test_a_document_may_have_one_box_or_no_labels(schema, document):
    matcher = fed(NumberGrammar(grammar_of(schema), vocabulary_with(FLORENCE)), "a", 0, 0, 500, 500)
    assert matcher.document == document
    assert np.flatnonzero(matcher.allowed()).tolist() == [END]
