"""A function that the model may call, and how it is shown to the model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from device_agent.generation.schema_cache import tree_of
from device_agent.intent.clauses import is_action
from device_agent.results import Rule
from device_agent.tools.evidence import stems
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar, Matcher
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import leaves
from maskwire.settings import SETTINGS_KEY, Settings

if TYPE_CHECKING:
    from maskwire.inspection.field_tree import FieldNode
    from maskwire.labels.examples import Example

MAX_SHOWN_EXAMPLES = 4
MAX_EXAMPLE_CHARS = 200


@dataclass(frozen=True)
class Function:
    """A function's name and description, the grammar of its arguments, and the business rules for them."""

    name: str
    description: str
    grammar: Grammar
    origin: RegisteredSchema | None = None
    rules: Sequence[Rule] = ()
    guarded: Grammar | None = None  # `grammar` with only the request's grants; a call is sent only if this accepts it

    def matcher(self) -> Matcher:
        """Returns a new matcher for the arguments."""
        return self.grammar.matcher()

    @property
    def tree(self) -> "FieldNode":
        return tree_of(self.grammar)

    @cached_property
    def examples(self) -> Sequence["Example"]:
        return self.origin.examples() if self.origin else ()

    @cached_property
    def aliases(self) -> dict[tuple[tuple[str | None, ...], str], set[str]]:
        """For a field and an option's JSON, the terms that the examples use for that option and for no other."""
        seen: dict[tuple[tuple[str | None, ...], str], list[set[str]]] = {}
        for example in self.examples:
            for pointer, value in leaves(example.document):
                if value is not None and (node := self.tree.at(pointer)).options:
                    seen.setdefault((node.path, jsontext.dumps(value)), []).append(stems(example.text))
        everywhere = Counter(term for example in self.examples for term in stems(example.text))
        counts = {option: Counter(term for terms in texts for term in terms) for option, texts in seen.items()}
        return {
            option: {term for term, count in each.items() if count == everywhere[term] > 1}
            for option, each in counts.items()
        }

    @cached_property
    def terms(self) -> set[str]:
        """The terms that say what the function does. Those of its arguments do not."""
        own = stems(f"{self.name} {self.purpose}")
        for example in self.examples:
            own |= stems(example.text) - stems(jsontext.dumps(example.document))
        options = (str(option) for node in self.tree.members.values() for option in node.options)
        return own.difference(stems(" ".join(options)) - stems(self.name), *self.aliases.values())

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The schema as the model sees it."""
        schema: dict[str, Any] = _without_settings(self.grammar.schema if isinstance(self.grammar.schema, dict) else {})
        hidden = ["$schema", *["additionalProperties"] * (schema.get("additionalProperties") is False)]
        return {"type": "object", "properties": {}} | {name: schema[name] for name in schema if name not in hidden}

    @cached_property
    def purpose(self) -> str:
        """What the function does: the request's description, or else the schema's."""
        return self.description or self.tree.description

    @cached_property
    def is_action(self) -> bool:
        return is_action(self.name, self.purpose)

    @cached_property
    def guidance(self) -> str:
        """The purpose, with the version's instructions and a few of its examples.

        The examples do not depend on the request, so that the list of tools stays in the model's cache.
        """
        shown = [f"“{each.text}” means {jsontext.dumps(_stated(each.document))}" for each in _varied(self.examples)]
        examples = f"Examples: {'; '.join(shown)}" if shown else ""
        return " ".join(filter(None, [self.purpose, Settings.of(self.grammar.schema).instructions, examples]))

    def as_tool(self) -> dict[str, Any]:
        """Returns the function in OpenAI's form, which is what templates take."""
        return {
            "type": "function",
            "function": {"name": self.name, "description": self.guidance, "parameters": self.parameters},
        }


def _without_settings(schema: Any) -> Any:
    if isinstance(schema, dict):
        return {name: _without_settings(each) for name, each in schema.items() if name != SETTINGS_KEY}
    return list(map(_without_settings, schema)) if isinstance(schema, list) else schema


def _stated(document: Any) -> Any:
    return (
        {name: each for name, each in document.items() if each is not None} if isinstance(document, dict) else document
    )


def _varied(examples: Sequence["Example"]) -> list["Example"]:
    """Picks short examples, each with the most values that those before it do not show."""
    short = [each for each in examples if len(each.text) <= MAX_EXAMPLE_CHARS]
    values = [{repr(leaf) for leaf in leaves(each.document) if leaf[1] is not None} for each in short]
    picked: list[Example] = []
    while len(picked) < MAX_SHOWN_EXAMPLES and any(values):
        best = max(range(len(short)), key=lambda index: len(values[index]))
        picked.append(short[best])
        values = [each - values[best] for each in values]
    return picked
