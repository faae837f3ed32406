"""Prepares the models that a device should run, beside its other work, and keeps the running models' files whole."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from device_agent.store.reader import stamp_of
from device_agent.sync.device import DeviceSync
from device_agent.sync.models.choice import CHECKING, DOWNLOADING, WAITING, ModelJob
from device_agent.sync.models.sources import ModelSource, NoSpaceError
from maskwire.protocol.definitions import LANGUAGE, NEEDED_FOR_ROLE, PROJECTOR, role_title
from maskwire.protocol.messages import DesiredModel, Problem, ProtocolError
from maskwire.system.backoff import Backoff

PROGRESS_SECONDS = 1.0
WATCH_SECONDS = 2.0
# The first and the longest wait after a failure. A new try of a bad model costs a whole download, or a trial load.
RETRY_SECONDS = (1.0, 60.0)
BAD_MODEL_RETRY_SECONDS = (10.0, 6 * 3600.0)

log = logging.getLogger(__name__)


class ModelDelivery:
    """Runs a device's `model_jobs`. It calls `advance` whenever the device has something to do or to report.

    The jobs run side by side, so a long download does not delay another role's rollback. Trial loads take turns.
    """

    def __init__(self, device: DeviceSync, source: ModelSource, advance: Callable[[], object]) -> None:
        self._device, self._source, self._advance = device, source, advance
        self._jobs: tuple[ModelJob, ...] = ()
        self._changed, self._hurry, self._trying = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._obtaining = defaultdict[str, asyncio.Lock](asyncio.Lock)  # by role

    def notice_job(self) -> None:
        """Call it after the device has advanced, which may have given it other jobs."""
        if self._jobs != self._device.model_jobs:
            self._changed.set()

    def retry_now(self) -> None:
        """Ends the wait after a failed download, because the network is back."""
        self._hurry.set()

    async def run(self) -> None:
        """Works on each job until it is ready or replaced. A replaced job's child process is killed."""
        working: dict[ModelJob, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._changed.clear()
                self._jobs = self._device.model_jobs
                for job in working.keys() - self._jobs:
                    working.pop(job).cancel()
                working |= {job: tasks.create_task(self._prepare(job)) for job in self._jobs if job not in working}
                await self._changed.wait()

    async def attempt_all(self) -> None:
        """Tries each job once. A swap can give the device a new job, which is then tried too."""
        tried = set[ModelJob]()
        while job := next((each for each in self._device.model_jobs if each.can_start and each not in tried), None):
            tried.add(job)
            await self.attempt(job)

    async def watch(self) -> None:
        """Fetches a running model again whenever it is found damaged."""
        retries = _Retries()
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            if problem := await self.repair():
                models, waited, wait = self._device.delivered_models, 0.0, retries.wait_after(problem)
                while waited < wait and self._device.delivered_models == models:
                    await asyncio.sleep(WATCH_SECONDS)
                    waited += WATCH_SECONDS
            else:
                retries = _Retries()

    async def repair(self) -> Problem | None:
        """Verifies the running models, and tries once to fetch a damaged one again. Returns why that failed."""
        problems = [await self._repair(role, model) for role, model in self._device.delivered_models.items()]
        return next(filter(None, problems), None)

    async def _repair(self, role: str, model: DesiredModel) -> Problem | None:
        if not await self._source.holds(model) and self._device.delivered_models.get(role) == model:
            damage = f"the stored copy of the {role_title(role)} {model.name} is damaged"
            self._set_damage(model, f"{damage}, and is being fetched again")
            try:
                await self._obtain(role, model)
            except ProtocolError as error:
                self._set_damage(model, f"{damage}, and cannot be fetched again: {error}")
                return Problem(error.code, error.reason)
        self._set_damage(model, None)
        return None

    async def attempt(self, job: ModelJob) -> None:
        """Tries once to make a job ready that `can_start`. Afterwards it is either WAITING or has an error."""
        try:
            if job.model:
                self._check_usable(job)
                await self._download(job, job.model)
                self._set_damage(job.model, None)
                if not job.has_run:
                    # The report goes first, so that the registry knows it if the trial brings the device down.
                    job.stage = CHECKING
                    self._advance()
                    async with self._trying:
                        await self._source.try_loading(job.model, job.role, job.beside)
            elif job.role == LANGUAGE and (own := self._device.identity.model) and not stamp_of(Path(own)):
                raise ProtocolError("unusable", f"{own} is gone: put it back, or give the agent another --model")
            job.stage, job.error = WAITING, None
        except ProtocolError as error:
            job.error = Problem(error.code, error.reason)
        self._advance()

    def _check_usable(self, job: ModelJob) -> None:
        if job.role not in self._source.roles:
            raise ProtocolError(
                "unusable", f"it cannot be tried here: install {NEEDED_FOR_ROLE[job.role]} for the agent"
            )
        if job.role == PROJECTOR and not job.beside:
            raise ProtocolError("lacking", "it is for another language model than the one that this device runs")

    async def _prepare(self, job: ModelJob) -> None:
        retries = _Retries()
        while not job.can_start:
            await asyncio.sleep(PROGRESS_SECONDS)
        while job.stage != WAITING:
            self._hurry.clear()
            before = job.received
            await self.attempt(job)
            if job.error:
                if job.error.code == "download" and job.received > before:
                    retries.cheap.reset()
                wake = self._hurry if job.error.code == "download" else asyncio.Event()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(retries.wait_after(job.error)):
                        await wake.wait()

    async def _download(self, job: ModelJob, model: DesiredModel) -> None:
        if not await self._source.holds(model):
            job.stage, job.received = DOWNLOADING, self._source.received(model)
            log.info("downloading the model %s from byte %d of %d", model.name, job.received, model.size)
            following = asyncio.create_task(self._follow_progress(job, model))
            try:
                await self._obtain(job.role, model)
            finally:
                following.cancel()
                job.received = self._source.received(model)
            job.error = None
        job.received = model.size

    async def _follow_progress(self, job: ModelJob, model: DesiredModel) -> None:
        while True:
            await asyncio.sleep(PROGRESS_SECONDS)
            before, job.received = job.received, self._source.received(model)
            if job.received > before and job.error and job.error.code != "damaged":
                job.error = None
            self._advance()

    async def _obtain(self, role: str, model: DesiredModel) -> None:
        async with self._obtaining[role]:
            try:
                if not await self._source.holds(model):
                    await self._source.obtain(model, self._device.identity.registry)
            except NoSpaceError as error:
                if not self._device.drop_kept_models(error.missing):
                    raise
                await self._source.obtain(model, self._device.identity.registry)

    def _set_damage(self, model: DesiredModel, detail: str | None) -> None:
        if self._device.set_model_damage(model, detail):
            self._advance()


class _Retries:
    def __init__(self) -> None:
        self.cheap, self._costly = Backoff(*RETRY_SECONDS), Backoff(*BAD_MODEL_RETRY_SECONDS)

    def wait_after(self, problem: Problem) -> float:
        return (self._costly if problem.code in ("damaged", "unusable") else self.cheap).next()
