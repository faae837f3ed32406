"""Prepares a request: picks the model, and opens a grammar for each constraint."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from device_agent.errors import UnknownSchema
from device_agent.generation.active_grammars import Pinned
from device_agent.generation.generator import Generator
from device_agent.generation.guards import for_drafts
from device_agent.generation.model import Model
from device_agent.generation.schema_cache import finds_values
from device_agent.generation.transcripts import wants_segments
from device_agent.media.audio import Audio
from device_agent.media.images import Image
from device_agent.results import Rule
from device_agent.server.constraints import OutputConstraint, answer_constraint, tool_constraints
from device_agent.server.content.media import in_thread, media_parts, read_part, transcribe_parts
from device_agent.server.content.whitespace import Respacer
from device_agent.server.errors import OpenAIError
from device_agent.server.inline import InlineGrammars
from device_agent.server.request import ChatRequest
from device_agent.tools.functions import Function
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar

if TYPE_CHECKING:
    from device_agent.generation.spoken.heard import Speech

BoundLists = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class OutputGrammar:
    """The grammar and the business rules for an answer, or for one function's arguments."""

    grammar: Grammar
    description: str
    origin: RegisteredSchema | None = None
    rules: Sequence[Rule] = ()


@dataclass(frozen=True)
class PreparedRequest:
    """A request with everything that the model's thread needs to answer it."""

    request: ChatRequest
    model: Model
    answer: OutputGrammar | None
    tools: Mapping[str, Function]
    must_call: bool
    several_calls: bool
    warnings: Sequence[str] = ()  # the compiler's, each after the parameter that it is about
    respacer: Respacer | None = None
    media: Audio | Image | None = None  # to fill the answer's schema from
    speech: "Speech | None" = None  # if the user's latest words in a conversation were spoken


async def prepare(
    request: ChatRequest,
    generator: Generator,
    inline: InlineGrammars,
    rules: Mapping[str, Sequence[Rule]],
    lists: BoundLists,
) -> PreparedRequest:
    """Opens or compiles the grammars. A registered schema keeps its current version while the request waits."""
    registered = generator.store.snapshot().schemas
    answer, tools = answer_constraint(request, registered), tool_constraints(request, registered)
    offered = tools.offered if tools else []
    constraints = [*([answer] if answer else []), *(constraint for _, constraint in offered)]
    pinned = _pin_together(generator, constraints)
    model = await asyncio.to_thread(generator.model, next(iter(pinned.values()), None))
    if not (constraints or request.tools) and request.model not in ("", *generator.model_names):
        # It may be a schema's name misspelt, and free text must not pass for a document.
        known = ", ".join([model.name, *sorted(registered)])
        reason = f"{request.model!r:.140} is neither the model nor a schema on this device, which has {known}"
        raise OpenAIError(reason, "model", "model_not_found", 404)
    compiled = await inline.get(constraints, model)

    def target(constraint: OutputConstraint, description: str) -> OutputGrammar:
        if not isinstance(name := constraint.target, str):
            return OutputGrammar(compiled[name].grammar, description)
        model.check_vocabulary(pinned[name].grammar)
        return OutputGrammar(pinned[name].grammar, description, generator.origin(pinned[name]), rules.get(name, ()))

    def narrow() -> PreparedRequest:
        wanted = target(answer, answer.note) if answer else None
        functions = {each.name: target(constraint, each.description or "") for each, constraint in offered}
        warnings = [
            f"{each.param}: {warning}"
            for each in constraints
            if not isinstance(each.target, str)
            for warning in compiled[each.target].warnings
        ]
        warnings += _unused_names(
            request, [each.grammar for each in filter(None, [wanted, *functions.values()])], lists
        )
        wanted, must_call = wanted and _narrowed(wanted, request, lists), bool(tools and tools.required)
        if wanted:
            wanted.grammar.matcher()  # which says why, if there is no document
        callable_ = _functions({name: _narrowed(each, request, lists) for name, each in functions.items()}, must_call)
        several = bool(tools and tools.several)
        return PreparedRequest(
            request, model, wanted, callable_, must_call, several, warnings, _respacer(request, wanted)
        )

    return await in_thread(lambda check_cancelled: _with_media(narrow(), check_cancelled))


