"""The routes, one module for each domain. Each is a few lines; the rules live in the module that it calls."""

import importlib
import pkgutil

from litestar import Router
from litestar.handlers import HTTPRouteHandler


def routers() -> list[Router]:
    """The `ROUTES` of every module here. Litestar needs all the methods of one path in one router."""
    handlers: dict[str, list[HTTPRouteHandler]] = {}
    for module in pkgutil.iter_modules(__path__):
        for routes in importlib.import_module(f"{__name__}.{module.name}").ROUTES:
            handlers.setdefault(routes.prefix, []).extend(routes.handlers)
    return [Router(prefix, route_handlers=group) for prefix, group in handlers.items()]
