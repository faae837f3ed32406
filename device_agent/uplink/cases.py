"""Makes the case that goes to the registry for review: a text and its document, with stand-ins for private values."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from random import Random
from typing import Any

import msgspec

from device_agent.results import FieldResult
from device_agent.uplink import private_search
from device_agent.uplink.case_redaction import CaseRedaction, CaseText, CaseValue, case_values, undeclared_keys
from device_agent.uplink.interface import UplinkForbiddenError, UplinkUnavailableError
from device_agent.uplink.stand_ins import TextEdit, TextSpan, moved
from maskwire import Grammar
from maskwire.inspection.field_tree import FieldNode, field_tree
from maskwire.inspection.private_fields import FieldPrivacy
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import leaves, value_at, with_value
from maskwire.labels.example_checks import ExampleChecker
from maskwire.labels.examples import Example
from maskwire.resources.uplink import MAX_CASE_BYTES, MAX_CASE_CHARS, MAX_CASE_FIELDS, CaseField, CaseKind, ReportedCase

# A draw can fail by chance, as when a stand-in's digits also change a date into one that does not exist.
DRAWS = 4


@dataclass(frozen=True)
class LocalCase:
    """A case as the device has it. `found` is from the model, and `document` is a correction or the best guess."""

    kind: CaseKind
    text: str
    document: Any
    reference_time: datetime | None = None
    found: Mapping[str, FieldResult] = field(default_factory=dict)


class CaseMaker:
    """Makes one case fit to leave the device."""

    def __init__(self, grammar: Grammar, privacy: FieldPrivacy, case: LocalCase) -> None:
        self._grammar, self._privacy, self._case = grammar, privacy, case
        self._root, self._source = (
            field_tree(grammar.schema, grammar.references),
            CaseText(case.text, case.reference_time),
        )

    def make(self, secret: bytes) -> tuple[ReportedCase, str]:
        """Returns the case and its document as JSON. The same `secret` gives the same stand-ins."""
        case, given = self._case, dict(leaves(self._case.document))
        if len(case.text) > MAX_CASE_CHARS or len(given.keys() | case.found.keys()) > MAX_CASE_FIELDS:
            limits = f"{MAX_CASE_CHARS:,} characters and {MAX_CASE_FIELDS} values"
            raise UplinkUnavailableError(f"the case is over the limit of {limits}")
        given |= {pointer: None for pointer, each in case.found.items() if each.review and pointer not in given}
        wrong = {at: each.value for at, each in case.found.items() if each.value != given.get(at) or each.value is None}
        wrong = {at: None if isinstance(value, dict | list) else value for at, value in wrong.items()}
        values, guesses = (
            case_values(self._source, self._root, self._privacy, each, case.found) for each in (given, wrong)
        )
        text, stand_ins = self._source, list[TextSpan]()
        if self._has_private_fields or any(each.is_private for each in (*values, *guesses)):
            redaction, values, guesses = self._redact(values, guesses, Random(secret))
            text, stand_ins = redaction.result, _stand_in_spans(redaction.edits, case.text)
        guessed = {each.pointer: each.value for each in guesses}
        reported = ReportedCase(
            kind=case.kind,
            text=text.text,
            source=hashlib.sha256(b"source" + secret).hexdigest(),
            confidence=min((_share(each.confidence) for each in case.found.values()), default=0.0),
            reference_time=case.reference_time,
            fields={each.pointer: self._field(each, guessed) for each in values},
            stand_ins=stand_ins,
            mentions={target: _mentions(text, target) for target in _targets(self._root)},
        )
        document = jsontext.dumps(self._document(values))
        if len(msgspec.json.encode(reported)) + len(document.encode()) > MAX_CASE_BYTES:
            raise UplinkUnavailableError(f"the case is over the limit of {MAX_CASE_BYTES:,} bytes")
        return reported, document

    @cached_property
    def _has_private_fields(self) -> bool:
        return any(private_search.unsettled_fields(self._root, self._privacy, private_search.UNKNOWN))

    def _redact(
        self, values: list[CaseValue], guesses: list[CaseValue], random: Random
    ) -> tuple[CaseRedaction, list[CaseValue], list[CaseValue]]:
        is_corrected = self._case.kind == "corrected"
        settled = self._case.document if is_corrected else private_search.UNKNOWN
        unsettled = list(private_search.unsettled_fields(self._root, self._privacy, settled))
        checker = ExampleChecker(self._grammar.schema, self._grammar.references)

        def faults(leaves: list[CaseValue]) -> int:
            return len(checker.check(Example("", self._document(leaves)))[0])

        def draw() -> tuple[CaseRedaction, list[CaseValue], list[CaseValue]]:
            redaction = CaseRedaction(self._source, values, guesses, unsettled, is_corrected, random)
            keys = (key for each in values for key in undeclared_keys(self._privacy, self._root, each.pointer))
            if any(is_private or redaction.hides(key) for key, is_private in keys):
                raise UplinkForbiddenError("the document has a key that the schema does not name, which may be private")
            replaced = list(map(redaction.replaced, values))
            if faults(replaced) > faults(values):
                raise UplinkForbiddenError("the document would not be valid with stand-ins for its private values")
            shown = [each for each in guesses if not each.is_private and not redaction.hides(str(each.value))]
            untouched = [each for each in shown if not each.span or _is_untouched(each.span, redaction.edits)]
            return redaction, replaced, untouched

        for _ in range(DRAWS - 1):
            try:
                return draw()
            except UplinkForbiddenError:
                continue
        return draw()

    def _document(self, values: list[CaseValue]) -> Any:
        document = self._case.document
        present = {pointer for pointer, value in leaves(document) if value is not None}
        for each in (each for each in values if each.pointer in present):
            document = with_value(document, each.pointer, each.value)
        return document

    def _field(self, leaf: CaseValue, guessed: Mapping[str, Any]) -> CaseField:
        """A flag's message is not sent, because it may quote a private value."""
        found = self._case.found.get(leaf.pointer)
        if self._case.kind != "corrected":
            return CaseField(leaf.span, _share(found.confidence), found.reason) if found else CaseField(leaf.span)
        if found and found.value == value_at(self._case.document, leaf.pointer):
            return CaseField(leaf.span, _share(found.confidence))
        return CaseField(leaf.span, guess=jsontext.dumps(guessed[leaf.pointer]) if leaf.pointer in guessed else None)


