"""A version's adapters, from the author's client to a device's store."""

import pytest

from device_agent.generation.active_grammars import ActiveGrammars
from device_agent.store.reader import StoreReader
from device_agent.sync.enrolment import DeviceOptions, enrol
from device_agent.sync.offline_sync import sync_offline
from device_agent.telemetry.status import read_status
from maskwire import FormatError
from maskwire.adapter_file import base_fingerprint
from maskwire.client import PublishRefused
from maskwire.protocol.definitions import adapter_kind
from maskwire_cli.deploy.offline_delivery import answer_report
from registry.db.tables.schemas import VersionFile
from tests.frozen.making import running_errands
from tests.support.adapters import empty_adapter
from tests.support.fleet.model_worker import RuleWorker, order, order_cases
from tests.support.fleet.visitor import Visitor
from tests.support.tiny_models import write_tiny_model

pytestmark = pytest.mark.parametrize("location", ["sqlite"], indirect=True)

ONE, TWO = "1" * 64, "2" * 64


def publish(rig, schema=None, **changes):
    return rig.finish(rig.client.publish("order", schema or order(), **changes)).result


def bases(rig):
    return [adapter.base for adapter in rig.client.version("order").adapters]


def test_adapters_are_added_kept_replaced_and_left_out(rig):
    first = empty_adapter(order(), ONE)
    publish(rig, examples=order_cases(3))
    result = publish(rig, adapter=first)
    assert (result.version, result.check.results_may_change) == ("1.0.1", ["the version's adapters"])
    assert "can memorise its examples" in result.check.warnings[-1]
    assert not publish(rig, adapter=first, examples=order_cases(3)).created
    publish(rig, adapter=empty_adapter(order(), TWO, {"guard": {"on": True, "phrasings": 10}}))
    publish(rig, order("Other words."), adapter=empty_adapter(order(), ONE, {"f1": 0.5}))
    assert [(each.base, each.report.f1) for each in rig.client.version("order").adapters] == [(ONE, 0.5), (TWO, None)]

    result = publish(rig, order("Other words."), add_examples=order_cases(1, first=9), adapter=first)
    assert bases(rig) == [ONE] and "because the examples have changed" in " ".join(result.check.warnings)
    assert "have no semantic guard" in " ".join(result.check.warnings)
    renamed = order() | {"properties": {"name": {"type": "string"}}}
    result = rig.finish(rig.client.publish("order", renamed, "2.0.0")).result
    assert bases(rig) == [] and "field /count" in " ".join(result.check.warnings)
    publish(rig, renamed, adapter=empty_adapter(renamed, ONE))
    assert publish(rig, renamed, no_adapters=True).version == "2.0.2" and bases(rig) == []
    rig.client.delete_schema("order")
    assert rig.count(VersionFile) == 0


@pytest.mark.slow
def test_a_file_that_is_no_adapter_for_the_schema_is_refused(rig, small_gguf):
    good = empty_adapter(order(), ONE)
    for data, cause in [
        (b"", "no adapter"),
        (small_gguf.read_bytes(), "not an adapter that `maskwire train` wrote"),
        (good[:-1], "truncated or damaged"),
        (empty_adapter(order(city={"type": "string"}), ONE), "field /city"),
        (empty_adapter(order(), ONE, {"f1": "high"}), "report is damaged"),
    ]:
        with pytest.raises(PublishRefused, match=cause):
            publish(rig, adapter=data)
    assert list(rig.client.schemas()) == []


@pytest.mark.slow
def test_a_device_gets_only_the_adapter_for_its_base_and_rolls_back(rig, tmp_path):
    own, other = (write_tiny_model(tmp_path / f"{kind}.gguf", kind) for kind in ("llama", "lfm2"))
    rig.add_vocabulary(own)
    device, stranger = rig.add_device(own), rig.add_device(other)
    adapter = empty_adapter(order(), base_fingerprint(own), {"f1": 0.9, "held_out": 20})
    for changes in ({"examples": order_cases(3)}, {"adapter": adapter}):
        rig.client.roll_out_to_all("order", publish(rig, **changes).version)
        rig.settle()

    def held(each):
        pinned = ActiveGrammars(each.store).get("order")
        return pinned.version, pinned.adapter, len(pinned.examples)

    assert (held(device), held(stranger)) == (("1.0.1", adapter, 3), ("1.0.1", None, 3))
    assert read_status(stranger.store).schemas["order"].adapter_path is None
    with Visitor(rig.url, rig.admin_token) as browser:
        page = browser.read("schemas/order/versions/1.0.1")
        assert "used by 1 device" in page and "uses the examples (1 device now)" in page
        assert "F1 is 0.90 on 20 held-out examples" in page
        assert "1.0.1 with its adapter" in browser.read(f"fleet/{device.id}")
        assert "1.0.1 with its examples" in browser.read(f"fleet/{stranger.id}")

    path = device.store.snapshot().schemas["order"].adapter_path
    path.write_bytes(adapter[::-1])
    with pytest.raises(FormatError, match="damaged"):
        held(device)
    assert "the adapter of order is damaged" in read_status(device.store).problems[0].detail
    rig.settle(60)
    assert held(device) == ("1.0.1", adapter, 3)

    enrol(tmp_path / "offline", DeviceOptions(own), rig.enroller, "offline")
    (stick := tmp_path / "stick").mkdir()
    report = sync_offline(tmp_path / "offline", stick, DeviceOptions()).report
    with running_errands(rig):
        answer_report(rig.client, report)
    sync_offline(tmp_path / "offline", stick, DeviceOptions())
    assert ActiveGrammars(StoreReader(tmp_path / "offline")).get("order").adapter == adapter

    rig.client.roll_back("order")
    rig.settle()
    assert held(device) == ("1.0.0", None, 3)


@pytest.mark.slow
def test_a_version_is_scored_with_its_adapters(rig):
    worker, files = RuleWorker(rig), []
    extract = worker.service._scorer

    async def record(task, on_progress):
        files.append(sorted(task.version.files))
        return await extract(task, on_progress)

    worker.service._scorer = record
    publish(rig, examples=order_cases(1))
    rig.client.add_cases("order", order_cases(1, first=5))
    worker.work()
    publish(rig, adapter=empty_adapter(order(), ONE))
    worker.work()
    assert files == [["examples"], [adapter_kind(ONE), "examples"]]
