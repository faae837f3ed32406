"""Runs the registry's `ModelService` with a model file, in two child processes: for scores and for the playground."""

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
from maskwire.extraction_tasks import Extraction
from maskwire.protocol.definitions import one_line
from maskwire.tokenizers.gguf_shards import model_sha256, shard_paths
from maskwire_cli.scorer import open_extractor
from registry.db.database import Database
from registry.evaluation.service import ModelService
from registry.settings import settings

SCORING_NICENESS = 10

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def serving_model(database: Database, model: Path | None, limits: SandboxLimits) -> AsyncIterator[None]:
    """Scores versions and answers the playground until the block ends. With no `model`, it does nothing."""
    if model is None:
        yield
        return
    if importlib.util.find_spec("llama_cpp") is None:
        raise MissingExtraError("a worker with a model", "llama")
    sha256 = await asyncio.to_thread(model_sha256, model)
    limits = SandboxLimits(limits.seconds, limits.megabytes + (sum(p.stat().st_size for p in shard_paths(model)) >> 20))
    factory = partial(open_extractor, model.absolute(), sha256, settings.worker_model_threads or None)
    scorer, answerer = (ResidentChild(factory, Extraction, limits, niceness) for niceness in (SCORING_NICENESS, 0))
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(scorer.close)
        stack.push_async_callback(answerer.close)
        # A file that cannot be loaded stops the worker now, and the playground's first text finds the model ready.
        await answerer.start()
        service, stop = ModelService(database, sha256, one_line(model.name), scorer, answerer), asyncio.Event()
        await service.start()
        log.info("scoring with the model %s, whose SHA-256 is %s", model, sha256)
        running = asyncio.create_task(service.run(stop))
        try:
            yield
        finally:
            stop.set()
            await running
