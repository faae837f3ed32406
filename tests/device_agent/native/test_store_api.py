"""The C API, on stores that the agent's own writer makes, with the Python runtime as the oracle."""

import ctypes
import subprocess
from collections import Counter
from ctypes import POINTER, byref, c_char_p, c_double, c_int, c_size_t, c_uint32, c_void_p
from functools import cache, partial
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from compiler_worker import compile_schema
from device_agent.native import source_files
from device_agent.store import spool
from device_agent.store.records import STORE_FORMAT, DeviceIdentity, InstalledArtifact, Manifest, ManifestEntry
from device_agent.store.writer import StoreWriter
from device_agent.telemetry.shadow import shadow_counters
from maskwire.jsontools import jsontext
from maskwire.matching.file_format import NONE
from maskwire.protocol.counters import LATENCY_COUNTERS
from maskwire.protocol.messages import Blob, DesiredModel
from tests.support.grammars import EFFORT, allowed, awkward_vocabulary, byte_vocabulary, grammar_of, walk
from tests.support.servers.processes import find_program

SYSTEM, STORE, NO_SCHEMA, MODEL_CHANGED, DEFERRED, ARGUMENT, NOT_GRANTED = range(1, 8)
END = byte_vocabulary().eos_ids[0]
MODEL = '/模型/a "b"\\c.gguf'
UNIQUE = {"type": "array", "items": {"type": "object"}, "uniqueItems": True}


class Error(ctypes.Structure):
    _fields_ = (("code", c_int), ("message", ctypes.c_char * 1024))


class Span(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("found", "start", "end", "start_byte", "end_byte", "pointer_size")),
        ("pointer", ctypes.c_char * 516),
    )


