"""Joins trust and sync to a store. It has no thread, socket or clock of its own, so many can share a process."""

import logging
from collections import Counter
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import msgspec

from device_agent import transfer, trust
from device_agent.records import STORE_FORMAT, Ledger
from device_agent.sync import Install, Obtain, Sync, manifest_blobs
from device_agent.writer import Writer
from maskwire import Grammar, Vocabulary
from maskwire.errors import FormatError, MaskwireError
from maskwire.formats import ARTIFACT_FORMAT, PACK_FORMAT
from maskwire.messages import Applied, Chunk, DesiredState, Formats, Problem, Refused, Report
from maskwire.protocol import DEFAULT_HEARTBEAT_SECONDS, Channel, brief, digest_of
from maskwire.tokenizers.gguf import read_gguf
from maskwire.vocabulary import fingerprint_of

FORMATS = Formats(artifact=(ARTIFACT_FORMAT,), pack=(PACK_FORMAT,))
AUDIT_SECONDS = 2.0
# A flood of repeated or old states is answered no more often than this.
ANSWER_GAP_SECONDS = 1.0
# Counters are reserved in blocks, so that a heartbeat does not wear the flash.
COUNTER_BLOCK = 1000

log = logging.getLogger(__name__)


def model_vocabulary(model: Path) -> str:
    """The fingerprint of the model's own tokenizer."""
    return fingerprint_of(*read_gguf(model))


