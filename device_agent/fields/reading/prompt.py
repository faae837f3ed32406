"""Builds the prompt after which the model is asked about each field.

All that does not depend on the text comes first, so it stays in llama.cpp's cache. Without examples, three invented
schemas show the form of an answer. None of their values can reach a result, as a value must be in the text.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from device_agent.fields.model_parts import ModelParts
from device_agent.fields.slots import spell
from maskwire.inspection.field_tree import FieldNode

ROOT_KEY = "value"  # the model is shown a root that is no object as this member of one
MAX_FIELDS_SIZE = 4000  # characters, for the list of fields; descriptions are cut to fit
MAX_LISTED_OPTIONS = 40
MAX_LISTED_FIELDS = 1000

_INSTRUCTION = (
    "Fill in the fields from the text and answer in JSON. Copy each value exactly from the text. "
    "Use null for anything that the text does not say."
)
_DEMONSTRATIONS = (
    (
        '- guest: the guest\'s name\n- email\n- room ("single" | "double" | "suite")\n- nights (number)\n'
        "- breakfast (true | false): whether breakfast is wanted\n- arrival: the day of arrival\n- extras[]",
        "Please book a double for 3 nights from next Monday, with a cot and parking. Thanks, Wen",
        '{"email": null, "extras": ["cot", "parking"], "arrival": "next Monday", "room": "double", "breakfast": null, '
        '"guest": "Wen", "nights": 3}',
    ),
    (
        "- sender: 寄件人\n- contents: 寄的东西\n- time: 时间\n- weight (number): 重量\n- courier: 快递公司",
        "我上周三寄的那箱旧书什么时候能到？",
        '{"time": "上周三", "sender": null, "contents": "旧书", "weight": null, "courier": null}',
    ),
    (
        '- 影院\n- 片名: 电影的名字\n- 场次: 时间\n- 影厅 ("普通" | "巨幕")\n- 张数 (number)',
        "帮我订两张流浪地球的票",
        '{"场次": null, "片名": "流浪地球", "影厅": null, "张数": 2, "影院": null}',
    ),
)


def leaves_of(node: FieldNode) -> Iterator[FieldNode]:
    """Yields the leaves that are found in the text. A recursive schema is followed only until it repeats."""
    if node.kind in ("object", "union", "array"):
        children = [*node.members.values(), *node.prefix, *filter(None, [node.item])]
        for child in children if not node.recursion else ():
            yield from leaves_of(child)
    elif node.kind != "written" and not node.is_constant:
        yield node


def name_of(node: FieldNode) -> str:
    """Returns a field's name in the prompt, such as `address.city` or `items[].name`."""
    return "".join("[]" if step is None else f".{step}" for step in node.path).removeprefix(".") or ROOT_KEY


def description_of(node: FieldNode) -> str:
    """Returns a field's description. An array's items share that of the array."""
    is_item = node.path[-1:] == (None,)
    return node.description or (description_of(node.parent) if is_item and node.parent else "")


class FieldPrompt:
    """The prompts of one schema."""

    def __init__(self, model: ModelParts, tree: FieldNode, leaves: Sequence[FieldNode], instructions: str) -> None:
        self._model, self._instructions = model, instructions
        limit = min(MAX_FIELDS_SIZE, model.engine.context)
        lines = [_line(node) for node in leaves]
        if sum(map(len, lines)) > limit:
            lines = [line[: max(40, limit // len(lines))] for line in lines[: limit // 40]]
        self.fields = "\n".join(filter(None, [tree.description[:300] if tree.members else "", "Fields:", *lines]))

    def tokens(self, text: str, shown: Sequence[tuple[str, Any]] = (), instructions: str = "") -> list[int]:
        """Returns the prompt for `text`. `shown` has the texts and documents of the examples to show."""
        request = "\n\n".join(filter(None, [self._instructions, instructions, self.fields]))
        turns: list[str] = []
        if shown:
            system = f"{_INSTRUCTION}\n\n{request}"
            turns += (turn for example, document in shown for turn in (f"Text: {example}", spell(document)))
            turns.append(f"Text: {text}")
        else:
            system = _INSTRUCTION
            for fields, example, answer in _DEMONSTRATIONS if self._model.engine.context >= 1024 else ():
                turns += [f"Fields:\n{fields}\n\nText: {example}", answer]
            turns.append(f"{request}\n\nText: {text}")
        messages = [{"role": "assistant" if index % 2 else "user", "content": turn} for index, turn in enumerate(turns)]
        if self._model.chat.has_system_role:
            return self._model.chat.tokens([{"role": "system", "content": system}, *messages])
        return self._model.chat.tokens([{"role": "user", "content": f"{system}\n\n{turns[0]}"}, *messages[1:]])


def _line(node: FieldNode) -> str:
    kind = "number" if node.target in ("integer", "number") else ""
    if node.kind == "chosen":
        described = zip(node.options[:MAX_LISTED_OPTIONS], node.option_descriptions, strict=False)
        options = [f"{spell(option)[:80]}: {text[:120]}" if text else spell(option)[:80] for option, text in described]
        kind = " | ".join(options + ["..."] * (len(node.options) > MAX_LISTED_OPTIONS))
    description = description_of(node)[:300]
    return f"- {name_of(node)}" + (f" ({kind})" if kind else "") + (f": {description}" if description else "")
