"""A transcript's times are corrected through the real API, and a stand-in for the transcription service."""

import base64
import dataclasses
import email
import logging

import numpy as np
import pytest
from sqlalchemy import select

pytest.importorskip("pywhispercpp")

from device_agent import Audio, FieldResult, Result, Violation
from device_agent.generation.active_grammars import ActiveGrammars
from device_agent.generation.transcripts.retiming import correct_times
from device_agent.store.reader import StoreReader
from device_agent.uplink.client import RegistryUplink
from device_agent.uplink.interface import (
    RegisteredSchema,
    SharedRecording,
    UplinkForbiddenError,
    UplinkUnavailableError,
)
from device_agent.uplink.local_only import set_local_only
from maskwire import SchemaError
from maskwire.client import PublishRefused
from maskwire.client.uplink import UplinkClient
from maskwire.jsontools.pointers import leaves
from maskwire.number_tokens import TimePatchError
from maskwire.settings import Settings
from registry.db.tables.access import AuditEntry
from tests.support.fleet.rig import Rig
from tests.support.grammars import grammar_of
from tests.support.number_tokens import example
from tests.support.servers.endpoints import Endpoint

CLOSED = example("transcript") | {"x-maskwire": {"privacy": {"cloud_completion": True, "upload": True}}}
OPEN = example("transcript") | {"x-maskwire": {"send_audio": True}}
AUDIO = Audio(np.random.default_rng(0).uniform(-0.5, 0.5, 4 * 16_000).astype(np.float32))


def result_of(name, *segments):
    document = {"segments": [{"start": start, "end": end, "text": text} for start, end, text in segments]}
    fields = {pointer: FieldResult(value, None, 0.9, False, times=(0, 1)) for pointer, value in leaves(document)}
    counts = dict.fromkeys(("prompt_tokens", "cached_tokens", "tokens", "forced_tokens", "seconds"), 0)
    known = {"name": name, "version": "1.0.0", "closed_by_budget": False, "prompt_seconds": 0, "mask_seconds": 0}
    return Result(status="valid", text="", document=document, fields=fields, **counts, **known)


def words(*entries):
    return {"text": "", "words": [{"word": word, "start": start, "end": end} for word, start, end in entries]}


SAID = (0, 2, "Zanzibar calling."), (2, 4, "Over.")
HEARD = words(("zanzibar", 0.3, 0.9), ("calling", 0.9, 1.4), ("over", 2.6, 3.1))


@pytest.fixture(scope="module")
def rig(tmp_path_factory, small_gguf):
    folder = tmp_path_factory.mktemp("word-times")
    with pytest.MonkeyPatch.context() as patch, Endpoint() as endpoint:
        for name, value in {
            "URL": f"{endpoint.url}/v1",
            "MODEL": "large",
            "API_KEY": "sk-1",
            "MB_PER_DAY": "3",
        }.items():
            patch.setenv(f"MASKWIRE_TRANSCRIPTION_{name}", value)
        with Rig(folder / "db", folder, patch) as rig:
            rig.endpoint = endpoint
            rig.add_vocabulary(small_gguf)
            rig.deploy("open", OPEN)
            rig.deploy("closed", CLOSED)
            rig.device = rig.add_device(small_gguf)
            rig.settle()
            yield rig


def correct(rig, result, audio=AUDIO, **options):
    pinned = ActiveGrammars(StoreReader(directory := rig.device.store.directory)).get(result.name)
    origin = RegisteredSchema(pinned.name, pinned.version, RegistryUplink(directory))
    return correct_times(result, pinned.grammar, audio, origin=origin, **options)


def form_of(request):
    message = email.message_from_bytes(f"Content-Type: {request.headers['Content-Type']}\n\n".encode() + request.body)
    return {
        p.get_param("name", header="Content-Disposition"): p.get_payload(decode=True) for p in message.get_payload()
    }


