"""The ways in which `maskwire simulate --break` can make a version or a model fail."""

from collections.abc import Iterable
from typing import NamedTuple

from maskwire.protocol.definitions import InvalidNameError, check_name, check_version

FAULT_KINDS = ("load", "silent", "raise", "slow", "empty", "flags", "scores")
MODEL = "model"  # in the place of a version


class SimulatedFault(NamedTuple):
    """One version, or the model `name`, fails in the way `kind`, on `percent` of the devices."""

    name: str
    version: str
    kind: str = "load"
    percent: int = 100


def parse_fault(text: str) -> SimulatedFault:
    """Parses NAME@VERSION[:KIND[:PERCENT]] or model:NAME[:KIND[:PERCENT]]."""
    name, at, rest = text.rpartition("@")
    version, *more = rest.split(":")
    if is_model := bool(not at and version == MODEL and more):
        name, *more = more
    kind, percent = more[0] if more else "load", more[1].removesuffix("%") if len(more) > 1 else "100"
    if not (at or is_model) or len(more) > 2:
        forms = "NAME@VERSION or model:NAME, such as ticket@1.2.0, ticket@1.2.0:slow:70 or model:granite:empty"
        raise InvalidNameError(f"--break takes {forms}, not {text!r}")
    if kind not in FAULT_KINDS:
        raise InvalidNameError(
            f"{kind!r} is not a way to break a version or a model; use one of {', '.join(FAULT_KINDS)}"
        )
    if percent not in map(str, range(1, 101)):
        raise InvalidNameError(f"the share of devices in {text!r} must be a whole percentage from 1 to 100")
    return SimulatedFault(check_name(name), MODEL if is_model else check_version(version), kind, int(percent))


def faults_of(number: int, faults: Iterable[SimulatedFault]) -> frozenset[tuple[str, str, str]]:
    """Returns the (name, version, kind) faults of the device `number`. Each is spread evenly over the numbers."""
    return frozenset(each[:3] for each in faults if number * each.percent % 100 < each.percent)
