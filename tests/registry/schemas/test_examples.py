"""A version's examples, from the author's client to a device's store."""

import json
import random
from datetime import timedelta

import pytest

from device_agent.sync import device as device_module
from device_agent.telemetry.status import read_status
from maskwire import FormatError
from maskwire.client import PublishRefused, RegistryError
from maskwire.labels.examples import Example, dump_examples
from maskwire.protocol.messages import Chunk, Formats
from registry.db import retention
from registry.db.tables.base import now
from registry.db.tables.fleet import StoredBlob


def order(**changes):
    members = {"item": {"type": "string"}, "count": {"type": "integer", "maximum": 999}} | changes
    return {
        "type": "object",
        "properties": {name: each for name, each in members.items() if each},
        "required": ["item"],
    }


def orders(count, seed=0):
    rng = random.Random(seed)
    drawn = [("".join(chr(rng.randrange(0x4E00, 0x9000)) for _ in range(12)), rng.randrange(99)) for _ in range(count)]
    return [Example(f"请给我{number}个{item}", {"item": item, "count": number}) for item, number in drawn]


def publish(rig, schema, version=None, **examples):
    return rig.finish(rig.client.publish("order", schema, version, **examples)).result


def deploy(rig, **examples):
    rig.client.roll_out_to_all("order", publish(rig, order(), **examples).version)


def held(device):
    active = device.store.snapshot().schemas["order"]
    return active.version, list(active.examples())


@pytest.fixture
def device(rig, small_gguf):
    rig.add_vocabulary(small_gguf)
    return rig.add_device(small_gguf)


def test_examples_are_kept_added_to_replaced_and_removed(rig):
    first, correction = orders(3), Example(orders(3)[1].text + " ", {"item": None})
    assert publish(rig, order()).version == "1.0.0"
    result = publish(rig, order(), examples=first)
    assert (result.version, result.check.results_may_change) == ("1.0.1", ["the version's examples"])
    assert "reach every device" in result.check.warnings[-1]
    for again in ({}, {"examples": first}, {"add_examples": first[:1]}, {"examples": first, "version": "1.0.1"}):
        result = publish(rig, order(), **again)
        assert (result.version, result.created) == ("1.0.1", False)
    with pytest.raises(PublishRefused, match="already exists with other content"):
        publish(rig, order(), "1.0.1", examples=first[:1])

    assert publish(rig, order() | {"title": "Order"}).version == "1.0.2"
    assert publish(rig, order(), add_examples=[*orders(1, seed=1), correction]).version == "1.0.3"
    assert rig.client.examples("order") == [first[0], correction, first[2], *orders(1, seed=1)]
    assert "lacks 3 of the 4 examples of order 1.0.3" in publish(rig, order(), examples=first[:1]).check.warnings[0]
    assert publish(rig, order(), examples=[]).version == "1.0.5"
    assert [each.examples for each in rig.client.versions("order")] == [0, 3, 3, 4, 1, 0]
    assert rig.client.examples("order", "1.0.2") == first
    assert rig.finish(rig.client.diff("order", "1.0.3")).result.diff.results_may_change == ["the version's examples"]


def test_examples_that_do_not_fit_are_refused_with_their_place(rig):
    wrong = [
        *orders(1),
        Example("two pens", {"cuont": 2}, place="a.jsonl, line 7"),
        {"text": "x", "document": {"count": "x"}},
    ]
    report = rig.finish(rig.client.check("order", order(), examples=wrong)).result.check
    assert not report.admitted
    assert "a.jsonl, line 7: the schema has no field 'cuont' (at /cuont): did you mean 'count'?" in report.reason
    assert "example 3: 'x' is not of type 'integer' (at /count)" in report.reason
    with pytest.raises(PublishRefused, match="line 7"):
        publish(rig, order(), examples=wrong)
    with pytest.raises(RegistryError, match="not both"):
        publish(rig, order(), examples=[], add_examples=[])
    assert list(rig.client.schemas()) == []


