"""Decides which language model a device should prepare, and which part of a desired state is for which. It has no I/O.

    downloading --> checking --> waiting --> swapped in, with its pack and artifacts, by one new manifest
        the bytes     a trial      for the files that were
        and hash      load         compiled for it

The running model keeps its schemas up to date all the while. After an error, the same stage is tried again.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from msgspec.structs import replace

from device_agent.store.records import DeviceIdentity, InstalledArtifact, Manifest, ManifestEntry, ModelFile
from maskwire.protocol.definitions import LANGUAGE, one_line
from maskwire.protocol.messages import DesiredModel, DesiredState, ModelSwitch, Problem

DOWNLOADING, CHECKING, WAITING = "downloading", "checking", "waiting"


@dataclass(eq=False)
class ModelJob:
    """The preparation of one model, or of the device's own if `model` is None. One that `has_run` needs no trial."""

    model: DesiredModel | None
    has_run: bool
    stage: str = DOWNLOADING
    received: int = 0
    error: Problem | None = None

    @property
    def title(self) -> str:
        return f"the model {self.model.name}" if self.model else "the device's own model"


@dataclass(frozen=True)
class PendingSwitch:
    """A job, with the model's path, and the `files` that the desired state number `sequence` gives for it."""

    job: ModelJob
    path: str | None
    files: ModelSwitch
    sequence: int

    @property
    def is_ready(self) -> bool:
        return self.job.stage == WAITING

    def lacking(self, before: Manifest, offered: Collection[str]) -> Problem | None:
        """Says what the device would lose by the swap. A schema that is not `offered` can stay only with its tokens."""
        lost = [] if before.vocabulary == self.files.vocabulary else sorted(before.schemas.keys() - offered)
        if self.files.pack and not lost:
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
            model=self.path,
            models=_with_language(before.models, model),
        )
        if model and running and running.sha256 == model.sha256:
            return after  # only its name is new
        kept = _with_language(before.kept_models, running)
        return replace(after, kept_models=kept, kept_blobs=tuple(before.blobs_in_use()))


def next_job(state: DesiredState | None, own: DeviceIdentity, manifest: Manifest) -> ModelJob | None:
    """Returns the job that `state` asks for, or None if the device should go on with the model that it runs."""
    if state is None or LANGUAGE not in state.models:
        return None
    desired, running = state.models[LANGUAGE], manifest.models.get(LANGUAGE)
    if desired and own.model_file and (desired.sha256, desired.vocabulary) == (own.model_file.sha256, own.vocabulary):
        desired = running if running == desired else None
    if desired == running:
        return None
    ran = {each.sha256 for each in (running, manifest.kept_models.get(LANGUAGE)) if each}
    return ModelJob(desired, desired is None or desired.sha256 in ran)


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


def _with_language(models: Mapping[str, DesiredModel], model: DesiredModel | None) -> dict[str, DesiredModel]:
    return {role: each for role, each in {**models, LANGUAGE: model}.items() if each}
