"""Labelled cases, the scores of versions on them, and what a rollout makes of those scores."""

import itertools
from datetime import timedelta

import pytest
from sqlalchemy import delete

from maskwire.client import RegistryError
from maskwire.labels.examples import Example
from maskwire.resources.rollouts import RolloutRequest
from registry.db.tables.evaluation import ModelWorker, Prediction, ScoreJob
from tests.support.fleet.model_worker import RuleWorker, order, order_cases, set_lifetimes
from tests.support.fleet.registry import shared_rig

pytestmark = pytest.mark.slow

_numbers = itertools.count()


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def rig(request, tmp_path_factory, small_gguf):
    folder = tmp_path_factory.mktemp("scores")
    location = folder / "db" if request.param == "sqlite" else request.getfixturevalue("postgres").empty_database()
    with shared_rig(location, folder) as started:
        started.add_vocabulary(small_gguf)
        started.device = started.add_device(small_gguf)
        yield started


@pytest.fixture
def name(rig):
    """A schema with six cases, whose first version a device runs. No worker has ever had a model."""
    name = f"order{next(_numbers)}"
    rig.write(lambda session: session.execute(delete(ModelWorker)))
    rig.deploy(name, order())
    rig.client.add_cases(name, order_cases(6))
    yield name
    rig.client.remove_cases(name, None)


def scored(rig, worker, name, schema, **options):
    version = rig.finish(rig.client.publish(name, schema, **options)).result.version
    worker.work()
    return rig.client.scores(name, version)


def test_a_worse_version_is_found_by_field(rig, name):
    found = scored(rig, RuleWorker(rig), name, order("blind"))
    [report] = found.scores
    assert (report.baseline, report.verdict, report.cases, report.model) == ("1.0.0", "worse", 6, "a" * 64)
    assert report.overall.score.f1.value == pytest.approx(2 / 3)
    assert {field: row.difference.f1.high for field, row in report.fields.items()} == {"/name": -1, "/count": 0}
    assert "clearly worse than 1.0.0 on 6 labelled cases: F1 goes from 1.00 to 0.67" in found.objection
    assert not any("客户".encode() in payload for _, payload in rig.traffic)


def test_a_version_that_only_stops_flagging_its_mistakes_is_worse(rig, name):
    worker = RuleWorker(rig)
    cautious = scored(rig, worker, name, order("cautious")).version
    careless = scored(rig, worker, name, order("careless")).version
    [report] = rig.client.scores(name, careless, against=cautious).scores
    assert (report.verdict, report.overall.difference.f1.value) == ("worse", 0)
    assert "unflagged values that are right goes from 1.00 to 0.50" in report.summary


def test_a_new_field_does_not_count_against_older_labels(rig, name):
    worker, with_city = RuleWorker(rig), order(city={"type": "string"})
    first = scored(rig, worker, name, with_city, version="2.0.0")
    assert (first.scores[0].verdict, first.objection) == ("same", None)
    assert "no such field: /city" in first.scores[0].notes[-1]
    second = scored(rig, worker, name, with_city | {"title": "Again"}).scores[0]
    assert (second.baseline, second.overall.score.f1.value) == ("2.0.0", 1)
    assert "older than the field: /city" in second.notes[-1]


def test_a_case_that_is_an_example_is_scored_for_neither_version(rig, name):
    worker, case = RuleWorker(rig), order_cases(1)[0]
    worker.work()
    worker.texts.clear()
    [report] = scored(rig, worker, name, order(), examples=[Example(case.text.upper(), {"count": 0})]).scores
    assert (report.baseline, report.cases, report.examples) == ("1.0.0", 5, 1)
    assert report.notes[0] == "1 of 6 cases not scored: its text is among the examples"
    assert len(worker.texts) == 5 and case.text not in worker.texts


