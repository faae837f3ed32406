"""What a device must do next to reach its desired state. No I/O: the caller does each step, and says how it went.

A desired state is a set of *wants*: the vocabulary pack, and each schema's active artifact and shadow. Each want moves
on its own, so one that fails holds back no other:

    not held --Obtain, by each transfer in turn--> held --Install--> in the manifest
        ^  all transfers failed: wait, try again     |  failed its checks: wait, try again
        +------------- found damaged ----------------+
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from device_agent.records import Entry, Installed, Manifest
from maskwire.messages import BSDIFF4, ZLIB, Blob, DesiredState, File, Problem, Release, Transfer
from maskwire.protocol import MAX_SCHEMAS, PREVIOUS_ARTIFACTS_KEPT, brief
from maskwire.ranges import accepted_range, accepts

FIRST_RETRY_SECONDS = 2.0
MAX_RETRY_SECONDS = 600.0


@dataclass(frozen=True)
class Want:
    """With no `schema` and no `release`, the vocabulary pack."""

    file: File
    schema: str | None = None
    release: Release | None = None
    is_shadow: bool = False

    @property
    def slot(self) -> tuple[str | None, bool]:
        return self.schema, self.is_shadow

    @property
    def title(self) -> str:
        return f"{self.schema} {self.release.version}" if self.release else "the vocabulary pack"


@dataclass(frozen=True)
class Obtain:
    want: Want
    transfer: Transfer


@dataclass(frozen=True)
class Install:
    """Check the held file, then make `manifest` the device's."""

    want: Want
    manifest: Manifest


@dataclass
class _Setback:
    problem: Problem | None = None
    retry_at: float = 0.0
    delay: float = FIRST_RETRY_SECONDS
    spoilt: set[Transfer] = field(default_factory=set)


