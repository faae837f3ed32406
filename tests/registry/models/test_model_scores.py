"""A model is compared, on the labelled cases, with the one that its audience runs. Then the gates watch it."""

import pytest

from device_agent.store.spool import Spool
from maskwire.client import RegistryError
from maskwire.resources.rollouts import Gates, RolloutRequest, Stage
from registry.evaluation import reports
from registry.models import entries
from tests.support.fleet.delivery import add_model, deliver, running
from tests.support.fleet.model_worker import RuleWorker, order, order_cases

pytestmark = pytest.mark.slow


@pytest.fixture
def fleet(rig, files, monkeypatch):
    """Two devices that were set up with the file "llama", and that run a schema with cases."""
    monkeypatch.setattr(reports, "_cache", {})  # because one file behaves differently in each test
    add_model(rig, "new", files["mamba"])
    devices = [rig.add_device(files["llama"]) for _ in range(2)]
    rig.deploy("order", order())
    rig.client.add_cases("order", order_cases(12))
    return devices


def refusal(rig, **options):
    with pytest.raises(RegistryError) as refused:
        rig.client.roll_out("new", RolloutRequest("new", all=True, **options))
    return str(refused.value)


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_training_is_scored_on_the_file_that_devices_run_and_not_on_the_newest(rig, fleet, files):
    add_model(rig, "old", files["llama"])
    add_model(rig, "newer", files["lfm2"])
    rig.settle()
    base = rig.client.model("new").base
    assert rig.write(lambda session: entries.most_used(session, None)).name == "old"
    assert rig.write(lambda session: entries.most_used(session, base)).name == "new"
    assert rig.write(lambda session: entries.most_used(session, "0" * 64)) is None


@pytest.mark.parametrize("location", ["postgresql"], indirect=True)
def test_a_model_rolls_out_only_once_it_is_known_to_be_no_worse(rig, fleet, files):
    assert "on a model file that the registry lacks" in refusal(rig)
    add_model(rig, "old", files["llama"])
    assert "no running worker can score a registered model" in refusal(rig)
    worker = RuleWorker(rig, None, {"old": "", "new": ""})
    assert "run 'maskwire model score new'" in refusal(rig)
    assert rig.client.model_scores("new", start=True).pending and "is being scored" in refusal(rig)
    worker.work()
    rig.client.roll_out_to_all("new", "new")
    deliver(rig)
    found = [(each.schema, each.baseline, each.verdict) for each in rig.client.rollout("new").evaluation.scores]
    assert found == [("order 1.0.0", "old", "same"), ("order 1.0.0 as a function", "old", "same")]

    # The next version is scored on the model that the devices run now, though the worker has no file of its own.
    rig.publish_version("order", order("careless"))
    worker.work()
    [report] = rig.client.scores("order", "latest").scores
    assert (report.model_name, report.verdict) == ("new", "worse")


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("habit", "words"),
    [
        (
            "careless",
            "for order 1.0.0, new is clearly worse than rules.gguf on 12 labelled cases: F1 goes from 1.00 to 0.50",
        ),
        ("mute", "for order 1.0.0 as a function, new is clearly worse than rules.gguf"),
        ("broken", "scoring new failed"),
    ],
)
def test_a_fall_stops_the_rollout_unless_it_has_a_reason(rig, fleet, habit, words):
    worker = RuleWorker(rig, habits={"new": habit})
    rig.client.model_scores("new", start=True)
    worker.work()
    assert words in refusal(rig)
    rig.client.roll_out("new", RolloutRequest("new", all=True, reason="it is half the size"))
    [entry] = rig.http.get("/v1/audit", params={"subject": "new", "action": "rollout.start"}).json()["items"]
    assert words in entry["details"]["despite"]


@pytest.mark.parametrize(
    ("location", "errors", "state"), [("sqlite", 0, "done"), ("postgresql", 40, "rolled_back")], indirect=["location"]
)
def test_the_gates_compare_each_schema_with_its_own_past_on_the_old_model(rig, files, errors, state):
    add_model(rig, "new", files["mamba"])
    devices = [rig.add_device(files["llama"]) for _ in range(3)]
    for name in ("quick", "slow"):
        rig.deploy(name, order())

    def work(quick, slow, errors=0):
        for device in devices:
            model = device.core.delivered_model
            spool = Spool(device.store.directory, model and model.sha256)
            for name, calls, milliseconds in (("quick", quick, 100), ("slow", slow, 5000)):
                counts = {"calls": calls + errors, "generations": calls, "latency_ms": calls * milliseconds}
                spool.add(name, "1.0.0", counts | {"errors": errors})
            spool.close()
        rig.settle(60)

    work(quick=400, slow=40)
    rig.client.roll_out("new", RolloutRequest("new", stages=[Stage(100)], soak_seconds=0, gates=Gates()))
    deliver(rig)
    assert rig.client.rollout("new").state == "running"
    # Most of the work is now for the slow schema, which is no fault of the model.
    work(quick=20, slow=100, errors=errors)
    status = rig.client.rollout("new")
    verdicts = {gate.name: gate.verdict for gate in status.stages[0].gates}
    assert (status.state, verdicts["latency"], verdicts["errors"]) == (state, "pass", "fail" if errors else "pass")
    deliver(rig)
    assert {running(each) for each in devices} == {None if errors else "new"}
