"""Serves an ASGI application on a socket that the caller has bound."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Awaitable, Callable, Iterator, Sequence

import uvicorn

from registry.errors import SetupError

SHUTDOWN_SECONDS = 30
# Longer than the 60 s of common proxies, which would otherwise send a request on a connection that is closing.
IDLE_SECONDS = 75
LOOPBACK = ("127.0.0.1", "::1")

Application = Callable[..., Awaitable[None]]


def listen(host: str, port: int, purpose: str) -> socket.socket:
    """Binding comes before anything is stored, so a taken port leaves nothing behind."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except (OSError, ValueError) as error:
        taken = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
        reason = "is already in use" if taken else f"cannot be used: {getattr(error, 'strerror', error)}"
        raise SetupError(f"port {port} on {host}, for {purpose}, {reason}") from error
    # Accepted connections inherit this; without it each small reply waits for a delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    def __init__(self, app: Application, on_ready: Callable[[], object], proxies: Sequence[str]) -> None:
        options = uvicorn.Config(
            app,
            interface="asgi3",
            log_config=None,
            access_log=False,
            ws="none",
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=SHUTDOWN_SECONDS,
            forwarded_allow_ips=list(proxies),
        )
        super().__init__(options)
        self._on_ready = on_ready

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        # Signals belong to the process, which may be running other services too.
        yield

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()


async def serve(
    app: Application,
    listener: socket.socket,
    stop: asyncio.Event,
    on_ready: Callable[[], object],
    *,
    proxies: Sequence[str] = LOOPBACK,
    drain_seconds: float = 0,
) -> None:
    """After `stop` it goes on accepting for `drain_seconds`, while a load balancer learns that it is leaving, and then
    finishes the requests that it has. Only `proxies` are believed about a caller's address and scheme."""
    server = _Server(app, on_ready, proxies)

    async def leave() -> None:
        await stop.wait()
        await asyncio.sleep(drain_seconds)
        server.should_exit = True

    leaving = asyncio.create_task(leave())
    try:
        await server.serve([listener])
    finally:
        leaving.cancel()
