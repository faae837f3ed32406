"""Holds the nodes while they are built, and builds those of strings, numbers, booleans and null."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from functools import reduce
from math import inf
from operator import or_

from compiler_worker.automata import numbers, spelling
from compiler_worker.automata.dfa import ANYTHING, NOTHING, Dfa, of_strings, repeated
from compiler_worker.backend.nodes import Alternative, ChoiceNode, Container, Lexer, LiteralSet, NodeKind, string_lexer
from compiler_worker.errors import CompileError, defer_advice
from compiler_worker.ir.algebra import Algebra
from compiler_worker.ir.shapes import Arrays, Literals, Numbers, Objects, Shape, Strings
from compiler_worker.ir.terms import AllOf, Not, Term
from compiler_worker.limits import MAX_NUMBER_CHARACTERS, MAX_VALUES
from compiler_worker.options import CompileOptions
from maskwire import SchemaError

EVERY_BYTE = bytes(range(256))
_WORDS: dict[object, str] = {None: "null", True: "true", False: "false"}


class NodeGraph:
    """One node for each term. A node starts empty, so that it can be part of a cycle; `NodeBuilder` fills it."""

    def __init__(
        self,
        algebra: Algebra,
        origins: Mapping[Term, str],
        options: CompileOptions,
        alphabet: bytes = EVERY_BYTE,
        with_withheld: bool = False,
    ) -> None:
        self.algebra = algebra
        self.deferred: set[str] = set()
        self._origins = origins
        self._with_withheld = with_withheld
        self.options = options
        self.separator = 2 if options.whitespace == "fixed" else 1
        self._alphabet = alphabet
        self._spellable = repeated(spelling.spellable(alphabet, raw=False))
        self._choices: dict[Term, ChoiceNode] = {}
        self._containers: dict[Shape, list[Container]] = {}
        self._unbuilt: list[tuple[Term, ChoiceNode]] = []
        self._built: list[ChoiceNode] = []
        self._pointer = ""

    def choice(self, term: Term) -> ChoiceNode:
        """Returns the node of a term, and queues it to be built if it is new."""
        if term not in self._choices:
            if len(self._choices) >= MAX_VALUES:
                raise CompileError(f"the schema expands to more than the limit of {MAX_VALUES} subschemas")
            self._choices[term] = ChoiceNode(self._origin(term))
            self._unbuilt.append((term, self._choices[term]))
        return self._choices[term]

    def add_choice(self, alternatives: list[Alternative]) -> ChoiceNode:
        """Adds a node that has these alternatives and belongs to no term."""
        self._built.append(ChoiceNode(self._pointer, alternatives))
        return self._built[-1]

    def defer(self, keyword: str, pointers: list[str], problem: str) -> None:
        """Leaves a keyword to the check after generation, or raises SchemaError if the author did not allow that."""
        if keyword not in self.options.defer:
            raise SchemaError(f"{problem}; {defer_advice(keyword)}", pointers[0]) from None
        self.deferred.update(pointers)

    def scalars(self, term: Term) -> list[Lexer | LiteralSet] | None:
        """Returns the alternatives of a term, or None if it allows an array or an object."""
        shapes = self.algebra.shapes(term, self._with_withheld)
        scalars = [shape for shape in shapes if not isinstance(shape, Arrays | Objects)]
        return [*self._bare(scalars), *self._strings(scalars)] if len(scalars) == len(shapes) else None

    def may_be_empty(self, term: Term) -> bool:
        """Guesses whether a term has no value, from the nodes that exist. It builds no node."""
        return self._choices[term].cost == inf if term in self._choices else self.algebra.surely_empty(term)

    def spellable(self, language: Dfa) -> Dfa:
        """Removes the characters that the vocabulary cannot spell. A free string has enough others."""
        is_free = language is ANYTHING and not spelling.has_few_characters(self._alphabet)
        return language if is_free else language & self._spellable

    def can_spell(self, text: bytes) -> bool:
        return not text.translate(None, self._alphabet)

    def _origin(self, term: Term) -> str:
        term = term.term if isinstance(term, Not) else term
        if isinstance(term, AllOf) and term not in self._origins:
            inside = (self._origins.get(part, "") for part in term.terms)
            return next((pointer for pointer in inside if pointer.startswith(self._pointer + "/")), self._pointer)
        return self._origins.get(term, self._pointer)

    def _bare(self, shapes: list[Literals | Numbers | Strings]) -> list[Lexer]:
        languages = [numbers.spellings(shape.language, shape.plain) for shape in shapes if isinstance(shape, Numbers)]
        literals = [shape for shape in shapes if isinstance(shape, Literals) and shape.type != "string"]
        words, padded = set(), []
        for value, plain in ((value, shape.plain) for shape in literals for value in shape.values):
            words.add(numbers.spell(value) if isinstance(value, Decimal) else _WORDS[value])
            if isinstance(value, Decimal) and not plain:
                padded.append(value)
                # As Python and most other languages print a very large or small number.
                words.update(text for text in [repr(float(value))] if "e" in text and Decimal(text) == value)
        language = reduce(or_, [of_strings(words), numbers.of_values(padded), *languages], NOTHING) & self._spellable
        if not language:
            return []
        needed = [*map(len, words), *(each.fewest[0] + 16 for each in languages if each)]
        return [Lexer(NodeKind.BARE, language, most=max(MAX_NUMBER_CHARACTERS, *needed))]

    def _strings(self, shapes: list[Literals | Numbers | Strings]) -> list[LiteralSet | Lexer]:
        by_lists = defaultdict(list)
        for shape in shapes:
            if isinstance(shape, Strings | Literals):
                by_lists[shape.lists].append(shape)
        return [replace(node, lists=lists) for lists, group in by_lists.items() for node in self._string_nodes(group)]

    def _string_nodes(self, shapes: list[Literals | Strings]) -> list[LiteralSet | Lexer]:
        shapes = [Strings()] if Strings() in shapes else shapes
        by_length: dict[tuple[int, int | None], Dfa] = defaultdict(lambda: NOTHING)
        texts: set[bytes] = set()
        for shape in shapes:
            if isinstance(shape, Strings):
                by_length[shape.least, shape.most] |= shape.language
            elif isinstance(shape, Literals) and shape.type == "string":
                texts.update(filter(self.can_spell, map(spelling.in_json, map(str, shape.values))))
        lexers = [string_lexer(self.spellable(language), *bounds) for bounds, language in by_length.items()]
        return [*([LiteralSet(tuple(sorted(texts)))] if texts else []), *filter(None, lexers)]
