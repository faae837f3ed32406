"""Decides what a device must do next to reach its desired state. It does no I/O: the caller runs each step.

A desired state names files: the vocabulary pack, each schema's active and shadow artifacts, the other files of each
active version (examples, adapter), and attachments. Each file moves through these states on its own, so one failure
does not block the others:

    not held --ObtainStep, by each transfer in turn--> held --InstallStep--> in the manifest
        ^  all transfers failed: wait, try again         |  failed its checks: wait, try again
        +--------------- found damaged ------------------+

There are two exceptions. A version is installed together with its other files, so it waits until all are held. And
artifacts work only with their own pack, so after a change of model all are installed with it, in one new manifest.
For a model from the registry, those are the SWITCH files. They are fetched last, once that model has passed its checks.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from msgspec.structs import replace

from device_agent.store.records import DeviceIdentity, InstalledArtifact, Manifest, ManifestEntry
from device_agent.sync.models.choice import PendingSwitch
from maskwire.protocol.definitions import MAX_BLOB_BYTES, MAX_SCHEMAS, one_line
from maskwire.protocol.messages import BSDIFF4, ZLIB, Blob, DesiredFile, DesiredState, Problem, Release, Transfer
from maskwire.protocol.version_ranges import effective_range, range_accepts
from maskwire.system.backoff import backoff_seconds

FIRST_RETRY_SECONDS = 2.0
MAX_RETRY_SECONDS = 600.0


class FileRole(Enum):
    """What a file is used for."""

    PACK = auto()
    ACTIVE = auto()
    VERSION_FILE = auto()
    SHADOW = auto()
    ATTACHMENT = auto()
    SWITCH = auto()


class WantedFile(NamedTuple):
    """A file that the desired state names. `name` is the schema's or the attachment's; `kind` is a version file's."""

    role: FileRole
    file: DesiredFile
    name: str = ""
    release: Release | None = None
    kind: str = ""

    @property
    def slot(self) -> tuple[FileRole, str, str]:
        return self.role, self.name, self.kind

    @property
    def title(self) -> str:
        title = f"{self.name} {self.release.version}" if self.release else self.name or "the vocabulary pack"
        return f"the {self.kind.partition('_')[0]} of {title}" if self.kind else title


class ObtainStep(NamedTuple):
    """Get a file by one transfer."""

    want: WantedFile
    transfer: Transfer


class InstallStep(NamedTuple):
    """Verify the stored files, and then save `manifest`."""

    want: WantedFile
    manifest: Manifest


@dataclass
class _RetryState:
    problem: Problem | None = None
    retry_at: float = 0.0
    failures: int = 0
    failed_transfers: set[Transfer] = field(default_factory=set)


