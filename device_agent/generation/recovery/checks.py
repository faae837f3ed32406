"""The checks that run after the schema's own: the `into` class, business rules and probabilities."""

import inspect
from typing import Any

from device_agent.errors import GenerationError
from device_agent.generation.decoding.draft import DocumentDraft, FinishedDraft
from device_agent.results import GenerationOptions
from maskwire.jsontools.pointers import join_pointer
from maskwire.validator import Violation


def _pydantic_violations(draft: FinishedDraft, into: Any) -> list[Violation]:
    if into is None:
        return []
    from pydantic import ValidationError

    try:
        into.model_validate_json(draft.text)
    except ValidationError as error:
        spans, violations = draft.spans(), []
        for fault in error.errors():
            pointer = ""
            for step in fault["loc"]:  # which also names the members of unions
                pointer = join_pointer(pointer, step) if join_pointer(pointer, step) in spans else pointer
            if fault["type"] == "missing" and fault["loc"]:
                pointer = join_pointer(pointer, fault["loc"][-1])
            violations.append(Violation(pointer, fault["type"], fault["msg"]))
        return violations
    return []


def rule_violations(draft: FinishedDraft, source: str, options: GenerationOptions) -> list[Violation]:
    """Checks the document against `into`, and only if it fits, against the application's rules."""
    if violations := _pydantic_violations(draft, options.get("into")):
        return violations
    for rule in options.get("rules", ()):
        verdict = _call_rule(rule, draft.document(), source)
        found = [] if verdict is None else list(verdict) if hasattr(verdict, "__iter__") else [verdict]
        if not all(isinstance(each, Violation) and each.pointer[:1] in ("", "/") for each in found):
            raise GenerationError(f"a rule must return Violations with JSON Pointers, or None, not {found!r:.200}")
        violations += found
    return violations


def _call_rule(rule: Any, document: Any, source: str) -> Any:
    """Passes the source text if the rule asks for it. A second parameter with a default of its own is left alone."""
    try:
        parameters = list(inspect.signature(rule).parameters.values())[1:2]
    except ValueError:  # a function in C
        parameters = []
    for second in parameters:
        if second.default is second.empty or (second.name == "text" and second.default in (None, "")):
            if second.kind is second.KEYWORD_ONLY:
                return rule(document, **{second.name: source})
            if second.kind < second.VAR_POSITIONAL:
                return rule(document, source)
    return rule(document)


def probability_violations(draft: DocumentDraft, least: float) -> list[Violation]:
    """Finds the scalars for which the model gave the legal tokens a probability below `least`."""
    scalars = [(pointer, span) for pointer, span in draft.spans().items() if not span.is_container] if least else []
    return [
        Violation(pointer, "min_probability", f"the model gave legal tokens a probability of {probability:.2g}")
        for pointer, span in scalars
        if (probability := draft.probability(span)) < least
    ]
