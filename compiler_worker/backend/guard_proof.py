"""Proves from an artifact's bytes that no document needs a grant that its start does not have.

The records are read back as terms, which allow at least what the runtime allows, in every spelling. The proof is that
"this start, and needs the grant" is empty. If it is not, its shortest document shows how the guard fails.
"""

from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from itertools import islice
from math import inf
from typing import NamedTuple

from compiler_worker.automata import numbers, spelling
from compiler_worker.automata.dfa import ANYTHING, Dfa, explore, of_strings
from compiler_worker.backend.builder import EVERY_DOCUMENT, NodeBuilder
from compiler_worker.backend.emit import Emitter
from compiler_worker.frontend.guards import Guards
from compiler_worker.frontend.lowering import Lowering
from compiler_worker.frontend.scalars import one_of_values
from compiler_worker.ir.algebra import Algebra
from compiler_worker.ir.shape_operations import key_classes
from compiler_worker.ir.shapes import Arrays, Exists, Numbers, Objects, Strings, exactly
from compiler_worker.ir.terms import NEVER, Ref, Term, all_of, any_of, negated, of_type
from maskwire import Grammar, Vocabulary
from maskwire.matching.file_format import NONE, Buffer
from maskwire.matching.records import ArrayRecord, NodeKind, ObjectRecord, Records, read_grants, unspelt

_OWNER = "artifact"
_WORDS = {"true": True, "false": False, "null": None}
_MAX_LISTED_EXPONENTS = 10_000


class GuardLeak(NamedTuple):
    """A document that the masks allow, although it needs a grant that they were not given."""

    grant: str
    document: str


def guard_leaks(data: Buffer, lowering: Lowering, guards: Guards) -> Iterator[GuardLeak]:
    """Yields one leak for each grant that has any. It checks the start, and that of each set of grants."""
    records = Records(data)
    names, roots = read_grants(records.sections)
    reader = _TermReader(records)
    algebra = Algebra(lambda ref: reader.term(ref.key) if ref.owner == _OWNER else lowering.definition(ref))
    builder = NodeBuilder(algebra, {}, EVERY_DOCUMENT, with_withheld=True)
    for grant in guards.grants:
        bit = 1 << names.index(grant) if grant in names else 0
        for root in dict.fromkeys([records.root, *(root for index, root in enumerate(roots) if not index & bit)]):
            if (leak := builder.solve(all_of([Ref(_OWNER, root), negated(guards.without(grant))]))).cost < inf:
                vocabulary = Vocabulary.from_tokens([*(bytes([byte]) for byte in range(256)), b""], eos_ids=[256])
                grammar = Grammar.from_bytes(Emitter(vocabulary, separator=1).artifact(leak, {}), vocabulary)
                yield GuardLeak(grant, grammar.matcher().shortest_completion().decode())
                break


class _TermReader:
    def __init__(self, records: Records) -> None:
        self._records = records
        self.term = cache(self._term)

    def _term(self, node: int) -> Term:
        records, record = self._records, self._records[node]
        match record[0]:
            case NodeKind.CHOICE:
                return any_of(map(self.term, records.alternatives(node)))
            case NodeKind.OBJECT:
                return exactly(self._object(records.object(node)))
            case NodeKind.ARRAY:
                return _array(records.array(node))
            case NodeKind.LITERALS:
                return one_of_values(map(unspelt, records.texts(node)))
            case NodeKind.STRING:
                return exactly(Strings(self._language(node), record[2], _bound(record[3])))
            case NodeKind.BARE:
                return _bare(self._language(node))
            case NodeKind.ORDERED:
                low, high = (Decimal(record[at] | record[at + 1] << 32).scaleb(-6) for at in (5, 7))
                return exactly(Numbers(numbers.compared(low, (0, 1)) & numbers.compared(high, (-1, 0))))
        return all_of([])

    def _language(self, lexer: int) -> Dfa:
        if self._records[lexer][1] & 1:  # the runtime does not read the states of a free string
            return ANYTHING
        state = cache(lambda number: self._records.lexer_state(lexer, number))
        return explore(0, lambda number: state(number).edges, lambda number: state(number).accepts)

    def _object(self, node: ObjectRecord) -> Objects:
        values = {key.key: Ref(_OWNER, key.value) for key in node.keys}
        members = tuple(sorted((unspelt(name), values.get(name, NEVER)) for name in node.names))
        required = frozenset(unspelt(key.key) for key in node.keys if key.required and isinstance(key.key, bytes))
        rest: tuple[tuple[Dfa, Term], ...] = ((ANYTHING, NEVER),)
        exists = []
        for member in node.classes:
            keys, value = self._language(int(member.key)), Ref(_OWNER, member.value)
            split = (each for old, term in rest for each in ((old & keys, any_of([term, value])), (old - keys, term)))
            rest = key_classes(split)
            exists += [Exists(keys, frozenset(dict(members)), value)] * member.required
        return Objects(members, rest, required, tuple(exists), node.least, _bound(node.most))


def _bound(most: int) -> int | None:
    return None if most == NONE else most


def _array(node: ArrayRecord) -> Term:
    """Gives each position the items of all states that can be there. That is exact for a tuple or a plain array."""
    layers, items = [frozenset([0])], list[Term]()
    while layers[-1] not in layers[:-1]:
        edges = [edge for state in sorted(layers[-1]) for edge in node.edges[state]]
        items.append(any_of(Ref(_OWNER, value) for value, _ in edges))
        layers.append(frozenset(target for _, target in edges))
    loop = layers.index(layers[-1])
    least = next((count for count, states in enumerate(layers) if any(node.accepts[each] for each in states)), 0)
    return exactly(Arrays(tuple(items[:loop]), any_of(items[loop:]), max(least, node.least), _bound(node.most)))


def _bare(language: Dfa) -> Term:
    """Returns the values that a lexer of bare words can spell."""
    plain = language & numbers.all_numbers()
    # `spellings` adds an exponent only where the plain spellings have the whole decade. Any other one is read as it is.
    others = language - (numbers.spellings(plain, False) if plain else plain) - of_strings(_WORDS)
    listed = list(islice(spelling.cheapest_first(others), _MAX_LISTED_EXPONENTS + 1))
    words = one_of_values(value for word, value in _WORDS.items() if language.matches(word))
    if len(listed) > _MAX_LISTED_EXPONENTS:
        return any_of([words, of_type("number")])
    return any_of([words, one_of_values(map(Decimal, listed)), exactly(Numbers(_with_shortest_spellings(plain)))])


def _with_shortest_spellings(plain: Dfa) -> Dfa:
    """Adds 1 where 1.0 is accepted, and 0 where -0 is. The algebra looks a constant up by its shortest spelling."""
    if not plain:
        return plain

    def accepts(state: tuple[int, bool]) -> bool:
        at, has_point = state
        padded, seen = at if has_point else plain.step(plain.step(at, "."), "0"), set()
        while padded is not None and not plain.accepts[padded] and padded not in seen:
            seen.add(padded)
            padded = plain.step(padded, "0")
        return plain.accepts[at] or (padded is not None and plain.accepts[padded])

    def edges(state: tuple[int, bool]) -> Iterator[tuple[int, int, tuple[int, bool]]]:
        for code in map(ord, "-.0123456789"):
            if (target := plain.step(state[0], chr(code))) is not None:
                yield code, code, (target, state[1] or chr(code) == ".")

    closed = explore((0, False), edges, accepts) & numbers.all_numbers()
    return closed | of_strings(["0"]) if closed.matches("-0") else closed
