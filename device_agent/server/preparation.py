"""Prepares a request: picks the model, and opens a grammar for each constraint."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from device_agent.errors import UnknownSchema
from device_agent.generation.active_grammars import Pinned
from device_agent.generation.generator import Generator
from device_agent.generation.model import Model
from device_agent.results import Rule
from device_agent.server.constraints import OutputConstraint, answer_constraint, tool_constraints
from device_agent.server.errors import OpenAIError
from device_agent.server.inline import InlineGrammars
from device_agent.server.request import ChatRequest
from device_agent.tools.functions import Function
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar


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


async def prepare(
    request: ChatRequest, generator: Generator, inline: InlineGrammars, rules: Mapping[str, Sequence[Rule]]
) -> PreparedRequest:
    """Opens or compiles the grammars. A registered schema keeps its current version while the request waits."""
    registered = generator.store.snapshot().schemas
    answer, tools = answer_constraint(request, registered), tool_constraints(request, registered)
    offered = tools.offered if tools else []
    constraints = [*([answer] if answer else []), *(constraint for _, constraint in offered)]
    pinned = {
        each.target: _pin(generator, each.target, each.param) for each in constraints if isinstance(each.target, str)
    }
    model = await asyncio.to_thread(generator.model, next(iter(pinned.values()), None))
    if not (constraints or request.tools) and request.model not in ("", model.path.stem):
        # It may be a schema's name misspelt, and free text must not pass for a document.
        known = ", ".join([model.path.stem, *sorted(registered)])
        reason = f"{request.model!r:.140} is neither the model nor a schema on this device, which has {known}"
        raise OpenAIError(reason, "model", "model_not_found", 404)
    compiled = await inline.get(constraints, model)

    def target(constraint: OutputConstraint, description: str) -> OutputGrammar:
        if not isinstance(name := constraint.target, str):
            return OutputGrammar(compiled[name].grammar, description)
        model.check_vocabulary(pinned[name].grammar)
        return OutputGrammar(pinned[name].grammar, description, generator.origin(pinned[name]), rules.get(name, ()))

    return PreparedRequest(
        request,
        model,
        target(answer, answer.note) if answer else None,
        {
            each.name: Function(each.name, **vars(target(constraint, each.description or "")))
            for each, constraint in offered
        },
        must_call=bool(tools and tools.required),
        several_calls=bool(tools and tools.several),
        warnings=[
            f"{each.param}: {warning}"
            for each in constraints
            if not isinstance(each.target, str)
            for warning in compiled[each.target].warnings
        ],
    )


def _pin(generator: Generator, name: str, param: str) -> Pinned:
    try:
        return generator.pin(name)
    except UnknownSchema:
        known = ", ".join(sorted(generator.store.snapshot().schemas)) or "none"
        reason = f"this device has no schema {name!r:.140}; it has {known}"
        raise OpenAIError(reason, param, "schema_not_found", 404) from None
