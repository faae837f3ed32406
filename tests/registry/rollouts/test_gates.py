"""The gates that compare devices with their past and with each other. They have no I/O."""

from types import SimpleNamespace

import pytest

from maskwire.resources.rollouts import DeviceCounts, Gates, Stage
from maskwire_cli.dev.simulator.faults import faults_of, parse_fault
from maskwire_cli.dev.simulator.traffic import Traffic
from registry.monitoring.device_usage import MAX_PAST, RecentUsage
from registry.rollouts.gates import silence
from registry.rollouts.gates.comparison import DeviceEvidence
from registry.rollouts.gates.silence import SilenceCounts
from registry.rollouts.gates.verdicts import GateInput, evaluate
from registry.rollouts.plans import RolloutPlan
from tests.support.fleet.simulated_rollouts import BAD, GOOD, NEW_COUNTERS, moment, roll_out

PLAN = RolloutPlan((Stage(1), Stage(10), Stage(100)), 600, None, Gates())
USUAL = {
    "errors": 0,
    "tokens": 60,
    "fields": 5,
    "fields_null": 1,
    "fields_flagged": 0.5,
    "needs_review": 0.4,
    "steps_retry": 0.1,
    "budget_closed": 0.02,
    "latency_ms": 800,
    "quality_scores": 1,
    "quality_sum": 900,
}


def counts(calls=300, *, old=False, **changes):
    """The changes are for each document, except `errors`, which is a share of the calls."""
    means = USUAL | changes
    errors = round(calls * means.pop("errors"))
    found = {name: (calls - errors) * mean for name, mean in means.items()}
    found |= {"calls": calls, "errors": errors, "generations": calls - errors}
    return {name: count for name, count in found.items() if count and not (old and name in NEW_COUNTERS)}


def devices(number, calls=300, model="m", past=None, **changes):
    before = counts(1000, old=changes.get("old", False)) if past is None else past
    return [DeviceEvidence(model, counts(calls, **changes), before)] * number


def judged(cohort, rest=(), in_use=1):
    data = GateInput(100, DeviceCounts(len(cohort), len(cohort)), cohort=cohort, rest=rest, in_use=in_use)
    return {gate.name: gate for gate in evaluate(data, PLAN, 2, moment(0), None, 60).gates}


def stops(*arguments, **options):
    """The gates that would roll back or pause."""
    gates = judged(*arguments, **options).values()
    return {each.name: each.verdict for each in gates if each.verdict not in ("pass", "skipped") and not each.advisory}


@pytest.mark.parametrize(
    ("gate", "change"),
    [
        ("errors", {"errors": 0.2}),
        ("nulls", {"fields_null": 4}),
        ("nulls", {"fields": 1, "fields_flagged": 0, "tokens": 2}),
        ("length", {"tokens": 2, "old": True}),
        ("flags", {"fields_flagged": 2}),
        ("review", {"needs_review": 0.9}),
        ("recovery", {"steps_retry": 0.4}),
        ("recovery", {"needs_review": 0.9, "old": True}),
        ("budget", {"budget_closed": 0.2}),
        ("latency", {"latency_ms": 1600}),
        ("quality", {"quality_sum": 700}),
    ],
)
def test_each_gate_fails_its_own_regression_also_without_a_past_and_on_one_small_model(gate, change):
    rest, failed = devices(20, old=change.get("old", False)), {gate: "fail"}
    assert stops(devices(1, **change)) == stops(devices(5, **change), rest) == failed
    assert stops(devices(3, past={}, **change), rest) == failed
    assert stops(devices(2, model="small", **change) + devices(200)) == failed
    # It is not a regression if one device has it, if the devices always had it, or if the old version has it now too.
    assert not stops(devices(1, 100_000, **change) + devices(2, old=change.get("old", False)), rest)
    assert not stops(devices(5, past=counts(**change), **change), rest)
    assert not stops(devices(5, **change), devices(20, **change))
    assert not stops(devices(5, past=counts(**change), old=change.get("old", False)))


@pytest.mark.parametrize(
    ("how", "gates"),
    [
        ("raise", {"errors"}),
        ("slow", {"latency"}),
        ("empty", {"nulls"}),
        ("flags", {"flags", "review"}),
        ("scores", {"quality"}),
    ],
)
def test_the_simulators_faults_fail_the_gates_that_the_guide_names(how, gates):
    traffic, fault = Traffic(1, None), parse_fault(f"工单@1.1.0:{how}:70%")
    entry = SimpleNamespace(active=SimpleNamespace(version="1.1.0"), shadow=None)

    def work(faults):
        return traffic.usage(SimpleNamespace(schemas={"工单": entry}, models={}), 10_000, 600, faults)[0].counters

    faults = [faults_of(number, [fault]) for number in range(10)]
    assert sum(map(bool, faults)) == 7
    assert stops([DeviceEvidence("m", work(each), work(())) for each in faults]) == dict.fromkeys(gates, "fail")


def test_a_new_optional_field_that_stays_null_is_no_regression():
    assert not stops(devices(5, fields=9, fields_null=5))


