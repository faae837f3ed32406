"""What the user is told about a call that was not made. It is fixed text, so no tool's result can reword it."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from device_agent.results import FieldResult
from device_agent.tools.functions import Function
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import split_pointer

if TYPE_CHECKING:
    from maskwire.inspection.field_tree import FieldNode

MAX_SHOWN_OPTIONS = 12
MAX_SHOWN_CHARS = 200


class _Phrases(NamedTuple):
    not_allowed: str
    options: str
    minimum: str
    maximum: str
    not_stated: str
    not_granted: str
    unconfirmed: str
    none_done: str
    not_done: str
    repeat: str
    comma: str


_ENGLISH = _Phrases(
    "I cannot do that, because {value} is not allowed for “{name}”. ",
    "The choices are: {}. ",
    "The minimum is {}. ",
    "The maximum is {}. ",
    "To do that, I need to know “{name}”. What should it be? ",
    "I have not done that, because this request has no permission for it: {call}. ",
    "This needs your confirmation, because your own words did not ask for it: {call}. I have not done it. "
    "If you want it, please ask for it in full. ",
    "I have not done the rest either.",
    "I have not done that, because none of my functions fits the request as I understood it.",
    "I have not done that, because I did not understand all of it. Could you say it again?",
    ", ",
)
_CHINESE = _Phrases(
    "无法执行：“{name}”不能是 {value}。",
    "可选的有：{}。",
    "最小为 {}。",
    "最大为 {}。",
    "请问“{name}”是什么？",
    "没有执行：本次请求没有这项权限：{call}。",
    "这个操作不是您本人提出的，需要您确认：{call}。我还没有执行。如果需要，请完整地说出这个要求。",
    "其余的操作也没有执行。",
    "没有执行：按我的理解，现有的功能都不符合这个要求。",
    "我没有完全听懂，所以没有执行。请再说一遍。",
    "、",
)


def ask_about(function: Function, fields: Mapping[str, FieldResult], said: str) -> str:
    """Returns a question or a refusal for the flagged fields, in the language of `said`."""
    phrases, text = _phrases(said), ""
    for pointer, field in fields.items():
        if field.review:
            node = function.tree.at(pointer)
            name = re.split(r"[.,;:(。，；：（]", node.description)[0].strip() or "".join(split_pointer(pointer)[-1:])
            phrase = phrases.not_allowed if field.reason == "not_allowed" else phrases.not_stated
            text += phrase.format(name=name[:MAX_SHOWN_CHARS] or function.name, value=_shown(field.value))
            text += _allowed(node, phrases)
    return text.strip()


def ask_to_confirm(function: Function, arguments: Mapping[str, Any], said: str) -> str:
    """Returns a request for confirmation. It is in no model's call syntax, which some clients search the text for."""
    phrases = _phrases(said)
    return phrases.unconfirmed.format(call=_described(function, arguments, phrases)).strip()


def say_not_granted(function: Function, arguments: Mapping[str, Any], said: str) -> str:
    """Returns the refusal of a call that is sensitive."""
    phrases = _phrases(said)
    return phrases.not_granted.format(call=_described(function, arguments, phrases)).strip()


def say_none_done(said: str) -> str:
    """Returns the note that one flagged call has stopped the reply's other calls."""
    return _phrases(said).none_done


def say_not_done(said: str) -> str:
    """Returns the answer to an order that no call carries out."""
    return _phrases(said).not_done


def ask_to_repeat(said: str) -> str:
    """Returns the answer to a spoken order with a word that may have been misheard."""
    return _phrases(said).repeat


def asks_to_confirm(text: str) -> bool:
    """Returns whether a text ends with a request from `ask_to_confirm`."""
    return text.endswith(tuple(each.unconfirmed.partition("{call}")[2].strip() for each in (_ENGLISH, _CHINESE)))


def _described(function: Function, arguments: Mapping[str, Any], phrases: _Phrases) -> str:
    values = phrases.comma.join(f"{key:.{MAX_SHOWN_CHARS}}: {_shown(value)}" for key, value in arguments.items())
    return f"“{function.name}”" + f" ({values})" * bool(values)


def _allowed(node: "FieldNode", phrases: _Phrases) -> str:
    if node.options and not isinstance(node.options[0], bool):
        shown = [*map(_shown, node.options[:MAX_SHOWN_OPTIONS]), *["…"] * (len(node.options) > MAX_SHOWN_OPTIONS)]
        return phrases.options.format(phrases.comma.join(shown))
    bounds = {"minimum": phrases.minimum, "maximum": phrases.maximum}
    return "".join(
        phrase.format(bound) for name, phrase in bounds.items() for bound in node.summary.values_of(name)[:1]
    )


def _shown(value: Any) -> str:
    text = jsontext.dumps(value).translate(str.maketrans("<>{}", "‹›()"))
    return text if len(text) <= MAX_SHOWN_CHARS else f"{text[:MAX_SHOWN_CHARS]}…"


def _phrases(said: str) -> _Phrases:
    return _CHINESE if re.search("[\u4e00-\u9fff]", said) and not re.search("[\u3040-\u30ff]", said) else _ENGLISH
