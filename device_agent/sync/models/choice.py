"""Decides which models a device should prepare, and which part of a desired state is for which. It has no I/O.

    downloading --> checking --> waiting --> swapped in, with its pack and artifacts, by one new manifest
        the bytes     a trial      for the files that were
        and hash      load         compiled for it

The running model keeps its schemas up to date all the while. After an error, the same stage is tried again.

Each role has its own job, and a media model is swapped in alone as soon as it is ready. But no manifest has a projector
beside a language model of another base. So the projector for the next language model is swapped in with that model, and
the old projector leaves with the old model.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from device_agent.store.records import DeviceIdentity, InstalledArtifact, Manifest, ManifestEntry, ModelFile
from maskwire.protocol.definitions import LANGUAGE, PROJECTOR, one_line, role_title
from maskwire.protocol.messages import DesiredModel, DesiredState, ModelSwitch, Problem

DOWNLOADING, CHECKING, WAITING = "downloading", "checking", "waiting"


@dataclass(eq=False)
class ModelJob:
    """The preparation of one model. One that `has_run` needs no trial.

    If `model` is None, the device returns to its own language model, or gives up a media model. A projector has the
    path of its language model in `beside`, if the device has that model or prepares it in the job that it `follows`.
    """

    model: DesiredModel | None
    has_run: bool
    role: str = LANGUAGE
    beside: str | None = None
    follows: "ModelJob | None" = None
    stage: str = DOWNLOADING
    received: int = 0
    error: Problem | None = None

    @property
    def title(self) -> str:
        if self.model:
            return f"the {role_title(self.role)} {self.model.name}"
        return "the device's own model" if self.role == LANGUAGE else f"the removal of the {role_title(self.role)}"

    @property
    def can_start(self) -> bool:
        return self.follows is None or self.follows.stage == WAITING

    def or_started(self, started: "ModelJob | None") -> "ModelJob":
        """Returns the job that has `started` if it does the same work, and otherwise this one."""
        is_same = started and (started.model, started.beside, started.follows) == (
            self.model,
            self.beside,
            self.follows,
        )
        return started if started and is_same else self


@dataclass(frozen=True)
class PendingSwitch:
    """A language model's job, with the `files` that the desired state number `sequence` gives for it.

    `identity` is the device's after the swap. `projector` is the job that follows this one, if any.
    """

    job: ModelJob
    identity: DeviceIdentity
    files: ModelSwitch
    sequence: int
    projector: ModelJob | None = None

    @property
    def is_ready(self) -> bool:
        return self.job.stage == WAITING

    def awaits_projector(self, before: Manifest) -> bool:
        """A device that reads images should not stop. But a projector that fails must not hold up a rollback."""
        job = self.projector
        if job is None or job.stage == WAITING or PROJECTOR not in before.models:
            return False
        return not (job.error and self.job.has_run)

    def lacking(self, before: Manifest, offered: Collection[str]) -> Problem | None:
        """Says what the device would lose by the swap. A schema that is not `offered` can stay only with its tokens."""
        lost = [] if before.vocabulary == self.files.vocabulary else sorted(before.schemas.keys() - offered)
        if self.files.pack and not lost:
            if (job := self.projector) and job.error and self.awaits_projector(before):
                return Problem("lacking", one_line(f"it waits for {job.title}: {job.error.detail}"))
            return None
        what = f"a build of {', '.join(lost)}" if self.files.pack else "the pack"
        reasons = [each.detail for each in self.files.lacking if each.schema in (None, *lost)]
        detail = f"it waits for {what} for vocabulary {self.files.vocabulary[:12]}, which the registry does not offer"
        return Problem("lacking", one_line(": ".join([detail, *reasons[:1]])))

    def manifest_after(self, before: Manifest, fresh: Mapping[str, InstalledArtifact]) -> Manifest:
        """Returns the manifest with the next model and its `fresh` artifacts. What ran until now is kept."""
        assert self.files.pack is not None
        same_tokens, model, running = (
            before.vocabulary == self.files.vocabulary,
            self.job.model,
            before.models.get(LANGUAGE),
        )
        schemas = {name: ManifestEntry(each) for name, each in fresh.items()}
        if same_tokens:
            schemas = before.schemas | {name: before.schemas[name].replaced_by(each) for name, each in fresh.items()}
        after = replace(
            before,
            pack=self.files.pack.blob,
            schemas=dict(sorted(schemas.items())),
            attachments=before.attachments if same_tokens else {},
            vocabulary=self.files.vocabulary,
            model=self.identity.model,
        )
        after = swapped(after, LANGUAGE, model)
        if self.projector and self.projector.stage == WAITING:
            after = swapped(after, PROJECTOR, self.projector.model)
        if (projector := after.models.get(PROJECTOR)) and not is_for(projector, self.identity):
            after = swapped(after, PROJECTOR, None)
        if model and running and running.sha256 == model.sha256:
            return after  # only its name is new
        return replace(after, kept_blobs=tuple(before.blobs_in_use()))


def next_job(role: str, state: DesiredState | None, own: DeviceIdentity, manifest: Manifest) -> ModelJob | None:
    """Returns the job that `state` asks for, or None if the device should go on with what it runs in that role."""
    if state is None or role not in state.models:
        return None
    desired, running = state.models[role], manifest.models.get(role)
    if desired and own.model_file and (desired.sha256, desired.vocabulary) == (own.model_file.sha256, own.vocabulary):
        desired = running if running == desired else None
    if desired == running:
        return None
    ran = {each.sha256 for each in (running, manifest.kept_models.get(role)) if each}
    return ModelJob(desired, desired is None or desired.sha256 in ran, role)


def is_for(projector: DesiredModel, device: DeviceIdentity) -> bool:
    """Returns whether a projector is known to belong to the device's language model."""
    return bool(projector.base and device.model_file and device.model_file.base == projector.base)