class Device:
    """Call `connected` and `receive` as things happen, and `advance` after each and about once a second."""

    def __init__(self, store: Writer, model_vocabulary: str, send: Callable[[Channel, bytes], object]) -> None:
        self.identity = store.identity()
        self._store, self._key, self._send = store, store.key(), send
        self._model_vocabulary = model_vocabulary
        self._agent = version("maskwire")

        ledger = self._saved = store.ledger()
        self._anchor, self._refused = ledger.anchor, Counter(ledger.refused)
        self._counter = self._ceiling = ledger.counter_ceiling
        self._accepted = None
        if ledger.state is not None:
            self._accepted = trust.Accepted(msgspec.json.decode(ledger.state, type=DesiredState), ledger.state)

        manifest = store.manifest()
        blobs = manifest_blobs(manifest) + [
            file.blob for file in (self._accepted.state.files() if self._accepted else ())
        ]
        self._sync = Sync(manifest, {blob.sha256 for blob in blobs if store.is_whole(blob)}, self.identity.accepts)
        if self._accepted:
            self._aim(self._accepted.state)
        self.mismatch = self._find_mismatch()
        self._download: transfer.Download | None = None
        self._storage_problem: Problem | None = None
        self._logged: tuple[Problem, ...] = ()
        self._reported: Report | None = None
        self._report_at = self._reported_at = self._audit_at = 0.0

    def connected(self) -> None:
        self._report_at = 0.0
        if self._download:
            self._download.hurry()

    def receive(self, channel: Channel, message: bytes) -> None:
        try:
            if channel is Channel.STATE:
                self._take_state(message)
            elif channel is Channel.CHUNK:
                self._take_chunk(Chunk.decode(message))
        except Refused as refusal:
            self._count(refusal)
            # Only a report tells a restored registry which number to continue from.
            if refusal.code == "stale":
                self._report_soon()

    def advance(self, now: float) -> None:
        if now >= self._audit_at:
            self._audit_at = now + AUDIT_SECONDS
            self._audit()
        # The sequence number is on disk before anything is done under it, or a restart could accept a replay.
        if self._save_ledger() and not self.mismatch:
            self._take_steps(now)
        problems = self._problems()
        for problem in problems:
            if problem not in self._logged and problem is not self.mismatch:
                log.warning("%s", problem.detail)
        self._logged = problems
        if now >= self._report_at or (self._download is None and self._status() != self._reported):
            heartbeat = self._accepted.state.heartbeat_seconds if self._accepted else DEFAULT_HEARTBEAT_SECONDS
            self._reported_at, self._report_at = now, now + heartbeat
            if message := self.report():
                self._send(Channel.REPORT, message)

    def report(self, *, stopping: bool = False) -> bytes | None:
        """The next signed report; None if no counter could be reserved for it."""
        if self._counter >= self._saved.counter_ceiling:
            self._ceiling = self._counter + COUNTER_BLOCK
        self._save_ledger(counts=True)
        self._reported = self._status()
        if self._counter >= self._saved.counter_ceiling:
            return None
        self._counter += 1
        facts = {"counter": self._counter, "refused": dict(self._refused), "stopping": stopping}
        return self._key.sign(msgspec.structs.replace(self._reported, **facts)).encode()

    def _report_soon(self) -> None:
        self._report_at = min(self._report_at, self._reported_at + ANSWER_GAP_SECONDS)

    def _find_mismatch(self) -> Problem | None:
        expected, pack = self.identity.vocabulary, self._sync.manifest.pack
        if pack and pack.sha256 in self._sync.held and expected == self._model_vocabulary:
            expected = Vocabulary.open(self._store.blob_path(pack.sha256)).fingerprint
        if expected == self._model_vocabulary:
            return None
        detail = (
            f"vocabulary mismatch: this device's vocabulary is {expected[:12]}, but the model's tokenizer is "
            f"{self._model_vocabulary[:12]}; put the enrolled model back at {self.identity.model}, or enrol anew"
        )
        return Problem("vocabulary_mismatch", brief(detail))

    def _take_state(self, message: bytes) -> None:
        # An empty message is how an operator clears a retained one.
        if not message or self.mismatch:
            return
        self._anchor, accepted = trust.admit(message, self.identity, self._anchor, self._accepted)
        if accepted is not self._accepted:
            self._accepted = accepted
            self._aim(accepted.state)
        else:
            # The registry repeats itself when it has missed a report.
            self._report_soon()
        if self._download:
            self._download.hurry()

    def _aim(self, state: DesiredState) -> None:
        self._counter = max(self._counter, state.report_counter)
        self._sync.aim(state)
        self._store.sweep(*self._sync.prune())
        for problem in state.lacking:
            log.warning("%s", problem.detail)

    def _take_chunk(self, chunk: Chunk) -> None:
        if self._download and self._download.take(chunk):
            try:
                self._store.append(chunk)
            except OSError as error:
                self._download.trouble = error

    def _take_steps(self, now: float) -> None:
        while (step := self._sync.next_step(now)) is not None:
            try:
                if isinstance(step, Install):
                    self._install(step)
                elif not self._obtain(step, now):
                    return
            except Refused as refusal:
                assert isinstance(step, Obtain)
                self._count(refusal)
                self._sync.transfer_failed(step, refusal.code, refusal.reason, now)
            except MaskwireError as error:
                self._sync.failed(step.want, "unusable", str(error), now)
            except OSError as error:
                self._sync.failed(step.want, "storage", str(error), now)
        self._download = None

    def _obtain(self, step: Obtain, now: float) -> bool:
        """False while chunks are still to come."""
        data, blob = step.transfer.inline, step.transfer.blob
        if data is None:
            if self._download is None or self._download.blob != blob:
                self._download = transfer.Download(blob, self._store.downloaded(blob.sha256))
            download = self._download
            if not download.is_complete and download.trouble is None:
                if fetch := download.request(self.identity.device, now):
                    self._send(Channel.FETCH, self._key.sign(fetch).encode())
                return False
            self._download = None
            if download.trouble:
                raise download.trouble
            data = self._store.take_download(blob.sha256)
        base = self._store.blob_path(step.transfer.base).read_bytes() if step.transfer.base else None
        target = step.want.file.blob
        self._store.add_blob(target, transfer.decode(step.transfer, data, base, target))
        self._sync.obtained(step)
        return True

    def _install(self, step: Install) -> None:
        manifest, want = step.manifest, step.want
        assert manifest.pack is not None
        for blob in (manifest.pack, want.file.blob):
            if self._store.damage(blob):
                self._sync.lost(blob.sha256)
                return
        vocabulary = Vocabulary.from_bytes(self._store.blob_path(manifest.pack.sha256).read_bytes())
        if vocabulary.fingerprint != self._model_vocabulary:
            found, expected = vocabulary.fingerprint[:12], self._model_vocabulary[:12]
            raise FormatError(f"it is for vocabulary {found}, but the model's tokenizer is {expected}")
        # A new pack must suit every artifact that stays.
        for blob in [want.file.blob] if want.schema else [entry.active.artifact for entry in manifest.schemas.values()]:
            Grammar.from_bytes(self._store.blob_path(blob.sha256).read_bytes(), vocabulary)
        self._store.save(manifest)
        self._sync.installed(step)
        self._store.sweep(*self._sync.prune())
        if want.schema and not want.is_shadow:
            active = manifest.schemas[want.schema].active
            log.info("%s is active (%s, %d bytes transferred)", want.title, active.arrival, active.transferred)

    def _audit(self) -> None:
        for blob in manifest_blobs(self._sync.manifest):
            if blob.sha256 in self._sync.held and not self._store.is_whole(blob):
                self._sync.lost(blob.sha256)

    def _count(self, refusal: Refused) -> None:
        self._refused[refusal.code] += 1
        log.warning("refused: %s", refusal)

    def _problems(self) -> tuple[Problem, ...]:
        return (*filter(None, (self.mismatch, self._storage_problem)), *self._sync.problems())

    def _status(self) -> Report:
        """The report, less the parts that are no reason to send one."""
        schemas = {
            name: Applied(
                entry.active.version,
                entry.active.artifact.sha256,
                entry.active.arrival,
                entry.active.transferred,
                entry.shadow.artifact.sha256 if entry.shadow else None,
            )
            for name, entry in self._sync.manifest.schemas.items()
        }
        return Report(
            device=self.identity.device,
            counter=0,
            sequence=self._accepted.state.sequence if self._accepted else 0,
            state=digest_of(self._accepted.payload) if self._accepted else None,
            key_list=self._anchor.number,
            vocabulary=self._model_vocabulary,
            formats=FORMATS,
            agent=self._agent,
            schemas=schemas,
            held=tuple(sorted(self._sync.held)),
            accepts=self.identity.accepts,
            problems=self._problems(),
        )

    def _save_ledger(self, *, counts: bool = False) -> bool:
        """Counts of refusals are saved only with a report, so a flood of bad messages is not a flood of writes."""
        ledger = Ledger(
            STORE_FORMAT,
            self._anchor,
            self._accepted.payload if self._accepted else None,
            self._ceiling,
            tuple(problem for problem in self._problems() if problem is not self._storage_problem),
            dict(self._refused) if counts else self._saved.refused,
        )
        try:
            if ledger != self._saved:
                self._store.save(ledger)
        except OSError as error:
            self._storage_problem = Problem("storage", brief(f"the store cannot be written: {error.strerror}"))
            return False
        self._saved, self._storage_problem = ledger, None
        return True
