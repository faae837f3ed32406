"""Finds the published name that an author may have meant, since a misspelt name looks like a new schema."""

from collections.abc import Iterable
from difflib import get_close_matches

from maskwire.client import Client
from maskwire.resources.checks import CheckReport


def near_name_warnings(client: Client, name: str, report: CheckReport) -> list[str]:
    """Returns a warning if the report is of a first version, and the registry has a near name."""
    warning = report.step == "first" and near_name_warning(name, (each.name for each in client.schemas()))
    return [warning] if warning else []


def near_name_warning(name: str, published: Iterable[str]) -> str | None:
    """Returns a warning if `name` is nearly one of the others, or is one of them without its team."""
    others = {other.casefold(): other for other in published if other != name}
    wanted = name.casefold()
    last = wanted.rpartition(".")[2]
    # The last parts must be alike too, or a long team's name would make all of its schemas near each other.
    near = [
        other
        for other in get_close_matches(wanted, others, 10, 0.8)
        if get_close_matches(last, [other.rpartition(".")[2]], 1, 0.6)
    ]
    near += (other for other in others if other.endswith(f".{wanted}"))
    return f"{name} is a new schema; did you mean {others[near[0]]}?" if near else None
