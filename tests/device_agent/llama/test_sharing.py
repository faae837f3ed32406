"""Threads share one engine and its cache. The oracle is llama.cpp alone, with nothing cached."""

import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent.errors import Cancelled, ModelError, PromptTooLong
from device_agent.llama import cores, lanes
from device_agent.llama.bindings import llama
from device_agent.llama.cache import prefix_files
from device_agent.llama.engine import LlamaEngine
from tests.support.tiny_models import write_tiny_model

CONTEXT = 512


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny") / "llama.gguf", "llama")


@pytest.fixture
def engine(path):
    return LlamaEngine(path, CONTEXT, 1)


@pytest.fixture(scope="module")
def is_right(path):
    other = LlamaEngine(path, CONTEXT, 1)

    def check(tokens, logits, decode=llama.llama_decode):
        llama.llama_memory_clear(llama.llama_get_memory(other._state), False)
        for start in range(0, len(tokens), 256):
            batch = (llama.llama_token * len(tokens[start : start + 256]))(*tokens[start : start + 256])
            assert not decode(other._state, llama.llama_batch_get_one(batch, len(batch)))
        return np.allclose(logits, llama.llama_get_logits_ith(other._state, -1)[: other.size], atol=0.03)

    return check


def text(random, length):
    return [random.randrange(256) for _ in range(length)]


def together(engine, *functions):
    """Runs each function in a lane. All ask for their lanes before any starts. Returns their futures."""

    def run(function):
        with engine.lanes.enter():
            return function()

    with ThreadPoolExecutor(len(functions)) as pool, engine.lanes.emptied():
        futures = []
        for function in functions:
            futures.append(pool.submit(run, function))
            while len(engine.lanes._arriving) < len(futures):
                threading.Event().wait(0.001)
    return futures


def writer(engine, prompt, tokens, between=None):
    sequences = [prompt + tokens[:count] for count in range(len(tokens) + 1)]
    return lambda: [(each, engine.logits_after(each, between)) for each in sequences]


def test_threads_share_batches_and_their_common_start(engine, is_right, decoded):
    random = Random(1)
    system = text(random, 30)
    futures = together(engine, *(writer(engine, [*system, own, own], text(random, 5)) for own in range(8)))
    assert decoded == [30 + 8 * 2] + [8] * 5
    assert all(is_right(*pair) for future in futures for pair in future.result())


