"""Random rollouts, labels, pins, aborts, rollbacks and offline spells, against a model that uses no selector or SQL.

The same rules must hold whether the subject is a schema or a language model.
"""

import random
from collections import Counter
from dataclasses import dataclass, field
from unittest import mock

import msgspec
import pytest
from sqlalchemy import select

from maskwire.client import RegistryError
from maskwire.resources.rollouts import PinRequest, RolloutRequest, Stage
from registry.db.tables.fleet import Rollout
from registry.planning import cohorts
from registry.planning.cohorts import Cohort
from tests.support.fleet.delivery import add_model, deliver, running, tiny_models
from tests.support.fleet.failing import fail_to_load
from tests.support.fleet.registry import shared_rig
from tests.support.tickets import ticket

SITES = ("paris", "rome", "深圳")
VERSIONS = [f"1.{minor}.0" for minor in range(5)]


@dataclass(eq=False)
class Sent:
    """A rollout. `before` has what each device ran when it was first sent this one, and `answers` its answer."""

    id: int
    version: str
    sites: set
    undone_at: set = field(default_factory=set)
    cohort: Cohort | None = None
    before: dict = field(default_factory=dict)
    answers: dict = field(default_factory=dict)

    def is_undone_for(self, device):
        return not self.sites or device.site in self.undone_at


@dataclass(eq=False)
class Box:
    """A device. It cannot load the version `broken`."""

    real: object
    site: str
    broken: str | None
    runs: str | None = None
    source: Sent | None = None
    pin: object = None
    history: list = field(default_factory=list)


class Model:
    stack, versions = "t", VERSIONS

    def __init__(self, rig, model_file, generator):
        self.rig, self.client, self.file, self.random = rig, rig.client, model_file, generator
        self.rollouts, self.devices, self.done = [], [], Counter()
        self.promised = None

    def publish(self, folder):
        for minor in range(len(VERSIONS)):
            self.rig.publish_version("t", ticket(*"abcd"[:minor]))

    def name_of(self, version):
        return "t"

    def settle(self):
        """Returns what each device then runs."""
        self.rig.settle(1)
        return [each.real.versions.get("t") for each in self.devices]

    def follow(self, device):
        """The rule: a pin, or else the newest rollout that reaches it. It never stays on one that was undone."""
        reaching = [each for each in self.rollouts if device.site in each.sites and self.in_stage(each, device)]
        wanted = reaching[-1] if reaching and not device.pin else None
        if wanted and wanted not in device.history:
            device.history.append(wanted)
            wanted.before[device] = device.runs
        if wanted and wanted.version == device.runs:
            device.source, wanted.answers[device] = wanted, "applied"
        if device.pin and device.pin.version == device.runs:
            device.source = None
        if not device.real.online:
            return
        if device.pin:
            device.runs, device.source = device.pin.version, None
        elif wanted and wanted.version != device.broken:
            device.runs, device.source, wanted.answers[device] = wanted.version, wanted, "applied"
        else:
            if wanted:
                wanted.answers[device] = "failed"
            if device.source and device.source.is_undone_for(device):
                self.go_back(device)

    def go_back(self, device):
        standing = {each.version: each for each in device.history if not each.is_undone_for(device)}
        undone = {each.version for each in device.history} - standing.keys()
        ran = [device.runs, *(each.before[device] for each in reversed(device.history))]
        device.runs = next((version for version in ran if version and version not in undone), None)
        device.source = standing.get(device.runs)
        self.done["returned to its own version" if device.runs else "withdrawn"] += 1

    def in_stage(self, rollout, device):
        place = cohorts.position(self.stack, rollout.version, device.real.id)
        return rollout.cohort is None or rollout.cohort.includes(device.real.id, place)

    def enrol(self):
        if len(self.devices) < 7:
            real = self.rig.add_device(self.file)
            device = Box(real, "", self.random.choice([None, None, *self.versions[-2:]]))
            fail_to_load(real, self.stack, device.broken)
            self.devices.append(device)
            self.relabel(device)

    def relabel(self, device=None):
        device = device or self.random.choice(self.devices)
        device.site = self.random.choice(SITES)
        self.client.label_device(device.real.id, {"site": device.site})

    def connect_or_disconnect(self):
        real = self.random.choice(self.devices).real
        if real.online:
            real._send("report", real.core.report(stopping=True))
        real.online = not real.online
        real.core.connected()

    def pin_or_unpin(self):
        if device := next((each for each in self.devices if each.pin), None):
            self.client.unpin("t", device.pin.id)
            device.pin = None
        else:
            device = self.random.choice(self.devices)
            device.pin = self.client.pin("t", PinRequest(self.random.choice(VERSIONS[:3]), device.real.id))

    def roll_out(self):
        sites, version = (
            self.random.sample(SITES, self.random.choice([1, 1, 1, 2, 3])),
            self.random.choice(self.versions),
        )
        labels = {} if len(sites) == len(SITES) else {"site": sites}
        is_staged = self.random.random() < 0.4
        request = RolloutRequest(version, not is_staged, labels, [Stage(50), Stage(100)] if is_staged else None)
        sites = {*sites} if labels else {*sites, "any other"}
        if any(each.cohort and each.sites & sites for each in self.rollouts):
            with pytest.raises(RegistryError, match="only one rollout"):
                self.client.roll_out(self.name_of(version), request)
            return
        rollout = Sent(self.client.roll_out(self.name_of(version), request).id, version, sites)
        if is_staged:
            self.client.steer(rollout.id, "pause")
            # The stage stays as it is, whatever its gates say. Which devices it has is the model's input.
            [(reach,)] = self.rig.rows(select(Rollout.reach).where(Rollout.id == rollout.id))
            rollout.cohort = msgspec.convert(reach, Cohort)
        self.rollouts.append(rollout)

    def abort_or_finish(self):
        if staged := [each for each in self.rollouts if each.cohort and each.sites]:
            rollout, action = self.random.choice(staged), self.random.choice(["abort", "finish"])
            self.client.steer(rollout.id, action)
            rollout.cohort, rollout.sites = None, set() if action == "abort" else rollout.sites
            self.done[action] += 1

    def roll_back_a_site(self):
        site = self.random.choice(SITES)
        if not (there := [each for each in self.rollouts if site in each.sites]):
            with pytest.raises(RegistryError, match="nothing to roll back"):
                self.client.roll_back(self.name_of(self.versions[0]), labels={"site": [site]})
            return
        version = there[-1].version
        undone = self.client.roll_back(self.name_of(version), labels={"site": [site]}, withdraw=True)
        self.promised = Counter(undone.returns | {None: undone.withdrawn})
        while there and there[-1].version == version:
            rollout = there.pop()
            rollout.undone_at.add(site)
            rollout.sites -= {site}
            self.done["rolled back"] += 1

    def check(self, step):
        found, ran = self.settle(), {each: each.runs for each in self.devices}
        for device in self.devices:
            self.follow(device)
        assert found == [each.runs for each in self.devices], step
        # A rollback also counts devices that are offline, or that return to the version that they run.
        moved = Counter(each.runs for each in self.devices if each.runs != ran[each] and not each.broken)
        assert self.promised is None or moved <= self.promised, step
        self.promised = None

    def check_records(self):
        for rollout in self.rollouts:
            info, records = self.client.rollout_by_id(rollout.id), list(self.client.rollout_devices(rollout.id))
            expected = {each.real.id: (ran, rollout.answers.get(each)) for each, ran in rollout.before.items()}
            answered = {each.id: each.state for each in records if each.state in ("applied", "failed")}
            assert {each.id: (each.previous_version, answered.get(each.id)) for each in records} == expected
            assert all(bool(each.error) == (each.state == "failed") for each in records)
            answers = Counter(rollout.answers.values())
            assert (info.answers.applied, info.answers.failed) == (answers["applied"], answers["failed"])
            assert info.answers.total == len(records) or rollout.cohort
            assert (info.state in ("aborted", "rolled_back")) == (not rollout.sites)
            if not rollout.sites and all(each.real.online for each in self.devices):
                assert (info.devices.applied + info.devices.other, info.devices.total) == (len(records), len(records))


