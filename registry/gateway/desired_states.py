"""Turns a device's target into its next desired state. The caller holds the device's row, and sends after commit."""

from collections.abc import Mapping, Sequence

import msgspec
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol import multipart
from maskwire.protocol.definitions import MAX_INLINE_TOTAL_BYTES, MAX_SENT_BYTES, MEDIA_ROLES, sha256_hex
from maskwire.protocol.messages import (
    AppliedModel,
    Assignment,
    Blob,
    DesiredFile,
    DesiredState,
    FactoryState,
    Formats,
    ModelProgress,
    ModelSwitch,
    OwnModel,
    Problem,
    ProtocolError,
    Release,
)
from maskwire.protocol.signing import Envelope
from maskwire.resources.access import TEAM_LABEL
from registry.auth.teams import prefix_of
from registry.db.tables.base import now
from registry.db.tables.models import role_of, subject_of
from registry.fleet.batches import DeviceRow
from registry.fleet.devices import current_state
from registry.fleet.records import DeploymentRow
from registry.gateway import paging
from registry.gateway.model_switches import SwitchPlanner
from registry.gateway.transfers import TransferPlanner, limit_inline
from registry.pki.signing_requests import StarterSigningRequest
from registry.planning import targets
from registry.planning.recalls import load_recalls
from registry.planning.targets import ChosenRelease, DeviceFacts, DeviceTarget, Recall, RolloutCatalog, milliseconds


class _AppliedSchema(msgspec.Struct):
    version: str
    sha256: str
    shadow: str | None = None
    files: dict[str, str] = {}


class _PlanningInput(msgspec.Struct):
    """The fields of a stored report or enrolment request that planning reads. Decoding all of them is slower."""

    formats: Formats
    accepts: dict[str, str] = {}
    schemas: dict[str, _AppliedSchema] = {}
    held: set[str] = set()
    problems: tuple[Problem, ...] = ()
    models: dict[str, AppliedModel] = {}
    own_model: OwnModel | None = None
    model_progress: dict[str, ModelProgress] = {}

    @property
    def has_problems(self) -> bool:
        return bool(self.problems) or any(each.error for each in self.model_progress.values())

    @property
    def takes_pages(self) -> bool:
        """Whether to send pages. A change of model swaps every schema at once, so it needs one complete state."""
        return not self.formats.parts and all(problem.code != "changing_model" for problem in self.problems)

    def is_applied(self, name: str, choice: ChosenRelease) -> bool:
        shadow = choice.shadow.artifact.sha256 if choice.shadow else None
        files = {kind: blob.sha256 for kind, blob in choice.files.items()}
        wanted = _AppliedSchema(choice.version, choice.artifact.sha256, shadow, files)
        return self.schemas.get(name) == wanted and self.held >= {wanted.sha256, shadow or wanted.sha256}


async def plan(
    session: AsyncSession,
    devices: Sequence[DeviceRow],
    catalog: RolloutCatalog,
    heartbeat_seconds: int,
    *,
    by_file: bool = False,
) -> list[DeviceRow]:
    """Updates the devices' desired states, and returns those that changed."""
    recalled = {each.number: (each.labels, names) for each in devices if (names := _recalled(each, catalog))}
    recalls = await load_recalls(session, catalog, recalled)
    planners = targets.TargetCache(catalog), TransferPlanner(session), SwitchPlanner(session, catalog)
    return [
        each
        for each in devices
        if await _plan_one(each, catalog, recalls.get(each.number, {}), *planners, heartbeat_seconds, by_file=by_file)
    ]


def _recalled(device: DeviceRow, catalog: RolloutCatalog) -> dict[str, tuple[str | None, bool, bool]]:
    own = (None, device.labels.get(TEAM_LABEL))
    return {
        name: (row.version, row.withdrawn, row.withdrawn and not row.desired_version and prefix_of(name) not in own)
        for name, row in device.deployments.items()
        if row.withdrawn
        or any(each and catalog.takes_back(each, device.labels) for each in {row.rollout_id, row.loaded_rollout_id})
    }


