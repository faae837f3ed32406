"""Compares label selectors with devices and with each other.

A device matches a selector if, for every key of the selector, its label is one of the allowed values.
"""

from collections.abc import Mapping, Sequence

from sqlalchemy import ColumnElement, and_, func, true

from maskwire.resources.access import NO_TEAM, TEAM_LABEL
from registry.db.tables.fleet import Device

LabelSelector = Mapping[str, Sequence[str]]
_DEFAULTS = {TEAM_LABEL: NO_TEAM}


def matches(selector: LabelSelector, labels: Mapping[str, str]) -> bool:
    """Returns whether `labels` has one of the allowed values for every key of `selector`."""
    return all(labels.get(key, _DEFAULTS.get(key)) in values for key, values in selector.items())


def admits_team(selector: LabelSelector, labels: Mapping[str, str]) -> bool:
    """Returns whether `selector` can match any device in the team that `labels` name."""
    return TEAM_LABEL not in selector or labels.get(TEAM_LABEL, NO_TEAM) in selector[TEAM_LABEL]


def condition(selector: LabelSelector, excluded: Sequence[LabelSelector] = ()) -> ColumnElement[bool]:
    """Returns the SQL condition for a device that matches `selector`, and none of `excluded`."""
    allowed = (
        func.coalesce(Device.labels[key].as_string(), _DEFAULTS.get(key, "")).in_(values)
        for key, values in selector.items()
    )
    return and_(true(), *allowed, *(~condition(each) for each in excluded))


def normalised(selector: LabelSelector) -> dict[str, list[str]]:
    return {key: sorted(set(values)) for key, values in selector.items()}


def intersection(one: LabelSelector, other: LabelSelector) -> dict[str, list[str]] | None:
    """Returns the selector of the devices that match both, or None if no device can."""
    both = normalised({**one, **other})
    for key in one.keys() & other.keys():
        both[key] = sorted(set(one[key]) & set(other[key]))
    return both if all(both.values()) else None


def is_covered(selector: LabelSelector, covers: Sequence[LabelSelector]) -> bool:
    """Returns whether every possible device that matches `selector` also matches one of `covers`."""
    # A device may lack any label that the selector does not name, so a cover that needs such a label cannot help.
    useful = [each for each in covers if each.keys() <= selector.keys() and intersection(selector, each) is not None]
    if not useful:
        return False
    inside = dict(selector)
    for key, values in useful[0].items():
        outside = [value for value in inside[key] if value not in values]
        if outside and not is_covered(inside | {key: outside}, useful[1:]):
            return False
        inside[key] = [value for value in inside[key] if value in values]
    return True
