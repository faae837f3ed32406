"""Cohorts, gates and steps, which have no I/O."""

import random

import pytest

from maskwire.resources.rollouts import DeviceCounts, GateInfo, Gates, RolloutRequest, Stage
from registry.db.tables.base import now
from registry.errors import InvalidRequestError
from registry.planning.cohorts import AudienceMember, Cohort, position, widen
from registry.rollouts.gates.verdicts import GateInput, evaluate
from registry.rollouts.plans import RolloutPlan, plan_from_request
from registry.rollouts.transitions import RolloutTransition, StageProgress, next_transition

LOADED = DeviceCounts(total=5, applied=5)


def members(count, generator, online=1.0):
    ids = [f"{generator.getrandbits(128):032x}" for _ in range(count)]
    return [AudienceMember(position("t", "1.1.0", each), each, generator.random() < online) for each in ids]


def inside(reach, fleet):
    return {member for member in fleet if reach.includes(member.device, member.position)}


def test_each_cohort_has_exactly_its_share_contains_the_last_and_has_a_device_online():
    generator = random.Random(1)
    for _ in range(300):
        fleet = members(generator.choice([1, 2, 7, 99, 100, 500]), generator, generator.choice([0.05, 1]))
        reach, before = Cohort(), set()
        for share in (1, 10, 29, 50, 100):
            cohort = inside(reach := widen(fleet, share, reach), fleet)
            assert len(cohort) == max(1, len(fleet) * share // 100) and before <= cohort
            assert any(member.online for member in cohort) == any(member.online for member in fleet)
            before = cohort


def test_a_cohort_has_a_device_that_uses_the_schema_and_no_more_than_its_share():
    generator = random.Random(6)
    for _ in range(50):
        user, *idle = members(200, generator)
        fleet = [user := user._replace(used=True), *idle]
        cohort = inside(widen(fleet, 1, Cohort()), fleet)
        assert len(cohort) == 2 and user in cohort


def test_a_cohort_has_a_device_that_counts_its_errors_if_the_fleet_has_one():
    fleet = [member._replace(used=1) for member in members(200, random.Random(7))]
    fleet[0] = fleet[0]._replace(used=2)
    cohort = inside(widen(fleet, 1, Cohort()), fleet)
    assert len(cohort) == 2 and fleet[0] in cohort


def test_devices_that_enrol_later_join_at_about_the_share_even_after_a_fleet_of_one():
    generator = random.Random(2)
    later = members(5000, generator)
    assert max(len(inside(widen(members(1, generator), 1, Cohort()), later)) for _ in range(30)) < 75
    assert 400 < len(inside(widen(members(2000, generator), 10, Cohort()), later)) < 600


def verdicts(devices=LOADED, elsewhere=0.0, shadow=None):
    plan = RolloutPlan((Stage(100, shadow is not None),), 0, None, Gates())
    data = GateInput(devices.total, devices, elsewhere, shadow=shadow or {})
    return {gate.name: gate.verdict for gate in evaluate(data, plan, 1, now(), None, 60).gates}


@pytest.mark.parametrize(
    ("devices", "elsewhere", "verdict"),
    [
        ({"failed": 1, "offline": 99}, 0, "fail"),
        ({"applied": 1, "offline": 99}, 0, "pass"),
        ({"offline": 5}, 0, "inconclusive"),
        ({"applied": 4, "pending": 1}, 0, "inconclusive"),
        ({"failed": 1, "pending": 99}, 0, "inconclusive"),
        ({"failed": 6, "pending": 94}, 0, "fail"),
        ({"failed": 10, "applied": 90}, 0.08, "pass"),
    ],
)
def test_failed_activations_are_not_diluted_by_offline_devices(devices, elsewhere, verdict):
    assert verdicts(DeviceCounts(**devices), elsewhere)["activation"] == verdict


@pytest.mark.parametrize(
    ("total", "invalid", "dead", "verdict"),
    [(99, 0, 0, "inconclusive"), (1, 0, 1, "fail"), (100, 0, 0, "pass"), (1000, 1, 0, "fail"), (1001, 1, 0, "pass")],
)
def test_the_shadow_gate_wants_no_dead_end_and_under_one_invalid_in_a_thousand(total, invalid, dead, verdict):
    counts = {"shadow_documents": total, "shadow_invalid": invalid, "shadow_dead_ends": dead}
    assert verdicts(shadow=counts)["shadow"] == verdict


@pytest.mark.parametrize(
    ("verdict", "advisory", "paused", "seconds", "move"),
    [
        ("fail", False, True, 0, RolloutTransition.ROLL_BACK),
        ("fail", True, False, 60, RolloutTransition.ADVANCE),
        ("pass", False, False, 59, RolloutTransition.WAIT),
        ("pass", False, True, 60, RolloutTransition.WAIT),
        ("skipped", False, False, 60, RolloutTransition.ADVANCE),
        ("inconclusive", False, False, 179, RolloutTransition.WAIT),
        ("inconclusive", True, False, 179, RolloutTransition.WAIT),
        ("inconclusive", True, False, 180, RolloutTransition.ADVANCE),
        ("inconclusive", False, False, 180, RolloutTransition.PAUSE),
    ],
)
def test_the_next_move(verdict, advisory, paused, seconds, move):
    situation = StageProgress(1, paused, seconds, seconds, [GateInfo("shadow", verdict, "why", advisory=advisory)])
    assert next_transition(RolloutPlan((Stage(100),), 60, None, Gates()), situation, 10)[0] is move


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"all": True, "soak_seconds": 0}, "cannot set stages"),
        ({"stages": [Stage(100, shadow=True)]}, "must be 100%"),
        ({"stages": [Stage(1), Stage(5, shadow=True), Stage(100)]}, "only the first"),
        ({"stages": [Stage(10), Stage(10), Stage(100)]}, "10% follows 10%"),
    ],
)
def test_plans_that_make_no_sense_are_refused(options, reason):
    with pytest.raises(InvalidRequestError, match=reason):
        plan_from_request(RolloutRequest("1.0.0", **options))
