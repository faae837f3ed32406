"""The recovery ladder: repairs a finished draft until it passes every check, or marks it for review.

Failing values are handled in document order. Each goes through these steps, and the checks run again after each step:

    retry (only if the model wrote it) -> ask the cloud -> fill the declared default -> give up, and put it back
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from device_agent.generation.decoding.draft import FinishedDraft
from device_agent.generation.decoding.token_codec import TokenCodec
from device_agent.generation.guards import NOT_GRANTED
from device_agent.generation.recovery import checks, cloud_answers
from device_agent.llama.lanes import stepping_aside
from device_agent.results import GenerationOptions, Step, StepAction
from device_agent.uplink.gate import PrivacyGate
from device_agent.uplink.interface import UplinkUnavailableError
from maskwire.jsontools.pointers import join_pointer, split_pointer
from maskwire.jsontools.spans import Span, parse_generated
from maskwire.settings import Settings
from maskwire.validator import TIMEOUT, Violation

MAX_ATTEMPTS = 64  # for all of a document's fields together

_Draft = TypeVar("_Draft", bound=FinishedDraft)


class RecoveryLadder(ABC, Generic[_Draft]):
    """Repairs one draft, and records each attempt in `steps`. `reasons` has each violation that remains."""

    def __init__(
        self,
        draft: _Draft,
        codec: TokenCodec,
        source: str,
        settings: Settings,
        options: GenerationOptions,
        gate: PrivacyGate,
        check_cancelled: Callable[[], None],
    ) -> None:
        self.steps: list[Step] = []
        self.reasons: dict[Violation, str] = {}
        self._draft, self._settings, self._options, self._gate = draft, settings, options, gate
        self._codec, self._source, self._check_cancelled = codec, source, check_cancelled
        self._cloud_is_down = self._asked_for_draft = self._unchecked = self._rule_rejected = False
        self._first = draft.document()

    def run(self) -> bool:
        """Checks and repairs the draft. Returns whether it is valid in the end."""
        attempts: dict[str, Iterator[Step]] = {}
        given_up: set[str] = set()
        working: tuple[str, Any, dict[Violation, str]] | None = None
        self._check()
        for _ in range(MAX_ATTEMPTS):
            failing = [pointer for pointer in self.failing_pointers() if pointer not in given_up]
            if not failing or self._unchecked:
                break
            self._check_cancelled()
            if working is None or working[0] not in failing:
                working = failing[0], self._draft.save(), self.reasons
            pointer, before = working[0], self._scalars()
            if (step := next(attempts.setdefault(pointer, self._recovery_steps(pointer)), None)) is None:
                given_up.add(pointer)
                self._draft.restore(working[1])
                self.reasons = working[2]
                continue
            self.steps.append(step := _with_side_effects(step, pointer, before, self._scalars()))
            if step.outcome == "fixed":  # the draft changed, but has not been checked yet
                at = len(self.steps) - 1
                self._check()
                if pointer in self.failing_pointers() or self._unchecked:
                    self.steps[at] = dataclasses.replace(step, outcome="failed")
        return not self.reasons

    def relaxed_values(self) -> dict[str, Any]:
        """Returns what each failing value would be with no pattern, if the settings ask for that."""
        if self._settings.recovery.review != "relaxed" or not self._draft.is_json or self._unchecked:
            return {}
        spans = self._draft.spans()
        patterned = [each for each in self.failing_pointers() if each in spans and self._has_pattern(each, spans[each])]
        self.steps += [Step("relax", tuple(patterned), "done")] if patterned else []
        return {pointer: self._unconstrained(pointer) for pointer in patterned}

    @abstractmethod
    def _schema_violations(self) -> dict[Violation, str]:
        """Returns the ways in which the draft breaks its schema, each with the reason to flag it."""

    @abstractmethod
    def _doubts(self) -> dict[Violation, str]:
        """Returns the values that fail although they may be valid."""

    @abstractmethod
    def _can_add(self, around: str, name: str) -> bool:
        """Returns whether the value `around` can take the member `name`."""

    @abstractmethod
    def _ask_for_draft(self, pointer: str) -> Step:
        """Repairs `pointer` from the cloud's draft of the whole document."""

    @abstractmethod
    def _replace(self, pointer: str, value: Any, action: StepAction) -> bool:
        """Replaces or adds a value, if it is legal there."""

    @abstractmethod
    def _unconstrained(self, pointer: str) -> Any:
        """Returns the value as it is without its pattern or format."""

    def _may_share(self) -> bool:
        return True

    def _check(self) -> None:
        """Runs the checks. Each one sees only documents that the earlier checks accept."""
        invalid, doubts = self._schema_violations(), self._doubts()
        rejected = [] if invalid else checks.rule_violations(self._draft, self._source, self._options)
        if self._settings.privacy.webhook and not (invalid or rejected or doubts) and self._may_share():
            rejected = self._ask_webhook()
        self._unchecked |= any(each.keyword == TIMEOUT for each in invalid)  # another try would take as long
        self._unchecked |= NOT_GRANTED in invalid.values()  # a repair would give a value that nobody asked for
        self._rule_rejected |= bool(rejected)
        self.reasons = invalid | dict.fromkeys(rejected, "rule") | doubts

    def _ask_webhook(self) -> list[Violation]:
        document = self._draft.document()
        try:
            with stepping_aside():
                violations = list(self._gate.check(document))
        except UplinkUnavailableError as error:
            # The rule is in force and its verdict is unknown, which no other value would change.
            self._unchecked = True
            self.steps.append(Step("webhook", ("",), error.outcome, str(error)))
            what = "was not asked" if error.outcome == "skipped" else "gave no verdict"
            return [Violation("", "webhook", f"the webhook {what}: {error}")]
        pointers = tuple(dict.fromkeys(violation.pointer for violation in violations))
        self.steps.append(Step("webhook", pointers or ("",), "failed" if pointers else "done"))
        return violations

    def failing_pointers(self) -> list[str]:
        """The values to repair or to add, inner ones first."""
        spans = self._draft.spans()

        def order(pointer: str) -> tuple[int, int, bool]:
            span = spans[_nearest(pointer, spans)]
            return span.end or 0, -span.start, pointer in spans

        return sorted(dict.fromkeys(self._target(each.pointer, spans) for each in self.reasons), key=order)

    def _target(self, pointer: str, spans: dict[str, Span]) -> str:
        """Returns the pointer to repair: an absent value if it can be added, and otherwise the value around it."""
        around = _nearest(pointer, spans)
        if around == pointer or not self._draft.is_json:
            return around
        name = split_pointer(pointer.removeprefix(around))[0]
        declared = name in self._gate.root.at(around).field.names()
        return join_pointer(around, name) if declared and self._can_add(around, name) else around

    def _recovery_steps(self, pointer: str) -> Iterator[Step]:
        """Makes one attempt for each step that it yields. A "fixed" step changed the draft, but is not yet checked."""
        if self._settings.privacy.cloud_completion and self._draft.is_json:
            yield self._ask_cloud(pointer)
        if self._settings.recovery.defaults and self._draft.is_json:
            yield self._use_default(pointer)

    def _ask_cloud(self, pointer: str) -> Step:
        asked = "" if self._settings.recovery.ask_for == "draft" else pointer
        if self._cloud_is_down:
            return Step("cloud", (asked,), "skipped", "the cloud has just failed to answer")
        try:
            return self._use_cloud_value(pointer, self._cloud_text(pointer)) if asked else self._ask_for_draft(pointer)
        except UplinkUnavailableError as error:
            self._cloud_is_down = error.outcome == "unavailable"  # or every failing field would wait for the timeout
            return Step("cloud", (asked,), error.outcome, str(error))
        except cloud_answers.CloudAnswerError as error:
            return Step("cloud", (asked,), "refused", str(error))

    def _cloud_text(self, pointer: str) -> str:
        document = self._draft.document()
        with stepping_aside():
            answer = self._gate.ask(pointer, document, self._first)
        return cloud_answers.answer_text(answer, self._codec)

    def _draft_text(self) -> str | None:
        """Asks the cloud for the whole document, or returns None if it has been asked already."""
        asked, self._asked_for_draft = self._asked_for_draft, True
        return None if asked else self._cloud_text("")

    def _use_cloud_value(self, pointer: str, text: str) -> Step:
        place, name, value = self._gate.root.at(pointer), split_pointer(pointer)[-1], cloud_answers.extract_value(text)
        if isinstance(value, dict) and list(value) == [name] and name not in place.field.names():
            value = value[name]  # models like to wrap a field in its name
        if self._replace(pointer, place.merged(value, self._value(pointer)), "cloud"):
            return Step("cloud", (pointer,), "fixed")
        return Step("cloud", (pointer,), "refused", "the answer is not legal here")

    def _use_default(self, pointer: str) -> Step:
        defaults = [part["default"] for part in self._gate.root.at(pointer).field.schemas if "default" in part]
        if not defaults:
            return Step("default", (pointer,), "skipped", "the field declares no default")
        if any(self._replace(pointer, default, "default") for default in defaults):
            return Step("default", (pointer,), "fixed")
        return Step("default", (pointer,), "refused", "the default is not legal here")

    def _value(self, pointer: str) -> Any:
        span = self._draft.spans().get(pointer)
        return parse_generated(self._draft.text[span.start : span.end]) if span else None

    def _scalars(self) -> dict[str, bytes]:
        text, spans = self._draft.text, self._draft.spans()
        return {pointer: text[span.start : span.end] for pointer, span in spans.items() if not span.is_container}

    def _has_pattern(self, pointer: str, span: Span) -> bool:
        parts = self._gate.root.at(pointer).field.schemas
        return not span.is_container and any("pattern" in part or "format" in part for part in parts)


def _with_side_effects(step: Step, pointer: str, before: dict[str, bytes], after: dict[str, bytes]) -> Step:
    """Adds the other values that changed. The model rewrites later values that a new value made illegal."""
    named = tuple(f"{each}/" for each in (pointer, *step.pointers))
    changed = [each for each in before | after if before.get(each) != after.get(each)]
    others = [each for each in changed if not f"{each}/".startswith(named)]
    return dataclasses.replace(step, pointers=(*step.pointers, *others))


def _nearest(pointer: str, spans: dict[str, Span]) -> str:
    while pointer not in spans:
        pointer = pointer.rpartition("/")[0]
    return pointer