class Sync:
    def __init__(self, manifest: Manifest, held: set[str], ranges: dict[str, str]) -> None:
        """`held` names the stored files that are known to be whole."""
        self.manifest = manifest
        self.held = held
        self._ranges = ranges
        self._wants: list[Want] = []
        self._declined: list[Problem] = []
        self._setbacks: dict[tuple[str | None, bool], _Setback] = {}
        self._arrivals: dict[str, tuple[str, int]] = {}
        self._unshadowed: set[str] = set()

    def aim(self, state: DesiredState) -> None:
        self._wants = [Want(state.pack)] if state.pack else []
        self._declined, self._setbacks = [], {}
        self._unshadowed = {name for name, assignment in state.schemas.items() if assignment.shadow is None}
        for name, assignment in list(state.schemas.items())[:MAX_SCHEMAS]:
            entry = self.manifest.schemas.get(name)
            accepted = accepted_range(self._ranges.get(name), entry.active.version if entry else None)
            if not accepts(accepted, assignment.active.version):
                detail = f"{name} {assignment.active.version} is outside {accepted}, which this device accepts"
                self._declined.append(Problem("out_of_range", detail, name))
                continue
            self._wants.append(Want(assignment.active.artifact, name, assignment.active))
            if assignment.shadow:
                self._wants.append(Want(assignment.shadow.artifact, name, assignment.shadow, is_shadow=True))

    def next_step(self, now: float) -> Obtain | Install | None:
        """What needs no network comes first, so a long download delays nothing else."""
        download = None
        for want in self._wants:
            setback = self._setbacks.get(want.slot)
            if setback and now < setback.retry_at:
                continue
            if want.file.blob.sha256 in self.held:
                if (manifest := self._with(want)) is not None:
                    return Install(want, manifest)
            elif (transfer := self._next_transfer(want)) is None:
                self.failed(want, "no_transfer", "the desired state offers no transfer that this device can use", now)
            elif transfer.inline is not None:
                return Obtain(want, transfer)
            else:
                download = download or Obtain(want, transfer)
        return download

    def obtained(self, step: Obtain) -> None:
        sha256 = step.want.file.blob.sha256
        self.held.add(sha256)
        self._arrivals[sha256] = ("patch" if step.transfer.encoding == BSDIFF4 else "whole", step.transfer.blob.size)
        self._setbacks.pop(step.want.slot, None)

    def transfer_failed(self, step: Obtain, code: str, reason: str, now: float) -> None:
        self._setbacks.setdefault(step.want.slot, _Setback()).spoilt.add(step.transfer)
        if self._next_transfer(step.want) is None:
            self.failed(step.want, code, reason, now)

    def installed(self, step: Install) -> None:
        self.manifest = step.manifest
        self._arrivals.pop(step.want.file.blob.sha256, None)
        self._setbacks.pop(step.want.slot, None)

    def failed(self, want: Want, code: str, reason: str, now: float) -> None:
        delay = self._setbacks.get(want.slot, _Setback()).delay
        problem = Problem(code, brief(f"{want.title}: {reason}"), want.schema)
        self._setbacks[want.slot] = _Setback(problem, now + delay, min(2 * delay, MAX_RETRY_SECONDS))

    def lost(self, sha256: str) -> None:
        self.held.discard(sha256)

    def problems(self) -> tuple[Problem, ...]:
        """At most one for each schema, and one for the pack."""
        in_use = [(None, self.manifest.pack), *((n, e.active.artifact) for n, e in self.manifest.schemas.items())]
        damaged = [
            Problem("damaged", f"the stored copy of {name or 'the vocabulary pack'} is damaged", name)
            for name, blob in in_use
            if blob and blob.sha256 not in self.held
        ]
        setbacks = [setback.problem for setback in self._setbacks.values() if setback.problem]
        return tuple({problem.schema: problem for problem in (*self._declined, *setbacks, *damaged)}.values())

    def prune(self) -> tuple[set[str], set[str]]:
        """Forgets the files that nothing needs. Returns the files and the partial downloads to keep."""
        files = {blob.sha256 for blob in (*manifest_blobs(self.manifest), *(want.file.blob for want in self._wants))}
        self.held &= files
        missing = [want for want in self._wants if want.file.blob.sha256 not in self.held]
        return files, {transfer.blob.sha256 for want in missing for transfer in want.file.transfers}

    def _next_transfer(self, want: Want) -> Transfer | None:
        spoilt = self._setbacks.get(want.slot, _Setback()).spoilt
        usable = (
            t for t in want.file.transfers if t.encoding == ZLIB or (t.encoding == BSDIFF4 and t.base in self.held)
        )
        return next((transfer for transfer in usable if transfer not in spoilt), None)

    def _with(self, want: Want) -> Manifest | None:
        """The manifest with `want` in it; None if it is there already, or must wait for what it depends on."""
        manifest, blob = self.manifest, want.file.blob
        if want.schema is None or want.release is None:
            return None if manifest.pack == blob else replace(manifest, pack=blob)
        if manifest.pack is None or manifest.pack.sha256 not in self.held:
            return None
        arrival, transferred = self._arrivals.get(blob.sha256, ("held", 0))
        fresh = Installed(want.release.version, blob, arrival, transferred, want.release.settings)
        entry = manifest.schemas.get(want.schema)
        if want.is_shadow:
            if entry is None or _same(entry.shadow, fresh):
                return None
            entry = replace(entry, shadow=fresh)
        elif entry is None:
            entry = Entry(fresh)
        elif not _same(entry.active, fresh):
            previous = [old for old in (entry.active, *entry.previous) if old.artifact != blob]
            entry = Entry(fresh, previous=tuple(previous[:PREVIOUS_ARTIFACTS_KEPT]))
        elif entry.shadow and want.schema in self._unshadowed:
            entry = replace(entry, shadow=None)
        else:
            return None
        return replace(manifest, schemas={**manifest.schemas, want.schema: entry})


def manifest_blobs(manifest: Manifest) -> list[Blob]:
    kept = [each for entry in manifest.schemas.values() for each in (entry.active, entry.shadow, *entry.previous)]
    return [*filter(None, [manifest.pack]), *(each.artifact for each in kept if each)]


def _same(installed: Installed | None, fresh: Installed) -> bool:
    return installed is not None and replace(installed, arrival=fresh.arrival, transferred=fresh.transferred) == fresh