def test_an_application_that_is_upgraded_or_lacks_the_new_counters_causes_no_false_stop_or_pass():
    upgraded = devices(5, past=counts(old=True, needs_review=0, latency_ms=100, tokens=200))
    assert not stops(upgraded, devices(20, old=True, needs_review=0))
    assert not stops(devices(5, old=True) + devices(1, 3))
    gates = judged(devices(5, old=True))
    assert {gates[name].verdict for name in ("errors", "nulls", "flags", "review")} == {"skipped"}
    assert stops(devices(1, errors=0.9) + devices(50, old=True)) == {"errors": "fail"}


def test_with_no_earlier_version_only_errors_in_most_calls_fail():
    assert stops(devices(3, past={}, errors=1)) == {"errors": "fail"}
    assert not stops(devices(3, past={}, errors=0.2, needs_review=1))
    assert set(stops(devices(1, 99, errors=1)).values()) == {"inconclusive"}


def test_one_device_decides_only_if_no_other_can():
    slow, waiting = devices(1, latency_ms=9000), [DeviceEvidence("m", {}, counts())]
    assert stops(slow + waiting) == {"latency": "inconclusive"}
    assert stops(slow) == {"latency": "fail"} and stops(slow, in_use=2) == {"latency": "inconclusive"}
    assert not stops(devices(1, past={}, latency_ms=9000), devices(50))


def test_one_device_that_raises_or_was_already_bad_gets_a_second_one():
    def look(cohort):
        data = GateInput(10, DeviceCounts(len(cohort), len(cohort)), cohort=cohort, rest=devices(8), in_use=10)
        seen = evaluate(data, PLAN, 2, moment(0), None, 60)
        return {each.name: each.verdict for each in seen.gates if each.verdict not in ("pass", "skipped")}, seen

    raising, flagged = devices(1, errors=0.9), devices(1, past=counts(fields_flagged=2.5), fields_flagged=2.5)
    for first, gate, same in ((raising, "errors", raising), (flagged, "flags", devices(1, fields_flagged=2.5))):
        verdicts, seen = look(first)
        assert verdicts == {gate: "inconclusive"} and seen.wants_second_device
        assert look(first + devices(1))[0] == {}
        assert look(first + same)[0] != {}
    assert not look(devices(1))[1].wants_second_device


def test_a_heartbeat_just_after_loading_does_not_show_that_a_device_survived_a_short_soak():
    for soak in (1, 2, 5):
        heard = [(moment(0), moment(1.5), moment(4.5))] * 7 + [(moment(0), moment(4), moment(7))] * 3
        seen = silence.count_silence(heard, moment(4), silence.trial_seconds(soak, 1))
        assert silence.judge(seen, 0.1).verdict == "inconclusive"


def test_the_past_stays_recent_and_a_stage_has_only_its_own_counts():
    usage = RecentUsage({}, {}).plus({"generations": 10**6, "latency_ms": 10**9, "quality_scores": 30}, None)
    for _ in range(8):
        usage = usage.plus({"generations": MAX_PAST, "latency_ms": 100 * MAX_PAST}, None)
    assert usage.past["latency_ms"] / usage.past["generations"] < 101 and usage.past["quality_scores"] == 30
    for began in (1, 1, 2, 2):
        usage = usage.plus({"errors": began}, moment(began))
    assert (usage.past["errors"], usage.in_stage) == (2, {"errors": 4})


@pytest.mark.parametrize(
    ("given", "verdict"),
    [
        ({"lost": 7, "survived": 3}, "fail"),
        ({"lost": 7, "survived": 3, "others": 90, "others_silent": 2}, "fail"),
        ({"survived": 10, "silent_later": 7, "others": 90}, "fail"),
        ({"lost": 7, "survived": 3, "others": 90, "others_silent": 60}, "pass"),
        ({"lost": 9, "survived": 1, "earlier": 0.85}, "pass"),
        ({"unknown": 7, "survived": 3}, "inconclusive"),
        ({"unknown": 5, "survived": 95}, "pass"),
        ({"lost": 1, "others": 9999}, "inconclusive"),
        ({"lost": 1, "survived": 1, "others": 9999}, "advisory"),
        ({"lost": 50, "survived": 50, "silent_later": 50}, "inconclusive"),
    ],
)
def test_silence_is_compared_with_the_other_devices(given, verdict):
    gate = silence.judge(SilenceCounts(**given), 0.1)
    assert ("advisory" if gate.advisory else gate.verdict) == verdict


def test_silence_fails_only_when_it_lasts():
    def look(seconds, since, **given):
        seen = evaluate(
            GateInput(10, DeviceCounts(), silence=SilenceCounts(**given)), PLAN, 1, moment(seconds), since, 60
        )
        return seen.gates[1].verdict, seen.silent_since

    assert look(0, None, lost=7) == look(119, moment(0), lost=7) == ("inconclusive", moment(0))
    assert (look(120, moment(0), lost=7)[0], look(120, moment(0), survived=7)) == ("fail", ("pass", None))


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_version_is_stopped_by_the_ten_percent_stage(kind):
    for seed in range(2):
        outcome = roll_out(seed, BAD[kind]._replace(fleets=BAD[kind].fleets[:2]))
        assert outcome.state != "done" and outcome.share <= 10, (seed, outcome)


@pytest.mark.slow
def test_good_versions_reach_every_device():
    versions = [version._replace(fleets=(10, 30)) for version in GOOD.values() for _ in range(25)]
    outcomes = [roll_out(seed, version) for seed, version in enumerate(versions)]
    assert sum(each.state != "done" for each in outcomes) <= 1, outcomes
