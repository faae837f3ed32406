"""Shadow mode and quality scores, with a real model behind a device's store."""

import threading

import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from litestar.testing import TestClient
from msgspec.structs import replace

from device_agent import Generator, Store
from device_agent.errors import Cancelled, PromptTooLong
from device_agent.server.app import create_app
from device_agent.server.inline import InlineGrammars
from device_agent.server.queueing import RequestQueue
from device_agent.store import spool
from device_agent.store.records import STORE_FORMAT, Ledger, TrustAnchor
from device_agent.store.writer import StoreWriter
from maskwire import FormatError, Vocabulary
from maskwire.resources.rollouts import DeviceCounts, Gates, Stage
from registry.db.tables.base import now
from registry.rollouts.gates.verdicts import GateInput, evaluate
from registry.rollouts.plans import RolloutPlan
from tests.support.models import install


def order(*actions, **more):
    return {"type": "object", "properties": {"action": {"enum": list(actions)}, **more}, "required": ["action"]}


def test_it_flags_a_narrowed_enum_passes_an_optional_field_and_changes_no_output(q4_model, tmp_path):
    schemas = {
        "order": ("1.0.0", order("refund", "cancel")),
        "added": ("1.1.0", order("refund", "cancel", note={"type": "string"})),
        "narrowed": ("1.2.0", order("repair", "cancel")),
    }
    store = Store(install(tmp_path / "device", q4_model, Vocabulary.from_gguf(q4_model), schemas))
    with Generator(store.directory, context=512, threads=1) as generator:
        results = []
        for candidate in (None, "added", "narrowed"):
            manifest = StoreWriter(store.directory).manifest()
            entry = replace(manifest.schemas["order"], shadow=candidate and manifest.schemas[candidate].active)
            with StoreWriter(store.directory) as writer:
                writer.save(Ledger(STORE_FORMAT, TrustAnchor(bytes(32), 1, ())))
                writer.save(replace(manifest, schemas=manifest.schemas | {"order": entry}))
            results.append(generator.generate("order", "I want a refund."))
        assert [result.status for result in results] == [results[0].status] * 3
        assert [result.document or result.best_guess for result in results] == [{"action": "refund"}] * 3

        generator.score(results[0], 0.5)
        with TestClient(create_app(generator, None, RequestQueue(1), {}, None), base_url="http://127.0.0.1") as http:
            for score, status in ((0.25, 204), (2, 400)):
                given = {"system_fingerprint": "order@1.0.0", "score": score}
                assert http.post("/v1/scores", json=given).status_code == status
            assert 'maskwire_device_schema{role="shadow",schema="order",version="1.2.0"} 1' in http.get("/metrics").text

    totals = spool.sum_usage(
        (), (usage for path in (store.directory / "spool").iterdir() for usage in spool.read_batch(path))
    )
    counted = {usage.version: usage.counters for usage in totals}
    assert counted["1.0.0"].items() >= {"generations": 3, "quality_scores": 2, "quality_sum": 750}.items()

    def verdict(version):
        evidence = GateInput(1, DeviceCounts(applied=1), shadow=counted[version])
        plan = RolloutPlan((Stage(100, shadow=True),), 0, None, Gates(min_documents=1))
        return evaluate(evidence, plan, 1, now(), None, 60).gates[1].verdict

    assert (verdict("1.1.0"), verdict("1.2.0")) == ("pass", "fail")
    assert counted["1.1.0"]["shadow_differing_steps"] > 0


def test_a_call_that_raises_is_counted_once_in_python_and_in_the_server_unless_it_was_cancelled(q4_model, tmp_path):
    schemas = {"order": ("1.0.0", order("refund")), "damaged": ("2.0.0", order("cancel"))}
    store = Store(install(tmp_path / "device", q4_model, Vocabulary.from_gguf(q4_model), schemas))
    store.snapshot().schemas["damaged"].path.write_bytes(b"")
    long = [{"role": "user", "content": "a long story " * 200}, {"role": "user", "content": "and more"}]
    (cancel := threading.Event()).set()
    with Generator(store.directory, context=256, threads=1) as generator:
        with pytest.raises(PromptTooLong):
            generator.generate("order", long)
        with pytest.raises(PromptTooLong):
            list(generator.stream("order", long))
        with pytest.raises(Cancelled):
            generator.generate("order", "I want a refund.", cancel=cancel)
        with pytest.raises(FormatError):
            generator.generate("damaged", "I want a refund.")
        app = create_app(generator, InlineGrammars(generator, None, allowed=False), RequestQueue(1), {}, None)
        with TestClient(app, base_url="http://127.0.0.1") as http:
            assert http.post("/v1/chat/completions", json={"model": "order", "messages": long}).status_code == 400
    batches = [usage for path in (store.directory / "spool").iterdir() for usage in spool.read_batch(path)]
    counted = {usage.schema: usage.counters for usage in spool.sum_usage((), batches)}
    assert counted == {"order": {"calls": 3, "errors": 3}, "damaged": {"calls": 1, "errors": 1}}
