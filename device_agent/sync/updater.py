"""Runs the steps that `UpdatePlanner` chooses: gets files, verifies them, and replaces the manifest."""

import contextlib
import errno
import logging
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from device_agent.store.interface import DeviceStorage
from device_agent.store.records import DeviceIdentity, Manifest
from device_agent.sync import transfer
from device_agent.sync.models import choice
from device_agent.sync.planner import FileRole, InstallStep, ObtainStep, UpdatePlanner
from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import LANGUAGE, MEDIA_ROLES, PROJECTOR, one_line
from maskwire.protocol.messages import (
    BSDIFF4,
    Blob,
    Chunk,
    DesiredModel,
    DesiredState,
    FetchRequest,
    Problem,
    ProtocolError,
)

BlobSource = Callable[[Blob], bytes]

log = logging.getLogger(__name__)


class _StoreFullError(Exception):
    """A file does not fit within the store's size limit."""


class Updater:
    """Updates a store. It reads blobs from `source` if there is one, and otherwise requests them in chunks.

    `running` is the identity with the model that runs now. The caller prepares the `jobs`' models, which takes long.
    """

    def __init__(
        self,
        store: DeviceStorage,
        identity: DeviceIdentity,
        send_fetch: Callable[[FetchRequest], object],
        record_refusal: Callable[[ProtocolError], object],
        source: BlobSource | None,
    ) -> None:
        self._store, self._source = store, source
        self._own = self.running = identity
        self._state: DesiredState | None = None
        self.jobs: dict[str, choice.ModelJob] = {}  # by role, with the language model's first
        self._send_fetch, self._record_refusal = send_fetch, record_refusal
        self.planner = UpdatePlanner(store.manifest(), identity)
        self.download: transfer.Download | None = None
        self._add_held(self.planner.manifest.all_blobs())

    def set_target(self, state: DesiredState | None, identity: DeviceIdentity) -> None:
        self._state, self._own, manifest = state, identity, self.planner.manifest
        self.running = self._with_model(manifest.models.get(LANGUAGE))
        self._renew_jobs()
        job = self.jobs.get(LANGUAGE)
        is_desired = state is not None and LANGUAGE in state.models and job is None
        current = state and choice.for_running_model(state, self.running.vocabulary, is_desired=is_desired)
        self.planner.set_target(current, self.running)
        if state and job:
            after, projector = self._with_model(job.model), next((j for j in self.jobs.values() if j.follows), None)
            files = choice.for_next_model(state, after.vocabulary)
            self.planner.set_switch(choice.PendingSwitch(job, after, files, state.sequence, projector), state)
        self._check_old_model()
        self._add_held(self.planner.missing())
        # With no state, as after the loss of the ledger, nothing is known to be unwanted.
        if state is not None:
            self._sweep()

    def receive_chunk(self, chunk: Chunk) -> None:
        if self.download and self.download.receive(chunk):
            try:
                self._store.append(chunk)
            except OSError as error:
                self.download.error = error

    def retry_now(self) -> None:
        if self.download:
            self.download.retry_now()

    def run_steps(self, now: float) -> None:
        self._remove_withdrawn()
        self._swap_media_models()
        self._update_files(now)
        self._swap_media_models()

    def _update_files(self, now: float) -> None:
        while (step := self.planner.next_step(now)) is not None:
            try:
                if isinstance(step, InstallStep):
                    self._install(step)
                elif not self._obtain(step, now):
                    return
            except ProtocolError as refusal:
                assert isinstance(step, ObtainStep)
                self._record_refusal(refusal)
                self.planner.transfer_failed(step, refusal.code, refusal.reason, now)
            except _StoreFullError as error:
                self.planner.failed(step.want, "store_full", str(error), now)
            except MaskwireError as error:
                self.planner.failed(step.want, "unusable", str(error), now)
            except OSError as error:
                self.planner.failed(step.want, "storage", str(error), now)
                self.free_space(error)
        self.download = None

    def next_due(self, now: float) -> float:
        return min(self.planner.next_retry(now), self.download.ask_at if self.download else float("inf"))

    def audit(self) -> None:
        self._check_old_model()
        for blob in self.planner.manifest.all_blobs():
            if blob.sha256 in self.planner.held and not self._store.is_whole(blob):
                self.planner.mark_lost(blob.sha256)
        if not self._store.is_intact(Manifest):
            with contextlib.suppress(OSError):
                self._store.save(self.planner.manifest)

    def free_space(self, error: OSError) -> None:
        """Removes the rollback copies if the disk is full, because the next update matters more."""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            while self.planner.evict():
                pass
            self._sweep()

    def drop_kept_models(self, missing: int) -> bool:
        """Removes models that are kept for a rollback, if that frees the `missing` bytes. Returns whether it did."""
        needed, size_of = self._needed_models(), self._store.models.received
        kept = sorted((m for m in self.planner.manifest.kept_models.values() if m.sha256 not in needed), key=size_of)
        if sum(map(size_of, kept)) < missing:
            return False
        while missing > 0:
            kept.remove(model := next((each for each in kept if size_of(each) >= missing), kept[-1]))
            missing -= size_of(model)
            log.warning("the model %s is removed to make room, so a rollback to it will need a download", model.name)
        self._store.models.sweep(needed | {each.sha256 for each in kept}, self._own.model)
        return True

    def _renew_jobs(self) -> None:
        started, self.jobs = self.jobs, {}
        for role in (LANGUAGE, *MEDIA_ROLES):
            if (job := choice.next_job(role, self._state, self._own, self.planner.manifest)) is None:
                continue
            if role == PROJECTOR and job.model:
                language = self.jobs.get(LANGUAGE)
                if choice.is_for(job.model, self.running):
                    job.beside = self.running.model
                elif language and choice.is_for(job.model, after := self._with_model(language.model)):
                    job.beside, job.follows = after.model, language
            self.jobs[role] = job.or_started(started.get(role))

    def _restart_changed_jobs(self) -> bool:
        """Gives a new job to each model whose file has changed while it waited. Returns whether there was one."""
        ready = (job for job in self.jobs.values() if job.stage == choice.WAITING)
        changed = [job.role for job in ready if job.model and not self._store.models.is_verified(job.model)]
        if changed:
            self.jobs = {role: job for role, job in self.jobs.items() if role not in changed}
            self.set_target(self._state, self._own)
        return bool(changed)

    def _swap_media_models(self) -> None:
        """Swaps in the media models that are ready. A projector leaves once the device's own model is another."""
        before = after = self.planner.manifest
        projector, file = before.models.get(PROJECTOR), self.running.model_file
        if projector and file and file.base is not None and not choice.is_for(projector, self.running):
            after = choice.swapped(after, PROJECTOR, None)
        # After a change of its own model, the manifest names the old one until the artifacts have arrived.
        is_settled = LANGUAGE in before.models or before.model in (None, self._own.model)
        ready = [
            job
            for job in self.jobs.values()
            if job.role != LANGUAGE
            and job.stage == choice.WAITING
            and not job.follows
            and (is_settled or not job.beside)
        ]
        if ready and self._restart_changed_jobs():
            return
        for job in ready:
            assert self._state is not None
            after = replace(choice.swapped(after, job.role, job.model), sequence=self._state.sequence)
        if after is before:
            return
        try:
            self._store.save(after)
        except OSError as error:
            for job in ready:
                job.error = Problem("storage", one_line(f"the store cannot be written: {error.strerror}"))
            self.free_space(error)
            return
        self.planner.manifest = after
        for job in ready:
            log.info("%s is %s", self.jobs.pop(job.role).title, "active" if job.model else "done")
        self._sweep()

    def _with_model(self, model: DesiredModel | None) -> DeviceIdentity:
        return choice.with_model(self._own, model, str(self._store.models.path(model))) if model else self._own

    def _needed_models(self) -> set[str]:
        following = (job.model for job in self.jobs.values())
        return {each.sha256 for each in (*self.planner.manifest.models.values(), *following) if each}

    def _remove_withdrawn(self) -> None:
        if (after := self.planner.without_withdrawn()) is None:
            return
        try:
            self._store.save(after)
        except OSError as error:
            log.warning("a withdrawn schema cannot be removed yet: %s", error)
            self.free_space(error)
            return
        for name in self.planner.manifest.schemas.keys() - after.schemas.keys():
            log.info("%s is withdrawn", name)
        self.planner.manifest = after
        self._sweep()

    def _check_old_model(self) -> None:
        if self.planner.is_changing_model:
            old = self.planner.manifest.model
            with contextlib.suppress(OSError):
                self.planner.old_model_works = old is None or (old != self.running.model and Path(old).exists())

    def _add_held(self, blobs: list[Blob]) -> None:
        self.planner.held.update({blob.sha256: blob.size for blob in blobs if self._store.is_whole(blob)})

    def _sweep(self) -> None:
        files, downloads = self.planner.prune()
        models = self._needed_models() | {each.sha256 for each in self.planner.manifest.kept_models.values()}
        # After a failed save, the manifest on disk may be either one, and must keep its files.
        if not self._store.is_intact(Manifest):
            try:
                stored = self._store.manifest()
            except MaskwireError:
                return
            files.update(blob.sha256 for blob in stored.blobs_in_use())
            models.update(each.sha256 for each in stored.models.values())
        self._store.sweep(files, downloads)
        self._store.models.sweep(models, self._own.model)

    def _make_room(self, step: ObtainStep) -> None:
        needed = step.want.file.blob.size + (0 if step.transfer.inline else step.transfer.blob.size)
        while (excess := sum(self.planner.held.values()) + needed - self.running.store_limit) > 0:
            if not self.planner.evict(keep=step.transfer.base):
                limit = self.running.store_limit
                raise _StoreFullError(
                    f"it needs {excess:,} bytes more than the store's limit of {limit:,} (--store-mb)"
                )
            self._sweep()

    def _obtain(self, step: ObtainStep, now: float) -> bool:
        """Gets and stores a file. Returns False while more chunks must arrive."""
        chosen, target = step.transfer, step.want.file.blob
        if chosen.encoding == BSDIFF4 and chosen.base not in self.planner.held:
            raise ProtocolError(
                "base_hash", f"the patch applies to the file {(chosen.base or 'none')[:12]}, which this device lacks"
            )
        if self.download is None or self.download.blob != chosen.blob:
            self._make_room(step)
        data = chosen.inline or (self._source(chosen.blob) if self._source else self._download(chosen.blob, now))
        if data is None:
            return False
        base = self._store.read_blob(chosen.base) if chosen.base and chosen.encoding == BSDIFF4 else None
        self._store.add_blob(target, transfer.decode(chosen, data, base, target))
        self.planner.obtained(step)
        return True

    def _download(self, blob: Blob, now: float) -> bytes | None:
        if self.download is None or self.download.blob != blob:
            self.download = transfer.Download(blob, self._store.downloaded(blob.sha256))
        download = self.download
        if not download.is_complete and download.error is None:
            if fetch := download.request(self.running.device, now):
                self._send_fetch(fetch)
            return None
        self.download = None
        if download.error:
            raise download.error
        return self._store.take_download(blob.sha256)

    def _install(self, step: InstallStep) -> None:
        before, after = self.planner.manifest, step.manifest
        assert after.pack is not None
        # A new pack must suit every artifact that stays.
        known = set(before.artifacts_in_use()) if before.pack == after.pack else set()
        artifacts = {blob for blob in after.artifacts_in_use() if blob not in known}
        files = set(after.blobs_in_use()) - set(before.blobs_in_use())
        for blob in {after.pack, step.want.file.blob, *artifacts, *files}:
            if damage := self._store.damage(blob):
                if blob.sha256 not in self.planner.held:
                    raise MaskwireError(damage)
                self.planner.mark_lost(blob.sha256)
                return
        job = self.jobs[LANGUAGE] if step.want.role is FileRole.SWITCH else None
        if job and self._restart_changed_jobs():
            return
        self._store.try_loading(after.pack, after.vocabulary or self.running.vocabulary, artifacts)
        self._store.save(after)
        self.planner.installed(step)
        if job:
            log.info("%s is active", job.title)
            self.set_target(self._state, self._own)
        self._sweep()
        for name, entry in after.schemas.items():
            if name not in before.schemas or before.schemas[name].active != entry.active:
                now = entry.active
                log.info("%s %s is active (%s, %d bytes transferred)", name, now.version, now.arrival, now.transferred)