def test_better_times_come_back_and_the_registry_keeps_nothing(rig, caplog):
    caplog.set_level(logging.DEBUG)
    rig.endpoint.will(HEARD)
    result = correct(rig, result_of("open", *SAID), share_audio=True, language="en-GB")
    assert result.text == (
        '{"segments": [{"start": 0.3, "end": 1.4, "text": "Zanzibar calling."}, '
        '{"start": 2.6, "end": 3.1, "text": "Over."}]}'
    )
    assert (result.fields["/segments/1/end"].value, result.fields["/segments/1/text"].times) == (3.1, (2.6, 3.1))
    [sent] = rig.endpoint.requests
    flac = (form := form_of(sent)).pop("file")
    assert (sent.path, sent.headers["Authorization"]) == ("/v1/audio/transcriptions", "Bearer sk-1")
    expected = {
        "model": "large",
        "response_format": "verbose_json",
        "timestamp_granularities[]": "word",
        "language": "en",
    }
    assert form == {name: value.encode() for name, value in expected.items()}
    assert np.allclose(Audio.from_bytes(flac).samples, AUDIO.samples, atol=1e-4)
    [(entry,)] = rig.rows(select(AuditEntry).where(AuditEntry.action == "cloud.transcribe").limit(1))
    assert entry.details == {"version": "1.0.0", "model": "large", "bytes": len(flac)}
    assert "/v1/uplink/word-times" in caplog.text
    kept = caplog.text.encode() + b"".join(path.read_bytes() for path in rig.folder.rglob("*") if path.is_file())
    for secret in (flac[3000:3030], flac[3000:3030].hex().encode(), base64.b64encode(flac[:30]), b"anzibar"):
        assert secret not in kept


def test_no_byte_leaves_unless_the_schema_the_device_and_the_caller_all_agree(rig, monkeypatch):
    monkeypatch.setattr(UplinkClient, "__init__", lambda *_: pytest.fail("a connection was made"))
    everything = {"share": True, "share_text": True, "cloud_text": "x"}
    for name, options, message in [
        ("closed", {"share_audio": True}, "does not set x-maskwire.send_audio"),
        ("closed", {"share_audio": True, "settings": Settings(send_audio=True)}, "does not set x-maskwire.send_audio"),
        ("open", {"share_audio": True, "settings": Settings()}, "does not set x-maskwire.send_audio"),
        ("open", {}, "did not pass share_audio=True"),
        ("open", {"share_audio": "no"}, "did not pass share_audio=True"),
    ]:
        with pytest.raises(UplinkForbiddenError, match=message):
            correct(rig, result_of(name, *SAID), **everything, **options)
    with pytest.raises(UplinkForbiddenError, match="not from a registry"):
        correct_times(result_of(None, *SAID), grammar_of(OPEN), AUDIO, share_audio=True)
    set_local_only(rig.device.store.directory, True)
    try:
        with pytest.raises(UplinkForbiddenError, match="local-only"):
            correct(rig, result_of("open", *SAID), share_audio=True)
    finally:
        set_local_only(rig.device.store.directory, False)


def test_a_private_field_keeps_the_recording_on_the_device(rig):
    with pytest.raises(SchemaError, match="cannot be removed from a recording"):
        Settings.parse({"send_audio": True, "privacy": {"private": ["/segments"]}})
    person = {"$id": "urn:person", "type": "object", "x-maskwire": {"privacy": {"private": ["/name"]}}}
    grammar = grammar_of(OPEN | {"properties": OPEN["properties"] | {"speaker": person}})
    origin = RegisteredSchema("open", "1.0.0", RegistryUplink(rig.device.store.directory))
    with pytest.raises(UplinkForbiddenError, match="has private fields"):
        correct_times(result_of("open", *SAID), grammar, AUDIO, origin=origin, share_audio=True)


def test_turning_it_on_needs_a_major_version(rig):
    with pytest.raises(PublishRefused, match="send_audio is turned on"):
        rig.publish_version("closed", CLOSED | {"x-maskwire": CLOSED["x-maskwire"] | {"send_audio": True}}, "1.1.0")