def swapped(before: Manifest, role: str, model: DesiredModel | None) -> Manifest:
    """Returns the manifest with another model in a role, or with none. The model that ran is kept for a rollback."""
    running, after = before.models.get(role), replace(before, models=_with(before.models, role, model))
    if model and running and running.sha256 == model.sha256:
        return after
    if role == PROJECTOR and running is None and before.kept_models.get(role) != model:
        return after  # the kept one still goes with the kept language model
    return replace(after, kept_models=_with(before.kept_models, role, running))


def with_model(own: DeviceIdentity, model: DesiredModel, path: str) -> DeviceIdentity:
    """Returns the identity as it is while the device runs a delivered model."""
    file = ModelFile(model.sha256, (), model.base)
    return replace(own, model=path, model_file=file, vocabulary=model.vocabulary or own.vocabulary)


def for_running_model(state: DesiredState, vocabulary: str, *, is_desired: bool) -> DesiredState:
    """Returns the state with the files for the model that runs. After a swap, those are the ones in `switch`."""
    switch = state.switch
    if switch is None or switch.vocabulary != vocabulary or (state.vocabulary == vocabulary and not is_desired):
        return state
    files = {name: getattr(switch, name) for name in ModelSwitch.__struct_fields__}
    return replace(state, **files)


def for_next_model(state: DesiredState, vocabulary: str) -> ModelSwitch:
    """Returns the files for the next model. A registry that has not heard of the last swap gives no `switch`."""
    if state.switch and state.switch.vocabulary == vocabulary:
        return state.switch
    if state.vocabulary == vocabulary:
        return ModelSwitch(vocabulary, state.pack, state.schemas, state.lacking)
    return ModelSwitch(vocabulary)


def _with(models: Mapping[str, DesiredModel], role: str, model: DesiredModel | None) -> dict[str, DesiredModel]:
    return {key: each for key, each in {**models, role: model}.items() if each}
