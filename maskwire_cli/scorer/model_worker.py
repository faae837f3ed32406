"""Runs the registry's `ModelService`. Its models are in child processes: one for scores, and one for the playground."""

import asyncio
import contextlib
import importlib.util
import logging
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from compiler_worker.sandbox.resident import ResidentChild
from compiler_worker.sandbox.runner import SandboxLimits
from maskwire.errors import MissingExtraError
from maskwire.extraction_tasks import Extraction, ExtractionTask, ProgressCallback
from maskwire.protocol.definitions import one_line
from maskwire.tokenizers.gguf_shards import model_sha256, shard_paths
from maskwire_cli.scorer import open_extractor
from registry.db.database import Database
from registry.db.tables.models import StoredModel
from registry.evaluation.service import ModelService
from registry.models.storage import ModelStorage, open_storage
from registry.settings import settings

SCORING_NICENESS = 10

log = logging.getLogger(__name__)


class _StoredModelRunner:
    """Runs tasks on registered models, which it fetches from the storage."""

    def __init__(self, storage: ModelStorage, limits: SandboxLimits, niceness: int) -> None:
        self._storage, self._limits, self._niceness = storage, limits, niceness
        self._held = contextlib.AsyncExitStack()
        self._loaded: tuple[str, ResidentChild[ExtractionTask, Extraction]] | None = None

    async def run(self, model: StoredModel, task: ExtractionTask, on_progress: ProgressCallback) -> Extraction:
        if self._loaded is None or self._loaded[0] != model.sha256:
            await self.close()
            path = await self._held.enter_async_context(self._storage.local_file(model.sha256))
            self._loaded = model.sha256, _child(path, model.sha256, self._limits, self._niceness)
            self._held.push_async_callback(self._loaded[1].close)
        return await self._loaded[1](task, on_progress)

    async def close(self) -> None:
        self._loaded = None
        await self._held.aclose()


def _child(model: Path, sha256: str, limits: SandboxLimits, niceness: int) -> ResidentChild[ExtractionTask, Extraction]:
    limits = SandboxLimits(limits.seconds, limits.megabytes + (sum(p.stat().st_size for p in shard_paths(model)) >> 20))
    factory = partial(open_extractor, model.absolute(), sha256, settings.worker_model_threads or None)
    return ResidentChild(factory, Extraction, limits, niceness)


@contextlib.asynccontextmanager
async def serving_model(database: Database, model: Path | None, limits: SandboxLimits) -> AsyncIterator[None]:
    """Scores versions and models, and answers the playground, until the block ends.

    It uses the file `model` and the registered models. It does nothing if it can have neither.
    """
    has_llama, storage = importlib.util.find_spec("llama_cpp") is not None, open_storage(database)
    if model and not has_llama:
        raise MissingExtraError("a worker with a model", "llama")
    if not (model or (storage and has_llama)):
        yield
        return
    sha256, scorer, answerer, fetching = "", None, None, None
    async with contextlib.AsyncExitStack() as stack:
        if model:
            sha256 = await asyncio.to_thread(model_sha256, model)
            scorer, answerer = (_child(model, sha256, limits, niceness) for niceness in (SCORING_NICENESS, 0))
        if storage:
            fetching = _StoredModelRunner(storage, limits, SCORING_NICENESS), _StoredModelRunner(storage, limits, 0)
        for each in filter(None, (scorer, answerer, *(fetching or ()))):
            stack.push_async_callback(each.close)
        if answerer:
            # A file that cannot be loaded stops the worker now, and the playground's first text finds the model ready.
            await answerer.start()
            log.info("scoring with the model %s, whose SHA-256 is %s", model, sha256)
        service = ModelService(database, sha256, one_line(model.name) if model else "", scorer, answerer, fetching)
        stop = asyncio.Event()
        await service.start()
        running = asyncio.create_task(service.run(stop))
        try:
            yield
        finally:
            stop.set()
            await running
