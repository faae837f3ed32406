"""Collects the candidates of one leaf, and the evidence for each."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from device_agent.fields.reading.clues import asks_when, option_clues, span_clues
from device_agent.fields.reading.option_places import OptionPlace
from device_agent.fields.reading.passage import Passage
from device_agent.fields.reading.questions import Question
from device_agent.fields.slots import Candidate, Evidence, Slot, Tags, TextSpan, contains, overlap, spell
from maskwire.inspection.field_tree import FieldNode

MAX_PLACES = 4  # of one string, if the text repeats it
MAX_TAGGED = 4  # spans that the tagger proposes for one slot
_USUAL_OPTIONS = 8
_NEW_OPTION = 0.05  # stands in for the tagger's probability of an option that no example has
_OUTNAMED = -8.0  # added to the score of a part of a longer option, if the text names a whole option of the field
_DRAFTED = 0.3  # the tagger's probability of a value whose tokens the model is given all at once
_UNLISTED_FLOOR = 0.05  # the least probability of a span that is none of the options


@dataclass(frozen=True)
class AnswerPlace:
    """A place in the model's answer: the text so far, what leads to a value, and the ways to give none."""

    context: str
    lead: str = " "
    refusals: Sequence[str] = (" null",)


class LeafReader:
    """Reads one leaf. `question` goes to the model, unless the tagger is sure; then `slot` gives the result."""

    def __init__(
        self,
        passage: Passage,
        node: FieldNode,
        tags: Tags,
        place: AnswerPlace,
        used: Collection[TextSpan] = (),
        nested: Sequence[OptionPlace] = (),
    ) -> None:
        """`nested` has the places of options that are only a part of a longer option."""
        self.node, self._passage, self._used = node, passage, used
        self._nested = {each.span: each.inside for each in nested if each.path == node.path}
        self._only_nested: dict[Candidate, bool] = {}  # and whether the longer option is this field's own
        self._tagged_spans, self._tagged_options = tags.spans.get(node.path), tags.options.get(node.path)
        self.is_taught = tags.knows(node)
        self.is_in_array, self._opens_array = None in node.path, place.lead.endswith("[")
        self.listed = [each for each in self._list() if not self._is_used(each)]
        self._descriptions = dict(zip(self.listed, node.option_descriptions, strict=False))
        self._any_in_text = any(each.span and not each.problem for each in self.listed)
        spellings = [[place.lead + text for text in self._spellings(each)] for each in self.listed]
        self.question = Question(place.context, [place.refusals, *spellings])
        likely = (own[0] for each, own in zip(self.listed, spellings, strict=True) if self._is_likely(each))
        self.question.draft = next(likely, None)
        if node.kind == "copied" or (node.kind == "chosen" and all(isinstance(each, str) for each in node.options)):
            self.question.opening = f'{place.lead}"'
            self.question.span_floor = _UNLISTED_FLOOR if node.kind == "chosen" else self.question.span_floor

    @property
    def has_candidates(self) -> bool:
        return bool(self._passage.words and (self.listed or self.question.opening))

    def tagger_probability(self, candidate: Candidate) -> float:
        if self.node.kind == "chosen":
            return (self._tagged_options or {}).get(spell(candidate.value), 0.0)
        spans = self._tagged_spans or {}
        if self.node.kind == "converted":
            return min(1.0, sum(chance for span, chance in spans.items() if overlap(span, candidate.span)))
        return spans.get(candidate.span, 0.0) if candidate.span else 0.0

    @property
    def tagger_certainty(self) -> float:
        """The probability of the tagger's most likely outcome, which may be "not stated"."""
        chances = [self.tagger_probability(each) for each in self.listed]
        if sum(chances) > 1.1 or any(map(self._is_new_option, self.listed)):  # it sees two values, or cannot see one
            return 0.0
        return max([*chances, 1 - sum((self._tagged_options or self._tagged_spans or {}).values())])

    def slot(self, trusts_tagger: bool) -> Slot:
        """Returns the candidates with their evidence.

        Each name of evidence starts with its group of weights: the field's source if the model is the main witness,
        "tagger" if the model was not asked, or "both". A tagger with few examples adds evidence in the group "few".
        """
        asked, leads = bool(self.question.answers), self.is_taught and trusts_tagger
        chances = self._model_probabilities() if asked else dict.fromkeys(self.listed, 0.0)
        group = self.node.kind if not leads else "both" if asked else "tagger"
        tagger_group, floor = (group, 1e-3) if leads else ("few", 0.02)
        shared: Evidence = {"bias": 1.0, "required": self.node.required and not self.node.nullable}
        refused = min(max(self.question.answers[0], 1e-3), 1 - 1e-3) if asked else 0.5
        shared["refusal"] = math.log(refused / (1 - refused))
        # The model may prefer one string to an array, which says nothing against the array's first item.
        stated = max(self.question.opened, 1e-3) if self._opens_array and self.node.kind == "copied" else 1 - refused
        tagged = {candidate: self.tagger_probability(candidate) for candidate in chances}
        places = Counter(map(_identity, chances))
        total = sum(chance / places[_identity(candidate)] for candidate, chance in chances.items()) + 1e-9
        for candidate, chance in chances.items():
            evidence = shared | self._clues(candidate)
            if asked:
                evidence |= {"model": _log(chance / stated, 1e-4), "model_share": _log(chance / total, 1e-3)}
                evidence["model_sure"] = -_log(1 - chance / stated, 0.01)
            candidate.evidence = _named(group, evidence)
            if self.is_taught:
                any_value = tagged[candidate] if self.is_in_array else sum(tagged.values())
                learned = {self.node.kind: 1.0, "tagger_stated": -_log(1 - any_value, floor)}
                learned["tagger"] = _log(_NEW_OPTION if self._is_new_option(candidate) else tagged[candidate], floor)
                candidate.evidence |= _named(tagger_group, learned)
            candidate.offset = 0.0 if leads else -math.log(places[_identity(candidate)])
            if self.node.kind == "chosen" and asked and not candidate.span:  # many weak options do not add up to one
                candidate.offset += _log(_USUAL_OPTIONS / len(self.listed) + chance / total, 1e-9)
            if candidate in self._only_nested and (self._only_nested[candidate] or self._any_in_text):
                candidate.offset += _OUTNAMED
        if leads and not self.is_in_array:
            shared["tagger_stated"] = -_log(1 - sum(tagged.values()), floor)
        may_miss = chances or self.node.kind == "copied"
        return Slot(self.node, list(chances), _named(f"{group}.missed", shared) if may_miss else None)

    def _list(self) -> list[Candidate]:
        """Returns the candidates that are known before the model is asked."""
        node, passage = self.node, self._passage
        if not passage.words:
            return []
        if node.kind == "converted" and node.target != "string":
            words = (self._option(each) for each in node.options if isinstance(each, str))  # such as "unlimited"
            return [*passage.converted(node), *(each for each in words if each.span)]
        if node.kind == "chosen":
            return list(map(self._option, node.options))
        tagged = sorted(self._tagged_spans or {}, key=lambda span: -(self._tagged_spans or {})[span])
        spans = [
            *(passage.codes(node) if node.has_pattern else ()),
            *(tagged if self.is_in_array else tagged[:MAX_TAGGED]),
        ]
        spans += passage.moments if asks_when(node) and not self.is_taught else []
        return [passage.copied(node, span) for span in dict.fromkeys(spans)]

    def _option(self, option: Any) -> Candidate:
        if isinstance(option, str):
            places = self._passage.places_of(option.replace("_", " "), any_case=True)
        elif isinstance(option, bool):
            places = []
        else:
            places = [(each.start, each.end) for each in self._passage.mentions("number") if each.value == option]
        if places and all(span in self._nested for span in places):
            part = Candidate(option, None, ("uncertain", "the text has these words only as a part of a longer option"))
            self._only_nested[part] = all(self.node.path in self._nested[span] for span in places)
            return part
        free = sorted(
            (span for span in places if span not in self._used and span not in self._nested),
            key=self._passage.is_denied,
        )
        is_denied = free and self._passage.is_denied(free[0])
        return Candidate(
            option, free[0] if free else None, ("uncertain", "the text seems to deny this") if is_denied else None
        )

    def _is_likely(self, candidate: Candidate) -> bool:
        return self.tagger_probability(candidate) > _DRAFTED

    def _is_new_option(self, candidate: Candidate) -> bool:
        return self.node.kind == "chosen" and spell(candidate.value) not in (self._tagged_options or ())

    def _is_used(self, candidate: Candidate) -> bool:
        return self.node.kind != "chosen" and any(overlap(candidate.span, span) for span in self._used)

    def _spellings(self, candidate: Candidate) -> list[str]:
        """Returns the ways in which the model may name a candidate. It may add a unit to a number's words."""
        value, quoted = spell(candidate.value), spell(self._passage[candidate.span]) if candidate.span else ""
        values = [value] if value[-1] in '"e]}' else [value + end for end in (",", "}", "]")]
        if self.node.kind == "chosen":
            return values
        if self.node.target == "string":
            return list(dict.fromkeys([quoted, value]))
        return [quoted[:-1], *(values if candidate.value is not None and value != quoted else ())]

    def _model_probabilities(self) -> dict[Candidate, float]:
        chances = dict(zip(self.listed, self.question.answers[1:], strict=True))
        known = {each.span for each in self.listed}
        best = max([*self.question.spans.values(), 0.0])
        for places, chance in self.question.spans.items():
            if self.node.kind == "chosen":
                # The model would rather copy words that are no option. Offering them keeps a near option from winning.
                words = self._passage[places[0]]
                if chance > _UNLISTED_FLOOR and not any(overlap(span, places[0]) for span in known):
                    chances[Candidate(words, places[0], ("not_allowed", self.node.fault(words) or ""))] = chance
            elif chance > max(best * 0.02, 1e-5):
                found = (self._passage.copied(self.node, span) for span in places if span not in known)
                chances |= dict.fromkeys([each for each in found if not self._is_used(each)][:MAX_PLACES], chance)
        # A part of a code that fits the pattern, such as the 417 of AC-417, means that code.
        codes = [each for each in self.listed if self.node.has_pattern and not each.problem]
        for part in [each for each in chances if each.problem]:
            if code := next((each for each in codes if contains(each.span, part.span)), None):
                chances[code] += chances.pop(part)
        return chances

    def _clues(self, candidate: Candidate) -> Evidence:
        if self.node.kind != "chosen":
            assert candidate.span, "only an option can lack a span"
            return span_clues(self._passage, self.node, candidate, candidate.span)
        if candidate not in self._descriptions:
            return {"unlisted": 1.0}
        clues = option_clues(self._passage, self.node, candidate, self._descriptions[candidate])
        if candidate in self._only_nested:
            clues.pop("partly_in_text", None)
        return clues | {"another_in_text": self._any_in_text and not candidate.span}


def _identity(candidate: Candidate) -> object:
    """Returns what the places of one value have in common."""
    return candidate if candidate.value is None else spell(candidate.value)


def _named(group: str, evidence: Evidence) -> Evidence:
    return {f"{group}.{name}": float(value) for name, value in evidence.items() if value}


def _log(value: float, floor: float) -> float:
    return math.log(min(max(value, floor), 1.0))
