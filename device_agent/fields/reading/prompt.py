"""Builds the prompt after which the model is asked about each field.

All that does not depend on the text comes first, so it stays in llama.cpp's cache. Without examples, three invented
schemas show the form of an answer. None of their values can reach a result, as a value must be in the text.
"""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from device_agent.errors import GenerationError
from device_agent.fields.model_parts import ModelParts
from device_agent.fields.slots import FieldPath, spell
from device_agent.llama.branches import common_start
from maskwire.inspection.field_tree import MAX_FIELDS, FieldNode, leaves_of

ROOT_KEY = "value"  # the model is shown a root that is no object as this member of one
MAX_FIELDS_TOKENS = 1200  # for the list of fields; descriptions are cut to fit
MAX_LISTED_OPTIONS = 40

_CHINESE_PHRASE = re.compile(r"([\u3400-\u9fff、]{1,16})(?:$|[，。；（(])")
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


def description_of(node: FieldNode) -> str:
    """Returns a field's description. An array's items share that of the array."""
    is_item = node.path[-1:] == (None,)
    return node.description or (description_of(node.parent) if is_item and node.parent else "")


class FieldPrompt:
    """The prompts of one schema. Unless `keeps_keys`, a field may be given a key that the model understands better."""

    def __init__(self, model: ModelParts, tree: FieldNode, instructions: str, *, keeps_keys: bool) -> None:
        self._model, self._instructions = model, instructions
        self.leaves = list(itertools.islice(leaves_of(tree), MAX_FIELDS + 1))
        if len(self.leaves) > MAX_FIELDS:
            raise GenerationError(
                f"the schema has more than {MAX_FIELDS:,} fields to find in a text: split it, "
                f'or set "x-maskwire": {{"source": "written"}} on a part of it'
            )
        self._keys = {} if keeps_keys else _chinese_keys(self.leaves)
        lines = [self._line(node) for node in self.leaves]
        size, room = sum(map(len, lines)), min(MAX_FIELDS_TOKENS, model.engine.context // 3)
        if (tokens := model.count_tokens("\n".join(lines))) > room:
            limit = size * room // tokens  # in characters
            lines = [line[: max(40, limit // len(lines))] for line in lines[: limit // 40]]
        self.fields = "\n".join(filter(None, [tree.description[:300] if tree.members else "", "Fields:", *lines]))

    def key_of(self, node: FieldNode) -> str | None:
        """Returns the key under which the model is asked for a member."""
        return self._keys.get(node.path, node.path[-1])

    def name_of(self, node: FieldNode) -> str:
        """Returns a field's name in the list of fields, such as `address.city` or `items[].name`."""
        steps = (*node.path[:-1], self.key_of(node)) if node.path else ()
        return "".join("[]" if step is None else f".{step}" for step in steps).removeprefix(".") or ROOT_KEY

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

    def start(self, shown: Sequence[tuple[str, Any]], instructions: str = "") -> list[int]:
        """Returns the tokens with which `tokens` begins for any text."""
        return common_start(self.tokens("a", shown, instructions), self.tokens("中", shown, instructions))

    def start_before_examples(self) -> list[int]:
        """Returns the tokens with which a prompt that shows examples begins, whatever they are."""
        return common_start(self.tokens("", [("a", None)]), self.tokens("", [("中", None)]))

    def _line(self, node: FieldNode) -> str:
        kind = "number" if node.target in ("integer", "number") else ""
        if node.kind == "chosen":
            described = zip(node.options[:MAX_LISTED_OPTIONS], node.option_descriptions, strict=False)
            options = [f"{spell(each)[:80]}: {text[:120]}" if text else spell(each)[:80] for each, text in described]
            kind = " | ".join(options + ["..."] * (len(node.options) > MAX_LISTED_OPTIONS))
        meaning = description_of(node)[:300].removeprefix(self._keys.get(node.path, "")).lstrip("，。；")
        return f"- {self.name_of(node)}" + (f" ({kind})" if kind else "") + (f": {meaning}" if meaning else "")


def _chinese_keys(leaves: Sequence[FieldNode]) -> dict[FieldPath, str]:
    """A small model goes by the key far more than by the description. So a short Chinese one replaces a Latin key."""
    named = (node for node in leaves if node.path and node.path[-1] and node.path[-1].isascii())
    keys = {node.path: match[1] for node in named if (match := _CHINESE_PHRASE.match(node.description))}
    uses = Counter([*keys.values(), *(node.path[-1] for node in leaves if node.path)])
    return {path: key for path, key in keys.items() if uses[key] == 1}
