"""Assembles the UI's routes from `pages/`, and serves its static files and its error page."""

from functools import cache
from http import HTTPStatus
from importlib.resources import files
from typing import Any

from litestar import Request, Response, Router, get
from litestar.di import Provide
from litestar.exceptions import ValidationException
from litestar.params import FromPath

from maskwire.errors import SchemaError
from registry.api.errors import classify
from registry.api.routing import handlers_in
from registry.errors import NotFoundError
from registry.ui import editor, pages, rendering
from registry.ui.request_context import Html, context_of, redirect_to, redirect_to_login

_NO_PAGE = "there is no page at this address"
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "png": "image/png", "svg": "image/svg+xml"}


@get("/")
async def redirect_from_root() -> Html:
    return redirect_to()


@pages.for_anyone.get("/static/{name:str}")
async def static_file(name: FromPath[str]) -> Response[bytes]:
    if name not in _static_files():
        raise NotFoundError("there is no such file")
    return Response(_static_files()[name], media_type=_MEDIA_TYPES[name.rpartition(".")[2]], headers=rendering.HEADERS)


@pages.for_readers.get("/{rest:path}")
async def unknown_page(rest: FromPath[str]) -> Html:
    raise NotFoundError(_NO_PAGE)


def routers() -> list[Router]:
    """Returns the UI's routers, with a guard on every page."""
    pages_router = Router(
        rendering.PREFIX,
        route_handlers=[static_file, unknown_page, *handlers_in(pages)],
        dependencies={"context": Provide(context_of, sync_to_thread=False)},
        exception_handlers={Exception: _error_page},
        include_in_schema=False,
    )
    return [pages_router, Router("/", route_handlers=[redirect_from_root], include_in_schema=False)]


@cache
def _static_files() -> dict[str, bytes]:
    found = (files("registry.ui") / "static").iterdir()
    own = {file.name: file.read_bytes() for file in found if file.name.rpartition(".")[2] in _MEDIA_TYPES}
    return editor.editor_files() | own


def _error_page(request: Request[Any, Any, Any], error: Exception) -> Html:
    if isinstance(error, ValidationException):  # pages parse their own forms, so this is about a part of the path
        error = NotFoundError(_NO_PAGE)
    status, detail = classify(request, error)
    if status is HTTPStatus.UNAUTHORIZED and request.method == "GET":
        return redirect_to_login(request)
    return context_of(request).page(
        "error",
        status.value,
        title=status.phrase,
        problem=detail,
        refused=status < 500,
        place=error.place if isinstance(error, editor.SchemaSyntaxError) else None,
        pointer=error.pointer if isinstance(error, SchemaError) else None,
    )