def _share(confidence: float) -> float:
    return round(min(1.0, max(0.0, float(confidence))), 3)


def _is_untouched(span: TextSpan, edits: list[TextEdit]) -> bool:
    return not any(edit.start < span[1] and span[0] < edit.end for edit in edits)


def _stand_in_spans(edits: list[TextEdit], text: str) -> list[TextSpan]:
    """Joins the edits that at most two characters keep apart, so that a value is one span in any spelling."""
    spans: list[TextSpan] = []
    for start, end, _ in edits:
        is_near = bool(spans) and start - spans[-1][1] <= 2 and not text[spans[-1][1] : start].strip(" -.,@()'")
        spans.append((spans.pop()[0] if is_near else start, end))
    return [moved(span, edits) for span in spans]


def _mentions(text: CaseText, target: str) -> list[tuple[int, int, str]]:
    found = [each for each in text.mentions(target) if each.value is not None][:MAX_CASE_FIELDS]
    return [(each.start, each.end, jsontext.dumps(each.value)) for each in found]


def _targets(root: FieldNode) -> list[str]:
    """Returns the kinds of converted value that the schema has, so that a reviewer can select words that state one."""
    nodes = [root]
    for node in nodes:
        if not node.recursion and len(nodes) < MAX_CASE_FIELDS:
            nodes += [*node.members.values(), *node.prefix, *filter(None, [node.item])]
    return sorted({node.target for node in nodes if node.kind == "converted"} - {"string"})
