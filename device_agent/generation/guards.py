"""Applies a call's grants and bound lists, and flags the values that need a grant which it lacks.

If the masks simply hid a sensitive value from the model, "unlock" would come out as "lock". So a draft is made with
every grant, and the automaton with the call's own grants then decides whether it becomes a document.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from device_agent.generation.schema_cache import validator_of
from device_agent.results import FieldResult
from maskwire import Grammar
from maskwire.jsontools.pointers import leaves, value_at

if TYPE_CHECKING:
    from maskwire.validator import Violation

NOT_GRANTED, STOPPED = "not_granted", "guard"


def narrowed(grammar: Grammar, grant: Iterable[str] | None, bind: Mapping[str, Sequence[str]] | None) -> Grammar:
    """Returns the grammar for one call. Raises if it has no document, or if a name is not in the schema."""
    grammar = grammar.bind({} if bind is None else bind).grant(grant or ())
    grammar.matcher()
    return grammar


def for_drafts(grammar: Grammar) -> Grammar:
    """Returns the grammar under which the model can say what it wants. What it says must never be shown as valid."""
    return grammar.grant(grammar.withheld)


def ungranted(grammar: Grammar, document: Any) -> "list[Violation]":
    """Returns a violation for each leaf of a sensitive value whose grant is withheld. `document` need not be valid."""
    if not grammar.withheld:
        return []
    from maskwire.inspection.sensitive import SensitiveValues
    from maskwire.validator import Violation

    return [
        Violation(leaf, "sensitive", f"this is sensitive, and needs the grant {grant!r}")
        for pointer, grant in SensitiveValues(validator_of(grammar)).find(document, grammar.withheld)
        for leaf, _ in leaves(value_at(document, pointer), pointer)
    ]


def flag_stopped(fields: Mapping[str, FieldResult]) -> dict[str, FieldResult]:
    """Flags every value, because the semantic guard fired. A document that has none is flagged as a whole."""
    why = STOPPED, "the text is like the cases that a guard has stopped"
    return {
        pointer: each.flagged(*why) for pointer, each in (fields or {"": FieldResult(None, None, 0.0, True)}).items()
    }
