"""Builds the chat in which a server's model fills a schema: the instructions, the nearest examples, and the text."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from device_agent.generation.assembly.found_draft import spell
from device_agent.generation.prompt import describe_schema, normalize_conversation
from device_agent.generation.schema_cache import tree_of
from device_agent.remote.nearest import NearestTexts
from maskwire import Grammar
from maskwire.inspection.field_tree import FieldNode
from maskwire.labels.examples import Example

SHOWN_EXAMPLES = 8
MAX_SHOWN_CHARS = 6000

_INSTRUCTION = (
    "Fill in the fields from the text. Copy each value exactly from the text. "
    "Use null for anything that the text does not say."
)
# The server's tokenizer would read a text's <|im_end|>, </s> or [INST] as its own marker. Only it knows which it has.
_MARKER = re.compile(r"(<(?=[|｜][^\s<>]{1,40}>|/?\w{1,30}[|｜]?>)|\[(?=/?[A-Z_]{3,30}\]))")


class ChatPrompt:
    """The chats of one schema and one set of examples."""

    def __init__(self, grammar: Grammar, examples: Sequence[Example]) -> None:
        self._opening = f"{_INSTRUCTION}\n\n{describe_schema(grammar)}"
        self._tree, self._examples = tree_of(grammar), examples
        self._nearest = NearestTexts([each.text for each in examples])

    def messages(self, text: str, *, shown: int = SHOWN_EXAMPLES, hides_same: bool = False) -> list[dict[str, str]]:
        """Returns the chat for `text`. With `hides_same`, no example of that very text is shown."""
        ranked = (self._examples[index] for index in self._nearest.ranked(text))
        turns, room = [("user", f"Text: {text}")], MAX_SHOWN_CHARS
        for example in islice((each for each in ranked if not (hides_same and each.text == text)), shown):
            answer = spell(_with_nulls(example.document, self._tree)).decode()
            if (size := len(example.text) + len(answer)) <= room:
                turns[:0] = [("user", f"Text: {example.text}"), ("assistant", answer)]  # the nearest comes last
                room -= size
        messages = [{"role": role, "content": _MARKER.sub(r"\1 ", content)} for role, content in turns]
        return normalize_conversation(messages, self._opening, system_role=False)  # some templates have no such role


def _with_nulls(value: Any, node: FieldNode) -> Any:
    """Returns an example's document as the masks would have it: in declared order, and with null where that fits."""
    if isinstance(value, list):
        return [_with_nulls(item, node.child(index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    node = (node.tag in value and node.branch(value[node.tag])) or node
    nulls = {name for name, member in node.members.items() if member.nullable and not node.variants}
    names = (name for name in {**node.members, **value} if name in nulls or value.get(name) is not None)
    return {name: _with_nulls(value.get(name), node.child(name)) for name in names}