def test_only_new_texts_are_run_when_the_cases_change(rig, name):
    worker = RuleWorker(rig)
    worker.work()
    worker.texts.clear()
    relabelled, added = Example(order_cases(1)[0].text, {"name": "Other", "count": 0}), order_cases(1, 6)
    change = rig.client.add_cases(name, [relabelled, *added])
    assert (change.added, change.changed, change.total) == (1, 1, 7)
    assert rig.client.scores(name).scores[0].summary == "1.0.0 is being scored (6 of 7 cases)"
    worker.work()
    assert worker.texts == [added[0].text]
    assert rig.client.scores(name).scores[0].overall.score.f1.value == pytest.approx(13 / 14)

    assert rig.client.add_cases(name, added, replace=True).removed == 6
    assert (rig.client.scores(name).scores[0].overall.score.f1.value, rig.count(Prediction)) == (1, 1)


def test_a_checked_file_is_scored_and_keeps_its_score(rig, name):
    worker = RuleWorker(rig)
    job = rig.finish(rig.client.check(name, order("blind")))
    assert rig.client.check_scores(name, job.id).pending
    worker.work()
    found = rig.client.check_scores(name, job.id)
    assert (found.version, found.scores[0].verdict) == (None, "worse")
    assert rig.client.scores(name, rig.publish_version(name, order("blind"))).scores[0].verdict == "worse"
    assert rig.count(ScoreJob, ScoreJob.unpublished.is_not(None)) == 0


def test_an_unknown_score_is_an_objection_once_a_worker_has_had_a_model(rig, name):
    version = rig.publish_version(name, order("broken"))
    found = rig.client.scores(name, version)
    assert (found.scores, found.objection) == ([], None) and "no worker with a model" in found.warning

    worker = RuleWorker(rig)
    assert "is being scored (0 of 6 cases)" in rig.client.scores(name, version).objection
    worker.work()
    assert "failed: the job ran past its time cap" in rig.client.scores(name, version).objection
    assert rig.client.scores(name, version, start=True).pending

    set_lifetimes(rig, timedelta(0))
    assert "no worker with a model" in rig.client.scores(name, version).objection
    RuleWorker(rig, "b" * 64).work()
    assert [report.model for report in rig.client.scores(name, version).scores] == ["b" * 64]


def test_a_worse_version_rolls_out_only_with_a_reason_and_rolls_back_without(rig, name):
    worker = RuleWorker(rig)
    scored(rig, worker, name, order("blind"))
    # It is no worse than the version before it, but the device runs the one before that.
    version = scored(rig, worker, name, order("blind") | {"title": "Again"}).version
    preview = rig.client.preview_rollout(name, RolloutRequest(version))
    assert [(report.baseline, report.verdict) for report in preview.evaluation.scores] == [("1.0.0", "worse")]
    for request in RolloutRequest(version), RolloutRequest(version, all=True, reason=" "):
        with pytest.raises(RegistryError, match=r"clearly worse than 1\.0\.0.*give a reason"):
            rig.client.roll_out(name, request)
    assert rig.client.rollout(name).version == "1.0.0"

    rig.client.roll_out(name, RolloutRequest(version, all=True, reason="Names are no longer used"))
    rig.settle()
    assert rig.device.versions[name] == version
    details = next(iter(rig.client.audit_log(action="rollout.start"))).details
    assert details["reason"] == "Names are no longer used" and "clearly worse than 1.0.0" in details["despite"]

    rig.client.add_cases(name, order_cases(1, 6))
    with pytest.raises(RegistryError, match="not scored on all the cases; run 'maskwire score"):
        rig.client.roll_out_to_all(name, "1.0.0")
    rig.client.roll_back(name)
    rig.settle()
    assert rig.device.versions[name] == "1.0.0"


def test_bad_cases_change_nothing(rig, name):
    bad = [*order_cases(1, 9), Example("many pens", {"count": "many"}, place="a.jsonl, line 2")]
    with pytest.raises(RegistryError, match=r"a\.jsonl, line 2: .*at /count"):
        rig.client.add_cases(name, bad, replace=True)
    with pytest.raises(RegistryError, match="no labelled cases to add"):
        rig.client.add_cases(name, [], replace=True)
    with pytest.raises(RegistryError, match="the limit is 5,000"):
        rig.client.add_cases(name, [Example(str(number), {}) for number in range(5001)])
    assert [case.text for case in rig.client.cases(name)] == [case.text for case in order_cases(6)]