SIGNATURES = {
    "store_open": (c_void_p, c_char_p, POINTER(Error)),
    "store_model": (c_char_p, c_void_p),
    "store_score": (c_int, c_void_p, c_char_p, c_char_p, c_double, POINTER(Error)),
    "store_flush": (c_int, c_void_p, POINTER(Error)),
    "store_close": (None, c_void_p),
    "generation_begin": (c_void_p, c_void_p, c_char_p, c_uint32, POINTER(Error)),
    "generation_copy_from": (c_int, c_void_p, c_char_p, c_size_t, c_char_p, c_size_t, POINTER(Error)),
    "generation_span": (POINTER(Span), c_void_p, c_size_t),
    "generation_version": (c_char_p, c_void_p),
    "generation_schema": (c_char_p, c_void_p),
    "generation_mask": (POINTER(c_uint32), c_void_p),
    "generation_apply": (c_int, c_void_p, c_void_p, c_size_t),
    "generation_advance": (c_int, c_void_p, c_uint32),
    "generation_forced_token": (c_uint32, c_void_p),
    "generation_end": (None, c_void_p),
    "generation_cancel": (None, c_void_p),
}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Runs the compiler in a folder with the API's sources and the runtime's object file."""
    folder = tmp_path_factory.mktemp("native")
    for name, data in source_files().items():
        (folder / name).write_bytes(data)

    def run(output, *flags):
        command = [find_program("cc", "A C compiler", []), "-Wall", "-Wextra", "-Werror", "-pthread", "-fPIC", "-I."]
        subprocess.run([*command, *flags, "-o", output], cwd=folder, check=True)
        return folder / output

    run("maskwire.o", "-c", "maskwire.c")
    return run


@pytest.fixture(scope="module")
def c(build):
    library = ctypes.CDLL(build("api.so", "-std=c99", "-pedantic", "-shared", "maskwire_store.c", "maskwire.o"))
    functions = {name: getattr(library, f"mw_{name}") for name in SIGNATURES}
    for name, (result, *arguments) in SIGNATURES.items():
        functions[name].restype, functions[name].argtypes = result, arguments
    return SimpleNamespace(**functions)


@cache
def artifact(text, vocabulary):
    return compile_schema(jsontext.loads(text), vocabulary, defer=["uniqueItems"]).data


def swap(writer, name, active, shadow=None, vocabulary=None):
    """As the agent does: new files, then the manifest, then the old files go. Each version is (number, schema)."""
    vocabulary, kept = vocabulary or byte_vocabulary(), set()

    def stored(data):
        if not writer.blob_path((blob := Blob.of(data)).sha256).exists():
            writer.add_blob(blob, data)
        kept.add(blob.sha256)
        return blob

    def installed(number, schema):
        data = artifact(jsontext.dumps(schema), vocabulary)
        return InstalledArtifact(f"{number}.0.0", stored(data), "whole", 0, {"decoy": {"shadow": '}"\\', name: []}})

    entries = {
        "other": ManifestEntry(installed(9, {})),
        name: ManifestEntry(installed(*active), shadow and installed(*shadow)),
    }
    writer.save(Manifest(STORE_FORMAT, stored(bytes(vocabulary.data)), entries, {}, vocabulary.fingerprint, MODEL))
    writer.sweep(kept, set())


@pytest.fixture
def writer(tmp_path):
    with StoreWriter(tmp_path) as opened:
        opened.save(Manifest(STORE_FORMAT))
        opened.save(DeviceIdentity(STORE_FORMAT, "0" * 32, "test", "", "", MODEL, byte_vocabulary().fingerprint))
        yield opened


@pytest.fixture
def store(c, writer):
    """Opened before anything has been synced."""
    handle = c.store_open(bytes(writer.directory), None)
    yield handle
    c.store_close(handle)


def failure(function, *arguments):
    error = Error()
    assert not function(*arguments, byref(error))
    return error.code, error.message.decode()


def write(c, store, name, tokens, budget=NONE):
    generation = c.generation_begin(store, name.encode(), budget, None)
    assert all(map(partial(c.generation_advance, generation), tokens))
    c.generation_end(generation)


def counted(c, store, writer):
    """Takes the counts out of the spool, by version, without those of time."""
    assert c.store_flush(store, None)
    batches = writer.read_spool(())
    writer.read_spool(list(batches))
    found = {}
    for usage in spool.sum_usage((), [usage for batch in batches.values() for usage in batch]):
        buckets = [usage.counters.get(name, 0) for name in LATENCY_COUNTERS]
        assert sum(buckets) == usage.counters.get("generations", 0)
        untimed = (name for name in usage.counters if "latency" not in name and name != "mask_overruns")
        found[usage.version] = {name: usage.counters[name] for name in untimed}
    return found


def test_a_sensitive_value_is_never_allowed(c, store, writer):
    swap(writer, "s", (1, {"enum": ["lock", "unlock"], "x-maskwire": {"sensitive": {"doors": ["unlock"]}}}))
    generation = c.generation_begin(store, b"s", NONE, None)
    assert [c.generation_advance(generation, token) for token in b'"ul'] == [1, 0, 1]
    c.generation_cancel(generation)
    swap(writer, "s", (2, {"type": "object", "x-maskwire": {"sensitive": "pay"}}))
    assert [failure(c.generation_begin, store, b"s", budget)[0] for budget in (99, NONE)] == [NOT_GRANTED] * 2


def test_the_copy_mask_and_its_spans_are_pythons(c, store, writer):
    fields = {"a": {}, "b": {"pattern": "^x$"}, "c": {"format": "date"}, "d": {}}
    properties = {name: {"type": "string"} | more for name, more in fields.items()}
    schema, text = {"properties": properties, "required": list(fields)}, '😀 "张三" 到了'
    swap(writer, "s", (1, schema))
    grammar, data = grammar_of(schema), text.encode()
    generation, matcher = c.generation_begin(store, b"s", 99, None), grammar.matcher(99, copy_from=text, exempt=["/d"])
    assert "not valid UTF-8" in failure(c.generation_copy_from, generation, data, 2, None, 0)[1]
    assert "slash" in failure(c.generation_copy_from, generation, data, len(data), b"d", 2)[1]
    assert c.generation_copy_from(generation, data, len(data), b"/d", 3, None)
    for token in r'{"a":"\"张三","b":"x","c":"2026-01-02","d":"free"}'.encode():
        logits, options = np.zeros(257, np.float32), allowed(grammar, matcher)
        assert c.generation_apply(generation, logits.ctypes.data, len(logits))
        assert np.flatnonzero(logits == 0).tolist() == options
        assert c.generation_mask(generation)[:9] == [
            sum(1 << t % 32 for t in options if t // 32 == i) for i in range(9)
        ]
        assert c.generation_forced_token(generation) == [*matcher.forced_tokens(), NONE][0]
        assert not c.generation_advance(generation, max({*range(32, 128)} - {*options}, default=0))
        assert c.generation_advance(generation, token)
        matcher.advance(token)
    assert matcher.spans == {"/a": (2, 5), "/b": None}
    first, second, third = (c.generation_span(generation, index) for index in range(3))
    assert (first[0].pointer, first[0].start, first[0].end, first[0].start_byte, first[0].end_byte) == (
        b"/a",
        2,
        5,
        5,
        12,
    )
    assert (first[0].found, second[0].pointer, second[0].found, bool(third)) == (1, b"/b", 0, False)
    assert failure(c.generation_copy_from, generation, data, len(data), None, 0)[0] == ARGUMENT
    c.generation_end(generation)


def test_a_token_whose_masks_add_up_to_more_than_the_quota_counts_once(c, store, writer):
    swap(writer, "s", (1, {"type": "array"}))
    generation = c.generation_begin(store, b"s", NONE, None)
    for _ in range(40_000):  # each takes far more than a 40,000th of the quota
        c.generation_mask(generation)
    assert all(c.generation_advance(generation, token) for token in b"[]")
    c.generation_end(generation)
    assert c.store_flush(store, None)
    assert [usage.counters["mask_overruns"] for batch in writer.read_spool(()).values() for usage in batch] == [1]


def test_a_generation_keeps_its_version_and_the_next_takes_the_new_one(c, store, writer):
    name = "工单".encode()
    assert c.store_model(store).decode() == MODEL
    assert failure(c.generation_begin, store, name, NONE)[0] == NO_SCHEMA
    swap(writer, "工单", (1, {"const": "甲"}))
    old = c.generation_begin(store, name, NONE, None)
    swap(writer, "工单", (2, {"const": 2}))
    new = c.generation_begin(store, name, NONE, None)
    assert [c.generation_version(each) for each in (old, new)] == [b"1.0.0", b"2.0.0"]
    assert jsontext.loads(c.generation_schema(old)) == {"const": "甲"}
    assert not c.generation_advance(old, ord("2")) and c.generation_advance(old, ord('"'))
    assert c.generation_forced_token(old) == "甲".encode()[0]
    assert all(c.generation_advance(old, token) for token in [*'甲"'.encode(), END])
    assert str(writer.directory) in (before := Path("/proc/self/maps").read_text())
    c.generation_end(old)
    c.generation_end(new)
    write(c, store, "工单", [])
    assert Path("/proc/self/maps").read_text().count(str(writer.directory)) == before.count(str(writer.directory)) - 1
    assert counted(c, store, writer) == {
        "1.0.0": {"calls": 1, "generations": 1, "tokens": 5},
        "2.0.0": {"calls": 2, "errors": 2},
    }


def test_a_generation_that_cannot_begin_or_is_left_unfinished_is_an_error_unless_it_is_cancelled(c, store, writer):
    swap(writer, "s", (1, {"const": 123}))
    c.generation_cancel(c.generation_begin(store, b"s", NONE, None))
    assert not c.generation_begin(store, b"unknown", NONE, None) and counted(c, store, writer) == {}
    assert not c.generation_begin(store, b"s", 2, None)
    write(c, store, "s", b"12")
    assert counted(c, store, writer) == {"1.0.0": {"calls": 2, "errors": 2}}


def fields(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)[:1]}


@pytest.mark.parametrize(
    ("active", "candidate", "diverges"),
    [
        (fields(a={"enum": ["x", "y"]}), fields(a={"enum": ["x"]}), True),
        (fields(a={"type": "string", "maxLength": 4}), fields(a={"type": "string", "maxLength": 4}, b={}), False),
        ({"enum": [1, 12]}, {"const": 12}, True),
        ({"type": "string", "minLength": 200}, {"type": "string"}, False),
    ],
)
def test_masks_and_shadow_counts_are_those_of_python(c, writer, active, candidate, diverges):
    vocabulary, random = awkward_vocabulary(), Random(0)
    swap(writer, "s", (1, active), (2, candidate), vocabulary)
    store = c.store_open(bytes(writer.directory), None)
    grammar, other = grammar_of(active, vocabulary), grammar_of(candidate, vocabulary)
    ours, theirs = Counter(), Counter()
    for _ in range(15 * EFFORT):
        budget = random.choice([None, grammar.matcher().distance + 2])
        text, tokens, _ = walk(grammar, random, budget)
        generation = c.generation_begin(store, b"s", budget or NONE, None)
        matcher = grammar.matcher(budget)
        for token in [*tokens, *vocabulary.eos_ids[: random.randrange(2)]]:
            options, logits = allowed(grammar, matcher), np.zeros(len(vocabulary), np.float32)
            words = np.array(c.generation_mask(generation)[: vocabulary.mask_words], np.uint32)
            assert np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist() == options
            assert c.generation_apply(generation, logits.ctypes.data, len(logits))
            assert np.flatnonzero(logits == 0).tolist() == options
            matcher.advance(token)
            assert c.generation_advance(generation, token)
        c.generation_end(generation)
        ours.update(calls=1, generations=1, tokens=len(tokens), budget_closed=matcher.narrowed)
        theirs.update(shadow_counters(grammar, other, tokens, text))
    assert counted(c, store, writer) == {"1.0.0": +ours, "2.0.0": +theirs}
    assert (0 < theirs["shadow_invalid"] < theirs["shadow_documents"]) == diverges
    c.store_close(store)


def test_a_candidate_that_cannot_be_run_is_a_dead_end_and_changes_no_output(c, store, writer):
    swap(writer, "s", (1, {"const": 1}), (2, UNIQUE))
    write(c, store, "s", b"1")
    assert counted(c, store, writer) == {
        "1.0.0": {"calls": 1, "generations": 1, "tokens": 1},
        "2.0.0": {"shadow_documents": 1, "shadow_dead_ends": 1},
    }
    writer.blob_path(writer.manifest().schemas["s"].shadow.artifact.sha256).unlink()
    write(c, store, "s", b"1")
    assert list(counted(c, store, writer)) == ["1.0.0"]


def test_each_fault_is_named(c, store, writer):
    def refusal(code, budget=NONE):
        found, message = failure(c.generation_begin, store, b"s", budget)
        assert found == code, message
        return message

    assert "not an enrolled device" in failure(c.store_open, bytes(writer.directory / "none"))[1]
    assert failure(c.generation_begin, store, b"s" * 5000, NONE)[0] == NO_SCHEMA
    swap(writer, "s", (1, UNIQUE))
    assert '"/uniqueItems"' in refusal(DEFERRED)
    swap(writer, "s", (1, {"const": 1, "x-maskwire": {"privacy": {"upload": False, "webhook": True}}}))
    assert "rules webhook" in refusal(DEFERRED)
    swap(writer, "s", (1, {"const": 123}))
    path = writer.snapshot().schemas["s"].path
    data = path.read_bytes()
    for spoilt, reason in ((data[:-1] + bytes([data[-1] ^ 1]), "checksum"), (b"", "empty")):
        path.write_bytes(spoilt)
        assert f"{path}: it" in refusal(STORE) and reason in refusal(STORE)
    path.unlink()
    assert f"{path}: No such file" in refusal(SYSTEM)
    path.write_bytes(data)
    assert "s 1.0.0 needs 3" in refusal(ARGUMENT, budget=2)
    generation, logits = c.generation_begin(store, b"s", 3, None), np.zeros(100, np.float32)
    assert not c.generation_apply(generation, logits.ctypes.data, 100) and np.isneginf(logits).all()
    c.generation_end(generation)
    swap(writer, "s", (1, {"const": 123}), vocabulary=awkward_vocabulary())
    refusal(MODEL_CHANGED)
    writer.save(Manifest(STORE_FORMAT + 1))
    assert "store format" in refusal(STORE)


def test_counts_wait_while_the_spool_is_full(c, store, writer):
    swap(writer, "s", (1, {"const": 1}))
    (folder := writer.directory / "spool").mkdir()
    fillers = [folder / f"{number}.x" for number in range(spool.MAX_FILES)]
    for path in fillers:
        path.touch()
    write(c, store, "s", b"1")
    assert c.store_score(store, b"s", b"1.0.0", 0.25, None) and c.store_score(store, b"s", b"1.0.0", 1, None)
    for name, score in ((b"s", 1.5), (b"s", float("nan")), (b'"', 1)):
        assert failure(c.store_score, store, name, b"1.0.0", score)[0] == ARGUMENT
    assert "spool is full" in failure(c.store_flush, store)[1]
    fillers[0].unlink()
    scores = {"quality_scores": 2, "quality_sum": 1250}
    assert counted(c, store, writer) == {"1.0.0": {"calls": 1, "generations": 1, "tokens": 1, **scores}}


@pytest.fixture(scope="module")
def stress(build):
    flags = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    return build("stress", *flags, Path(__file__).with_name("stress.c"), "maskwire_store.c", "maskwire.o")


def test_threads_lose_no_document_and_no_count_while_the_agent_swaps(stress, writer):
    swap(writer, "n", (1, {"const": 1}))
    with subprocess.Popen([stress, writer.directory], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        for turn in range(60 * EFFORT):
            number = turn % 7 + 1
            swap(writer, "n", (number, {"const": number}), (8, {"const": 8}) if turn % 2 else None)
        documents = process.communicate()[0]
    usage = spool.sum_usage((), [usage for batch in writer.read_spool(()).values() for usage in batch])
    assert process.returncode == 0 and len(usage) > 2
    assert sum(each.counters.get("generations", 0) for each in usage) == int(documents)


def test_a_damaged_manifest_is_read_within_bounds(stress, writer):
    swap(writer, "n", (1, {"const": 1}), (2, {"const": 2}))
    text, random, folders = (writer.directory / "manifest.json").read_bytes(), Random(0), []
    for number in range(300 * EFFORT):
        folders.append(folder := writer.directory / str(number))
        folder.mkdir()
        for name in ("blobs", "device.json"):
            (folder / name).symlink_to(writer.directory / name)
        at = random.randrange(len(text))
        damage = random.choice([b"", *(bytes([byte]) for byte in b'"\\{}[],:\0\xff'), b"[" * 9999, b"a" * 9999])
        (folder / "manifest.json").write_bytes(text[:at] + damage + random.choice([b"", text[at:], text[at + 1 :]]))
    assert set(subprocess.check_output([stress, *folders]).split()) == {b"0", b"1"}


def test_a_swap_to_a_model_with_the_same_tokens_is_noticed_and_each_model_has_its_own_counts(c, store, writer):
    swap(writer, "s", (1, {"const": 1}))
    begun = c.generation_begin(store, b"s", NONE, None)
    delivered = DesiredModel("next", "ab" * 32, 1, byte_vocabulary().fingerprint)
    writer.save(replace(writer.manifest(), models={"language": delivered}))
    assert failure(c.generation_begin, store, b"s", NONE)[0] == MODEL_CHANGED
    assert c.generation_advance(begun, ord("1"))
    c.generation_end(begun)

    again = c.store_open(bytes(writer.directory), None)
    assert c.store_model(again) == bytes(writer.model_path()) == bytes(writer.models.path(delivered))
    write(c, again, "s", b"1"), write(c, again, "s", b"1")
    c.store_close(again)
    assert c.store_flush(store, None)
    totals = spool.sum_usage((), [usage for batch in writer.read_spool(()).values() for usage in batch])
    assert {usage.model: usage.counters["calls"] for usage in totals} == {None: 1, delivered.sha256: 2}
