"""Handles a device's messages and reports. It has no thread, socket or clock, so many can share a process."""

import contextlib
import functools
import logging
import random
import secrets
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version

import msgspec
from msgspec.structs import replace

from device_agent.store import spool
from device_agent.store.interface import DeviceStorage
from device_agent.store.records import MODEL_DAMAGED, STORE_FORMAT, DeviceIdentity, Ledger, ModelFile, StoredCredentials
from device_agent.sync import trust
from device_agent.sync.models.choice import DOWNLOADING, ModelJob
from device_agent.sync.models.sources import MODEL_ROLES
from device_agent.sync.updater import BlobSource, Updater
from maskwire.matching.file_format import ARTIFACT_FORMAT, PACK_FORMAT
from maskwire.protocol import messages, multipart
from maskwire.protocol.definitions import (
    DEFAULT_HEARTBEAT_SECONDS,
    EXAMPLES,
    LANGUAGE,
    MAX_RESUMED_NUMBER,
    Channel,
    one_line,
)
from maskwire.protocol.messages import Chunk, DesiredModel, DesiredState, FetchRequest, Problem, ProtocolError, Report
from maskwire.protocol.signing import Envelope
from maskwire.protocol.version_ranges import effective_range

FORMATS = messages.Formats((ARTIFACT_FORMAT,), (PACK_FORMAT,), parts=True, files=(EXAMPLES,), models=MODEL_ROLES)
# A download's progress is a reason to report only at each of this many steps.
PROGRESS_STEPS = 10
# A flood of repeated or old states is answered no more often than this.
ANSWER_GAP_SECONDS = 1.0
STORAGE_RETRY_SECONDS = 2.0
# Counters are reserved in blocks, so that a heartbeat does not wear the flash.
COUNTER_BLOCK = 1000
# Each heartbeat comes early by up to this share, so devices that connected together drift apart.
HEARTBEAT_JITTER = 0.1

log = logging.getLogger(__name__)


def formats_for(model: ModelFile | None) -> messages.Formats:
    """Returns what a device with this model reads. It is sent only the adapters for that model's base."""
    return FORMATS.for_base(model.base if model else None)


@functools.cache
def agent_version() -> str:
    return version("maskwire")


