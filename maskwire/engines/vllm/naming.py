"""How a request names a schema, and how an answer names the version that it has. Clients use this module too.

The name goes where vLLM expects a grammar, and is no valid grammar. So a server without the plugin refuses the request,
whereas it would ignore an extra argument and answer unmasked.
"""

import msgspec

PREFIX = "maskwire/"
OPTIONS_KEY = "maskwire"  # in `vllm_xargs`, whose values cannot be objects, so it holds JSON text
CLOSED_BY_BUDGET = " closed_by_budget"


class RequestOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """What a request may add to the schema's name."""

    copy_from: str | None = None
    exempt: tuple[str, ...] = ()
    grant: tuple[str, ...] = ()
    bind: dict[str, list[str]] = {}
    draft: bool = False  # the client checks grants and deferred keywords itself


def stop_reason(name: str, version: str, *, closed_by_budget: bool) -> str:
    """Return the `stop_reason` of an answer that has passed the scheduler's check."""
    return f"{name}@{version}{CLOSED_BY_BUDGET if closed_by_budget else ''}"
