"""The parts of hearing that need no model: hints, cuts, word times, and what counts as a command."""

import json
import random
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("pywhispercpp", reason="needs the speech extra")

from device_agent import FieldResult, SpeechHints, Transcript, Word
from device_agent.generation.spoken.endings import Endings
from device_agent.generation.spoken.expectation import Expectation, Habits
from device_agent.generation.spoken.heard import Heard
from device_agent.generation.spoken.named_values import named_values
from device_agent.speech.sounds import sounds_of
from device_agent.speech.voice import pieces_of
from device_agent.speech.word_times import word_frames
from maskwire.inspection.field_tree import field_tree

HOME = Path(__file__).parents[3] / "examples" / "voice-home" / "examples.jsonl"
TEXTS = [json.loads(line)["text"] for line in HOME.read_text().splitlines()]
HABITS = Habits.of(json.loads(line)["document"] for line in HOME.read_text().splitlines())
OPTIONS = ["light", "fan", "door", "kitchen", "living room", "turn on", "lock", "unlock"]


@pytest.mark.parametrize(
    ("heard", "spelled"),
    [
        ("a 12-oz ice tea", [("12-oz", "twelve ounce", True), ("ice tea", "iced tea", True)]),
        ("the bath room", [("bath room", "bathroom", True)]),
        ("room 1 2 ounce", []),
        ("ice. Tea", []),
        ("this one", []),
        ("打开客廳的空条", [("客廳", "客厅", True), ("空条", "空调", True)]),
        ("可听的等", [("可听", "客厅", False)]),
        ("卖入", [("卖入", "卖入", True)]),
        ("埋入", []),  # it may be either of two
    ],
)
def test_a_phrase_gets_its_own_spelling_only_if_it_sounds_the_same(heard, spelled):
    hints = SpeechHints(["twelve ounce", "iced tea", "bathroom", "1", "客厅", "空调", "灯", "买入", "卖入"])
    assert [(heard[slice(*span)], *rest) for span, *rest in hints.respellings(heard)] == spelled


def test_a_longer_run_of_the_hints_gets_a_larger_bonus():
    hints = SpeechHints(["soy milk"], ["with some soy milk"])
    bonuses = [hints.bonus(before, b" Soy") for before in (b" with some", b" get some", b" get")]
    assert bonuses[0] > bonuses[1] > bonuses[2] > hints.bonus(b" with some", b" oat") == 0


def test_pieces_cover_all_speech_and_fit_the_window():
    generator = random.Random(0)
    for _ in range(200):
        edges = np.cumsum([generator.choice([600, 9000, 70_000, 500_000]) for _ in range(2 * generator.randint(1, 12))])
        ranges = [(int(start), int(end)) for start, end in edges.reshape(-1, 2)]
        pieces = pieces_of(ranges, 400_000)
        assert all(0 < end - start <= 400_000 for start, end in pieces)
        assert all(one[1] <= other[0] for one, other in pairwise(pieces))
        for start, end in ranges:
            assert sum(max(0, min(end, b) - max(start, a)) for a, b in pieces) == end - start


def test_words_follow_each_other_within_the_speech():
    generator = np.random.default_rng(0)
    for _ in range(50):
        frames = np.sort(generator.choice(400, generator.integers(1, 300), replace=False))
        weights = generator.uniform(2, 12, generator.integers(1, 20))
        times = word_frames(list(weights), [generator.dirichlet(np.full(1501, 0.01)) for _ in weights], frames)
        assert all(first in frames and first < end for first, end in times)
        assert times == sorted(times)
        assert (times[0][0], times[-1][1]) == (frames[0], frames[-1] + 1)


def test_a_sure_timestamp_moves_a_word():
    beliefs = [np.eye(1501)[0], np.eye(1501)[65]]
    assert word_frames([1, 1], beliefs, np.arange(100))[1][0] == pytest.approx(65, abs=2)


@pytest.mark.parametrize("texts", [TEXTS, []], ids=["examples", "none"])
def test_only_a_request_is_a_command(texts):
    expectation = Expectation(OPTIONS, texts, has_free_text=False)
    commands = ["Turn on the fan.", "Can I have the light on?", "Kitchen light, please.", "请打开客厅的灯。"]
    talk = ["The fan was on all night.", "Don't unlock the door.", "Who locked the door?", "客厅的灯昨天坏了。"]
    assert [text for text in commands if expectation.objection(text)] == []
    assert [text for text in talk if not expectation.objection(text)] == []


def test_a_schema_for_dictation_takes_remarks():
    reports = ["My laptop was broken.", "The screen is black.", "Please call me."]
    for expectation in (Expectation([], reports, has_free_text=False), Expectation([], [], has_free_text=True)):
        assert expectation.objection("The printer was making a noise. Do not call me at work.") is None
        assert expectation.objection("Don't add milk to the list.")


def test_a_command_may_go_on_while_it_lacks_a_field_that_the_examples_give_with_its_values():
    home = field_tree(json.loads(HOME.with_name("schema.json").read_bytes()))
    partial = ["Turn off the lights.", "Unlock the door.", "Set the heating to 21.", "Set the heating in the kitchen."]
    whole = ["Turn off the lights in the kitchen.", "Lock the bedroom door.", "Set the bedroom heating to 18."]
    endings = Endings(home, TEXTS)
    assert [text for text in partial + whole if endings.may_go_on(text)] == partial
    assert [text for text in whole if not Endings(home, []).may_go_on(text)] == whole[2:]


