"""What a call may wait for when threads share a model, and what the model leaves on disk."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from compiler_worker import compile_schema
from device_agent import Cancelled, GenerationError, Model, extract
from device_agent.generation import finders
from device_agent.llama.lanes import Lanes, keeping_turn, stepping_aside
from device_agent.server import queueing
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar, Vocabulary
from tests.support.tiny_models import write_tiny_model

CHAT = [{"role": "user", "content": "Is it?"}]


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny") / "llama.gguf", "llama")


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def grammar_for(path, schema):
    vocabulary = Vocabulary.from_gguf(path)
    return Grammar.from_bytes(compile_schema(schema, vocabulary).data, vocabulary)


def until(condition):
    assert any(condition() or threading.Event().wait(0.002) for _ in range(30_000))


class Pause:
    """A rule, or a webhook, that takes until `go` is set."""

    def __init__(self):
        self.reached, self.go = threading.Event(), threading.Event()

    def __call__(self, *_):
        self.reached.set()
        assert self.go.wait(60)
        return []


def test_closing_waits_for_a_running_call_and_refuses_new_ones(path, pool):
    model, grammar, rule = Model(path, threads=1), grammar_for(path, {"type": "boolean"}), Pause()
    running = pool.submit(model.generate, grammar, CHAT, rules=[rule])
    rule.reached.wait(60)
    closing = pool.submit(model.close)
    until(lambda: model._calls._is_closed)
    with pytest.raises(GenerationError, match="closed"):
        model.generate(grammar, CHAT)
    assert not closing.done()
    rule.go.set()
    assert (running.result().status, closing.result()) == ("valid", None)


def test_closing_cancels_the_rows_that_nobody_has_asked_for(path, monkeypatch):
    grammar, outcomes, begun = grammar_for(path, {"type": "boolean"}), [], threading.Barrier(2, timeout=60)
    with Model(path, threads=1) as model:
        generate = model.generate

        def ahead_waits(grammar, text, **options):
            if text == "ahead":
                with model._calls.enter(options["cancel"]):
                    begun.wait()
                    outcomes.append(options["cancel"].wait(60))
            return generate(grammar, CHAT)

        monkeypatch.setattr(model, "generate", ahead_waits)
        rows = extract(model, grammar, ["first", "second", "ahead"])
        next(rows), next(rows), begun.wait()
    assert outcomes == [True]


def test_a_call_is_cancelled_while_another_keeps_it_from_entering(path, pool):
    grammar, rule, cancel = grammar_for(path, {"type": "boolean"}), Pause(), threading.Event()
    with Model(path, threads=1) as model:
        slow = pool.submit(model.generate, grammar, CHAT, rules=[rule])
        rule.reached.wait(60)
        waiting = pool.submit(model.generate, grammar, CHAT, cancel=cancel)
        until(lambda: model.engine.lanes._arriving)
        cancel.set()
        assert isinstance(waiting.exception(30), Cancelled)
        rule.go.set()
        assert slow.result().status == "valid"


def test_a_lane_is_cancelled_while_another_has_the_turn(pool):
    left, pause = [], Pause()
    lanes = Lanes(2, lambda _jobs: None, left.append)

    def check():
        if pause.reached.is_set():
            raise Cancelled("now")

    def slow():
        with lanes.enter():
            pause()

    with pytest.raises(Cancelled), lanes.enter(check):
        other = pool.submit(slow)
        until(lambda: lanes._arriving)
        lanes.submit("job")
    assert not left  # the running lane must not see the cache change
    pause.go.set()
    other.result()
    assert len(left) == 2


def test_others_generate_while_a_call_waits_for_its_webhook(path, pool):
    grammar, webhook = grammar_for(path, {"type": "boolean", "x-maskwire": {"privacy": {"webhook": True}}}), Pause()
    origin = RegisteredSchema("yes", "1.0.0", SimpleNamespace(check=webhook))
    with Model(path, threads=1) as model:
        slow = pool.submit(model.generate, grammar, CHAT, origin=origin, share=True)
        webhook.reached.wait(60)
        assert model.generate(grammar_for(path, {"type": "boolean"}), CHAT).status == "valid"
        webhook.go.set()
        assert slow.result().status == "valid"


def test_a_lane_that_is_alone_or_keeps_its_turn_does_not_step_aside():
    lanes = Lanes(2, lambda _jobs: None, lambda _lane: None)
    for keeping in (lanes.alone, keeping_turn):
        with lanes.enter(), keeping(), stepping_aside():
            assert lanes._turn == threading.get_ident()


@pytest.mark.parametrize("source", ["program", "registry", "file"])
def test_a_schema_that_a_program_built_is_not_saved(path, tmp_path, monkeypatch, source):
    monkeypatch.setattr(finders.platformdirs, "user_cache_dir", lambda _: tmp_path)
    grammar = grammar_for(path, {"type": "object", "properties": {"to": {"enum": ["Ann Lee", "Bo Stone"]}}})
    origin = RegisteredSchema("call", "1.0.0", cache_dir=tmp_path) if source == "registry" else None
    with Model(path, threads=1, save_prefixes=source == "file") as model:
        model.generate(grammar, "Ring her", origin=origin)
    assert any(tmp_path.rglob("*.prefix")) == (source != "program")


@pytest.mark.parametrize("has_rules", [True, False])
def test_a_server_with_rules_answers_in_one_thread(monkeypatch, has_rules):
    together = threading.Barrier(1 if has_rules else 4, timeout=60)
    monkeypatch.setattr(queueing, "answer", lambda *_: (together.wait(), overlap(), threading.get_ident())[-1])

    def overlap():
        threading.Event().wait(0.01)

    async def prepare():
        return SimpleNamespace(answer=None, tools={})

    async def threads():
        queue = queueing.RequestQueue(8, has_rules=has_rules)
        used = await asyncio.gather(*(queue.admit(prepare).task for _ in range(4)))
        await queue.close()
        return set(used)

    assert len(asyncio.run(threads())) == (1 if has_rules else 4)
