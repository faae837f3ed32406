"""Opens the server's socket, and serves on it until it is told to stop."""

import asyncio
import socket
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from device_agent.generation.generator import Generator
from device_agent.results import Rule
from device_agent.server.app import create_app
from device_agent.server.inline import InlineGrammars
from device_agent.server.queueing import RequestQueue
from maskwire.errors import MaskwireError
from maskwire.system import serving
from maskwire.system.network import is_loopback

SPARE_CONNECTIONS = 256  # beyond those of the queue
GRACE_SECONDS = 5
_TIMEOUTS: dict[str, Any] = {"timeout_graceful_shutdown": 2 * GRACE_SECONDS, "timeout_keep_alive": 5}


def listen(host: str, port: int, api_key: str | None) -> socket.socket:
    """Returns a listening socket. Any host other than loopback needs an API key."""
    if api_key is not None and not (api_key.isascii() and api_key.isprintable() and api_key and " " not in api_key):
        raise MaskwireError("the API key must be printable ASCII with no spaces, and not empty")
    if not api_key and not is_loopback(host):
        raise MaskwireError(f"serving on {host!r} needs an API key: set MASKWIRE_API_KEY")
    return serving.listen(host, port, "the server (--port)", dual_stack=False)


async def serve(
    listener: socket.socket,
    generator: Generator,
    inline: InlineGrammars,
    waiting: int,
    rules: Mapping[str, Sequence[Rule]],
    lists: Mapping[str, Sequence[str]],
    api_key: str | None,
    on_ready: Callable[[], object],
    stop: asyncio.Event,
) -> None:
    """Serves until `stop` is set. Requests then have a few seconds to finish, and the rest get an error."""
    queue = RequestQueue(waiting, has_rules=any(rules.values()))
    app = create_app(generator, inline, queue, rules, api_key, lists)

    async def cancel_after_grace() -> None:
        await stop.wait()
        await asyncio.sleep(GRACE_SECONDS)
        queue.cancel_all()

    cancelling = asyncio.create_task(cancel_after_grace())
    try:
        await serving.serve(app, listener, stop, on_ready, limit_concurrency=waiting + SPARE_CONNECTIONS, **_TIMEOUTS)
    finally:
        cancelling.cancel()
