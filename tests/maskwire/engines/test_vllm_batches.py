"""The workers' and the scheduler's parts of the vLLM plugin, without vLLM, in the orders that a server can bring.

The CPU build of vLLM has neither the second model runner nor asynchronous scheduling, so these tests stand in for them.
"""

import json
from dataclasses import dataclass
from random import Random
from types import SimpleNamespace

import jsonschema_rs
import numpy as np
import pytest

from maskwire import Matcher
from maskwire.engines.vllm.admitted import AdmittedRequest
from maskwire.engines.vllm.checks import RequestChecks
from maskwire.engines.vllm.naming import RequestOptions
from tests.support.conformance import SCHEMAS
from tests.support.grammars import allowed_by_trying, awkward_vocabulary, byte_vocabulary
from tests.support.stores import artifact_of

torch = pytest.importorskip("torch")

from maskwire.engines import tensors  # noqa: E402
from maskwire.engines.vllm.rows import ListedBatch, SlottedBatch  # noqa: E402

pytestmark = pytest.mark.slow

SLOTS, BUDGET, PLAIN = 4, 40, SimpleNamespace(extra_args=None)


def admitted(name, vocabulary, **options):
    params = SimpleNamespace(extra_args=None)
    AdmittedRequest(name, "1.0.0", artifact_of(SCHEMAS[name], vocabulary), BUDGET, RequestOptions(**options)).attach(
        params
    )
    return params


def allowed_after(params, tokens, vocabulary):
    """The oracle: a new matcher, which is offered every token."""
    constraint = AdmittedRequest.read(params).constraint(vocabulary)
    matcher = constraint.matcher()
    for token in tokens:
        matcher.advance(token)
    return allowed_by_trying(constraint.grammar, matcher)


def finite(row):
    return row.isfinite().nonzero().flatten().tolist()


@pytest.fixture(params=["runtime", "kernel"])
def device(request, monkeypatch):
    """With "kernel", only the Triton kernel can mask: in the interpreter, or with TRITON_INTERPRET=0 on a GPU."""
    if request.param == "runtime":
        return "cpu"
    triton = pytest.importorskip("triton")
    from maskwire.gpu import GpuMasker

    monkeypatch.setattr(Matcher, "apply_masks", None)
    monkeypatch.delattr(tensors, "_copy_whole_masks")
    if not triton.knobs.runtime.interpret:
        return "cuda"
    monkeypatch.setattr(tensors, "gpu_masker", GpuMasker)
    return "cpu"


def test_slots_are_masked_through_chunked_prompts_preemption_and_reuse(device):
    random, vocabulary = Random(0), awkward_vocabulary()
    kinds = [
        ("trip", admitted("trip", vocabulary, copy_from="Mei 住在 Paris")),
        ("order", admitted("order", vocabulary)),
    ]
    kinds += [("count", admitted("count", vocabulary)), (None, PLAIN)]
    history, lengths = torch.zeros(SLOTS, 64, dtype=torch.int32, device=device), np.zeros(SLOTS, np.int32)
    requests = SimpleNamespace(all_token_ids=SimpleNamespace(gpu=history), prompt_len=SimpleNamespace(np=lengths))
    batch, running, waiting, finished, resumed = SlottedBatch(vocabulary, requests), {}, [], set(), 0
    torch.manual_seed(0)
    for _ in range(130):
        if running and random.random() < 0.15:
            waiting.append(running.pop(random.choice(list(running))))
        for slot in (each for each in range(SLOTS) if each not in running and random.random() < 0.5):
            name, params = random.choice(kinds)
            new = SimpleNamespace(name=name, params=params, prompt=[7] * random.randint(1, 9), tokens=[])
            request = running[slot] = waiting.pop() if waiting else new
            known, request.computed, lengths[slot] = request.prompt + request.tokens, 0, len(request.prompt)
            history[slot, : len(known)] = torch.tensor(known)
            resumed += bool(request.name and request.tokens)
            assert batch.add(slot, request.params) == bool(request.name)
        slots = random.sample(list(running), random.randint(min(3, len(running)), len(running)))
        for request in map(running.get, slots):
            request.computed = min(request.computed + random.choice([4, 64]), len(request.prompt + request.tokens))
        positions = torch.tensor([running[slot].computed - 1 for slot in slots], dtype=torch.long, device=device)
        step = SimpleNamespace(idx_mapping_np=np.array(slots), pos=positions, input_ids=history[slots, positions])
        batch.apply(logits := torch.randn(len(slots), len(vocabulary) + 5, device=device), step)
        for row, slot in zip(logits, slots, strict=True):
            request = running[slot]
            if request.computed < len(request.prompt + request.tokens):
                continue  # vLLM discards this token
            expected = allowed_after(request.params, request.tokens, vocabulary) if request.name else range(len(row))
            assert finite(row) == list(expected)
            history[slot, request.computed] = token = int(row.argmax())
            request.tokens.append(token)
            if request.name and token in vocabulary.eos_ids:
                text = b"".join(map(vocabulary.token_bytes, request.tokens))
                jsonschema_rs.validate(SCHEMAS[request.name], json.loads(text))
            if token in vocabulary.eos_ids or (not request.name and len(request.tokens) > 5):
                finished.add(running.pop(slot).name)
    assert finished == {"trip", "order", "count", None} and resumed > 5