@pytest.mark.parametrize("more", [{"type": "string"}, {"type": "array", "items": {"enum": ["milk", "tea"]}}])
def test_free_text_and_lists_may_always_go_on(more):
    root = field_tree({"type": "object", "properties": {"action": {"enum": ["add", "remove"]}, "what": more}})
    assert Endings(root, ["Add milk."] * 20).may_go_on("Add milk.")


def amended(text, doubts, **values):
    spans = [each.span for each in sounds_of(text)]
    words = [Word(text[a:b], (a, b), at, at + 1, doubts.get(text[a:b], 1.0)) for at, (a, b) in enumerate(spans)]
    places = {name: (at, at + len(value)) for name, value in values.items() if (at := text.find(str(value))) >= 0}
    fields = {f"/{name}": FieldResult(value, places.get(name), 0.9, False) for name, value in values.items()}
    heard = Heard(Transcript(text, tuple(words), "en", 9.0, 0.0), Expectation(OPTIONS, TEXTS, False, HABITS))
    return heard.amend(fields)


def test_a_field_gets_the_times_and_the_doubt_of_its_words():
    room = amended("Open the living room blinds.", {"room": 0.5, "the": 0.01}, room="living room")["/room"]
    assert (room.times, room.confidence, room.review) == ((2, 4), 0.45, False)
    assert dict(room)["times"] == [2, 4]
    assert amended("Open the kitchen blinds.", {"kitchen": 0.3}, room="kitchen")["/room"].reason == "misheard"
    assert amended("Set the heating to 21.", {"21": 0.6}, degrees="21")["/degrees"].reason == "misheard"


def test_an_unclear_word_puts_the_values_that_have_no_words_in_doubt():
    fields = amended("Open the bedroom blinds.", {"bedroom": 0.2}, room=None, device="blinds")
    assert (fields["/room"].reason, fields["/room"].confidence) == ("misheard", 0.18)
    assert amended("Switch off the fan.", {"off": 0.3}, action="turn_off")["/action"].reason == "misheard"


@pytest.mark.parametrize(
    ("text", "values", "reason"),
    [
        ("Could you turn on my kitchen light, please?", {"room": "kitchen", "action": "turn on", "of": "light"}, None),
        ("Kill the lights.", {"action": "turn_off", "device": "light"}, None),
        ("Call my sister.", {"room": None}, "no_command"),
        ("Open the outdoor kitchen blinds.", {"room": "kitchen"}, "no_command"),
        ("Please repaint the kitchen ceiling green.", {"room": "kitchen"}, "no_command"),
        ("Lock the car.", {"action": "lock", "device": "door"}, "no_command"),
        ("Lock the door when I leave.", {"action": "lock", "device": "door"}, "no_command"),
        ("Should I lock the door?", {"action": "lock", "device": "door"}, "no_command"),
        ("Turn on the fan. No.", {"device": "fan"}, "no_command"),
        ("Turn off the lights but not in the kitchen.", {"room": "kitchen"}, "no_command"),
        ("Turn the heating up by 12 degrees.", {"action": "set", "degrees": "12"}, "no_command"),
        ("Turn on the fan and the lights.", {"device": "fan", "action": "turn_on"}, "uncertain"),
        ("Set the heating to 20, 22.", {"degrees": "20"}, "uncertain"),
        ("Kitchen door.", {"room": "Kitchen", "device": "door", "action": "lock"}, "uncertain"),
        ("Open the kitchen.", {"room": "kitchen", "device": None}, "uncertain"),
        ("Turn off the heating at 10.", {"action": "turn_off", "degrees": "10"}, "uncertain"),
    ],
)
def test_a_command_is_valid_only_if_its_document_accounts_for_all_of_it(text, values, reason):
    assert {each.reason for each in amended(text, {}, **values).values()} == {reason}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("I'd like a medium roast iced tea, please.", [None, "medium roast", "iced tea", None]),
        ("Brew me a medium tea.", ["medium", None, "tea", None]),
        ("A medium or large tea.", None),
        ("A tea, not large.", None),
        ("A large oat tea.", None),
        ("2 large tea.", None),
        ("A large, please.", None),  # the drink is required
        ("A small tea.", None),  # two fields have this option
    ],
)
def test_a_command_is_read_with_no_model_only_if_every_word_is_accounted_for(text, values):
    members = {
        "size": {"enum": ["small", "medium", "large", None]},
        "roast": {"enum": ["medium roast", "small", None]},
        "drink": {"enum": ["tea", "iced tea"]},
        "count": {"type": ["integer", "null"]},
    }
    fields = named_values(field_tree({"type": "object", "properties": members, "required": list(members)}), text)
    assert (fields and [each.value for each in fields.values()]) == values


def test_an_unclear_small_word_matters_only_just_before_a_value():
    assert amended("Please open the blinds for the kitchen.", {"for": 0.2}, room="kitchen")["/room"].review
    assert not amended("Please open the blinds for the kitchen.", {"Please": 0.2}, room="kitchen")["/room"].review