async def _plan_one(
    device: DeviceRow,
    catalog: RolloutCatalog,
    recalls: Mapping[str, Recall],
    known: targets.TargetCache,
    planner: TransferPlanner,
    switches: SwitchPlanner,
    heartbeat_seconds: int,
    *,
    by_file: bool,
) -> bool:
    """Updates the device's desired state, and returns whether it changed. It does not while a patch is being made."""
    reported = _planning_input(device)
    running = {name: applied.version for name, applied in reported.schemas.items()}
    running |= {subject_of(role): applied.name for role, applied in reported.models.items()}
    facts = DeviceFacts(
        device.vocabulary,
        reported.formats,
        reported.accepts,
        running,
        device.ahead_since,
        device.labels,
        device.revoked_at is not None,
        device.id,
        device.deployments.keys(),
        device.copied,
        recalls,
        reported.own_model,
    )
    if device.ahead_since is not None and not targets.schemas_kept_after_restore(facts, catalog):
        device.ahead_since = None
    whole = known.target_of(facts)
    target = whole = await switches.add_switch(whole, facts, reported.models)
    if reported.takes_pages and not by_file:
        target = paging.next_page(whole, reported.is_applied)

    device.has_problems = reported.has_problems or bool(target.lacking)
    page = [] if target is whole else [list(target.schemas)]
    digest = sha256_hex(msgspec.json.encode([whole, heartbeat_seconds, *page]))
    if digest == device.target_digest:
        device.planned_revision = catalog.revision
        return False
    files = await _files(target, reported.held, reported.schemas, planner)
    if files is None:
        sent = current_state(device)
        device.planned_revision, device.has_problems = 0, reported.has_problems or bool(sent and sent.lacking)
        return False

    device.sequence += 1
    state = DesiredState(
        device=device.id,
        sequence=device.sequence,
        vocabulary=device.vocabulary,
        pack=files[target.pack] if target.pack else None,
        schemas=_assignments(target, files),
        lacking=target.lacking,
        heartbeat_seconds=heartbeat_seconds,
        report_counter=device.counter,
        issued=milliseconds(now()),
        attachments={name: files[blob] for name, blob in target.attachments.items()},
        # An agent that needs pages also ignores withdrawals, which would only take room.
        withdrawn=target.withdrawn if reported.formats.parts else (),
        models={str(role_of(name)): choice.model if choice else None for name, choice in target.models.items()},
        switch=_switch(*target.switch, files) if target.switch else None,
    )
    device.state, device.target_digest, device.planned_revision = msgspec.json.encode(state), digest, catalog.revision
    _record_target(device, whole)
    return True


def messages_for(device: DeviceRow, state: Envelope) -> list[bytes]:
    """Returns the MQTT messages that carry a device's signed state."""
    whole = state.encode()
    if len(whole) <= MAX_SENT_BYTES or (reported := _planning_input(device)).formats.parts:
        return multipart.split(whole)
    # A state that was not planned as a page, such as one for offline sync, is replaced by pages at the next report.
    return [] if reported.takes_pages and len(state.payload) > paging.MAX_PAGE_BYTES else [whole]


def _planning_input(device: DeviceRow) -> _PlanningInput:
    return msgspec.json.decode(device.report or device.enrolment, type=_PlanningInput)


async def plan_starter(
    request: StarterSigningRequest, catalog: RolloutCatalog, planner: TransferPlanner
) -> FactoryState:
    """Returns what a new device would be sent, for a factory image. Refuses the request if that is nothing."""
    # An image starts on its own language model, so it gets that one's projector.
    roles = tuple(role for role in request.formats.models if role in MEDIA_ROLES)
    formats = msgspec.structs.replace(request.formats, models=roles)
    facts = DeviceFacts(request.vocabulary, formats, request.accepts, {}, labels=request.labels)
    target = targets.desired_target(facts, catalog)
    if target.pack is None:
        raise ProtocolError(target.lacking[0].code, target.lacking[0].detail)
    files = await _files(target, set(), {}, planner)
    assert files is not None
    attachments = {name: files[blob] for name, blob in target.attachments.items()}
    schemas = _assignments(target, files)
    models = {str(role_of(name)): choice.model for name, choice in target.models.items() if choice and choice.model}
    return FactoryState(request.vocabulary, files[target.pack], schemas, target.lacking, attachments, models)


