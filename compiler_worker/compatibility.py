"""Whether a reader accepts all that a writer writes: is *writer and not reader* empty?

The algebra errs only towards "not empty", so an empty answer is a proof. Any other answer counts only with a witness
that the validator and the writer's own automaton confirm.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from random import Random
from typing import Any, Literal

from compiler_worker.backend.emit import Emitter
from compiler_worker.backend.nodes import Choice
from compiler_worker.backend.objects import offered_keys
from compiler_worker.backend.plan import Plan
from compiler_worker.compiler import as_json, byte_vocabulary, compile_schema
from compiler_worker.frontend.keywords import ASSERTIONS
from compiler_worker.frontend.lowering import Lowering
from compiler_worker.ir.algebra import Algebra
from compiler_worker.ir.shapes import key_classes
from compiler_worker.ir.terms import ANY, NEVER, Arrays, Objects, Ref, Shape, Term, all_of, exactly, negated, some_of
from compiler_worker.limits import check_time, located, time_limit
from compiler_worker.options import Options, options_for
from compiler_worker.verification.mutation import canonical
from compiler_worker.verification.sampling import Sampler
from maskwire import Grammar, MaskwireError, SchemaError, jsontext
from maskwire.validator import Validator

_CANDIDATES = 300


@dataclass(frozen=True)
class Verdict:
    """If incompatible, `witness` is a document that the writer allows, and `pointer` is where the reader rejects it."""

    status: Literal["compatible", "incompatible", "unknown"]
    reason: str
    witness: Any = None
    pointer: str | None = None


def check_compatibility(
    writer: Any,
    reader: Any,
    extra_keys: Literal["declared", "spec"] | None = None,
    references: Mapping[str, Any] | None = None,
) -> Verdict:
    """A writer writes the valid documents that `extra_keys` allows, and a reader accepts all valid documents.

    `extra_keys` defaults to the writer's own setting. A malformed schema raises SchemaError.
    """
    writer, reader, references = as_json(writer), as_json(reader), as_json(dict(references or {}))
    with time_limit():
        question = _Question(writer, reader, options_for(writer, {"extra_keys": extra_keys}), references)
        if jsontext.dumps(writer) == jsontext.dumps(reader):
            return Verdict("compatible", "the schemas are the same")
        try:
            with located(""):
                return question.verdict()
        except SchemaError as error:
            return Verdict("unknown", f"the difference between the schemas could not be worked out: {error}")


class _Question:
    def __init__(self, writer: Any, reader: Any, options: Options, references: dict[str, Any]) -> None:
        self._writer, self._reader, self._options, self._references = writer, reader, options, references
        self._sides = {
            "writer": Lowering(writer, references, ASSERTIONS, "writer"),
            "reader": Lowering(reader, references, ASSERTIONS, "reader"),
        }
        self._algebra = Algebra(self._definition)
        self._written: dict[Term, Term] = {}

    def verdict(self) -> Verdict:
        writes, reads = (side.term(side.root) for side in self._sides.values())
        plan = Plan(self._algebra, {}, Options("spec", "any", defer=("uniqueItems",)), with_shunned=True)
        difference = plan.solve(all_of([_as_written(writes), negated(reads)]))
        if difference.cost == inf:
            return Verdict("compatible", "the reader accepts every document that the writer can write")
        writer, reader = Validator(self._writer, self._references), Validator(self._reader, self._references)
        for candidate in _documents(difference):
            if writer.is_valid(candidate) and (errors := reader.errors(candidate)) and self._is_written(candidate):
                reason = f"the writer can write a document that the reader rejects: {errors[0]}"
                return Verdict("incompatible", reason, candidate, errors[0].pointer)
        return Verdict("unknown", "it rests on a keyword that no automaton decides exactly, and no witness was found")

    def _definition(self, ref: Ref) -> Term:
        if isinstance(ref.key, int):
            return self._sides[ref.owner].definition(ref)
        if ref.key not in self._written:
            self._written[ref.key] = some_of(exactly(self._narrowed(shape)) for shape in self._algebra.shapes(ref.key))
        return self._written[ref.key]

    def _narrowed(self, shape: Shape) -> Shape:
        """A clause can bring keys of its own to any child, so a shape with clauses is left as wide as it is."""
        if isinstance(shape, Arrays) and not shape.contains:
            return replace(shape, prefix=tuple(map(_as_written, shape.prefix)), rest=_as_written(shape.rest))
        if not isinstance(shape, Objects) or shape.exists:
            return shape
        members, rest = shape.members, shape.rest
        if self._options.extra_keys == "declared":
            offered, named = offered_keys(self._algebra, shape), shape.required.union(shape.order)
            members = tuple((name, term if name in named or offered.matches(name) else NEVER) for name, term in members)
            rest = tuple(part for keys, term in rest for part in ((keys & offered, term), (keys - offered, NEVER)))
        members = tuple((name, _as_written(term)) for name, term in members)
        return replace(shape, members=members, rest=key_classes((keys, _as_written(term)) for keys, term in rest))

    def _is_written(self, document: Any) -> bool:
        return self._options.extra_keys == "spec" or self._automaton.refusal(canonical(document).encode()) is None

    @cached_property
    def _automaton(self) -> Sampler:
        artifact = compile_schema(
            self._writer, byte_vocabulary(), "declared", "any", "fixed", self._references, ASSERTIONS
        )
        return Sampler(Grammar.from_bytes(artifact.data, byte_vocabulary()), Random(0))


def _as_written(term: Term) -> Term:
    return term if term in (ANY, NEVER) else Ref("written", term)


def _documents(choice: Choice) -> Iterator[Any]:
    """The shortest first. It is a witness unless something was undecided."""
    grammar = Grammar.from_bytes(Emitter(byte_vocabulary(), separator=1).artifact(choice, None), byte_vocabulary())
    yield jsontext.loads(grammar.matcher().shortest_completion())
    sampler = Sampler(grammar, Random(0))
    for text in sorted({sampler.document() for _ in range(_CANDIDATES)}, key=lambda text: (len(text), text)):
        check_time()
        try:
            yield jsontext.loads(text)
        except MaskwireError:  # an undeclared key occurs twice
            continue
