"""Finds the published name that an author may have meant, since a misspelt name looks like a new schema."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from maskwire.client import Client
from maskwire.resources.checks import CheckReport


def near_name_warnings(client: Client, name: str, report: CheckReport) -> list[str]:
    """Returns a warning if the report is of a first version, and the registry has a near name."""
    warning = report.step == "first" and near_name_warning(name, (each.name for each in client.schemas()))
    return [warning] if warning else []


def near_name_warning(name: str, published: Iterable[str]) -> str | None:
    """Returns a warning if a new schema's name is near one of the others."""
    return f"{name} is a new schema; did you mean {near}?" if (near := near_name(name, published)) else None


def near_name_hint(name: str, known: Collection[str]) -> str:
    """Returns the end of a message about a reference, if `name` is unknown and near a known name."""
    return f"; did you mean {near}?" if name not in known and (near := near_name(name, known)) else ""


def near_name(name: str, published: Iterable[str]) -> str | None:
    """Returns the name that `name` nearly is, or that it is without its team."""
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
    return others[near[0]] if near else None