def _with_media(prepared: PreparedRequest, check_cancelled: Callable[[], None]) -> PreparedRequest:
    """Decodes the recording or image of a request for one document. In a conversation, recordings become text."""
    request, model = prepared.request, prepared.model
    if not (parts := media_parts(request)):
        return prepared
    spoken = [each for each in request.messages if each.role not in ("system", "developer")]
    content = [each for each in spoken if each.role == "user"][-1].content
    is_latest = isinstance(content, list) and any(part.is_media for part in content)
    # Earlier turns are left out if the values must come from the recording or the image itself.
    is_alone = len(spoken) == 1 or (
        spoken[-1].role == "user" and prepared.answer and finds_values(prepared.answer.grammar)
    )
    if prepared.answer and not prepared.tools and is_latest and is_alone:
        *_, (param, part) = parts.items()
        if request.logprobs:
            raise OpenAIError(
                "logprobs cannot be given for a recording or an image", "logprobs", "unsupported_parameter"
            )
        return replace(prepared, media=read_part(part, param, model, request.maskwire.language))
    if prepared.answer and wants_segments(prepared.answer.grammar):  # the language model would make the times up
        reason = "timed segments are written from one recording: send it in the only user message, with no tools"
        raise OpenAIError(reason, [*parts][-1], "unsupported_parameter")
    from device_agent.generation.spoken.expectation import expectation_of_all
    from device_agent.generation.spoken.heard import Speech

    targets: list[OutputGrammar | Function] = [*filter(None, [prepared.answer]), *prepared.tools.values()]
    purposes = [text for each in prepared.tools.values() for text in (each.name, each.purpose)]
    expectation = expectation_of_all([(each.grammar, each.origin) for each in targets], purposes)
    latest = transcribe_parts(request, model, expectation.hints, check_cancelled)[-1]
    return replace(prepared, speech=Speech(latest, expectation) if is_latest else None)


def _narrowed(target: OutputGrammar, request: ChatRequest, lists: BoundLists) -> OutputGrammar:
    """Gives a grammar those of the request's grants and lists that its schema names."""
    grammar, given = target.grammar, {**lists, **request.maskwire.bind}
    grammar = grammar.bind({name: given[name] for name in grammar.lists if name in given})
    return replace(target, grammar=grammar.grant(name for name in grammar.grants if name in request.maskwire.grant))


def _functions(targets: Mapping[str, OutputGrammar], must_call: bool) -> dict[str, Function]:
    """Leaves out a function that needs a value from an empty list. One that lacks a grant stays, to be refused."""
    functions = {
        name: Function(name, each.description, for_drafts(each.grammar), each.origin, each.rules, guarded=each.grammar)
        for name, each in targets.items()
    }
    usable = {name: each for name, each in functions.items() if not each.grammar.is_locked}
    if must_call and not usable:
        raise OpenAIError("a call is required, but the bound lists have too few values for any", "maskwire.bind")
    return usable


def _unused_names(request: ChatRequest, grammars: Sequence[Grammar], lists: BoundLists) -> list[str]:
    """Warns of each grant or list that no schema names. If a schema's list stays unbound, that may be a misspelling."""
    known = {name for grammar in grammars for name in grammar.lists}
    unused = [name for name in request.maskwire.bind if name not in known]
    if unused and (unbound := sorted(known - {*request.maskwire.bind, *lists})):
        raise OpenAIError(f"no schema has the list {unused[0]!r:.80}; did you mean {unbound[0]!r}?", "maskwire.bind")
    grants = [name for name in request.maskwire.grant if not any(name in grammar.grants for grammar in grammars)]
    return [
        f"maskwire.{param}: no schema of this request names {name!r:.80}"
        for param, names in (("grant", grants), ("bind", unused))
        for name in names
    ]


def _respacer(request: ChatRequest, answer: OutputGrammar | None) -> Respacer | None:
    patterns = {
        "structured_outputs.whitespace_pattern": request.structured_outputs.whitespace_pattern,
        "guided_whitespace_pattern": request.guided_whitespace_pattern,
    }
    respacers = [Respacer(pattern, param) for param, pattern in patterns.items() if pattern is not None]
    return respacers[0] if respacers and answer and answer.grammar.schema is not None else None


def _pin_together(generator: Generator, constraints: Sequence[OutputConstraint]) -> dict[str, Pinned]:
    """Pins a request's schemas, and does so again if the device swapped its model in between."""
    while True:
        pinned = {
            each.target: _pin(generator, each.target, each.param)
            for each in constraints
            if isinstance(each.target, str)
        }
        if len({(each.model_path, each.grammar.vocabulary.fingerprint) for each in pinned.values()}) <= 1:
            return pinned


def _pin(generator: Generator, name: str, param: str) -> Pinned:
    try:
        return generator.pin(name)
    except UnknownSchema:
        known = ", ".join(sorted(generator.store.snapshot().schemas)) or "none"
        reason = f"this device has no schema {name!r:.140}; it has {known}"
        raise OpenAIError(reason, param, "schema_not_found", 404) from None
