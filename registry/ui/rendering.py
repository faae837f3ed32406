"""Renders templates as responses. Every value is escaped, and the headers would block a script that got through."""

import shlex
from functools import cache
from urllib.parse import quote, urlencode

import semver
from jinja2 import Environment, PackageLoader, StrictUndefined
from litestar import Response

from maskwire.matching.grammar import QUOTA_TOKEN_MS
from maskwire.resources.labels import format_label
from maskwire.versioning import history
from registry.ui import formatting, json_display

PREFIX = "/ui"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_UNCACHED = HEADERS | {"Cache-Control": "no-store"}


def url(*path: object, **query: object) -> str:
    """Returns the address of a UI page. Empty query values are left out."""
    given = {name: value for name, value in query.items() if value}
    parts = "".join(f"/{quote(str(part), safe='')}" for part in path)
    return PREFIX + parts + f"?{urlencode(given)}" * bool(given)


def page(template: str, status: int, /, **context: object) -> Response[str]:
    text = _environment().get_template(f"{template}.html").render(context)
    return Response(text, status_code=status, media_type="text/html", headers=_UNCACHED)


def redirect(location: str) -> Response[str]:
    return Response("", status_code=303, media_type="text/html", headers=_UNCACHED | {"Location": location})


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("registry.ui"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= formatting.FILTERS | {"coloured": json_display.coloured, "indented": json_display.indented}
    environment.filters |= {"shell": shlex.quote}
    environment.tests |= {"partial": formatting.is_partial, "before": lambda a, b: semver.Version.parse(a) < b}
    environment.globals |= {"url": url, "explain_finding": history.explain, "NOTICES": formatting.NOTICES}
    environment.globals |= {each.__name__: each for each in (history.explain_loosening, history.explain_prompt_changes)}
    environment.globals |= {"WARNINGS": formatting.WARNINGS, "format_label": format_label}
    environment.globals |= {"QUOTA_TOKEN_MS": QUOTA_TOKEN_MS}
    return environment