def test_a_batchs_time_is_shared_out_among_its_lanes(engine, monkeypatch):
    now, decode = [0.0], llama.llama_decode
    monkeypatch.setattr(lanes, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(llama, "llama_decode", lambda *arguments: now.insert(0, now[0] + 8) or decode(*arguments))
    futures = together(
        engine, *(lambda own=own: writer(engine, [own], [1])() and lanes.lent_seconds() for own in range(4))
    )
    assert [each.result() for each in futures] == [2 * (8 - 8 / 4)] * 4


def test_prompts_that_do_not_fit_together_take_turns_and_are_not_decoded_over_and_over(engine, is_right, decoded):
    random = Random(2)
    futures = together(engine, *(writer(engine, text(random, length), text(random, 30)) for length in (200, 400, 60)))
    assert sum(decoded) < 1.5 * (660 + 90)
    assert all(is_right(*pair) for future in futures for pair in future.result()[::10])


def test_a_lane_that_fails_or_is_cancelled_harms_no_other(engine, is_right):
    def cancel():
        raise Cancelled("now")

    random = Random(3)
    good, unknown_token, too_long, cancelled, last = together(
        engine,
        writer(engine, text(random, 9), text(random, 4)),
        writer(engine, [1, 2], [3, engine.size + 5]),
        writer(engine, text(random, CONTEXT + 1), []),
        writer(engine, text(random, 300), [], cancel),
        writer(engine, [1, 2], [3, 4, 5]),
    )
    errors = [type(each.exception()) for each in (unknown_token, too_long, cancelled)]
    assert errors == [ModelError, PromptTooLong, Cancelled]
    assert all(is_right(*pair) for pair in good.result() + last.result())


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_branches_guesses_and_prefixes_gives_true_logits(engine, is_right, seed):
    starts = [text(Random(seed), length) for length in (40, 150)] + [text(Random(-seed - 1), 220)]

    def work(random):
        seen = []
        for _ in range(3):
            engine.keep_prefix(start := random.choice(starts))
            prompt, known = start + [random.randrange(3) for _ in range(random.choice([0, 2, 40]))], [()]
            guesses = [(1,), (1, 2, 3), (2,)]
            seen += [([*prompt, *each], row) for each, row in engine.logits_ahead(prompt, guesses).items()]
            with engine.branches(prompt) as branches:
                for width in random.choices([1, 5, 90], k=3):
                    stems = random.choices(known, k=width)
                    known += (batch := [(*stem, *random.choices(range(9), k=random.randrange(4))) for stem in stems])
                    rows = zip(batch, branches.logits(batch), strict=True)
                    seen += [([*prompt, *each], row) for each, row in rows]
        return random.sample(seen, 8)

    futures = together(engine, *(lambda lane=lane: work(Random(f"{seed} {lane}")) for lane in range(5)))
    assert all(is_right(*pair) for future in futures for pair in future.result())


def test_a_prompt_that_fills_the_context_can_be_asked_for_twice(engine, is_right):
    tokens = text(Random(4), CONTEXT)
    assert all(is_right(tokens, engine.logits_after(tokens)) for _ in range(2))


def test_a_prefix_comes_back_after_another_took_its_place(engine, is_right):
    common = text(Random(5), 10)
    one, other = (common + text(Random(seed), 300) for seed in (6, 7))
    assert [engine.keep_prefix(each) for each in (one, other, one, other, one)] == [310, 300, 0, 0, 0]
    assert engine.cached([*one, 1]) == len(one)
    assert is_right([*one, 1], engine.logits_after([*one, 1]))
    assert not is_right([*one[:10], *other[10:100], *one[100:], 1], engine.logits_after([*one, 1]))


def test_a_saved_prefix_serves_a_new_engine_only_if_it_verifies(path, tmp_path, is_right):
    prefix, other = text(Random(8), 100), text(Random(9), 100)

    def decoded_by_new_engine(tokens=prefix, model=path):
        count = (engine := LlamaEngine(model, CONTEXT, 1)).keep_prefix(tokens, folder=tmp_path)
        assert model != path or is_right([*tokens, 1], engine.logits_after([*tokens, 1]))
        return count

    assert [decoded_by_new_engine(), decoded_by_new_engine()] == [100, 0]
    [file] = tmp_path.iterdir()
    assert file.stat().st_mode & 0o077 == 0
    data = file.read_bytes()
    assert decoded_by_new_engine(other) == 100
    [of_other] = (each.read_bytes() for each in tmp_path.iterdir() if each != file)
    for damaged in (data[:-1] + bytes([data[-1] ^ 1]), data[:-100], b"", of_other):
        file.write_bytes(damaged)
        assert [decoded_by_new_engine(), decoded_by_new_engine()] == [100, 0]
    assert decoded_by_new_engine(model=write_tiny_model(tmp_path / "other.gguf", "llama", seed=1)) == 100


def test_saved_prefixes_are_bounded_and_a_bad_folder_only_costs_time(engine, tmp_path, monkeypatch):
    engine.keep_prefix(text(Random(0), 50), folder=tmp_path)
    monkeypatch.setattr(prefix_files, "MAX_BYTES", next(tmp_path.iterdir()).stat().st_size * 5 // 2)
    for seed, length in ((1, 50), (2, 50), (3, 50), (4, 200)):
        engine.keep_prefix(text(Random(seed), length), folder=tmp_path)
    assert len(files := list(tmp_path.iterdir())) == 2
    assert engine.keep_prefix(text(Random(5), 50), folder=files[0] / "folder") == 50


def test_threads_follow_the_cores_that_others_leave_free(monkeypatch):
    samples = iter(cores.CoreTimes(wall - 1e9, spare) for wall, spare in enumerate([0, 7.9, 10.3, 10.5, 13.4]))
    monkeypatch.setattr(cores, "usable_cores", lambda: 4)
    monkeypatch.setattr(cores, "core_times", lambda: next(samples))
    free = cores.FreeCores()
    assert [free.count() for _ in range(4)] == [4, 2, 1, 3]
