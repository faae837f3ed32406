"""The marks `sensitive` and `bind`, which an author puts in the "x-maskwire" object of any subschema.

A sensitive mark holds for the value that its subschema describes. In a union it also holds for the values that come
through other branches, or an open branch would let them in. `BranchTags` has the exact rule.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Generic, TypeVar

from maskwire.errors import SchemaError
from maskwire.jsontools.pointers import join_pointer
from maskwire.settings import SETTINGS_KEY
from maskwire.validator.values import equality_key, exact

MARKS = ("sensitive", "bind")
MAX_GRANTS = 8  # in one schema; the artifact has a start for each set of them

_NAME = re.compile(r"[\w.:-]{1,64}")
_FORMS = {
    "sensitive": 'the name of a grant, such as "unlock", or the values that need each, such as {"unlock": ["open"]}',
    "bind": 'the name of a list, such as "lamps"',
}

_Node = TypeVar("_Node")
Tags = dict[str, list[Any]]


def sensitive_marks(part: Any) -> Mapping[str, Sequence[Any] | None]:
    """Returns the values that need each grant. None stands for every value except null."""
    mark = _mark(part, "sensitive")
    return {mark: None} if isinstance(mark, str) else mark or {}


def bound_list(part: Any) -> str | None:
    """Returns the name of the list that a subschema's strings are bound to."""
    return name if isinstance(name := _mark(part, "bind"), str) else None


def check_marks(part: dict[str, Any], pointer: str) -> None:
    """Refuses a mark that is malformed or misspelt, because it would guard nothing."""
    if (settings := part.get(SETTINGS_KEY)) in MARKS:
        raise SchemaError(f'write {{"{settings}": ...}} with {_FORMS[settings]}', join_pointer(pointer, SETTINGS_KEY))
    for key, value in settings.items() if isinstance(settings, dict) else ():
        where = join_pointer(pointer, SETTINGS_KEY, key)
        if key not in MARKS:
            for meant in get_close_matches(key.lower(), MARKS, 1, 0.75):
                raise SchemaError(f"{key!r} is not a setting; did you mean {meant!r}?", where)
            continue
        is_listing = key == "sensitive" and isinstance(value, dict) and value
        names = (
            list(value) if is_listing and all(isinstance(each, list) and each for each in value.values()) else [value]
        )
        if not all(isinstance(name, str) and _NAME.fullmatch(name) for name in names):
            rule = "a name has 1 to 64 letters, digits, or any of _.:-"
            raise SchemaError(f"{key} must be {_FORMS[key]}, not {value!r:.80}; {rule}", where)


def _mark(part: Any, name: str) -> Any:
    settings = part.get(SETTINGS_KEY) if isinstance(part, dict) else None
    return settings.get(name) if isinstance(settings, dict) else None


class BranchTags(Generic[_Node]):
    """Finds the members that tell a union's branches apart: those with one listed value, or else those with a list.

    A mark inside a branch holds unless the document has another value in one of the branch's tags. A mark on a whole
    branch holds for what the branch accepts, and for every object that has the branch's `own` tags.

    `conjuncts` gives a subschema with those that `$ref` and `allOf` add, each with the keywords that are in force.
    """

    def __init__(
        self,
        conjuncts: Callable[[_Node], Sequence[tuple[_Node, Mapping[str, Any]]]],
        member: Callable[[_Node, str], _Node],
    ) -> None:
        self._conjuncts, self._member = conjuncts, member

    def of(self, branch: _Node) -> Tags:
        listed = self._listed(branch)
        return {name: values for name, values in listed.items() if len(values) == 1} or listed

    def own(self, branch: _Node, others: Sequence[_Node]) -> Tags:
        """Returns the branch's tags, or none if another branch lists the same values for all of them."""
        tags = self.of(branch)
        for listed in map(self._listed, others):
            if all(any(is_among(value, listed.get(name, ())) for value in values) for name, values in tags.items()):
                return {}
        return tags

    def _listed(self, branch: _Node) -> Tags:
        listed: Tags = {}
        for part, keywords in self._conjuncts(branch):
            for name in keywords.get("properties", ()):
                for _, inner in self._conjuncts(self._member(part, name)):
                    if values := [inner["const"]] if "const" in inner else inner.get("enum"):
                        listed[name] = [each for each in values if is_among(each, listed.get(name, values))]
        return listed


def is_among(value: Any, values: Sequence[Any]) -> bool:
    """Compares as JSON Schema does: 1.0 equals 1, true does not, and the order of keys does not matter."""
    key = equality_key(exact(value))
    return any(key == equality_key(exact(each)) for each in values)
