"""Shadow mode and the counts for drift."""

import json
import random
import threading
from functools import partial

import jsonschema_rs
import msgspec
import pytest

from compiler_worker.verification.sampling import DocumentSampler
from device_agent.generation.decoding.turn import minimum_budget
from device_agent.generation.document import write_document
from device_agent.results import FieldResult, GeneratedToken
from device_agent.store import spool
from device_agent.telemetry import shadow
from device_agent.telemetry.drift import FieldCounter
from device_agent.telemetry.observer import DocumentObserver, ShadowCandidate
from device_agent.telemetry.shadow import shadow_counters
from device_agent.uplink.interface import RegisteredSchema
from device_agent.uplink.local_only import set_local_only
from maskwire import Grammar, SchemaError
from maskwire.protocol.messages import Report, Usage
from maskwire.settings import Settings
from maskwire.validator import Validator
from tests.support.scripted import Scripted, fill, grammar_of, turn_of
from tests.support.tickets import ticket


def changed(**properties):
    return ticket() | {"properties": ticket()["properties"] | properties}


REORDERED = ticket() | {"properties": dict(reversed(ticket()["properties"].items()))}


@pytest.mark.parametrize(
    ("candidate", "diverges", "rejects"),
    [(ticket("extra"), False, False), (REORDERED, True, False), (changed(action={"enum": ["refund"]}), True, True)],
)
def test_a_document_is_invalid_under_the_candidate_exactly_when_another_validator_says_so(candidate, diverges, rejects):
    active, other, oracle = grammar_of(ticket()), grammar_of(candidate), jsonschema_rs.validator_for(candidate)
    sampler, found = DocumentSampler(active, random.Random(1)), []
    for _ in range(40):
        text = sampler.document()
        found.append(counts := shadow_counters(active, other, list(text), text))
        assert counts.get("shadow_invalid", 0) == (not oracle.is_valid(json.loads(text))), text
        assert 0 < counts["shadow_steps"] <= len(text) + 1 and "shadow_dead_ends" not in counts
        assert "shadow_differing_steps" not in shadow_counters(active, active, list(text), text)
    assert any("shadow_differing_steps" in counts for counts in found)
    assert [any(f"shadow_{name}" in counts for counts in found) for name in ("diverged", "invalid")] == [
        diverges,
        rejects,
    ]


def test_an_empty_mask_is_a_dead_end():
    """No compiled artifact has one, so the matcher is spoilt here."""
    active, candidate = grammar_of({"type": "null"}), grammar_of({"type": "null"})
    candidate.matcher = type("Stuck", (), {"fill_mask": lambda self, words: words.fill(0)})
    assert shadow_counters(active, candidate, list(b"null"), b"null")["shadow_dead_ends"] == 1


def observed(folder, grammar, candidate, *wishes, share=True):
    with spool.Spool(folder) as counts:
        observer, texts = DocumentObserver(counts, folder), []
        for wish in wishes:
            origin = RegisteredSchema("t", "1.0.0", on_result=partial(observer.observe, grammar, candidate))
            texts.append(
                write_document(
                    turn_of(Scripted(*wish), minimum_budget(grammar)), grammar, {"share": share}, origin
                ).text
            )
        observer.close()
    [path] = (folder / "spool").iterdir()
    return texts, {usage.version: usage for usage in spool.read_batch(path)}, path.read_text()


def test_a_slow_candidate_delays_no_document_and_does_not_pass(tmp_path, monkeypatch):
    entered, released, waited = threading.Event(), threading.Event(), []

    def stuck(*_):
        entered.set()
        waited.append(released.wait(20))

    monkeypatch.setattr(Validator, "is_valid", stuck)
    monkeypatch.setattr(shadow, "CLOSE_SECONDS", 0)
    active, candidate = grammar_of({"type": "string"}), ShadowCandidate("1.1.0", grammar_of({"const": "b"}))
    with spool.Spool(tmp_path) as counts:
        observer = DocumentObserver(counts, tmp_path)
        origin = RegisteredSchema("t", "1.0.0", on_result=partial(observer.observe, active, candidate))
        for _ in range(shadow.MAX_WAITING + 2):
            assert write_document(turn_of(Scripted('"a"'), minimum_budget(active)), active, {}, origin).document == "a"
        assert entered.wait(20)
        observer.close()
    assert waited == []
    released.set()
    counted = spool.sum_usage(
        (), (usage for path in (tmp_path / "spool").iterdir() for usage in spool.read_batch(path))
    )
    assert counted[-1].counters.items() >= {"shadow_documents": 1, "shadow_invalid": 1}.items()


def test_fields_are_counted_and_no_text_leaves_but_the_values_that_opted_in(tmp_path):
    properties = {
        "note": {"type": "string", "maxLength": 4},
        "mood": {"enum": ["glad", "sad"]},
        "tags": {"type": "array", "items": {"type": "integer"}, "maxItems": 2},
        "more": {"type": "object", "additionalProperties": {"type": "string"}},
    }
    grammar = grammar_of({"type": "object", "properties": properties}, privacy={"report_values": ["/mood"]})
    cut = '{"note": "秘密秘密", "mood": "sad", "tags": [1, 2], "more": {"王五": "电话"}}'
    wishes = [
        ('{"note": "秘密秘密秘密"}', '{"note": "秘密秘密", "mood": "angry"}', cut),
        ('{"note": "好", "mood": "sad", "tags": [7]}',),
    ]
    texts, usage, raw = observed(tmp_path, grammar, ShadowCandidate("1.1.0", None), *wishes)
    assert texts == [cut, wishes[1][0]]
    assert usage["1.0.0"].fields == {
        "/note": {"seen": 2, "at_cap": 1, "compared": 1},
        "/mood": {"seen": 2, "forced": 1, '="sad"': 2, "compared": 1, "repeated": 1},
        "/tags": {"seen": 2, "at_cap": 1},
        "/tags/*": {"seen": 3, "compared": 1},
        "/more/*": {"seen": 1},
    }
    assert raw.isascii()
    assert usage["1.1.0"].counters == {"shadow_documents": 2, "shadow_dead_ends": 2}


