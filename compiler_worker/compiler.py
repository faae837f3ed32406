"""The compiler's entry points. They lower a schema to a term, build its nodes, and write them as an artifact."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from math import inf
from typing import Any, Literal

from compiler_worker.automata import regex, spelling
from compiler_worker.automata.dfa import of_strings, repeated
from compiler_worker.automata.regex_syntax import END, START, Concat, parse
from compiler_worker.backend.builder import NodeBuilder
from compiler_worker.backend.emit import Emitter
from compiler_worker.backend.exempt_fields import exempt_section
from compiler_worker.backend.graph import EVERY_BYTE
from compiler_worker.backend.guard_proof import guard_leaks
from compiler_worker.backend.nodes import ChoiceNode, NodeKind, string_lexer
from compiler_worker.diagnostics.contradictions import ContradictionFinder
from compiler_worker.diagnostics.mistakes import warn_of_mistakes, warn_of_multimodal_mistakes
from compiler_worker.errors import errors_at
from compiler_worker.frontend.guards import Guards
from compiler_worker.frontend.lowering import BRANCHING, Lowering
from compiler_worker.frontend.pattern_lengths import string_shapes
from compiler_worker.frontend.quota import Quota
from compiler_worker.ir.algebra import TOO_MANY_ALTERNATIVES
from compiler_worker.ir.shapes import Strings
from compiler_worker.ir.terms import all_of
from compiler_worker.limits import MAX_SCHEMA_BYTES, time_limit
from compiler_worker.options import CompileOptions, options_for
from maskwire import FormatError, Grammar, MaskwireError, SchemaError, Vocabulary
from maskwire.jsontools import jsontext
from maskwire.resources.checks import WorstCase

SIMPLIFIED_WARNING = "there are too many alternatives, so a branch may leave out keys that only the other branches name"


@dataclass(frozen=True)
class Artifact:
    """A compiled schema: its bytes, its warnings, and the pointers of the keywords to check after generation.

    `over_quota` is the refusal that a build of it gets, if its `worst_case` is over the schema's quota.
    """

    data: bytes = field(repr=False)
    warnings: tuple[str, ...]
    deferred: tuple[str, ...]
    states: int
    worst_case: WorstCase
    over_quota: SchemaError | None = field(compare=False)


def compile_schema(
    schema: Any,
    vocabulary: Vocabulary,
    extra_keys: Literal["declared", "spec"] | None = None,
    key_order: Literal["declared", "any"] | None = None,
    whitespace: Literal["bounded", "fixed"] | None = None,
    references: Mapping[str, Any] | None = None,
    defer: Collection[str] | None = None,
    *,
    doubles: bool = True,
) -> Artifact:
    """Compiles a JSON Schema, or raises SchemaError.

    An option that is not given comes from the schema's "x-maskwire" object, or else is the first of its values.
    `references` maps URIs to the schemas that `$ref` may name.
    With `doubles` false, the masks also offer the numbers that keep their bounds only as exact decimals.
    """
    schema, references = strict_json(schema), strict_json(dict(references or {}))
    arguments = {"extra_keys": extra_keys, "key_order": key_order, "whitespace": whitespace, "defer": defer}
    options = options_for(schema, arguments)
    with time_limit(), errors_at(""):
        lowering, builder, root = _build_nodes(schema, references, options, _alphabet(vocabulary), doubles)
        if root.cost == inf:
            raise _why_empty(lowering, options)
        guards = Guards(lowering)
        root, *granted = _guarded_roots(lowering, builder, guards)
        deferred = tuple(sorted(lowering.deferred | builder.deferred))
        emitter = Emitter(vocabulary, builder.separator)
        source = {"schema": schema, "references": lowering.documents.used, "deferred": deferred}
        source = {name: part for name, part in source.items() if part or name == "schema"}
        exempt = exempt_section(schema, lowering.documents.used)
        sections = {"EXMT": exempt, "SRCE": jsontext.dumps(source).encode()}
        data = emitter.artifact(root, sections, guards.grants, granted, guards.lists)
        stated = _worst_case(emitter, data, vocabulary, options.quota)
        for leak in guard_leaks(data, lowering, guards):
            reason = f"the compiler cannot prove that the masks keep out {leak.document:.200} without {leak.grant!r}"
            raise SchemaError(f"{reason}; a mark cannot depend on a deferred keyword, or on which items an array has")
        return Artifact(data, _warnings(lowering, builder), deferred, emitter.states, *stated)


def _guarded_roots(lowering: Lowering, builder: NodeBuilder, guards: Guards) -> list[ChoiceNode]:
    """Returns the root for each set of grants. Bit i of its index says that grant i is given."""
    whole, guarded = lowering.term(lowering.root), list(map(guards.without, guards.grants))
    withheld = (
        [term for bit, term in enumerate(guarded) if not given >> bit & 1] for given in range(1 << len(guarded))
    )
    return [builder.solve(all_of([whole, *terms]) if terms else whole) for terms in withheld]


def _build_nodes(
    schema: Any, references: dict[str, Any], options: CompileOptions, alphabet: bytes, doubles: bool
) -> tuple[Lowering, NodeBuilder, ChoiceNode]:
    """Builds the nodes. With too many alternatives it retries: first simplified, then with branches deferred."""
    oversized: list[str] = []
    while True:
        try:
            lowering = Lowering(
                schema,
                references,
                options.defer,
                simplified=bool(oversized),
                oversized=oversized[1:],
                doubles=doubles,
                binds=True,
            )
            builder = NodeBuilder(lowering.algebra, lowering.origins, options, alphabet)
            root = builder.solve(lowering.term(lowering.root))
            break
        except SchemaError as error:
            can_retry = not oversized or (BRANCHING & {*options.defer} and "" not in oversized[1:])
            if error.reason != TOO_MANY_ALTERNATIVES or not can_retry:
                raise
            oversized.append("" if error.pointer in oversized[1:] else error.pointer)
    if oversized and root.cost == inf:
        raise SchemaError(TOO_MANY_ALTERNATIVES, oversized[0])
    if oversized:
        lowering.warn(SIMPLIFIED_WARNING, oversized[0])
    return lowering, builder, root


def compile_regex(pattern: str, vocabulary: Vocabulary) -> Artifact:
    """Compiles an ECMA-262 pattern that the whole output must match. The output is plain text, not JSON."""
    if not isinstance(pattern, str):
        raise SchemaError(f"a pattern must be a string, not {pattern!r:.80}")
    with time_limit(), errors_at(""):
        shapes = string_shapes(Concat((START, parse(strict_json(pattern)), END)))
        # Such an output has one lexer. And the masks by length know only the tokens that can stand in a JSON string.
        if len(shapes) != 1 or shapes[0].language & regex.searching(r'["\\\x00-\x1f]'):
            shapes = (Strings(regex.matching(pattern)),)
        return _compile_text(shapes[0], vocabulary, "the pattern")


def compile_choice(choices: Iterable[str], vocabulary: Vocabulary) -> Artifact:
    """Compiles a list of strings, one of which is the whole output. The output is plain text, not JSON."""
    listed = [] if isinstance(choices, str) else list(choices)
    if not listed or not all(isinstance(choice, str) for choice in listed):
        raise SchemaError(f"choices must be a list of at least one string, not {listed or choices!r:.80}")
    with time_limit(), errors_at(""):
        return _compile_text(Strings(of_strings(strict_json(listed))), vocabulary, "the choices")


@cache
def byte_vocabulary() -> Vocabulary:
    """Returns a vocabulary with one token for each byte. It can spell anything, and is quick to compile for."""
    return Vocabulary.from_tokens([*(bytes([byte]) for byte in range(256)), b""], eos_ids=[256])


def strict_json(value: Any) -> Any:
    """Returns a copy of a schema. Raises SchemaError unless it is strict JSON within the limits of size and depth."""
    try:
        text = jsontext.dumps(value)
        if len(text) > MAX_SCHEMA_BYTES:
            raise MaskwireError(f"the schema is larger than the limit of {MAX_SCHEMA_BYTES} bytes")
        return jsontext.loads(text)
    except MaskwireError as error:
        raise SchemaError(str(error)) from None


def _alphabet(vocabulary: Vocabulary) -> bytes:
    return bytes(vocabulary._sections.get("ALPH", EVERY_BYTE))


def _compile_text(shape: Strings, vocabulary: Vocabulary, name: str) -> Artifact:
    spellable = shape.language & repeated(spelling.spellable(_alphabet(vocabulary), raw=True))
    if not (lexer := string_lexer(spellable, shape.least, shape.most)):
        is_possible = bool(string_lexer(shape.language, shape.least, shape.most))
        raise SchemaError(f"no text {'that this vocabulary can spell ' * is_possible}matches {name}")
    emitter = Emitter(vocabulary, separator=1)
    data = emitter.artifact(replace(lexer, kind=NodeKind.RAW), {})
    return Artifact(data, (), (), emitter.states, *_worst_case(emitter, data, vocabulary, Quota()))


def _worst_case(
    emitter: Emitter, data: bytes, vocabulary: Vocabulary, quota: Quota
) -> tuple[WorstCase, SchemaError | None]:
    """Raises SchemaError unless the artifact loads."""
    try:
        grammar = Grammar.from_bytes(data, vocabulary)
        grammar.grant(grammar.grants).matcher()
    except FormatError as error:
        raise SchemaError(str(error)) from None
    time, memory = emitter.worst_cases(grammar)
    return WorstCase(int(time.amount), int(memory.amount)), quota.excess(time, memory)


def _why_empty(lowering: Lowering, options: CompileOptions) -> SchemaError:
    finder, term = ContradictionFinder(lowering), lowering.term(lowering.root)
    if finder.is_empty(term):
        return finder.explain(lowering.root)
    if NodeBuilder(lowering.algebra, lowering.origins, options).solve(term).cost == inf:
        return SchemaError('every valid document needs keys that the schema does not name; use extra_keys="spec"')
    return SchemaError("this vocabulary cannot spell any valid document, as it lacks bytes that all of them need")


def _warnings(lowering: Lowering, builder: NodeBuilder) -> tuple[str, ...]:
    warn_of_multimodal_mistakes(lowering)
    try:
        for dead in ContradictionFinder(lowering).dead_branches(builder):
            lowering.warn(f"a branch is never generated, as {dead.reason}", dead.pointer)
        warn_of_mistakes(lowering)
    except SchemaError as error:
        lowering.warn(f"the search for likely mistakes stopped early: {error.reason}", error.pointer)
    warnings = []
    for message, pointers in lowering.warnings.items():
        more = len(set(pointers)) - 1
        warnings.append(f"{message} (at {pointers[0] or 'the root'}{f' and {more} more' * bool(more)})")
    return tuple(warnings)
