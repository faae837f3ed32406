"""Takes each slot's most likely value, and flags the ones that a person should check."""

from collections import defaultdict
from dataclasses import dataclass

from device_agent.fields.joint import SharedSpans, may_conflict
from device_agent.fields.slots import Candidate, ItemList, MemberMap, Reading, Slot, ValueSet, overlap, slots_of
from device_agent.results import FieldResult
from maskwire.jsontools.pointers import join_pointer

GUESS = 0.3  # a value that is less likely is not offered, even flagged
SURE_OF_ABSENCE = 0.5
MAY_BE_MISSED = 0.2  # a null is flagged if words that no sure value has are its value with this probability

_MAX_SHARING = 4  # fields; one with a smaller part of that probability is not flagged
_UNKNOWN = FieldResult(None, None, 0.0, False)
_NOT_FOUND = "the text may state this value, but it was not found"


@dataclass
class FieldDecider:
    """Decides the slots of one document, which must have been weighed."""

    threshold: float
    shared: SharedSpans = ()
    exact_spans: bool = False  # examples have shown where values begin and end
    may_be_missed: float = MAY_BE_MISSED

    def decide(self, reading: Reading) -> dict[str, FieldResult]:
        """Returns a result for each leaf, by its pointer."""
        self._taken = self._assign(reading)
        sure = (each for each, confidence in self._taken.values() if confidence >= self.threshold and not each.problem)
        self._explained = {at for each in sure for at in range(*each.span or (0, 0))}
        self._unplaced = defaultdict[int, float](float)  # by character: the probability that an empty slot has it
        for slot in (each for each in slots_of(reading) if each not in self._taken):
            for at, chance in self._by_character(slot).items():
                self._unplaced[at] += chance
        return self._results(reading, "")

    def _assign(self, reading: Reading) -> dict[Slot, tuple[Candidate, float]]:
        """Gives out the candidates, the most likely first, so that one span does not fill two slots."""
        offers = []
        for group in _rival_groups(reading):
            rivals = [each for slot in group for each in slot.candidates if each.probability > 0.005]
            for slot in group:
                likely = (each for each in slot.candidates if each.probability > 0.05)
                offers += [(slot, each, self._confidence(slot, each, rivals)) for each in likely]
        taken: dict[Slot, tuple[Candidate, float]] = {}
        lost = defaultdict[Slot, float](float)
        holders = defaultdict[int, list[Slot]](list)  # by character
        for slot, candidate, confidence in sorted(offers, key=lambda offer: -offer[1].probability - offer[2]):
            characters = range(*candidate.span or (0, 0))
            others = {other for at in characters for other in holders[at] if may_conflict(slot, other, self.shared)}
            # A part of another value, such as the order number in a complaint, needs evidence enough of its own.
            is_nested = all(taken[other][0].span != candidate.span and other.node is not slot.node for other in others)
            must_choose = slot.node.kind == "chosen" and slot.node.required and not slot.node.nullable
            # A slot that has lost its likely value to another still offers its second choice, which will be flagged.
            least = GUESS / (1 + must_choose) * (1 - lost[slot] if lost[slot] > 0.5 else 1)
            if others and not (is_nested and confidence > 0.6):
                lost[slot] += candidate.probability
            elif slot not in taken and confidence >= least:
                taken[slot] = candidate, confidence
                for at in characters:
                    holders[at].append(slot)
        return taken

    def _confidence(self, slot: Slot, candidate: Candidate, rivals: list[Candidate]) -> float:
        """Adds up the places of one value. With no examples to follow, a word more or less is half as good."""
        own = [each for each in slot.candidates if each is candidate or (each.value == candidate.value is not None)]
        confidence = sum(each.probability for each in own)
        if not self.exact_spans and slot.node.kind == "copied" and not slot.node.has_pattern:
            confidence += (
                sum(each.probability for each in rivals if each not in own and overlap(each.span, candidate.span)) / 2
            )
        return min(1.0, confidence)

    def _results(self, reading: Reading, pointer: str) -> dict[str, FieldResult]:
        if isinstance(reading, Slot):
            return {pointer: self._result(reading)}
        if isinstance(reading, MemberMap):
            parts = [(join_pointer(pointer, name), part) for name, part in reading.members.items()]
            return {at: result for place, part in parts for at, result in self._results(part, place).items()}
        fixed = len(reading.node.prefix)
        given: list[Reading] = [*reading.items] if isinstance(reading, ItemList) else [*reading.slots]
        items = sorted((item for item in given[fixed:] if self._is_stated(item)), key=self._start)
        if isinstance(reading, ValueSet) and reading.node.item and reading.node.item.kind != "converted":
            values = {repr(self._taken[slot][0].value): slot for item in reversed(items) for slot in slots_of(item)}
            items = [item for item in items if item in values.values()]  # to say a thing twice is not two things
        results: dict[str, FieldResult] = {}
        for index, item in enumerate([*given[:fixed], *items]):
            results |= self._results(item, join_pointer(pointer, index))
        return results or {pointer: self._absent(list(slots_of(reading)))}

    def _is_stated(self, item: Reading) -> bool:
        return any(slot in self._taken or slot.is_too_deep for slot in slots_of(item))

    def _start(self, item: Reading) -> float:
        spans = (self._taken[slot][0].span for slot in slots_of(item) if slot in self._taken)
        return next((span[0] for span in spans if span), float("inf"))

    def _result(self, slot: Slot) -> FieldResult:
        if slot.is_too_deep:
            return _UNKNOWN.flagged("budget", "the text may nest values deeper than Maskwire reads")
        if slot not in self._taken and _may_be_words(slot):
            return _UNKNOWN.flagged("uncertain", _NOT_FOUND)
        if slot not in self._taken:
            # A number or a date that is in the text, and may be this field's, needs as much certainty as a value.
            return self._absent([slot], self.threshold if slot.node.kind == "converted" else SURE_OF_ABSENCE)
        candidate, confidence = self._taken[slot]
        result = FieldResult(candidate.value, candidate.span, round(confidence, 4), False)
        if candidate.problem:
            return result.flagged(*candidate.problem)
        if confidence < self.threshold:
            return result.flagged(
                "uncertain", f"the confidence is {confidence:.0%}, and {self.threshold:.0%} is needed"
            )
        return result

    def _absent(self, slots: list[Slot], needed: float = SURE_OF_ABSENCE) -> FieldResult:
        confidence = min((slot.absent for slot in slots), default=1.0)
        result = FieldResult(None, None, round(confidence, 4), False)
        is_sure = confidence >= needed and not any(map(self._may_be_missed, slots))
        return result if is_sure else result.flagged("uncertain", _NOT_FOUND)

    def _may_be_missed(self, slot: Slot) -> bool:
        """Words may well be a value, although several similar fields share that probability."""
        own = (at for at, chance in self._by_character(slot).items() if chance > self.may_be_missed / _MAX_SHARING)
        alone = sum(each.probability for each in self._unexplained(slot))
        return max([alone, *(self._unplaced[at] for at in own)]) > self.may_be_missed

    def _unexplained(self, slot: Slot) -> list[Candidate]:
        """Returns the candidates whose words no sure value has."""
        return [each for each in slot.candidates if self._explained.isdisjoint(range(*each.span or (0, 0)))]

    def _by_character(self, slot: Slot) -> dict[int, float]:
        chances = defaultdict[int, float](float)
        for candidate in self._unexplained(slot):
            for at in range(*candidate.span or (0, 0)):
                chances[at] += candidate.probability
        return chances


def _may_be_words(slot: Slot) -> bool:
    """Returns whether a numeric field also allows any string. Only numbers are looked for, so words go unseen."""
    node = slot.node
    is_numeric = node.kind == "converted" and node.target in ("integer", "number") and node.source != "converted"
    return is_numeric and "string" in node.summary.likely_types and not node.has_pattern


def _rival_groups(reading: Reading) -> list[list[Slot]]:
    """Returns the slots, with those of one array of scalars together."""
    if isinstance(reading, Slot | ValueSet):
        return [list(slots_of(reading))]
    parts = reading.items if isinstance(reading, ItemList) else reading.members.values()
    return [group for part in parts for group in _rival_groups(part)]
