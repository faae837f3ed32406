"""States the most time and memory that one token can take, from counts alone, so that any machine says the same.

The slowest steps come near the end of a token budget, where the runtime must judge each allowed token. For each set of
alternatives that can be open at once, this counts what such a step can touch, and prices each kind of work.
`python -m benchmarks quota` checks the prices against the clock.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import ceil, inf

import numpy as np

from compiler_worker.automata.dfa import Dfa
from compiler_worker.backend.masks import LexerWork
from compiler_worker.backend.matcher_size import OpenGroup
from compiler_worker.backend.nodes import ArrayNode, Lexer, LiteralSet, NodeKind, ObjectMember, ObjectNode
from compiler_worker.frontend.quota import Peak
from maskwire import Vocabulary
from maskwire.matching.file_format import as_words
from maskwire.matching.vocabulary_pack import BASE_STRING

# Nanoseconds on the machine of docs/benchmarks, with a margin.
_ANY_STEP = 200_000  # the first search for a distance, whatever the vocabulary
_MASK_WORD = 4
_TRIAL = 170  # stepping through one token, and finding the distance after it in the memo
_PATTERN_TRIAL = 260
_SCANNED_NODE = 3.6
_WALKED_NODE, _WALKED_ASCII_NODE = 22, 8
_FURTHER_LANE = 45_000  # one more pattern in a scan
_COMPLETION_BYTE, _PATTERN_BYTE = 30, 60
_LITERAL = 5  # looking at one literal or key
_OPEN_ALTERNATIVE = 13_000  # carrying one more through a whole step
_FEW_ALTERNATIVES = 10  # which the other prices allow for
_DIFFERING = 2  # how many times as long a trial takes where more texts that differ are needed

# These agree with the runtime.
_LANES, _ROWS, _CROWDED_SHARE, _WIDE, _FEW_UNIQUE = 8, 240, 128, 24, 8

_BRANCHES = "its branches"

# For sorted literals, the most tokens that one step takes, and the literals that go on from each of them, in all.
LiteralSurvey = Callable[[LiteralSet | ObjectNode], tuple[int, int]]


@dataclass(frozen=True)
class _Counts:
    """Of a vocabulary. The last three count tokens that are tried singly: in a string, in an escape, and outside."""

    tokens: int
    nodes: int
    irregular: int
    escaped: int
    structural: int

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "_Counts":
        sections = vocabulary._sections
        bases = np.frombuffer(sections["BASE"], np.uint32).reshape(-1, vocabulary.mask_words)[BASE_STRING:]
        staying, whole, escaped, before_string, _ = map(int, np.bitwise_count(bases).sum(axis=1))
        (shape_root, exit_root), trie = as_words(sections["META"])[5:7], as_words(sections["TRIE"])
        exits = trie[-1] - (trie[2 * exit_root + 1] & 0x1FFFFFFF)
        irregular = staying - whole + exits + len(sections["ODDS"]) // 4 + len(sections["LOOS"]) // 8
        return cls(len(vocabulary), shape_root, irregular, escaped, before_string + exits)


class StepTimer:
    """Finds the slowest step of one artifact."""

    def __init__(
        self, vocabulary: Vocabulary, separator: int, lexers: Mapping[Dfa, LexerWork], literals: LiteralSurvey
    ) -> None:
        self._counts, self._separator = _Counts.of(vocabulary), separator
        self._lexers, self._literals = lexers, literals
        self._floor = max(_MASK_WORD * vocabulary.mask_words + _TRIAL * self._counts.structural, _ANY_STEP)

    def slowest(self, groups: Iterable[OpenGroup]) -> Peak:
        """Returns the most microseconds of any step."""
        peaks = [Peak(self._floor, "", "its vocabulary"), *(peak for group in groups for peak in self._steps(group))]
        peak = max(peaks, key=lambda each: each.amount)
        return peak._replace(amount=ceil(peak.amount / 10_000) * 10)

    def plain_text(self, lexer: Lexer) -> Peak:
        return Peak(ceil((self._floor + self._text([lexer], False)) / 10_000) * 10, "", "its pattern")

    def _steps(self, group: OpenGroup) -> Iterator[Peak]:
        """A step chooses among the values, or is in a string or a key. Each has parts, by their cause."""
        # A matcher finds the distance of a long shortest document when it starts, and not in a step.
        costs = sorted(node.cost for node in group.nodes)[not group.holders :]
        for parts in (
            {"the length of its shortest values": _COMPLETION_BYTE * sum(costs)},
            self._in_string(group),
            self._in_key(group),
        ):
            parts[_BRANCHES] = _OPEN_ALTERNATIVE * max(group.width + len(group.holders) - _FEW_ALTERNATIVES, 0)
            cause = max(parts, key=parts.__getitem__)
            yield Peak(self._floor + sum(parts.values()), group.union if cause == _BRANCHES else group.pointer, cause)

    def _in_string(self, group: OpenGroup) -> dict[str, float]:
        lexers = [node for node in group.nodes if isinstance(node, Lexer) and node.kind is NodeKind.STRING]
        unique = [node for node in group.holders if isinstance(node, ArrayNode) and node.fresh_cost]
        needed = max((node.least for node in unique), default=0)
        listed = sum(self._enum(node, needed) for node in group.nodes if isinstance(node, LiteralSet))
        return {
            "its strings" if all(each.is_free for each in lexers) else "its pattern": self._text(lexers, needed > 1),
            "its unique values" if needed else "its list of values": listed,
        }

    def _in_key(self, group: OpenGroup) -> dict[str, float]:
        objects = [node for node in group.nodes if isinstance(node, ObjectNode)]
        classes = (each.key for node in objects for each in node.classes if each.value.cost < inf)
        lexers = [key for key in classes if isinstance(key, Lexer)]
        undeclared = self._text(lexers, any(node.least > 1 or node.fresh_keys for node in objects))
        return {"its patterns of keys": undeclared, "its keys": sum(map(self._keys, objects))}

    def _text(self, lexers: list[Lexer], must_differ: bool) -> float:
        counts, factor = self._counts, _DIFFERING if must_differ else 1
        lanes = list(dict.fromkeys(lexers))
        patterns = [each for each in lanes if not each.is_free]
        if not (works := [self._lexers[each.language] for each in patterns]):
            return factor * _TRIAL * max(counts.irregular, counts.escaped) * bool(lanes)
        tokens = min(sum(work.tokens for work in works), counts.tokens) if len(works) == len(lanes) else counts.tokens
        crowded = counts.tokens // _CROWDED_SHARE
        # A pattern that allows few tokens drops out after a byte or two of most.
        further = max(len(lanes) - 1 - sum(work.tokens <= crowded for work in works), 0)
        trial = factor * _PATTERN_TRIAL * (1 + further / 8)
        walked = [(lane, work.walked) for lane, work in zip(patterns, works, strict=True) if work.walked]
        is_quick = len(walked) == 1 and all(high < 0x80 for row in walked[0][0].language.rows for _, high, _ in row)
        walk = sum(nodes for _, nodes in walked) * (_WALKED_ASCII_NODE if is_quick else _WALKED_NODE)
        if tokens <= crowded:
            return walk + trial * tokens
        if len(lanes) > _LANES:
            return walk + trial * tokens * len(lanes) / 3
        share = min(1.5 * tokens / counts.tokens, 1)
        unscanned = tokens * max(1 - _ROWS / sum(work.states for work in works), 0)
        scan = _SCANNED_NODE * counts.nodes * share + trial * (share * counts.irregular / 2 + unscanned)
        # Each state that the scan reaches has its own way to the end of the string.
        ways = sum(min(work.states, _ROWS) * max(lane.state_costs) for lane, work in zip(patterns, works, strict=True))
        return walk + _FURTHER_LANE * further + _PATTERN_BYTE * ways + max(scan, trial * share * counts.escaped)

    def _enum(self, node: LiteralSet, needed: int) -> float:
        """Where a few more values must differ, each completion picks each of them from the whole list."""
        tokens, literals = self._literals(node)
        picking = tokens * needed * len(node.texts) / 2 if needed <= _FEW_UNIQUE else 0
        return _PATTERN_TRIAL * tokens + _LITERAL * (literals * (1 + 2 * node.unique) + picking)

    def _keys(self, node: ObjectNode) -> float:
        """Each key that a token can lead to has its own completion, until that meets one in the memo."""
        tokens, literals = self._literals(node)
        ordered = [each for each in node.ordered if each.value.cost < inf]
        unordered = [each for each in node.unordered if each.value.cost < inf]
        owed = [each.cost(self._separator) for each in unordered if each.required]
        windows: list[list[ObjectMember]] = [[]]
        for each in ordered:
            windows[-1].append(each)
            windows += [[]] * each.required
        windows[-1] += unordered
        costs = (sorted(each.cost(self._separator) for each in window)[-tokens - 1 :] for window in windows)
        completions = max(map(sum, costs))
        if len(owed) > _WIDE and not (node.ordered or node.least or node.fresh_keys):
            picking = 5 * tokens * len(owed)
        else:
            completions += min(tokens, len(unordered)) * sum(owed)
            picking = min(tokens, len(unordered)) * len(owed) ** 2
        reached = min(tokens, 8 * max(map(len, windows)) + 8)
        return _PATTERN_TRIAL * reached + _LITERAL * (literals + picking) + _COMPLETION_BYTE * completions