class ModelOfModels(Model):
    """The versions are models, and a device with none runs its own file. It must have the schema at every step."""

    stack, versions = "language model", ("llama", "lfm2", "mamba")

    def publish(self, folder):
        self.rig.deploy("t", ticket())
        for name, path in tiny_models(folder).items():
            add_model(self.rig, name, path)

    def name_of(self, version):
        return version

    def settle(self):
        deliver(self.rig, {each.real: each.broken for each in self.devices})
        assert all(each.real.versions == {"t": "1.0.0"} for each in self.devices)
        return [running(each.real) for each in self.devices]

    def pin_or_unpin(self):
        """A model cannot be pinned."""


def run(location, folder, model_file, seed, steps, kind=Model):
    async def no_gates():
        pass

    def position(name, version, device, position=cohorts.position):
        """Ids come from random keys, so the order of enrolment stands in for them."""
        return position(name, version, str(list(rig.devices).index(device)))

    with shared_rig(location, folder) as rig, mock.patch.object(cohorts, "position", position):
        rig.gateway.controller.tick = no_gates
        rig.add_vocabulary(model_file)
        model = kind(rig, model_file, random.Random(seed))
        model.publish(folder)
        for _ in range(4):
            model.enrol()
        model.check("the start")
        moves = [model.roll_out] * 4 + [model.roll_back_a_site] * 3 + [model.relabel, model.connect_or_disconnect] * 2
        moves += [model.abort_or_finish] * 2 + [model.pin_or_unpin, model.enrol]
        for step in range(steps):
            (move := model.random.choice(moves))()
            model.check(f"step {step}: {move.__name__}")
            if step % 20 == 19:
                model.check_records()
        for device in model.devices:
            device.real.online = True
            device.real.core.connected()
        model.check("the end")
        model.check_records()
        return model.done


def test_devices_and_counts_agree_with_the_model(tmp_path, small_gguf):
    assert run(tmp_path / "registry.db", tmp_path, small_gguf, seed=1, steps=12)["rolled back"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3])
def test_long_histories_agree_with_the_model_on_postgresql(postgres, tmp_path, small_gguf, seed):
    done = run(postgres.empty_database(), tmp_path, small_gguf, seed, steps=60)
    assert done["rolled back"] and done["withdrawn"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [4])
def test_rollouts_of_language_models_follow_the_same_rules(postgres, tmp_path, small_gguf, monkeypatch, seed):
    monkeypatch.setenv("MASKWIRE_MODEL_STORAGE", str(tmp_path / "storage"))
    done = run(postgres.empty_database(), tmp_path, small_gguf, seed, steps=50, kind=ModelOfModels)
    assert done["rolled back"] and done["withdrawn"]
