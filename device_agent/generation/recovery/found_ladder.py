"""The recovery ladder for a document whose values were found in a text.

There is no retry, because the second choice would be another part of the text. A value that is only doubtful, or that
the masks refuse, stays flagged: the cloud or a default would swap it for a legal one. With `min_probability`, the
author asks for just that.
"""

from collections.abc import Callable, Iterator
from typing import Any

from device_agent.generation.assembly.found_draft import FoundDraft
from device_agent.generation.recovery import cloud_answers
from device_agent.generation.recovery.ladder import RecoveryLadder
from device_agent.results import GenerationOptions, Step, StepAction
from device_agent.uplink.gate import PrivacyGate
from maskwire.jsontools.pointers import ancestors, value_at, with_value
from maskwire.settings import Settings
from maskwire.validator import Violation

_NOTES = {"cloud": "a cloud model gave this value", "default": "this is the schema's default"}
_ABSENT = object()


class FoundLadder(RecoveryLadder[FoundDraft]):
    """Checks a `FoundDraft`, and replaces a failed value as far as the schema's settings allow."""

    def __init__(
        self,
        draft: FoundDraft,
        text: str,
        settings: Settings,
        options: GenerationOptions,
        gate: PrivacyGate,
        check_cancelled: Callable[[], None],
    ) -> None:
        super().__init__(draft, draft.codec, text, settings, options, gate, check_cancelled)
        self._first = self._with_spans() if settings.privacy.cloud_completion else None
        self._cloud_draft: Any = _ABSENT

    def run(self) -> bool:
        if self._settings.privacy.cloud_completion or self._settings.recovery.defaults:
            return super().run()
        self._check()
        return not self.reasons

    def _schema_violations(self) -> dict[Violation, str]:
        return self._draft.faults

    def _doubts(self) -> dict[Violation, str]:
        least, message = self._settings.recovery.min_probability, "the confidence is only {:.2g}"
        doubts = {
            Violation(pointer, "min_probability", message.format(field.confidence)): "uncertain"
            for pointer, field in self._draft.fields.items()
            if field.confidence < least and field.message not in _NOTES.values()
        }
        return doubts | dict.fromkeys(self._draft.over_budget(self._options.get("max_tokens")), "budget")

    def _may_share(self) -> bool:
        return not any(field.review for field in self._draft.fields.values())

    def _can_add(self, around: str, name: str) -> bool:
        return isinstance(value_at(self._draft.document(), around), dict)

    def _recovery_steps(self, pointer: str) -> Iterator[Step]:
        spans, deferred = self._draft.spans(), self._draft.grammar.deferred
        own = {each: why for each, why in self.reasons.items() if self._target(each.pointer, spans) == pointer}
        is_checked = any(why == "rule" or each.schema_pointer in deferred for each, why in own.items())
        if is_checked or (self._settings.recovery.min_probability and "budget" not in own.values()):
            yield from super()._recovery_steps(pointer)
        elif {*own.values()} == {"not_stated"} and self._settings.recovery.defaults and self._is_unstated(pointer):
            yield self._use_default(pointer)

    def _is_unstated(self, pointer: str) -> bool:
        below = [field for each, field in self._draft.fields.items() if pointer in ancestors(each)]
        return not any(field.span or field.value is not None or field.reason == "uncertain" for field in below)

    def _ask_for_draft(self, pointer: str) -> Step:
        """Takes only the failed value from the cloud's draft. The others were found in the text."""
        if self._cloud_draft is _ABSENT:
            if (text := self._draft_text()) is None:
                return Step("cloud", ("",), "skipped", "a draft was already requested")
            self._cloud_draft = self._gate.root.merged(cloud_answers.extract_value(text), self._draft.document())
        value = value_at(self._cloud_draft, pointer, _ABSENT)
        if value is _ABSENT or self._gate.root.at(pointer).is_private or not self._replace(pointer, value, "cloud"):
            return Step("cloud", (pointer,), "refused", "the draft has no legal value here")
        return Step("cloud", (pointer,), "fixed")

    def _replace(self, pointer: str, value: Any, action: StepAction) -> bool:
        return self._draft.replace(pointer, value, _NOTES[action])

    def _unconstrained(self, pointer: str) -> Any:
        return self._value(pointer)

    def _with_spans(self) -> Any:
        """Returns the document with each value beside the words that it came from, which are just as private."""
        document, spans = self._draft.document(), self._draft.spans()
        for pointer, field in self._draft.fields.items():
            if field.span and pointer in spans and not spans[pointer].is_container:
                document = with_value(document, pointer, [field.value, self._source[slice(*field.span)]])
        return document
