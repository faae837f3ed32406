"""Walks a schema's fields over one passage.

An object's leaves are asked about side by side, each as if it were the first key, so none is swayed by a wrong answer
to another. An array's items are read in order, each after the ones before it, and a union's tag before its members.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from device_agent.fields.joint import SharedSpans, score
from device_agent.fields.reading.leaves import AnswerPlace, LeafReader
from device_agent.fields.reading.option_places import option_places
from device_agent.fields.reading.passage import Passage
from device_agent.fields.reading.prompt import ROOT_KEY, FieldPrompt
from device_agent.fields.reading.questions import Question
from device_agent.fields.reading.remainders import add_remainders
from device_agent.fields.slots import (
    Candidate,
    FieldPath,
    ItemList,
    MemberMap,
    Reading,
    Slot,
    Tags,
    TextSpan,
    ValueSet,
    overlap,
    slots_of,
    spell,
)
from maskwire.inspection.field_tree import FieldNode

MAX_ITEMS = 512  # of one array in one window, which has no more tokens than this
MAX_RECURSION, MAX_OBJECT_RECURSION = 8, 2  # the second is for an object that is no item
SURE = 0.9  # the model is not asked about a field if the tagger's outcome is this likely
_SHOWN_ITEMS = 8  # earlier items that the model sees
_GO_ON = 0.1  # another item is read if the model gives it this probability
_MAX_DOUBTFUL_ITEMS = 2  # that are read only because a number is left over
_CHECKED = math.log(0.05)  # a candidate's field is checked from the other side if the model gives it this much
_LEAVES = ("copied", "converted", "chosen")

Ask = Callable[[Sequence[Question]], None]


@dataclass
class PassageReader:
    """`ask` puts questions to the model. `counts` has, for each field, the number of examples that state it."""

    passage: Passage
    prompt: FieldPrompt
    tags: Tags
    counts: Mapping[FieldPath, int]
    weights: Mapping[str, float]
    ask: Ask
    trusts_tagger: bool = False
    is_partial: bool = False  # the passage is one of several windows
    shared: SharedSpans = ()

    def __post_init__(self) -> None:
        self._pending: list[tuple[LeafReader, Slot]] = []
        self._doubtful_items, self._sets = 0, list[ValueSet]()
        options = {node.path: node.options for node in self.prompt.leaves if node.kind == "chosen"}
        self._nested = [
            each
            for each in option_places(self.passage, options)
            if any(frozenset((each.path, other)) not in self.shared for other in each.inside)
        ]

    def read(self, tree: FieldNode) -> Reading:
        """Returns the slots of the whole document, with their candidates."""
        if tree.kind == "chosen" and tree.is_constant:
            return MemberMap(tree, {})
        is_object = tree.kind in ("object", "union")
        reading = self._value(tree, AnswerPlace("", "") if is_object else AnswerPlace(f'{{"{ROOT_KEY}":'), [])
        self._settle()
        slots = list(slots_of(reading))
        self._check_from_values(
            [slot for slot in slots if slot.node.kind != "chosen" and not self.tags.knows(slot.node)]
        )
        for slot in slots:
            prior, count = {"fields": math.log(len(self.prompt.leaves) or 1)}, self.counts.get(slot.node.path, 0)
            if self.trusts_tagger:
                prior = {"rare": 1 / count} if self.tags.knows(slot.node) else prior | {"never_stated": not count}
            for candidate in slot.candidates:
                _add(candidate, prior)
        in_sets = {slot for part in self._sets for slot in part.slots}
        add_remainders(self.passage, [slot for slot in slots if slot not in in_sets], self._score)
        return reading

    def _value(self, node: FieldNode, place: AnswerPlace, used: list[TextSpan]) -> Reading:
        if node.kind in _LEAVES:
            reader = LeafReader(self.passage, node, self.tags, place, list(used), self._nested)
            self._pending.append((reader, slot := Slot(node)))
            return slot
        if node.recursion > MAX_RECURSION:
            return Slot(node, is_too_deep=True)
        if node.kind == "array":
            return self._array(node, place, used)
        if node.recursion and node.path[-1] is not None:
            if self._chance_of(place, "{") <= 0.5:
                return MemberMap(node, {})
            if node.recursion > MAX_OBJECT_RECURSION:
                return Slot(node, is_too_deep=True)
        return self._object(node, place, used)

    def _object(self, node: FieldNode, place: AnswerPlace, used: list[TextSpan]) -> MemberMap:
        context, reading, members = f"{place.context}{place.lead}{{", MemberMap(node, {}), dict(node.members)
        in_order = None in node.path  # within an item, each member shows the model which item is meant
        if node.tag is not None:
            members = {node.tag: members[node.tag]}
        while members:
            name = next(iter(members))
            member = members.pop(name)
            if member.kind == "written" or (member.kind == "chosen" and member.is_constant):
                continue
            start = f"{context}{spell(self.prompt.key_of(member))}:"
            reading.members[name] = part = self._value(member, AnswerPlace(start), used)
            if name != node.tag and not in_order:
                continue
            self._settle()
            value = self._provisional(part, [])
            context = f"{start} {spell(value)}, "
            if name == node.tag and self.is_partial and not in_order:  # another window may decide the branch
                members = {key: each for key, each in node.members.items() if key != name}
                context = f"{place.context}{place.lead}{{"
            elif name == node.tag and (branch := node.branch(value)):
                members = {key: each for key, each in branch.members.items() if key != name}
                assert isinstance(part, Slot), "a tag is a leaf"
                part.doubt_other_branches(node, branch)
        if in_order:
            self._add_distances(reading)
        return reading

    def _array(self, node: FieldNode, place: AnswerPlace, used: list[TextSpan]) -> Reading:
        items: list[Reading] = []
        used = list(used)  # only later items avoid an item's words; other fields compete for them
        shown: list[str] = []
        opening, reached = f"{place.context}{place.lead}[", 1.0
        for index in range(MAX_ITEMS):
            item = node.prefix[index] if index < len(node.prefix) else node.item
            if item is None or (item.kind == "written" and item is node.item):
                break
            at = AnswerPlace(opening + ", ".join(shown[-_SHOWN_ITEMS:]), ", ", ("]",))
            at = at if shown else AnswerPlace(place.context, f"{place.lead}[", (*place.refusals, f"{place.lead}[]"))
            if item.kind == "written" or (item.kind == "chosen" and item.is_constant):
                items.append(MemberMap(item, {}))
                continue
            more = (
                1.0
                if item.kind in _LEAVES or not (shown or node.recursion)
                else self._chance_of(at, "{" if item.kind != "array" else "[")
            )
            if more < _GO_ON and (
                self._doubtful_items >= _MAX_DOUBTFUL_ITEMS or not self._has_unused_spans(item, used)
            ):
                break
            self._doubtful_items += more < _GO_ON and not self.tags.spans
            before = len(used)
            part = self._value(item, at, used)
            question = self._pending[-1][0].question if item.kind in _LEAVES else None
            self._settle()
            for candidate in (candidate for slot in slots_of(part) for candidate in slot.candidates):
                _add(
                    candidate,
                    {
                        "item": 1.0,
                        "later_item": math.log(1 + index),
                        "item_follows": math.log(max(more * reached, 0.01)),
                    },
                )
            items.append(part)
            value = spell(self._provisional(part, used))
            if index > len(node.prefix) and len(used) == before and not isinstance(part, Slot):
                for candidate in (candidate for slot in slots_of(part) for candidate in slot.candidates):
                    candidate.problem = candidate.problem or ("uncertain", "no words of the text mark this item")
            if question and question.answers:
                reached *= 1 - question.answers[0]
            is_new = len(used) > before or (value not in shown and all(s.node.kind == "chosen" for s in slots_of(part)))
            shown.append(value)
            if index >= len(node.prefix) and not (is_new and (reached > _GO_ON or self._has_unused_spans(item, used))):
                break
        if node.item and node.item.kind in _LEAVES and not node.prefix:
            return self._value_set(node, [slot for item in items for slot in slots_of(item)])
        return ItemList(node, items)

    def _value_set(self, node: FieldNode, rounds: Sequence[Slot]) -> ValueSet:
        """Gives each candidate a slot of its own, with the evidence from the round that favoured it most."""
        best: dict[Any, Candidate] = {}
        for candidate in sorted((each for slot in rounds for each in slot.candidates), key=self._score):
            best[spell(candidate.value) if rounds[0].node.kind == "chosen" else candidate.span] = candidate
        for candidate in best.values():
            _add(candidate, {"in_set": 1.0})
        self._sets.append(ValueSet(node, [Slot(rounds[0].node, [candidate]) for candidate in best.values()]))
        return self._sets[-1]

    def _settle(self) -> None:
        """Asks the model about the waiting leaves, and fills their slots."""
        pending, self._pending = self._pending, []
        doubtful = [reader for reader, _ in pending if reader.has_candidates and not self._tagger_is_sure(reader)]
        if doubtful:
            self.ask([reader.question for reader in doubtful])
        for reader, slot in pending:
            found = reader.slot(self.trusts_tagger)
            slot.candidates, slot.missed = found.candidates, found.missed

    def _tagger_is_sure(self, reader: LeafReader) -> bool:
        if not (self.trusts_tagger and reader.is_taught) or reader.is_in_array or reader.tagger_certainty < SURE:
            return False
        if reader.node.kind == "chosen" or any(reader.tagger_probability(each) > 0.5 for each in reader.listed):
            return True
        # A number or a code that no field has taken may be this field's, in words that no example had.
        taken = [span for spans in self.tags.spans.values() for span, chance in spans.items() if chance > 0.5]
        plain = reader.node.kind == "copied" and not reader.node.has_pattern
        return plain or all(any(overlap(each.span, span) for span in taken) for each in reader.listed)

    def _has_unused_spans(self, item: FieldNode, used: Sequence[TextSpan]) -> bool:
        """Returns whether a span that could be part of one more item is left: a tagged one, or else a number."""
        below = (spans for path, spans in self.tags.spans.items() if path[: len(item.path)] == item.path)
        likely = (span for spans in below for span, chance in spans.items() if chance > 0.3)
        counted = any(member.kind == "converted" for member in item.members.values()) and not self.tags.spans
        numbers = (each[:2] for each in self.passage.mentions("number") if not each.doubt) if counted else ()
        return any(not any(overlap(span, other) for other in used) for span in (*likely, *numbers))

    def _chance_of(self, place: AnswerPlace, bracket: str) -> float:
        self.ask([question := Question(place.context, [place.refusals, [place.lead + bracket]])])
        return question.answers[1] / (sum(question.answers) + 1e-9)

    def _score(self, candidate: Candidate) -> float:
        return score(candidate.evidence, self.weights) + candidate.offset

    def _provisional(self, reading: Reading, used: list[TextSpan], floor: float = -3) -> Any:
        """Returns the most likely value so far, for the model to go on from, and marks its spans as used."""
        if isinstance(reading, MemberMap):
            # The first member names the item, so a weak one still counts. A weak later one may be the next item's.
            members = enumerate(reading.members.items())
            return {name: self._provisional(part, used, 0 if index else floor) for index, (name, part) in members}
        if isinstance(reading, ItemList):
            return [self._provisional(part, used) for part in reading.items]
        if isinstance(reading, ValueSet):
            return [value for slot in reading.slots if (value := self._provisional(slot, used)) is not None]
        best = max(reading.candidates, key=self._score, default=None)
        if best is None or self._score(best) < floor:
            return None
        used += [best.span] if best.span and best.span not in used else []
        is_date = reading.node.kind == "converted" and reading.node.target not in ("integer", "number")
        return self.passage[best.span] if best.span and (is_date or best.value is None) else best.value

    def _add_distances(self, item: MemberMap) -> None:
        """Favours the values that stand near the item's first member, and in the same clause."""
        slots = [part for part in item.members.values() if isinstance(part, Slot) and part.candidates]
        if not (anchor := slots and max(slots[0].candidates, key=self._score).span):
            return
        for candidate in (each for slot in slots[1:] for each in slot.candidates):
            if candidate.span:
                between = self.passage.text[min(anchor[1], candidate.span[1]) : max(anchor[0], candidate.span[0])]
                is_apart = any(mark in between for mark in (",", "，", "、", ";", "；", "。", "\n", " and ", "和"))
                distance = len(between.split()) if between.isascii() else len(between) / 2
                _add(candidate, {"distance": math.log(1 + distance), "other_clause": is_apart})

    def _check_from_values(self, slots: Sequence[Slot]) -> None:
        """Asks which field each likely value belongs to. Asked by field alone, a small model fills every field."""
        names = list(dict.fromkeys(self.prompt.name_of(node).removesuffix("[]") for node in self.prompt.leaves))
        questions: dict[str, Question] = {}
        checks = []
        for slot in slots if len(names) > 1 else ():
            for candidate in (each for each in slot.candidates if each.span):
                words = self.passage[candidate.span or (0, 0)]
                if candidate.evidence.get(f"{slot.node.kind}.model", 0.0) > _CHECKED and words not in questions:
                    context = f'In the text, {spell(words)} is the value of the field "'
                    questions[words] = Question(context, [[spell(name)[1:]] for name in names], only_tell_apart=True)
                checks.append((candidate, words, self.prompt.name_of(slot.node).removesuffix("[]")))
        if questions:
            self.ask(list(questions.values()))
        for candidate, words, name in checks:
            if (question := questions.get(words)) and name in names:
                total, own = sum(question.answers) + 1e-9, question.answers[names.index(name)]
                _add(candidate, {"field": math.log(max(own / total * len(names), 0.02)), "any_field": math.log(total)})
            else:
                _add(candidate, {"unchecked": 1.0})


def _add(candidate: Candidate, evidence: Mapping[str, float]) -> None:
    group = next(iter(candidate.evidence)).partition(".")[0]
    candidate.evidence |= {f"{group}.{name}": float(value) for name, value in evidence.items() if value}