def _switch(vocabulary: str, target: DeviceTarget, files: dict[Blob, DesiredFile]) -> ModelSwitch:
    attachments = {name: files[blob] for name, blob in target.attachments.items()}
    pack = files[target.pack] if target.pack else None
    return ModelSwitch(vocabulary, pack, _assignments(target, files), target.lacking, attachments)


def _assignments(target: DeviceTarget, files: dict[Blob, DesiredFile]) -> dict[str, Assignment]:
    def release(choice: ChosenRelease) -> Release:
        others = {kind: files[blob] for kind, blob in choice.files.items()}
        return Release(choice.version, choice.build, files[choice.artifact], choice.settings, others)

    return {
        name: Assignment(release(choice), release(choice.shadow) if choice.shadow else None)
        for name, choice in target.schemas.items()
    }


async def _files(
    target: DeviceTarget, held: set[str], applied: dict[str, _AppliedSchema], planner: TransferPlanner
) -> dict[Blob, DesiredFile] | None:
    bases: dict[Blob, str | None] = {}
    for name, choice in target.schemas.items():
        base = applied[name].sha256 if name in applied else None
        for each in filter(None, (choice, choice.shadow)):
            bases[each.artifact] = base if base in held and each.artifact.sha256 not in held else None
        for kind, blob in choice.files.items():
            base = applied[name].files.get(kind) if name in applied else None
            bases[blob] = base if base in held and blob.sha256 not in held else None
    bases |= dict.fromkeys(filter(None, (target.pack, *target.attachments.values())))
    if target.switch:
        bases |= {blob: None for blob in _blobs(target.switch[1]) if blob not in bases}

    # Every file is looked up before giving up, so that all the missing patches are requested at once.
    found = [await planner.file(blob, base) for blob, base in bases.items()]
    files, room = {}, MAX_INLINE_TOTAL_BYTES
    for file in found:
        if file is None:
            return None
        # A held file keeps its transfer, in case the device finds it damaged, but takes no room in the message.
        if file.blob.sha256 in held:
            files[file.blob], _ = limit_inline(file, 0)
        else:
            files[file.blob], room = limit_inline(file, room)
    return files


def _blobs(target: DeviceTarget) -> list[Blob]:
    releases = [each for choice in target.schemas.values() for each in (choice, choice.shadow) if each]
    of_releases = (blob for each in releases for blob in (each.artifact, *each.files.values()))
    return [*of_releases, *filter(None, [target.pack]), *target.attachments.values()]


def _record_target(device: DeviceRow, target: DeviceTarget) -> None:
    chosen = target.schemas | {name: choice for name, choice in target.models.items() if choice}
    withdrawn = {*target.withdrawn, *(target.models.keys() - chosen.keys())}
    for name in chosen.keys() - device.deployments.keys():
        device.deployments[name] = DeploymentRow()
    for name, row in device.deployments.items():
        choice = chosen.get(name)
        wanted = (choice.version, choice.artifact.sha256) if choice else (None, None)
        shadow = choice.shadow.artifact.sha256 if choice and choice.shadow else None
        if choice or name in withdrawn:
            row.rollout_id, row.withdrawn = (
                choice.rollout if choice and choice.rollout else None,
                name in withdrawn,
            )
        candidate = choice.shadow if choice else None
        row.shadow_rollout_id, row.desired_shadow_version = (
            (candidate.rollout, candidate.version) if candidate else (None, None)
        )
        if wanted != (row.desired_version, row.desired_sha256) or shadow != row.desired_shadow:
            (row.desired_version, row.desired_sha256), row.desired_shadow = wanted, shadow
            row.failed = False
        row.note_if_loaded()