@pytest.mark.parametrize(
    ("share", "local_only", "note", "leaves"),
    [
        (True, False, "fine", True),
        (False, False, "fine", False),
        ("false", False, "fine", False),
        (True, True, "fine", False),
        (True, False, "13800138000", False),
    ],
)
def test_a_value_needs_the_application_and_the_device_to_agree_and_to_hold_nothing_private(
    tmp_path, share, local_only, note, leaves
):
    schema = {"type": "object", "properties": {"phone": {"type": "string"}, "note": {"type": "string"}}}
    grammar = grammar_of(schema, privacy={"private": ["/phone"], "report_values": ["/note"]})
    set_local_only(tmp_path, local_only)
    _, usage, raw = observed(
        tmp_path, grammar, None, (json.dumps({"phone": "13800138000", "note": note}),), share=share
    )
    assert (note in raw, usage["1.0.0"].fields["/note"]["seen"]) == (leaves, 1)


def test_a_private_or_misspelt_field_cannot_report_its_values():
    with pytest.raises(SchemaError, match="the reported field '/acton' is not in the schema"):
        grammar_of(ticket(), privacy={"report_values": ["/acton"]})
    with pytest.raises(SchemaError, match="'/people/\\*' is private"):
        Settings.parse({"privacy": {"private": ["/people/*"], "report_values": ["/people/0/name"]}})


def test_what_a_device_buffers_stays_within_what_a_report_can_carry(tmp_path):
    generator, totals = random.Random(1), ()
    for turn in range(600):
        fields = {f"/{generator.randrange(400)}": {"seen": 1, f"={turn}": 1} for _ in range(30)} | {
            "/x": {f"={turn}": 1}
        }
        name, version = f"s{turn % 9}", f"1.{turn if turn % 2 else 0}.0"
        totals = spool.sum_usage(totals, [Usage(name, version, {"generations": 1}, fields)])
    assert msgspec.json.decode(msgspec.json.encode(totals), type=Report.__annotations__["usage"]) == totals
    assert 0 < sum(len(each) for usage in totals for each in usage.fields.values()) <= spool.MAX_FIELD_COUNTERS

    deep = grammar_of({"type": "array", "items": {"$ref": "#"}})
    counted = FieldCounter(deep, tmp_path).count([GeneratedToken(0, b"[" * 100 + b"]" * 100)])
    assert msgspec.convert({"schema": "t", "version": "1.0.0", "counters": {}, "fields": counted}, Usage).fields


def test_a_flagged_result_is_counted_without_its_values_and_shadowed_if_it_meets_the_schema(tmp_path):
    schema = {"type": "object", "properties": {"n": {"type": "integer", "maximum": 30}}}
    grammar, narrower = grammar_of(schema, privacy={"report_values": ["/n"]}), grammar_of({"const": {}})
    with spool.Spool(tmp_path) as counts:
        observer = DocumentObserver(counts, tmp_path)
        observe = partial(observer.observe, grammar, ShadowCandidate("1.1.0", narrower))
        for found in (21, 35, FieldResult(22, (0, 2), 0.3, True, "uncertain", "a doubt")):
            fill(grammar, {"/n": found}, origin=RegisteredSchema("t", "1.0.0", on_result=observe), share=True)
        observer.close()
    active, candidate = spool.sum_usage((), spool.read_batch(next((tmp_path / "spool").iterdir())))
    assert (active.counters["generations"], active.counters["needs_review"]) == (3, 2)
    assert active.counters.items() >= {"calls": 3, "fields": 3, "fields_flagged": 2}.items()
    assert active.fields["/n"] == {"seen": 3, "forced": 1, "compared": 2, "=21": 1}
    assert (candidate.counters["shadow_documents"], candidate.counters["shadow_invalid"]) == (2, 2)


@pytest.mark.parametrize(
    ("text", "fields", "nulls"), [("{}", 1, 1), ('{"a":0,"b":false,"c":"","d":null,"e":[]}', 5, 3)]
)
def test_an_empty_value_counts_as_null_but_zero_and_false_do_not(tmp_path, text, fields, nulls):
    counters = observed(tmp_path, grammar_of({"type": "object"}), None, [text])[1]["1.0.0"].counters
    assert (counters["fields"], counters["fields_null"]) == (fields, nulls)


@pytest.mark.parametrize(("token_ms", "is_over"), [(1e-6, True), (1e6, False)])
def test_tokens_over_the_quota_are_reported_with_the_other_counters(tmp_path, token_ms, is_over):
    grammar = Grammar.from_bytes(grammar_of(ticket())._data, grammar_of(ticket()).vocabulary).count_overruns(token_ms)
    observed(tmp_path, grammar, None, ["{"])
    batches = (spool.read_batch(path) for path in tmp_path.rglob("*.json"))
    (usage,) = spool.sum_usage((), [usage for batch in batches for usage in batch])
    assert ("mask_overruns" in usage.counters) == is_over and grammar.take_overruns() == 0
