"""Runs the steps of a service that polls the database for its work, such as scoring or training."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import one_line
from registry.db.database import describe_error

RETRY_SECONDS = 2.0

log = logging.getLogger(__name__)


async def repeat(step: Callable[[], Awaitable[bool | None]], pause: float, what: str) -> None:
    """Calls `step` until cancelled, and pauses whenever it found nothing to do. `what` names the work in the log."""
    while True:
        try:
            if not await step():
                await asyncio.sleep(pause)
        except Exception as error:
            log.warning("%s was interrupted (%s); trying again", what, describe_error(error))
            await asyncio.sleep(RETRY_SECONDS)


def describe_failure(failure: BaseException) -> str:
    """Returns what to tell the user about a job that failed. An internal error goes only to the log."""
    if isinstance(failure, MaskwireError | InterruptedError):
        return one_line(failure)
    log.error("a job failed with an internal error", exc_info=failure)
    return "the job failed with an internal error, which is in the server's log"