def test_listed_rows_follow_tokens_that_are_late_repeated_or_taken_back(device):
    vocabulary, tokens = byte_vocabulary(), []
    batch, params = ListedBatch(vocabulary), admitted("trip", vocabulary)
    assert batch.new_row(PLAIN, [], []) is None
    batch.rows[1] = batch.new_row(params, [], tokens)
    for text in [b"", b"{", b"{", b'{"', b'{"city": "a', b'{"city": "', b'{"city": ""', b'{"city": "b', b"{", b""]:
        tokens[:] = text
        batch.apply(logits := torch.zeros(2, len(vocabulary), device=device))
        assert (finite(logits[1]), len(finite(logits[0]))) == (allowed_after(params, text, vocabulary), 257)
    for tokens[:] in ([-1], [ord("x")], [10**30]):  # -1 stands for a token that is still on the GPU
        batch.apply(logits := torch.zeros(2, len(vocabulary), device=device))
        assert finite(logits[1]) == [256]
    tokens[:] = b"{"
    batch.apply(logits := torch.zeros(2, len(vocabulary), device=device))
    assert finite(logits[1]) == [ord('"')]


@pytest.mark.parametrize("fault", ["other vocabulary", "damaged"])
def test_a_row_whose_schema_cannot_be_opened_may_only_end_and_then_fails(fault):
    vocabulary = byte_vocabulary()
    params = admitted("count", awkward_vocabulary())
    if fault == "damaged":
        params.extra_args = {key: value[:-9] for key, value in admitted("count", vocabulary).extra_args.items()}
    batch = ListedBatch(vocabulary)
    batch.rows = {0: batch.new_row(params, [], []), 1: batch.new_row(admitted("count", vocabulary), [], [])}
    batch.apply(logits := torch.zeros(2, len(vocabulary)))
    assert (finite(logits[0]), bytes(finite(logits[1]))) == ([256], b"123")
    assert not RequestChecks(vocabulary, print).accept(Request(params), [256])


@dataclass(eq=False)
class Request:
    sampling_params: object
    has_stopped: bool = False
    stop_reason: object = None
    request_id: str = "id"
    arrival_time: float = 0.0

    def is_finished(self):
        return self.has_stopped


@pytest.mark.parametrize(
    ("name", "options", "tokens", "is_accepted"),
    [
        ("count", {}, [*b"17", 256], True),
        ("count", {}, [*b"17"], False),  # vLLM stopped for a reason of its own
        ("count", {}, [*b"1", 256], False),
        ("count", {}, [*b"31", 256], False),  # as if nothing had masked
        ("trip", {"copy_from": "Rome"}, [*b'{"city": "Oslo", "days": 1}', 256], False),
        ("door", {}, [*b'{"action": "unlock"}', 256], False),
        ("door", {"draft": True}, [*b'{"action": "unlock"}', 256], True),
        ("twins", {}, [*b'[{"a": 1}, {"a": 1}]', 256], False),
        ("twins", {"draft": True}, [*b'[{"a": 1}, {"a": 1}]', 256], True),
    ],
)
def test_the_scheduler_lets_only_a_valid_document_end(name, options, tokens, is_accepted):
    finished, vocabulary = [], byte_vocabulary()
    request = Request(admitted(name, vocabulary, **options), has_stopped=True)
    assert RequestChecks(vocabulary, lambda *facts: finished.append(facts)).accept(request, tokens) == is_accepted
    assert request.stop_reason == (f"{name}@1.0.0" if is_accepted else None)
    assert [(*facts[:2], bool(facts[2])) for facts in finished] == [(name, "1.0.0", is_accepted)]