def test_the_registry_checks_the_setting_the_file_and_the_quota_itself(rig, monkeypatch):
    rig.endpoint.will(HEARD)
    uplink = RegistryUplink(rig.device.store.directory)
    for name, flac, message in [
        ("closed", b"fLaC", "x-maskwire.send_audio is not true"),
        ("open", b"RIFF", "must be a FLAC file"),
        ("open", b"fLaC" * 800_000, "limit of 3,000 kB of recordings a day"),
        ("open", b"fLaC" * 1_200_000, "the registry's limit is 6,291,456"),
    ]:
        with pytest.raises(UplinkUnavailableError, match=message):
            uplink.word_times(SharedRecording(name=name, version="1.0.0", flac=flac, language=None), 60)
    monkeypatch.delenv("MASKWIRE_TRANSCRIPTION_URL")
    with pytest.raises(UplinkUnavailableError, match="has not set MASKWIRE_TRANSCRIPTION_URL"):
        correct(rig, result_of("open", *SAID), share_audio=True)
    assert rig.endpoint.requests == []


def test_a_bad_answer_or_a_broken_rule_changes_nothing(rig):
    def starts_at_zero(document):
        return [Violation("/segments/0/start", "rule", "must be 0")] if document["segments"][0]["start"] else None

    for answer, options, error, message in [
        ({"text": "zanzibar calling over"}, {}, UplinkUnavailableError, "missing required field `words`"),
        ((500, {}, b"zanzibar"), {}, UplinkUnavailableError, "answered 500$"),
        (words(("other", 0, 1)), {}, TimePatchError, "only 0 of"),
        (words(("zanzibar", 0, 1), ("calling", 1, 3), ("over", 2, 4)), {}, TimePatchError, "starts too early"),
        (HEARD, {"rules": [starts_at_zero]}, TimePatchError, "fails at /segments/0/start: must be 0"),
    ]:
        rig.endpoint.will(answer)
        with pytest.raises(error, match=message):
            correct(rig, result := result_of("open", *SAID), share_audio=True, **options)
        assert result == result_of("open", *SAID)
    with pytest.raises(TimePatchError, match=r"is of open 0\.9\.0"):
        correct(rig, dataclasses.replace(result, version="0.9.0"), share_audio=True)


def test_a_result_that_needs_review_keeps_its_flags(rig):
    rig.endpoint.will(HEARD)
    valid = result_of("open", *SAID)
    fields = valid.fields | {"/segments/1/end": valid.fields["/segments/1/end"].flagged("misheard", "why")}
    partial = {"segments": [valid.document["segments"][0], {"start": 2, "text": "Over."}]}
    changed = {"status": "needs_review", "document": None, "best_guess": valid.document, "partial": partial}
    result = correct(rig, dataclasses.replace(valid, **changed, fields=fields), share_audio=True)
    assert (result.status, result.document, result.fields["/segments/1/end"].message) == ("needs_review", None, "why")
    assert (result.partial["segments"][1], result.best_guess["segments"][1]["end"]) == (
        {"start": 2.6, "text": "Over."},
        3.1,
    )


def test_only_the_parts_of_a_long_recording_that_have_segments_are_sent(rig):
    answers = [words(("one", 114, 114.5), ("tw", 119.5, 120)), words(("one", 4, 4.5), ("two", 9.5, 10.5))]
    rig.endpoint.will(lambda request: answers.pop(0))
    silence = Audio(np.zeros(340 * 16_000, np.float32))
    result = correct(rig, result_of("open", (113, 116, "one"), (119, 122, "two")), silence, share_audio=True)
    assert [(each["start"], each["end"]) for each in result.document["segments"]] == [(114, 114.5), (119.5, 120.5)]
    assert [Audio.from_bytes(form_of(each)["file"]).seconds for each in rig.endpoint.requests] == [120, 120]