@pytest.mark.slow
def test_kept_examples_follow_a_new_schema_and_each_loss_is_named(rig):
    examples = [Example("2 pens", {"item": "pens", "count": 2}), Example("a cup", {"item": "cup", "count": None})]
    publish(rig, order(), examples=examples)
    private = {"x-maskwire": {"privacy": {"private": ["/item"]}}}
    warnings = publish(rig, order(count=None, note={"type": "string"}) | private, "2.0.0").check.warnings
    assert [each.document for each in rig.client.examples("order")] == [{"item": "pens"}, {"item": "cup"}]
    for words in ("removes /count from 1 example", "no example has a value for /note", "private fields /item"):
        assert any(words in each for each in warnings)
    [warning] = publish(rig, order(count=None, item={"enum": ["cup"]}), "3.0.0").check.warnings
    assert "leaves out 1 example of order 2.0.0" in warning
    assert rig.client.examples("order") == [Example("a cup", {"item": "cup"})]
    assert rig.client.examples("order", "1.0.0") == examples


def test_ten_more_examples_travel_as_a_small_patch_and_roll_back(rig, device):
    first, more = orders(1000), orders(10, seed=1)
    deploy(rig, examples=first)
    rig.settle()
    assert held(device) == ("1.0.0", first)
    assert device.active("order").transferred > 30_000
    deploy(rig, add_examples=more)
    assert not rig.listed(device).in_sync
    rig.settle()
    assert held(device) == ("1.0.1", first + more)
    assert device.active("order").transferred < len(dump_examples(more)) + 500
    assert read_status(device.store).schemas["order"].examples == 1010
    assert rig.listed(device).in_sync

    rig.client.roll_back("order")
    rig.settle()
    assert held(device) == ("1.0.0", first)
    assert device.active("order").transferred == 0
    deploy(rig, examples=[])
    rig.settle()
    assert held(device) == ("1.0.2", [])


@pytest.mark.slow
def test_a_version_waits_for_its_examples_and_damaged_ones_are_never_used(rig, device, monkeypatch):
    deploy(rig, examples=orders(2))
    rig.settle()
    with monkeypatch.context() as patch:
        append = device.store.append
        patch.setattr(device.store, "append", lambda chunk: append(Chunk(*chunk[:2], chunk.data[::-1])))
        deploy(rig, examples=orders(500, seed=1))
        rig.settle()
        assert held(device) == ("1.0.0", orders(2))
        assert "the examples of order 1.0.1" in rig.listed(device).problems[0].detail
    rig.settle(60)
    assert held(device) == ("1.0.1", orders(500, seed=1))

    path = device.store.snapshot().schemas["order"].examples_path
    path.write_bytes(path.read_bytes().replace(b'"count":1', b'"count":2'))
    with pytest.raises(FormatError, match="damaged"):
        held(device)
    assert [problem.code for problem in read_status(device.store).problems] == ["damaged"]
    rig.settle(60)
    assert held(device) == ("1.0.1", orders(500, seed=1))


@pytest.mark.slow
def test_an_agent_that_reads_no_examples_syncs_and_gets_them_once_it_is_upgraded(rig, device, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(device_module, "FORMATS", Formats(artifact=(1,), pack=(1,)))
        device.restart()
        rig.settle()
        deploy(rig, examples=orders(2))
        rig.settle()
        assert held(device) == ("1.0.0", [])
        assert rig.listed(device).in_sync
    device.restart()
    rig.settle()
    assert held(device) == ("1.0.0", orders(2))


@pytest.mark.slow
def test_retention_keeps_examples_until_their_version_is_deleted(rig):
    publish(rig, order(), examples=orders(2))
    publish(rig, order(), examples=orders(2, seed=1))
    kept, deleted = [each.examples_sha256 for each in rig.client.versions("order")]
    rig.client.delete_version("order", "1.0.1")
    for years in (1, 2, 3):
        rig.call(retention.sweep(rig.database, now() + timedelta(365 * years)))
    assert [rig.count(StoredBlob, StoredBlob.sha256 == each) for each in (kept, deleted)] == [1, 0]
    assert rig.count(StoredBlob) == 2  # with its compressed form
    publish(rig, order() | {"title": "Order"})
    assert rig.client.examples("order") == orders(2)


@pytest.mark.slow
def test_the_api_takes_the_rows_of_a_file_as_they_are(rig):
    row = '"text":"明天","document":{"kg":1.1000000000000000001},"reference_time":"2026-03-01T09:30:00+08:00"'
    schema = json.dumps({"properties": {"kg": {"type": "number"}}})
    body = f'{{"schema": {schema}, "examples": [{{"id": "e0", {row}}}]}}'
    assert rig.http.post("/v1/schemas/order/versions", content=body).status_code == 202
    rig.work()
    assert rig.http.get("/v1/schemas/order/versions/latest/examples").text == f'{{"examples":[{{{row}}}]}}'
