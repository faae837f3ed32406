"""Runs the registry's `TrainingService`: it fetches a job's base, chooses a quantised file, and trains in a child."""

import asyncio
import contextlib
import importlib.util
import os
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from compiler_worker.sandbox.resident import ResidentChild
from compiler_worker.sandbox.runner import SandboxLimits
from maskwire.adapter_file import base_fingerprint
from maskwire.extraction_tasks import ProgressCallback, TrainingTask
from maskwire.tasks import TaskError
from maskwire_cli.dev.trainer import child
from registry.db.database import Database
from registry.models import entries
from registry.models.storage import open_storage
from registry.settings import settings
from registry.training.service import TrainingService

NICENESS = 10
SILENT_SECONDS = 3600  # between two reports of progress; the download of a base makes none
# PyTorch and CUDA reserve far more address space than they use, so only the container can limit the memory.
_NO_MEMORY_LIMIT = 1 << 30
_NEEDED = ("llama_cpp", "peft", "torch", "transformers")
_FOR_FETCHING = ("HF_", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_", "REQUESTS_CA_BUNDLE")
_FOR_TRAINING = ("CUDA_", "NVIDIA_", "PYTORCH_")

_Result = TypeVar("_Result")


def can_train() -> bool:
    """Returns whether the extra `train` is installed."""
    return all(importlib.util.find_spec(module) for module in _NEEDED)


def create_trainer(database: Database, folder: Path, model: Path | None) -> TrainingService:
    """Returns a trainer that keeps its checkpoints in `folder`. `model` is the file that workers score with, if any."""
    return TrainingService(database, _Runner(database, model), settings.trainer_bases, folder.absolute())


class _Runner:
    def __init__(self, database: Database, model: Path | None) -> None:
        self._database, self._storage, self._model = database, open_storage(database), model
        self._threads = settings.trainer_threads or None
        self._limits = SandboxLimits(max(SILENT_SECONDS, settings.job_seconds), _NO_MEMORY_LIMIT)

    async def __call__(self, task: TrainingTask, on_progress: ProgressCallback) -> bytes:
        Path(task.work_dir).mkdir(mode=0o700, parents=True, exist_ok=True)
        base = await self._run(child.fetch, _FOR_FETCHING, task, child.FetchedBase, on_progress)
        async with self._quantised(task, base) as model:
            given = task, Path(base.folder), model, self._threads
            return await self._run(child.train, _FOR_TRAINING, given, bytes, on_progress)

    @contextlib.asynccontextmanager
    async def _quantised(self, task: TrainingTask, base: child.FetchedBase) -> AsyncIterator[Path]:
        """Gives the file that devices most likely run. With no fingerprint to match, the training itself checks it."""
        async with self._database.read() as session:
            chosen = await entries.most_used(session, base.fingerprint)
        if self._storage and chosen:
            async with self._storage.local_file(chosen.sha256) as path:
                # The report names the file, and the storage names it by its hash.
                (link := Path(task.work_dir, f"{chosen.name.removesuffix('.gguf')}.gguf")).unlink(missing_ok=True)
                link.symlink_to(path)
                yield link
        elif self._model and base.fingerprint in (None, await asyncio.to_thread(base_fingerprint, self._model)):
            yield self._model
        elif base.quantised:
            yield Path(base.quantised)
        else:
            raise TaskError(f"the trainer cannot quantise {task.base}: add its GGUF file with 'maskwire model add'")

    async def _run(
        self,
        step: Callable[[Any, ProgressCallback], _Result],
        prefixes: tuple[str, ...],
        argument: object,
        kind: type[_Result],
        on_progress: ProgressCallback,
    ) -> _Result:
        variables = {name: value for name, value in os.environ.items() if name.upper().startswith(prefixes)}
        process = ResidentChild(partial(child.with_variables, step, variables), kind, self._limits, NICENESS)
        try:
            return await process(argument, on_progress)
        finally:
            await process.close()