class DeviceSync:
    """One device's state machine. Call `advance` after each `connected` or `receive`, and when it asks."""

    def __init__(
        self,
        store: DeviceStorage,
        send: Callable[[Channel, bytes], object],
        source: BlobSource | None = None,
        model_roles: tuple[str, ...] = MODEL_ROLES,
    ) -> None:
        self._model_roles = model_roles
        self.identity = self._saved_identity = store.identity()
        self.credentials = store.credentials()
        self._store, self.key, self._send = store, store.key(), send

        ledger = self._saved = store.ledger()
        self.anchor, self._refused = ledger.anchor, Counter(ledger.refused)
        self._counter = self._ceiling = ledger.counter_ceiling
        self._usage, self._spooled = ledger.usage, ledger.spooled
        self._accepted = None
        if ledger.state is not None:
            self._accepted = trust.AcceptedState(msgspec.json.decode(ledger.state, type=DesiredState), ledger.state)

        self._updater = Updater(store, self.identity, self._send_fetch, self._record_refusal, source)
        self._agent_problems: dict[str, Problem] = {}
        self._damaged_models: dict[DesiredModel, str] = {}
        self._storage_problem: Problem | None = None
        self._logged: tuple[Problem, ...] = ()
        self._reported: Report | None = None
        self._report_at = self._reported_at = self._audit_at = 0.0
        self._admission_requested = False
        self._run, self._parts = secrets.token_hex(8), multipart.PartAssembler()
        self._update_target()

    @property
    def state(self) -> DesiredState | None:
        return self._accepted.state if self._accepted else None

    @property
    def model_jobs(self) -> tuple[ModelJob, ...]:
        """The models to prepare. The caller does that work, records it in each job, and then calls `advance`."""
        return tuple(self._updater.jobs.values())

    @property
    def model_job(self) -> ModelJob | None:
        return self._updater.jobs.get(LANGUAGE)

    @property
    def delivered_models(self) -> Mapping[str, DesiredModel]:
        return self._updater.planner.manifest.models

    @property
    def delivered_model(self) -> DesiredModel | None:
        return self.delivered_models.get(LANGUAGE)

    def look_for_files(self) -> None:
        """Makes the device notice the files that reached its store in another way."""
        self._updater.set_target(self.state, self.identity)

    def drop_kept_models(self, missing: int) -> bool:
        return self._updater.drop_kept_models(missing)

    def set_model_damage(self, model: DesiredModel, detail: str | None) -> bool:
        """Records whether a running model's file is damaged. Returns whether that is news."""
        before = self._damaged_models.pop(model, None)
        if detail:
            self._damaged_models[model] = detail
        return before != detail

    def connected(self) -> None:
        self._report_at = 0.0
        self._updater.retry_now()

    def receive(self, channel: Channel, message: bytes) -> ProtocolError | None:
        """Handles one message. If it is refused, counts the error and returns it."""
        try:
            if channel is Channel.STATE and multipart.is_part(message):
                if envelope := self._parts.add(multipart.MessagePart.decode(message)):
                    self._receive_envelope(envelope)
            # An empty message is how an operator clears a retained one.
            elif channel is Channel.STATE and message:
                self._receive_envelope(Envelope.decode(message))
            elif channel is Channel.CHUNK:
                self._updater.receive_chunk(Chunk.decode(message))
        except ProtocolError as refusal:
            self._record_refusal(refusal)
            return refusal
        return None

    def _receive_envelope(self, envelope: Envelope) -> None:
        if envelope.payload_type == messages.AdmissionRequest.payload_type:
            envelope.verify(messages.AdmissionRequest, trust.advance(self.anchor, envelope.keys).online)
            if self.credentials:
                self._admission_requested = True
                self._report_soon()
            return
        running = self._updater.running
        self.anchor, accepted = trust.admit(envelope, running, self.anchor, self._accepted, self._saved.floor)
        if accepted is self._accepted:
            # The registry repeats itself when it has missed a report.
            self._report_soon()
        else:
            self._accepted = accepted
            self._update_target()
        self._updater.retry_now()

    def take_credentials(self, credentials: StoredCredentials, keys: Sequence[Envelope], broker: str) -> None:
        """Verifies and saves credentials. `broker` is unsigned, so only a device with no broker yet uses it."""
        anchor = trust.advance(self.anchor, keys)
        admission = trust.check_credentials(credentials, self.identity, anchor)
        if credentials != self.credentials:
            self._store.save(credentials)
        self.credentials = credentials
        self.identity = replace(self.identity, broker=admission.broker or self.identity.broker or broker)
        # A new key list ends trust in a stolen key at once, unless the next state needs it to void that key's number.
        if self.state is None or self.state.sequence < MAX_RESUMED_NUMBER:
            self.anchor = anchor

    def set_identity(self, identity: DeviceIdentity) -> None:
        """Applies new ranges, limits or a new model. A new model may drop schemas, so their majors are saved."""
        if identity.vocabulary != self.identity.vocabulary and not self.delivered_model:
            schemas = self._updater.planner.manifest.schemas
            majors = {name: effective_range(None, entry.active.version) or "" for name, entry in schemas.items()}
            identity = replace(identity, accepts=majors | identity.accepts)
            log.info("the model now has vocabulary %s", identity.vocabulary[:12])
        self.identity = identity
        self._update_target()

    def set_problem(self, code: str, detail: str | None) -> None:
        """Sets a problem for the next report, or clears it if `detail` is None."""
        self._agent_problems.pop(code, None)
        if detail:
            self._agent_problems[code] = Problem(code, one_line(detail))

    def advance(self, now: float) -> float:
        """Does all the work that is due. Returns the time at which to call it again."""
        if now >= self._audit_at:
            self._audit_at = now + self._store.audit_seconds
            self._audit()
        # The sequence number is on disk before anything is done under it, or a restart could accept a replay.
        if saved := self._save():
            self._updater.run_steps(now)
            if self._saved.model_progress != self._model_progress():
                saved = self._save()
        status = self._status()
        problems = (*status.problems, *(each.error for each in status.model_progress.values() if each.error))
        for problem in problems:
            if problem not in self._logged:
                log.warning("%s", problem.detail)
        self._logged = problems
        if now >= self._report_at or (self._updater.download is None and status != self._reported):
            heartbeat = self.state.heartbeat_seconds if self.state else DEFAULT_HEARTBEAT_SECONDS
            self._reported_at, self._report_at = now, now + heartbeat * (1 - HEARTBEAT_JITTER * random.random())
            self.send_report(status=status)
        work_at = self._updater.next_due(now) if saved else now + STORAGE_RETRY_SECONDS
        return min(self._report_at, self._audit_at, work_at)

    def send_report(self, *, stopping: bool = False, status: Report | None = None) -> None:
        if report := self.report(stopping=stopping, status=status):
            for message in multipart.split(report):
                self._send(Channel.REPORT, message)

    def report(self, *, stopping: bool = False, admitted: bool = False, status: Report | None = None) -> bytes | None:
        """Returns the next signed report, or None if its counter cannot be saved. `admitted` adds the admission."""
        if self._counter >= self._saved.counter_ceiling:
            self._ceiling = self._counter + COUNTER_BLOCK
        self._collect_usage()
        self._save(counts=True)
        status = status or self._status()
        if self._counter >= self._saved.counter_ceiling:
            self._reported = None
            return None
        self._counter, self._reported = self._counter + 1, status
        shown = self.credentials if admitted or self._admission_requested else None
        self._admission_requested = False
        report = replace(
            status,
            counter=self._counter,
            refused=dict(self._refused),
            stopping=stopping,
            usage=self._saved.usage,
            admission=shown.admission.encode() if shown else None,
            run=self._run,
            model_progress=self._model_progress(exact=True),
        )
        return self.key.sign(report).encode()

    def _report_soon(self) -> None:
        self._report_at = min(self._report_at, self._reported_at + ANSWER_GAP_SECONDS)

    def _send_fetch(self, fetch: FetchRequest) -> None:
        self._send(Channel.FETCH, self.key.sign(fetch).encode())

    def _update_target(self) -> None:
        state = self.state
        if state and state.report_counter <= MAX_RESUMED_NUMBER:
            self._counter = max(self._counter, state.report_counter)
        self._updater.set_target(state, self.identity)
        for problem in state.lacking if state else ():
            log.warning("%s", problem.detail)

    def _audit(self) -> None:
        """Writes again, from memory, any record that another process has changed."""
        self._updater.audit()
        with contextlib.suppress(OSError):
            for record in (self._saved_identity, self._saved, self.credentials):
                if record and not self._store.is_intact(type(record)):
                    self._store.save(record)
            self._store.keep_spare(self._saved_identity, self._saved.anchor)

    def _collect_usage(self) -> None:
        if (self._usage, self._spooled) == (self._saved.usage, self._saved.spooled):
            with contextlib.suppress(OSError):
                batches = self._store.read_spool(self._spooled)
                if batches or self._spooled:
                    self._usage = spool.sum_usage(self._usage, (usage for batch in batches.values() for usage in batch))
                    self._spooled = tuple(batches)

    def _record_refusal(self, refusal: ProtocolError) -> None:
        self._refused[refusal.code] += 1
        log.warning("the device refused an update: %s", refusal)
        # Only a report tells a restored registry which number to continue from, or any registry of a new model.
        if refusal.code in ("stale", "vocabulary"):
            self._report_soon()

    def _problems(self) -> tuple[Problem, ...]:
        damage = "; ".join(
            text for each, text in self._damaged_models.items() if each in self.delivered_models.values()
        )
        of_models = [Problem(MODEL_DAMAGED, one_line(damage))] if damage else []
        return (*self._agent_problems.values(), *of_models, *self._updater.planner.problems())

    def _model_progress(self, *, exact: bool = False) -> dict[str, messages.ModelProgress]:
        return {job.role: self._progress_of(job, exact=exact) for job in self.model_jobs}

    def _progress_of(self, job: ModelJob, *, exact: bool) -> messages.ModelProgress:
        error, received = job.error, job.received
        if job.role == LANGUAGE:
            error = error or self._updater.planner.switch_problem()
        if job.model and not exact:
            received = received * PROGRESS_STEPS // job.model.size * job.model.size // PROGRESS_STEPS
        error = error and Problem(error.code, one_line(f"{job.title}: {error.detail}"))
        return messages.ModelProgress(job.model.sha256 if job.model else None, job.stage, received, error)

    def _held_models(self) -> set[str]:
        """Returns the models that an offline bundle need not bring."""
        kept = self._updater.planner.manifest.kept_models.values()
        held = {each.sha256 for each in kept if self._store.models.received(each) == each.size}
        held.update(each.sha256 for each in self.delivered_models.values() if each not in self._damaged_models)
        for job in self.model_jobs:
            if job.model:
                held = held - {job.model.sha256} if job.stage == DOWNLOADING else held | {job.model.sha256}
        return held

    def _status(self) -> Report:
        """Returns the report without the fields whose change is no reason to send one."""
        planner, identity, accepted = self._updater.planner, self._updater.running, self._accepted
        own = messages.OwnModel(self.identity.vocabulary)
        if file := self.identity.model_file:
            own = replace(own, sha256=file.sha256, base=file.base or None)
        schemas = {
            name: messages.AppliedVersion(
                entry.active.version,
                entry.active.artifact.sha256,
                entry.active.arrival,
                entry.active.transferred,
                entry.shadow.artifact.sha256 if entry.shadow else None,
                {kind: blob.sha256 for kind, blob in entry.active.files.items()},
            )
            for name, entry in planner.manifest.schemas.items()
        }
        return Report(
            device=identity.device,
            counter=0,
            sequence=accepted.state.sequence if accepted else self._saved.floor,
            state=accepted.digest if accepted else None,
            issued=accepted.state.issued if accepted else 0,
            key_list=self.anchor.number,
            vocabulary=identity.vocabulary,
            formats=replace(formats_for(identity.model_file), models=self._model_roles),
            agent=agent_version(),
            model=identity.model_file.sha256 if identity.model_file else None,
            schemas=schemas,
            held=tuple(sorted(planner.held.keys() | self._held_models())),
            accepts=identity.accepts,
            problems=(*filter(None, [self._storage_problem]), *self._problems()),
            base=(identity.model_file.base or None) if identity.model_file else None,
            models=planner.manifest.applied_models(self.identity, self.state),
            own_model=own if self.delivered_model else None,
            model_progress=self._model_progress(),
        )

    def _save(self, *, counts: bool = False) -> bool:
        """Saves what changed. Refusals are saved only with a report, so many bad messages cause few writes."""
        ledger = Ledger(
            STORE_FORMAT,
            self.anchor,
            self._accepted.payload if self._accepted else None,
            self._ceiling,
            self._problems(),
            dict(self._refused) if counts else self._saved.refused,
            self._usage,
            self._spooled,
            0 if self._accepted else self._saved.floor,
            self._model_progress(),
        )
        try:
            if self.identity != self._saved_identity:
                self._store.save(self.identity)
                self._saved_identity = self.identity
            if ledger != self._saved:
                self._store.save(ledger)
                self._saved = ledger
            self._store.keep_spare(self.identity, self.anchor)
        except OSError as error:
            self._storage_problem = Problem("storage", one_line(f"the store cannot be written: {error.strerror}"))
            self._updater.free_space(error)
            return False
        self._storage_problem = None
        return True
