"""The recovery ladder for a document that the model wrote. It adds retries, and edits the tokens in place.

A retry takes the model's second choice, which is a guess. So it is used only for a deferred keyword, where it does the
work of the masks. For a business rule it would search for any value that passes, such as another customer's order.
"""

from collections.abc import Iterator
from typing import Any

from device_agent.generation.assembly.found_draft import FoundDraft
from device_agent.generation.decoding.draft import DocumentDraft
from device_agent.generation.recovery import checks, cloud_answers, edits
from device_agent.generation.recovery.ladder import RecoveryLadder
from device_agent.generation.schema_cache import validator_of
from device_agent.results import GenerationOptions, Step, StepAction
from device_agent.uplink.gate import PrivacyGate
from maskwire import Grammar
from maskwire.jsontools.pointers import join_pointer, split_pointer
from maskwire.settings import Settings
from maskwire.validator import Violation
from maskwire.validator.values import equality_key, exact


class WrittenLadder(RecoveryLadder[DocumentDraft]):
    """Checks and repairs a finished `DocumentDraft`. `source` is the text that rules get.

    `guarded` is the grammar with only the grants of this call, if the draft has more.
    """

    def __init__(
        self,
        draft: DocumentDraft,
        source: str,
        settings: Settings,
        options: GenerationOptions,
        gate: PrivacyGate,
        guarded: Grammar | None = None,
    ) -> None:
        super().__init__(draft, draft.turn.codec, source, settings, options, gate, draft.turn.check_cancelled)
        self._guarded = guarded or draft.grammar

    def _schema_violations(self) -> dict[Violation, str]:
        grammar = self._draft.grammar
        violations = validator_of(grammar).errors(self._draft.document()) if grammar.deferred else []
        return dict.fromkeys(violations, "not_allowed") | self._guard_violations()

    def _guard_violations(self) -> dict[Violation, str]:
        if not self._guarded.withheld:
            return {}
        # Beside a sensitive value the automaton allows fewer spellings, and a `FoundDraft` gives it the plain one.
        faults = FoundDraft(self._guarded, self._codec, self._draft.document(), {}).faults
        return {each: reason for each, reason in faults.items() if each.keyword in ("sensitive", "masks")}

    def _doubts(self) -> dict[Violation, str]:
        violations = checks.probability_violations(self._draft, self._settings.recovery.min_probability)
        return dict.fromkeys(violations, "uncertain")

    def _can_add(self, around: str, name: str) -> bool:
        return bool(edits.insertion_offset(self._draft, around, name))

    def _recovery_steps(self, pointer: str) -> Iterator[Step]:
        rejected: dict[str, set[bytes]] = {}
        for _ in range(self._settings.recovery.retries):
            deferred = [each for each, reason in self.reasons.items() if reason == "not_allowed"]
            if self._rule_rejected or not any(each.pointer == pointer for each in deferred):
                break
            yield (step := self._retry(pointer, rejected))
            if step.outcome == "refused":
                break
        yield from super()._recovery_steps(pointer)

    def _retry(self, pointer: str, rejected: dict[str, set[bytes]]) -> Step:
        draft, spans = self._draft, self._draft.spans()
        if any((each.pointer, each.keyword) == (pointer, "uniqueItems") for each in self.reasons):
            # Leaving out a repeat invents nothing, so it comes before asking for another item.
            items, firsts = self._value(pointer), dict[object, int]()
            for index, item in enumerate(items):
                firsts.setdefault(equality_key(exact(item)), index)
            repeats = [join_pointer(pointer, index) for index in range(len(items)) if index not in firsts.values()]
            if repeats and self._replace(pointer, [items[index] for index in firsts.values()], "retry"):
                return Step("retry", tuple(repeats), "fixed", "left out repeated items")
            pointer = repeats[0] if repeats else pointer
        if edits.retry(draft, spans[pointer], rejected.setdefault(pointer, set())):
            return Step("retry", (pointer,), "fixed")
        return Step("retry", (pointer,), "refused", "no other value is legal here")

    def _ask_for_draft(self, pointer: str) -> Step:
        if (text := self._draft_text()) is None:
            return Step("cloud", ("",), "skipped", "a draft was already requested")
        root, local = self._gate.root, self._draft.document()
        try:
            data = cloud_answers.serialize(root.merged(cloud_answers.extract_value(text), local), root.field)
        except cloud_answers.CloudAnswerError:
            if any(root.secrets(local)):
                raise  # the device's own private values cannot be put into it
            data = cloud_answers.broken_draft(text)
        if not (taken := edits.rewrite(self._draft, data)):
            return Step("cloud", ("",), "refused", "the draft has no legal beginning")
        return Step("cloud", ("",), "fixed", f"took {taken} of the draft's {len(data)} bytes")

    def _replace(self, pointer: str, value: Any, action: StepAction) -> bool:
        before = self._draft.save()
        if (is_put := self._put(pointer, value)) and self._guard_violations():
            self._draft.restore(before)
            return False
        return is_put

    def _put(self, pointer: str, value: Any) -> bool:
        data = cloud_answers.serialize(value, self._gate.root.at(pointer).field)
        if span := self._draft.spans().get(pointer):
            return edits.replace(self._draft, span, data)
        name = split_pointer(pointer)[-1]
        at = edits.insertion_offset(self._draft, pointer.rpartition("/")[0], name)
        return at is not None and edits.add(self._draft, at, name, data)

    def _unconstrained(self, pointer: str) -> Any:
        return edits.write_unconstrained(self._draft, self._draft.spans()[pointer])
