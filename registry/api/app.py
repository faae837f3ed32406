"""Assembles the API, and serves it on a socket that the caller has bound."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Callable, Iterator
from importlib.metadata import version

import uvicorn
from litestar import Litestar, get
from litestar.datastructures import State
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme

from registry.api.access import StrictRequest, actor_of
from registry.api.caching import with_etags
from registry.api.errors import to_response
from registry.api.routes import routers
from registry.api.routing import Db
from registry.database import Database
from registry.errors import SetupError
from registry.uplink import service as uplink
from registry.uplink.endpoints import Endpoints

MAX_BODY_BYTES = 256 * 1024
SHUTDOWN_SECONDS = 10


@get("/healthz", summary="Whether the API can reach its database")
async def health(db: Db) -> dict[str, str]:
    await db.ping()
    return {"status": "ok"}


def create_app(database: Database, broker_url: str) -> Litestar:
    """`broker_url` is where enrolled devices are told to connect."""
    # JSON only: every page that renders a description loads its scripts from another site.
    description = OpenAPIConfig(
        title="Maskwire registry",
        version=version("maskwire"),
        path="/schema",
        render_plugins=[JsonRenderPlugin()],
        components=Components(security_schemes={"token": SecurityScheme(type="http", scheme="bearer")}),
        operation_id_creator=lambda handler, method, path: handler.handler_name,
    )
    return Litestar(
        [health, *routers()],
        state=State({"database": database, "broker_url": broker_url, "endpoints": Endpoints.from_environment()}),
        lifespan=[uplink.lifespan],
        dependencies={
            "db": Provide(lambda: database, sync_to_thread=False),
            "actor": Provide(actor_of, sync_to_thread=False),
        },
        exception_handlers={Exception: to_response},
        middleware=[with_etags],
        request_class=StrictRequest,
        request_max_body_size=MAX_BODY_BYTES,
        openapi_config=description,
        logging_config=None,
    )


def listen(host: str, port: int, purpose: str) -> socket.socket:
    """Binding comes before anything is stored, so a taken port leaves nothing behind."""
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = "is already in use" if error.errno == errno.EADDRINUSE else f"cannot be used: {error.strerror}"
        raise SetupError(f"port {port} on {host}, for {purpose}, {reason}") from error
    # Accepted connections inherit this; without it each small reply waits for a delayed acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    def __init__(self, app: Litestar, on_ready: Callable[[], object]) -> None:
        options = uvicorn.Config(
            app, log_config=None, access_log=False, ws="none", timeout_graceful_shutdown=SHUTDOWN_SECONDS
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


async def serve(app: Litestar, listener: socket.socket, stop: asyncio.Event, on_ready: Callable[[], object]) -> None:
    server = _Server(app, on_ready)
    stopping = asyncio.create_task(stop.wait())
    stopping.add_done_callback(lambda _: setattr(server, "should_exit", True))
    try:
        await server.serve([listener])
    finally:
        stopping.cancel()
