"""Assembles the web application from the REST API and the admin UI."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from importlib.metadata import version

from litestar import Litestar, Router, get
from litestar.datastructures import State
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme
from sqlalchemy.ext.asyncio import AsyncSession

from registry.api import routes
from registry.api.errors import to_response
from registry.api.etags import with_etags
from registry.api.paths import EscapedPathApp, with_decoded_parameters
from registry.api.routing import Db, handlers_in
from registry.api.team_guard import with_team_reset
from registry.api.token_guard import StrictRequest, actor_of
from registry.auth.oidc import SignInProvider
from registry.db.database import Database
from registry.models.storage import open_storage
from registry.schemas.version_cache import VersionCache
from registry.ui import router as ui
from registry.uplink import results
from registry.uplink.endpoints import Endpoints

MAX_BODY_BYTES = 256 * 1024


@get("/healthz", summary="Check the API's health")
async def health(db: Db) -> dict[str, str]:
    """Check that the API can reach its database. It needs no token."""
    await db.ping()
    return {"status": "ok"}


async def _session(state: State) -> AsyncIterator[AsyncSession]:
    async with state.database.read() as session:
        yield session


@contextlib.asynccontextmanager
async def _lifespan(app: Litestar) -> AsyncIterator[None]:
    """Delete expired results while the application runs, and close the uplink's HTTP client when it stops."""
    stop = asyncio.Event()
    expiring = asyncio.create_task(results.expire_until(app.state.database, stop))
    try:
        yield
    finally:
        stop.set()
        await expiring
        await app.state.endpoints.close()


def create_app(database: Database, broker_url: str) -> Litestar:
    """Build the application. It tells devices that enrol to connect to `broker_url`."""
    # Only JSON is served, because every HTML viewer for OpenAPI loads its scripts from another site.
    description = OpenAPIConfig(
        title="Maskwire registry",
        version=version("maskwire"),
        path="/schema",
        use_handler_docstrings=True,
        render_plugins=[JsonRenderPlugin()],
        components=Components(security_schemes={"token": SecurityScheme(type="http", scheme="bearer")}),
        operation_id_creator=lambda handler, method, path: handler.handler_name,
    )
    state = {"database": database, "broker_url": broker_url, "sign_in_provider": SignInProvider.from_settings()}
    state |= {
        "version_cache": VersionCache(database),
        "endpoints": Endpoints(),
        "model_storage": open_storage(database),
    }
    return EscapedPathApp(
        # Litestar needs all the methods of one path in one router.
        [health, Router("/", route_handlers=handlers_in(routes)), *ui.routers()],
        state=State(state),
        lifespan=[_lifespan],
        dependencies={
            "db": Provide(lambda: database, sync_to_thread=False),
            "session": Provide(_session),
            "actor": Provide(actor_of, sync_to_thread=False),
        },
        exception_handlers={Exception: to_response},
        middleware=[with_team_reset, with_decoded_parameters, with_etags],
        request_class=StrictRequest,
        request_max_body_size=MAX_BODY_BYTES,
        openapi_config=description,
        logging_config=None,
    )
