"""Keeps what was read from a grammar's schema for as long as the grammar is open. The validator loads on first use."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from maskwire import Grammar

if TYPE_CHECKING:
    from maskwire.inspection.field_tree import FieldNode
    from maskwire.validator import Validator

_trees: "WeakKeyDictionary[Grammar, FieldNode]" = WeakKeyDictionary()
_validators: "WeakKeyDictionary[Grammar, Validator]" = WeakKeyDictionary()


def tree_of(grammar: Grammar) -> "FieldNode":
    """Returns the root of the schema's fields."""
    from maskwire.inspection.field_tree import field_tree

    if grammar not in _trees:
        _trees[grammar] = field_tree(grammar.schema, grammar.references)
    return _trees[grammar]


def finds_values(grammar: Grammar) -> bool:
    """Returns whether a text has values to be found for `grammar`. If not, the model writes the whole document."""
    return grammar.schema is not None and tree_of(grammar).kind != "written"


def validator_of(grammar: Grammar) -> "Validator":
    """Returns the schema's validator."""
    from maskwire.validator import Validator

    if grammar not in _validators:
        _validators[grammar] = Validator(grammar.schema, grammar.references)
    return _validators[grammar]
