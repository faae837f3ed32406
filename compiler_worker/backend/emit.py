"""Lays the nodes out as an artifact. docs/reference/formats.md describes the records.

Nodes refer to one another by number, through an index, and hold nothing that depends on the vocabulary but for the
masks of patterns. So an edit to a schema moves bytes without changing many, and its patch is small.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import inf
from typing import Any

from compiler_worker.automata.dfa import Dfa
from compiler_worker.automata.ranges import LAST_CODE_POINT
from compiler_worker.backend import matcher_size
from compiler_worker.backend.masks import MaskBuilder, StateMask
from compiler_worker.backend.nodes import (
    Alternative,
    ArrayNode,
    ChoiceNode,
    Lexer,
    LiteralSet,
    NodeKind,
    ObjectMember,
    ObjectNode,
    OrderedNumber,
)
from compiler_worker.backend.worst_case import StepTimer
from compiler_worker.errors import CompileError, errors_at
from compiler_worker.frontend.quota import Peak
from compiler_worker.limits import MAX_ARTIFACT_BYTES, MAX_SHORTEST_DOCUMENT, check_work_limit
from maskwire import Grammar, SchemaError, Vocabulary
from maskwire.jsontools import jsontext
from maskwire.matching.file_format import ARTIFACT_FORMAT, ARTIFACT_MAGIC, NONE, pack_words, write_sections
from maskwire.matching.records import (
    EACH_TEXT_ONCE,
    LEXER_HEADER,
    LEXER_STATE,
    ArrayRecord,
    KeyRecord,
    ObjectRecord,
    Records,
    empty_choice,
    grants_section,
    literals_record,
    node_sections,
)

_FREE, _FINITE_TAIL = 1, 2
_FROM_NOTHING, _FROM_PACK = NONE, NONE - 1
_REGISTER_WORDS = 4


def _bound(most: int | None) -> int:
    """Encodes an upper bound. No counter reaches 2**32, so a larger bound is the same as none."""
    return NONE if most is None else min(most, NONE)


def _file(
    vocabulary: Vocabulary, meta: Sequence[int], nodes: Sequence[bytes], optional: Mapping[str, bytes], needs: str = ""
) -> bytes:
    """Writes the file. `needs` names an empty section, which makes a runtime without that feature refuse it."""
    sections = {"META": pack_words(meta), **node_sections(nodes)}
    sections |= {needs: b""} if needs else {}
    optional = {tag: section for tag, section in optional.items() if section}
    return write_sections(ARTIFACT_MAGIC, ARTIFACT_FORMAT, vocabulary.fingerprint, sections, optional)


def _lexer_record(lexer: Lexer, masks: Sequence[int]) -> bytes:
    language = lexer.language
    start = LEXER_HEADER + LEXER_STATE * len(language.rows)
    states: list[int] = []
    lists: list[int] = []
    offsets: dict[tuple[int, ...], int] = {}

    def shared(values: tuple[int, ...]) -> int:
        if values not in offsets:
            offsets[values] = start + len(lists)
            lists.extend(values)
        return offsets[values]

    for state, row in enumerate(language.rows):
        slots: dict[int, int] = {}
        edges: list[int] = []
        at = 0
        for low, high, target in row:
            edges += (*((at, NONE) if at < low else ()), low, slots.setdefault(target, len(slots)))
            at = high + 1
        edges += (at, NONE) if at <= LAST_CODE_POINT else ()
        states += (shared(tuple(edges)), len(edges) // 2, shared(tuple(slots)), language.accepts[state])
        states += (language.fewest[state], lexer.state_costs[state], masks[state])
    flags = _FREE * lexer.is_free | _FINITE_TAIL * any(most is not None for most in language.most)
    header = (lexer.kind, flags, lexer.least, _bound(lexer.most), lexer.widest, max(lexer.state_costs), len(masks))
    return pack_words([*header, *states, *lists])


class Emitter:
    """Writes one artifact. `separator` is the bytes of a comma or colon: 2 with fixed whitespace, else 1."""

    def __init__(self, vocabulary: Vocabulary, separator: int) -> None:
        self.states = 0
        self._vocabulary = vocabulary
        self._separator = separator
        self._mask_maker = MaskBuilder(vocabulary)
        self._masks: dict[Dfa, list[int]] = {}
        self._nodes: list[bytes] = []
        self._numbers: dict[object, int] = {}
        self._unwritten: list[tuple[Alternative, str]] = []
        self._containers: list[ObjectNode | ArrayNode] = []
        self._extra_words = 0
        self._groups: list[matcher_size.OpenGroup] = []
        self._largest = Peak(0, "", "the size of its artifact")

    def artifact(
        self,
        root: ChoiceNode | Lexer,
        optional: Mapping[str, bytes],
        grants: Sequence[str] = (),
        granted: Sequence[ChoiceNode] = (),
        lists: Mapping[str, Any] | None = None,
    ) -> bytes:
        """`granted` has the root for each non-empty set of `grants`. `lists` has the subschemas bound to each list."""
        number = self._choice(root) if isinstance(root, ChoiceNode) else self._number(root, "")
        roots = [number, *map(self._choice, granted)]
        while self._unwritten:
            node, pointer = self._unwritten.pop()
            with errors_at(pointer):
                check_work_limit()
                first_new, record = len(self._nodes), self._record(node, pointer)
                self._nodes[self._numbers[node]] = record
            if (size := len(record) + sum(map(len, self._nodes[first_new:]))) > self._largest.amount:
                self._largest = self._largest._replace(amount=size, pointer=pointer)
        with errors_at(""):
            starts = [each for each in dict.fromkeys([root, *granted]) if isinstance(each, ChoiceNode)]
            self._groups = [group for each in starts for group in matcher_size.open_groups(each)]
            items = max((group.width for group in self._groups), default=1)
            optional = {
                **optional,
                "GRNT": grants_section(grants, roots) if grants else b"",
                "BIND": self._lists(lists),
            }
            fresh_keys = any(isinstance(node, ObjectNode) and node.fresh_keys for node in self._containers)
            unique = any(isinstance(node, ArrayNode) and node.fresh_cost for node in self._containers)
            extra = self._extra_words + _REGISTER_WORDS * any(isinstance(node, OrderedNumber) for node in self._numbers)
            meta = [number, self._separator - 1, items, extra, *matcher_size.depths(self._containers), fresh_keys]
            data = _file(self._vocabulary, meta, self._nodes, optional, "UNIQ" * unique)
            if len(data) > MAX_ARTIFACT_BYTES:
                raise CompileError(f"the artifact is larger than the limit of {MAX_ARTIFACT_BYTES} bytes")
        return data

    def worst_cases(self, grammar: Grammar) -> tuple[Peak, Peak]:
        """Returns the microseconds of the slowest step, and the bytes of the artifact and of one matcher together."""
        records, automaton = Records(grammar._data), grammar._automaton

        @cache
        def survey(node: LiteralSet | ObjectNode) -> tuple[int, int]:
            number = self._numbers[node]
            return automaton.survey_literals(records[number][1] if isinstance(node, ObjectNode) else number)

        timer = StepTimer(self._vocabulary, self._separator, self._mask_maker.work, survey)
        memory, size = automaton.matcher_size, len(grammar._data)
        if not self._groups:
            lexer = next(node for node in self._numbers if isinstance(node, Lexer))
            return timer.plain_text(lexer), self._largest._replace(amount=memory + size)
        widest = max(self._groups, key=lambda group: group.width)
        cause = f"{widest.width:,} alternatives that can be open at once" if widest.width > 1 else "its matcher"
        largest = self._largest if size > memory else Peak(0, widest.union, cause)
        written = (each._replace(nodes=[*filter(self._numbers.__contains__, each.nodes)]) for each in self._groups)
        return timer.slowest(written), largest._replace(amount=memory + size)

    def _lists(self, lists: Mapping[str, Any] | None) -> bytes:
        strings = [(node, number) for node, number in self._numbers.items() if isinstance(node, Lexer | LiteralSet)]
        section = {
            name: {"nodes": [number for node, number in strings if name in node.lists], "places": places}
            for name, places in sorted((lists or {}).items())
        }
        return jsontext.dumps(section).encode() if section else b""

    def _add(self, record: bytes) -> int:
        if self._numbers.setdefault(record, len(self._nodes)) == len(self._nodes):
            self._nodes.append(record)
        return self._numbers[record]

    def _number(self, node: Alternative, pointer: str) -> int:
        if node not in self._numbers:
            if node.cost > MAX_SHORTEST_DOCUMENT:
                limit = f"the limit of {MAX_SHORTEST_DOCUMENT} bytes"
                raise SchemaError(f"the schema's shortest value is longer than {limit}", pointer)
            self._numbers[node] = len(self._nodes)
            self._nodes.append(b"")
            self._unwritten.append((node, pointer))
        return self._numbers[node]

    def _choice(self, choice: ChoiceNode) -> int:
        if choice.cost == inf:  # only a root can be empty, where all documents are sensitive
            return self._add(empty_choice())
        if choice not in self._numbers:
            live = choice.live()
            best = min(live, key=lambda node: node.cost)
            if isinstance(best, Lexer) and best.kind is NodeKind.BARE:
                first = best.first_byte()
            else:
                first = ord("{" if isinstance(best, ObjectNode) else "[" if isinstance(best, ArrayNode) else '"')
            numbers = [self._number(node, choice.pointer) for node in live]
            record = pack_words([NodeKind.CHOICE, int(choice.cost), first, len(numbers), *numbers])
            self._numbers[choice] = self._add(record)
        return self._numbers[choice]

    def _record(self, node: Alternative, pointer: str) -> bytes:
        if isinstance(node, LiteralSet):
            self.states += len(node.texts)
            return literals_record(node.texts)
        if isinstance(node, Lexer):
            self.states += len(node.language.rows)
            return _lexer_record(node, self._mask_numbers(node))
        if isinstance(node, OrderedNumber):
            self.states += 1
            halves = (half for bound in (node.low, node.high) for half in (bound & NONE, bound >> 32))
            return pack_words([NodeKind.ORDERED, node.slot, node.strict, node.plain, node.unit, *halves])
        self._containers.append(node)
        return self._object(node, pointer) if isinstance(node, ObjectNode) else self._array(node)

    def _mask_numbers(self, lexer: Lexer) -> list[int]:
        language = lexer.language
        unmasked = [NONE] * len(language.rows)
        if lexer.is_free or lexer.kind is NodeKind.BARE:
            return unmasked
        if language not in self._masks:
            nodes = [_lexer_record(Lexer(lexer.kind, language), unmasked), pack_words([NodeKind.CHOICE, 0, 0, 0])]
            alone = Grammar.from_bytes(_file(self._vocabulary, [1, 0, 1, 0, NONE, 1, 0], nodes, {}), self._vocabulary)
            masks = self._mask_maker.masks(alone, 0, language)
            self._masks[language] = [self._mask(mask) if mask else NONE for mask in masks]
        return self._masks[language]

    def _bits(self, bits: bytes) -> int:
        return self._add(pack_words([NodeKind.BITS, len(bits) // 4]) + bits)

    def _mask(self, mask: StateMask) -> int:
        base = self._bits(mask.base) if isinstance(mask.base, bytes) else _FROM_PACK if mask.base else _FROM_NOTHING
        exits = self._bits(mask.exits) if mask.exits else NONE
        limits = mask.cap, mask.least_left, mask.most_left, mask.reach
        header = [NodeKind.MASK, base, *limits, exits, len(mask.flips) // 4]
        return self._add(pack_words(header) + mask.flips)

    def _object(self, node: ObjectNode, pointer: str) -> bytes:
        groups = node.ordered, node.unordered, node.classes
        ordered, unordered, classes = ([member for member in group if member.value.cost < inf] for group in groups)
        keys = ordered + unordered
        numbers = {key.key for key in keys}
        names = sorted(name for name in node.names if classes or name in numbers)
        listed = [KeyRecord(self._key(each, pointer), 0, 0, False) for each in keys]
        record = ObjectRecord(
            names, listed, len(ordered), [], node.least, _bound(node.most), node.fresh_keys, node.slack
        )
        name_table = self._add(record.name_table())
        members = [
            KeyRecord(
                self._key(each, pointer), self._choice(each.value), int(each.cost(self._separator)), each.required
            )
            for each in (*keys, *classes)
        ]
        self._extra_words = max(self._extra_words, (len(unordered) + 31) // 32 + node.fresh_keys)
        self.states += 1 + len(members)
        return replace(record, keys=members[: len(keys)], classes=members[len(keys) :]).record(name_table)

    def _key(self, member: ObjectMember, pointer: str) -> bytes | int:
        return member.key if isinstance(member.key, bytes) else self._number(member.key, pointer)

    def _array(self, node: ArrayNode) -> bytes:
        costs = node.state_costs(self._separator)
        ranked = (sorted(leaving, key=lambda edge: edge[0].cost) for leaving in node.edges)
        edges = [[(self._choice(value), to) for value, to in each if value.cost + costs[to] < inf] for each in ranked]
        fill = int(node.fill(self._separator)) if node.least > node.prefix and not node.once else 0
        self._extra_words = max(self._extra_words, (sum(map(len, edges)) + 31) // 32 * node.once)
        self.states += len(node.edges)
        unique, rests = EACH_TEXT_ONCE if node.fresh_cost else node.once, [int(min(cost, NONE)) for cost in costs]
        return ArrayRecord(
            edges, node.accepts, rests, node.least, _bound(node.most), node.prefix, fill, unique
        ).record()
