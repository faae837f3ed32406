"""Decides which examples a new version has, from those of the version before and from what the author sent.

Examples that the author sends must fit the new schema. Examples that are kept never block a publish: a value of a field
that is gone is removed, an example that no longer fits is left out, and a warning says so.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import msgspec

from maskwire.inspection.private_fields import FieldPrivacy
from maskwire.jsontools.pointers import join_pointer
from maskwire.labels.example_checks import ExampleChecker, check_examples, first_few
from maskwire.labels.examples import (
    Example,
    ExamplesError,
    dump_examples,
    example_from_json,
    merge_examples,
    parse_examples,
    text_key,
    without_repeats,
)
from maskwire.resources.schemas import CheckRequest
from maskwire.settings import Settings

# How `results_may_change` names them. Plain "examples" there is the keyword of JSON Schema.
EXAMPLES_CHANGED = "the version's examples"


class ExamplesChange(msgspec.Struct, frozen=True):
    """The examples that an author sent. They are added to the current ones if `add`, and otherwise replace them."""

    data: bytes
    places: list[str]
    add: bool
    remarks: Sequence[str] = ()  # from reading the file, to show with the warnings

    @classmethod
    def of(cls, examples: Sequence[Example], *, add: bool, remarks: Sequence[str] = ()) -> Self:
        """Raises ExamplesError if the examples are over a limit."""
        places = [example.place or f"example {number}" for number, example in enumerate(examples, 1)]
        return cls(dump_examples(examples), places, add, remarks)

    @classmethod
    def requested(cls, request: CheckRequest) -> Self | None:
        """Returns the change that a request asks for, or None if it keeps the current examples."""
        if request.examples is not None and request.add_examples is not None:
            raise ExamplesError("send examples, which replace the current ones, or add_examples, but not both")
        if (sent := request.add_examples if request.examples is None else request.examples) is None:
            return None
        examples = [
            example_from_json(msgspec.structs.asdict(each), each.read_from or f"example {number}")
            for number, each in enumerate(sent, 1)
        ]
        return cls.of(examples, add=request.examples is None)

    def examples(self) -> list[Example]:
        return [replace(each, place=place) for each, place in zip(parse_examples(self.data), self.places, strict=True)]


def next_examples(
    schema: Any, references: Mapping[str, Any], current: Sequence[Example], source: str, change: ExamplesChange | None
) -> tuple[list[Example], list[str]]:
    """Returns the new version's examples, and warnings. `source` names the version that has the `current` ones."""
    sent = change.examples() if change else []
    warnings = [*(change.remarks if change else ()), *check_examples(sent, schema, references)]
    sent, checker = without_repeats(sent), ExampleChecker(schema, references)
    if change and not change.add:
        examples, texts = sent, {text_key(example.text) for example in sent}
        if gone := sum(text_key(example.text) not in texts for example in current):
            advice = "; to keep them, add the new examples instead of replacing (--add-examples)" if sent else ""
            warnings.append(f"this version lacks {gone:,} of the {_count(len(current))} of {source}{advice}")
    else:
        examples, notes = _refit(merge_examples(current, sent), set(map(id, sent)), checker, source)
        warnings += notes
    if unseen := checker.unmentioned_fields([example.document for example in examples]):
        names = ", ".join(first_few(unseen, "fields"))
        warnings.append(f"no example has a value for {names}, so the examples teach that no text states one")
    if private := _private_values(examples, FieldPrivacy.of(schema, references, Settings.of(schema))):
        warnings.append(
            f"the examples have values in the private fields {', '.join(first_few(private, 'fields'))}: "
            "privacy.private does not protect examples, so use made-up values there"
        )
    if sent:
        warnings.append(
            f"the texts and documents of this version's {_count(len(examples))} reach every device that runs it, "
            "and every reader of the registry"
        )
    return examples, warnings


def _refit(
    examples: list[Example], sent: set[int], checker: ExampleChecker, source: str
) -> tuple[list[Example], list[str]]:
    """Fits the examples that are kept to the new schema. `sent` has the `id` of each of the others."""
    fitted, removed, left_out = [], Counter[str](), defaultdict[str, list[str]](list)
    for example in examples:
        if id(example) not in sent:
            document, fields = checker.without_unknown_fields(example.document)
            example = replace(example, document=document)
            if faults := checker.check(example)[0]:
                left_out[faults[0]].append(example.place)
                continue
            removed.update(fields)
        fitted.append(example)
    losses = [f"{pointer} from {_count(count)}" for pointer, count in removed.items()]
    warnings = []
    if losses:
        listed = ", ".join(first_few(losses, "fields"))
        warnings.append(f"the schema no longer has some fields of the examples of {source}, so this removes {listed}")
    if left_out:
        causes = [
            f"{first}{f' and {len(more):,} more' * bool(more)}: {fault}" for fault, (first, *more) in left_out.items()
        ]
        count, listed = _count(len(examples) - len(fitted)), "; ".join(first_few(causes, "causes"))
        warnings.append(f"this leaves out {count} of {source} that the schema now rejects: {listed}")
    return fitted, warnings


def _private_values(examples: Sequence[Example], root: FieldPrivacy) -> list[str]:
    """Returns the private fields that have a value. The items of an array are one field, `*`."""
    found: dict[str, None] = {}
    stack = [(example.document, root, "") for example in examples] if root.next_steps or root.has_marks else []
    for value, place, pointer in stack:
        if place.is_private and value not in (None, {}, []):
            found[pointer or "(the root)"] = None
        elif isinstance(value, dict):
            stack += ((member, place.child(key), join_pointer(pointer, key)) for key, member in value.items())
        elif isinstance(value, list):
            stack += ((item, place.child(str(index)), f"{pointer}/*") for index, item in enumerate(value))
    return list(found)


def _count(number: int) -> str:
    return "1 example" if number == 1 else f"{number:,} examples"
