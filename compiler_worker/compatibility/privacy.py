"""Finds what a new version lets leave a device that an old version kept there, and the guards that it weakens.

Private pointers have wildcards, cover what lies below them, and also come from referenced schemas. So the two lists are
not compared. Both schemas are walked together instead, as a device walks a document, until the places repeat.
"""

from collections.abc import Iterator, Mapping
from itertools import islice
from math import inf
from typing import Any

from compiler_worker.backend.builder import EVERY_DOCUMENT, NodeBuilder
from compiler_worker.errors import errors_at
from compiler_worker.frontend.guards import Guards
from compiler_worker.frontend.keywords import ASSERTIONS
from compiler_worker.frontend.lowering import Lowering
from compiler_worker.ir.algebra import Algebra
from compiler_worker.ir.terms import ANY, all_of, negated
from compiler_worker.limits import MAX_PROOF_STEPS, work_limit
from maskwire import SchemaError
from maskwire.inspection.fields import SchemaField
from maskwire.inspection.private_fields import FieldPrivacy
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer
from maskwire.resources.checks import WEAKER_GUARD
from maskwire.settings import SETTINGS_KEY, Settings

MAX_FIELDS = 100_000
MAX_REPORTED = 20

_USES = ("cloud_completion", "webhook", "upload")
# These stand for every key and every index that neither schema names.
_OTHER_KEY, _OTHER_INDEX = "\0", "999999999"

_Linked = tuple[Any, Mapping[str, Any]]


def privacy_relaxations(old: _Linked, new: _Linked) -> list[str]:
    """Describes each way in which `new` is less private than `old`. Each is (schema, references)."""
    try:
        return list(islice(_relaxations(old, new), MAX_REPORTED))
    except SchemaError as error:
        return [f"the privacy settings could not be compared, as {error.reason}"]


def _relaxations(old: _Linked, new: _Linked) -> Iterator[str]:
    before, after = Settings.of(old[0]), Settings.of(new[0])
    for use in _USES:
        if getattr(after.privacy, use) and not getattr(before.privacy, use):
            yield f"{use} is turned on"
    for use in ("upload_cases", "send_audio"):
        if getattr(after, use) and not getattr(before, use):
            yield f"{use} is turned on"
    # A question for one field is not sent if that field is private. A question for a draft always is.
    if after.privacy.cloud_completion and (before.recovery.ask_for, after.recovery.ask_for) == ("field", "draft"):
        yield "ask_for now asks the cloud for a whole draft"
    for pointer in after.privacy.report_values:
        if pointer not in before.privacy.report_values:
            yield f"{pointer} is added to report_values"
    root = FieldPrivacy.of(*old, before)
    if root.is_private or root.next_steps or root.has_marks:
        for pointer in _exposed(root, FieldPrivacy.of(*new, after)):
            yield f"{pointer} is no longer private"
    if '"sensitive"' in jsontext.dumps([old[0], dict(old[1])]):
        yield from (f"{WEAKER_GUARD} {grant!r}" for grant in _weakened_grants(old, new))


def _weakened_grants(old: _Linked, new: _Linked) -> list[str]:
    """Returns the grants that `old` asks for in some document that `new` allows without them."""
    with work_limit(MAX_PROOF_STEPS), errors_at(""):
        before, after = Lowering(*old, ASSERTIONS, "old"), Lowering(*new, ASSERTIONS, "new")
        old_guards, new_guards = Guards(before), Guards(after)
        algebra = Algebra(
            lambda ref: (before if ref.owner == "old" or ref in before.definitions else after).definition(ref)
        )
        builder, weakened = NodeBuilder(algebra, {}, EVERY_DOCUMENT), []
        for grant in old_guards.grants:
            allowed = [after.term(after.root), new_guards.without(grant) if grant in new_guards.grants else ANY]
            weakened += [grant] * (builder.solve(all_of([*allowed, negated(old_guards.without(grant))])).cost < inf)
        return weakened


def _exposed(old_root: FieldPrivacy, new_root: FieldPrivacy) -> Iterator[str]:
    """Yields the fields that are no longer private. A removed field counts, as its value may go into another."""
    nested = old_root.has_marks or _has_settings_below(old_root.field)
    queue, seen, named = [("", old_root, new_root)], set[object](), set[str]()
    for pointer, old, new in queue:
        if new.is_private or pointer in named:
            continue
        if old.is_private:
            named.add(pointer)
            yield pointer or "the whole document"
        elif (old.state, new.state) not in seen:
            seen.add((old.state, new.state))
            for step in _steps(old, new) if nested or "*" in old.next_steps else old.next_steps:
                shown = "*" if step in (_OTHER_KEY, _OTHER_INDEX) else step
                queue.append((join_pointer(pointer, shown), old.child(step), new.child(step)))
            if len(queue) > MAX_FIELDS:
                raise SchemaError(f"they reach more than the limit of {MAX_FIELDS:,} fields")


def _steps(old: FieldPrivacy, new: FieldPrivacy) -> list[str]:
    """Returns one key or index for each kind of member and item that the two fields tell apart."""
    parts = old.field.schemas + new.field.schemas
    tuples = [items for part in parts for key in ("prefixItems", "items") if isinstance(items := part.get(key), list)]
    steps = [*old.field.names(), *new.field.names(), *old.next_steps, *new.next_steps]
    steps += [*map(str, range(max(map(len, tuples), default=0))), _OTHER_INDEX]
    kinds = [part["type"] if isinstance(part["type"], list) else [part["type"]] for part in parts if "type" in part]
    is_array = any("array" in each for each in kinds) and not any("object" in each for each in kinds)
    return [step for step in dict.fromkeys(steps if is_array else [*steps, _OTHER_KEY]) if step != "*"]


def _has_settings_below(field: SchemaField) -> bool:
    """Whether a member or item, at any depth, has settings of its own or refers back to a schema that has."""
    seen: set[int] = set()
    field = field.child("*")
    while fresh := [part for part in field.schemas if id(part) not in seen]:
        if any(SETTINGS_KEY in part for part in fresh):
            return True
        seen.update(map(id, fresh))
        field = field.child("*")
    return False
