"""Checks the corrected document that an application reports, and queues it for review if it may leave the device."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from device_agent.errors import CorrectionError
from device_agent.results import CorrectionReceipt, FieldResult
from device_agent.uplink.cases import LocalCase
from device_agent.uplink.gate import PrivacyGate
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar
from maskwire.jsontools import jsontext
from maskwire.labels.example_checks import ExampleChecker, first_few
from maskwire.labels.examples import Example
from maskwire.settings import Settings
from maskwire.validator import Validator


@dataclass
class CorrectionReporter:
    """Takes corrections for one version of a schema. It needs no model and no network."""

    grammar: Grammar
    origin: RegisteredSchema

    def __post_init__(self) -> None:
        self._checker = ExampleChecker(self.grammar.schema, self.grammar.references)
        self._validator = Validator(self.grammar.schema, self.grammar.references)

    def check(self, text: str, document: Any) -> list[str]:
        """Returns warnings, or raises CorrectionError. Null means "not stated", so a required value may be null."""
        if not isinstance(text, str) or not text.strip():
            raise CorrectionError("a correction needs the text that the document was made from")
        try:
            jsontext.dumps([text, document]).encode()
        except (jsontext.JSONTextError, UnicodeEncodeError) as error:
            raise CorrectionError(f"a correction must be valid Unicode and JSON: {error}") from None
        faults, warnings = self._checker.check(Example(text, document))
        missing = [] if faults else [each for each in self._validator.causes(document) if each.keyword == "required"]
        faults += (
            f"{each.message} (at {each.pointer or 'the root'}): give the whole document, with null where not stated"
            for each in missing
        )
        if faults:
            version = f"{self.origin.name} {self.origin.version}"
            raise CorrectionError(f"the correction does not fit {version}: {'; '.join(first_few(faults, 'faults'))}")
        return warnings

    def report(self, example: Example, found: Mapping[str, FieldResult], *, share_text: bool) -> CorrectionReceipt:
        """Checks a correction and says what becomes of it. `found` is what the model had found, if that is known."""
        warnings = tuple(self.check(example.text, example.document))
        gate = PrivacyGate(self.grammar, Settings.of(self.grammar.schema), {"share_text": share_text}, self.origin)
        step = gate.report(LocalCase("corrected", example.text, example.document, example.reference_time, found))
        if step.outcome == "done":
            message = "It will leave the device: the agent sends it to the registry, with stand-ins for private values."
        else:
            message = f"It will not leave the device, and was not stored: {step.detail}."
        return CorrectionReceipt(self.origin.name, self.origin.version, step.outcome == "done", message, warnings)