class UpdatePlanner:
    """Chooses the next step, and records how each step went."""

    def __init__(self, manifest: Manifest, identity: DeviceIdentity) -> None:
        """`held` has the sizes of the stored files that are known to be intact. The caller adds those it finds."""
        self.manifest = manifest
        self.held: dict[str, int] = {}
        # While the old model works, a change of model waits until it would cost the device no schema.
        self.old_model_works = True
        self.set_target(None, identity)

    def set_target(self, state: DesiredState | None, identity: DeviceIdentity) -> None:
        self._identity = identity
        self._state = state = state if state and state.vocabulary == identity.vocabulary else None
        self._wanted = [WantedFile(FileRole.PACK, state.pack)] if state and state.pack else []
        self._declined: list[Problem] = []
        self._retries: dict[tuple[FileRole, str, str], _RetryState] = {}
        self._arrivals: dict[str, tuple[str, int]] = {}
        self._switch: PendingSwitch | None = None
        if state is None:
            return
        free = MAX_SCHEMAS - len(self.manifest.schemas)
        for name, assignment in state.schemas.items():
            entry = self.manifest.schemas.get(name)
            if accepted := self._range_against(name, assignment.active.version, state):
                detail = f"{name} {assignment.active.version} is outside {accepted}, which this device accepts"
                self._declined.append(Problem("out_of_range", detail, name))
                continue
            if entry is None and (free := free - 1) < 0:
                detail = f"{name} is not installed, because a device holds at most {MAX_SCHEMAS} schemas"
                self._declined.append(Problem("too_many_schemas", detail, name))
                continue
            self._wanted.append(WantedFile(FileRole.ACTIVE, assignment.active.artifact, name, assignment.active))
            for kind, file in assignment.active.files.items():
                self._wanted.append(WantedFile(FileRole.VERSION_FILE, file, name, assignment.active, kind))
            if assignment.shadow:
                self._wanted.append(WantedFile(FileRole.SHADOW, assignment.shadow.artifact, name, assignment.shadow))
        self._wanted += [WantedFile(FileRole.ATTACHMENT, file, name) for name, file in state.attachments.items()]

    def set_switch(self, switch: PendingSwitch, state: DesiredState) -> None:
        """Adds the files for the next model to the target that was just set."""
        self._switch = switch
        if switch.files.pack:
            self._wanted.append(WantedFile(FileRole.SWITCH, switch.files.pack))
        for name, assignment in switch.files.schemas.items():
            release = assignment.active
            if not self._range_against(name, release.version, state):
                files = {"": release.artifact, **release.files}
                self._wanted += [WantedFile(FileRole.SWITCH, file, name, release, kind) for kind, file in files.items()]

    def switch_problem(self) -> Problem | None:
        """Returns what keeps a model that is ready from being swapped in."""
        if self._switch is None or not self._switch.is_ready:
            return None
        failures = (retry.problem for slot, retry in self._retries.items() if slot[0] is FileRole.SWITCH)
        return self._switch.lacking(self.manifest, self._switch_wants()) or next(filter(None, failures), None)

    @property
    def is_changing_model(self) -> bool:
        return self.manifest.vocabulary not in (None, self._identity.vocabulary)

    def without_withdrawn(self) -> Manifest | None:
        """Returns the manifest without the withdrawn schemas that nothing replaces, or None if it has none of them."""
        state, schemas = self._state, self.manifest.schemas
        if state is None or not (gone := (set(state.withdrawn) - state.schemas.keys()) & schemas.keys()):
            return None
        kept = {name: entry for name, entry in schemas.items() if name not in gone}
        return replace(self.manifest, schemas=kept, sequence=state.sequence)

    def missing(self) -> list[Blob]:
        return [want.file.blob for want in self._wanted if want.file.blob.sha256 not in self.held]

    def next_step(self, now: float) -> ObtainStep | InstallStep | None:
        """Returns the next step. Steps that need no network come first, so a long download delays nothing."""
        download = None
        for want in self._wanted:
            retry = self._retries.get(want.slot)
            is_early = want.role is FileRole.SWITCH and not (self._switch and self._switch.is_ready)
            if is_early or (retry and now < retry.retry_at):
                continue
            if want.file.blob.sha256 in self.held:
                if (manifest := self._manifest_with(want)) is not None:
                    under = self._state or self._switch
                    assert under is not None
                    return InstallStep(want, replace(manifest, sequence=under.sequence))
            elif (transfer := self._next_transfer(want)) is None:
                self.failed(want, "no_transfer", "this device can use none of the offered forms of the file", now)
            elif transfer.inline is not None:
                return ObtainStep(want, transfer)
            else:
                download = download or ObtainStep(want, transfer)
        return download

    def next_retry(self, now: float) -> float:
        return min((each.retry_at for each in self._retries.values() if each.retry_at > now), default=float("inf"))

    def obtained(self, step: ObtainStep) -> None:
        blob = step.want.file.blob
        self.held[blob.sha256] = blob.size
        way = "patch" if step.transfer.encoding == BSDIFF4 else "whole"
        self._arrivals[blob.sha256] = (way, step.transfer.blob.size)
        self._retries.pop(step.want.slot, None)

    def transfer_failed(self, step: ObtainStep, code: str, reason: str, now: float) -> None:
        self._retries.setdefault(step.want.slot, _RetryState()).failed_transfers.add(step.transfer)
        if self._next_transfer(step.want) is None:
            self.failed(step.want, code, reason, now)

    def installed(self, step: InstallStep) -> None:
        self.manifest = step.manifest
        for file in step.want.release.all_files() if step.want.release else [step.want.file]:
            self._arrivals.pop(file.blob.sha256, None)
        self._retries.pop(step.want.slot, None)
        if step.want.role is FileRole.PACK:
            for want in self._wanted:
                if want.file.blob.sha256 in self.held:
                    self._retries.pop(want.slot, None)

    def failed(self, want: WantedFile, code: str, reason: str, now: float) -> None:
        failures = self._retries.get(want.slot, _RetryState()).failures
        delay = backoff_seconds(FIRST_RETRY_SECONDS, MAX_RETRY_SECONDS, failures)
        if want.role is FileRole.ATTACHMENT:
            problem = Problem("attachment", one_line(f"{want.title}: {reason}"))
        else:
            problem = Problem(code, one_line(f"{want.title}: {reason}"), want.name or None)
        self._retries[want.slot] = _RetryState(problem, now + delay, failures + 1)

    def mark_lost(self, sha256: str) -> None:
        self.held.pop(sha256, None)

    def evict(self, keep: str | None = None) -> bool:
        """Drops the oldest file that is kept only for a rollback. Returns False if there is none."""
        needed = {
            keep,
            *(blob.sha256 for blob in (*self.manifest.blobs_in_use(), *(w.file.blob for w in self._wanted))),
        }
        kept = [(-1, blob) for blob in self.manifest.kept_blobs]
        for entry in self.manifest.schemas.values():
            kept += [(age, blob) for age, old in enumerate(entry.previous) for blob in old.blobs()]
        spare = [(age, blob.sha256) for age, blob in kept if blob.sha256 in self.held and blob.sha256 not in needed]
        if spare:
            self.mark_lost(max(spare)[1])
        return bool(spare)

    def problems(self) -> tuple[Problem, ...]:
        """Returns at most one problem for each schema, and one of each kind for the device."""
        active = [(name, blob) for name, entry in self.manifest.schemas.items() for blob in entry.active.blobs()]
        in_use = [(None, self.manifest.pack), *active]
        retries = [retry for slot, retry in self._retries.items() if slot[0] is not FileRole.SWITCH]
        found = [*self._declined, *(retry.problem for retry in retries if retry.problem)]
        found += [
            Problem("damaged", f"the stored copy of {name or 'the vocabulary pack'} is damaged", name)
            for name, blob in in_use
            if blob and blob.sha256 not in self.held
        ]
        if self.is_changing_model:
            waiting = ", ".join(sorted(self.manifest.schemas.keys() - self._ready().keys())) or "the vocabulary pack"
            found.append(Problem("changing_model", one_line(f"the change of model is waiting for {waiting}")))
        return tuple({problem.schema or (problem.code,): problem for problem in found}.values())

    def prune(self) -> tuple[set[str], set[str]]:
        """Forgets the files that nothing needs. Returns the files and the partial downloads to keep."""
        files = {blob.sha256 for blob in (*self.manifest.blobs_in_use(), *(want.file.blob for want in self._wanted))}
        files.update(blob.sha256 for blob in self.manifest.all_blobs() if blob.sha256 in self.held)
        self.held = {sha256: size for sha256, size in self.held.items() if sha256 in files}
        missing = [want for want in self._wanted if want.file.blob.sha256 not in self.held]
        return files, {transfer.blob.sha256 for want in missing for transfer in want.file.transfers}

    def _range_against(self, name: str, version: str, state: DesiredState) -> str | None:
        """Returns the device's range for the schema, if that range excludes `version`."""
        entry = self.manifest.schemas.get(name)
        # A withdrawn version does not bind the device to its major, and the device may return to one that it ran.
        running = entry.active.version if entry and name not in state.withdrawn else None
        ran = [each.version for each in (entry.active, *entry.previous)] if entry and not running else []
        accepted = effective_range(self._identity.accepts.get(name), running)
        return None if version in ran or range_accepts(accepted, version) else accepted

    def _next_transfer(self, want: WantedFile) -> Transfer | None:
        failed = self._retries[want.slot].failed_transfers if want.slot in self._retries else ()
        return next((t for t in want.file.transfers if t.encoding in (ZLIB, BSDIFF4) and t not in failed), None)

    def _ready(self) -> dict[str, WantedFile]:
        return {w.name: w for w in self._wanted if w.role is FileRole.ACTIVE and self._is_complete(w)}

    def _is_complete(self, want: WantedFile) -> bool:
        return want.release is not None and all(file.blob.sha256 in self.held for file in want.release.all_files())

    def _manifest_with(self, want: WantedFile) -> Manifest | None:
        """Returns the manifest with `want` added, or None if it is already there or must wait for another file."""
        manifest, blob = self.manifest, want.file.blob
        if want.role is FileRole.PACK:
            return self._manifest_with_pack(blob)
        if want.role is FileRole.SWITCH:
            return None if want.name else self._manifest_after_switch()
        if manifest.pack is None or manifest.pack.sha256 not in self.held or self.is_changing_model:
            return None
        if want.role is FileRole.ATTACHMENT:
            if manifest.attachments.get(want.name) == blob:
                return None
            return replace(manifest, attachments={**manifest.attachments, want.name: blob})
        if want.role is FileRole.VERSION_FILE or not self._is_complete(want):
            return None
        before = manifest.schemas.get(want.name)
        entry = self._entry(want, before)
        if entry is None or entry is before:
            return None
        return replace(manifest, schemas={**manifest.schemas, want.name: entry})

    def _switch_wants(self) -> dict[str, WantedFile]:
        return {w.name: w for w in self._wanted if w.role is FileRole.SWITCH and w.name and not w.kind}

    def _manifest_after_switch(self) -> Manifest | None:
        """Returns the manifest of the next model, or None until that would cost the device no schema."""
        assert self._switch is not None
        if self._switch.awaits_projector(self.manifest):
            return None
        wants = {name: want for name, want in self._switch_wants().items() if name in self.manifest.schemas}
        if self._switch.lacking(self.manifest, wants) or not all(map(self._is_complete, wants.values())):
            return None
        return self._switch.manifest_after(self.manifest, {name: self._fresh(want) for name, want in wants.items()})

    def _fresh(self, want: WantedFile) -> InstalledArtifact:
        assert want.release is not None
        arrivals = [found for file in want.release.all_files() if (found := self._arrivals.get(file.blob.sha256))]
        arrival = arrivals[0][0] if arrivals else "held"
        transferred = min(sum(size for _, size in arrivals), MAX_BLOB_BYTES)
        release, files = want.release, {kind: file.blob for kind, file in want.release.files.items()}
        return InstalledArtifact(release.version, want.file.blob, arrival, transferred, release.settings, files)

    def _entry(self, want: WantedFile, entry: ManifestEntry | None) -> ManifestEntry | None:
        assert self._state is not None
        fresh = self._fresh(want)
        if want.role is FileRole.SHADOW:
            return entry if entry is None or _same(entry.shadow, fresh) else replace(entry, shadow=fresh)
        if entry is None:
            return ManifestEntry(fresh)
        if not _same(entry.active, fresh):
            return entry.replaced_by(fresh)
        if entry.shadow and self._state.schemas[want.name].shadow is None:
            return replace(entry, shadow=None)
        return entry

    def _manifest_with_pack(self, pack: Blob) -> Manifest | None:
        assert self._state is not None
        before, moving = self.manifest, self.is_changing_model
        offered = {} if moving else self._state.attachments
        attachments = {name: blob for name, blob in before.attachments.items() if name in offered}
        vocabulary, model = self._identity.vocabulary, self._identity.model
        after = replace(before, pack=pack, attachments=attachments, vocabulary=vocabulary, model=model)
        if before.pack in (None, pack):
            return None if after == before else after

        ready = self._ready()
        late = before.schemas.keys() - ready.keys()
        needed = [want for want in self._wanted if want.role in (FileRole.ACTIVE, FileRole.VERSION_FILE)]
        failing = {want.name for want in needed if self._retries.get(want.slot, _RetryState()).problem}
        coming = {want.name for want in needed} - failing
        if late & coming or (late and moving and self.old_model_works):
            return None
        schemas = {} if moving else dict(before.schemas)
        for name in before.schemas.keys() & ready.keys():
            entry = self._entry(ready[name], schemas.get(name))
            assert entry is not None
            schemas[name] = replace(entry, shadow=None)
        return replace(after, schemas=dict(sorted(schemas.items())))


def _same(installed: InstalledArtifact | None, fresh: InstalledArtifact) -> bool:
    return installed is not None and replace(installed, arrival=fresh.arrival, transferred=fresh.transferred) == fresh
