"""The same model with no masks. It is asked one question for each field, and its answers are read generously."""

import re
from typing import Any

from device_agent import Image, Model
from device_agent.conversion import find_mentions
from device_agent.generation.schema_cache import tree_of
from device_agent.vision.reading import Page
from maskwire import Grammar
from maskwire.inspection.field_tree import FieldNode

_NOTHING = re.compile(r"(?i)\W*(?:none|n/a|not|there is no|unknown)\b")


def read_unmasked(model: Model, grammar: Grammar, image: Image) -> dict[str, Any]:
    """Returns a value for each member. The model sees the page as Maskwire has straightened and cleaned it."""
    members = tree_of(grammar).members
    meanings = [node.description or f"the {name.replace('_', ' ')}" for name, node in members.items()]
    questions = [f"What is {meaning}? Give a very brief answer." for meaning in meanings]
    answers = Page(model.projector.get(), image.pixels).ask(questions, 48)
    return {name: _value(node, answer.text) for (name, node), answer in zip(members.items(), answers, strict=True)}


def _value(node: FieldNode, answer: str) -> Any:
    """Takes the last value of the field's kind from an answer. An answer that has none counts as "absent"."""
    answer = answer.strip().removesuffix(".")
    if _NOTHING.match(answer):
        return None
    if node.kind == "chosen":
        words = {each: {True: "yes", False: "no"}.get(each, each) for each in node.options}
        found = [option for option, word in words.items() if re.search(rf"(?i)\b{word}\b", answer)]
    elif node.kind == "converted":
        found = [mention.value for mention in find_mentions(answer, node.target)]
    else:
        found = [each for each in (*re.split(r"[\s#:]+", answer), answer) if each and not node.fault(each)]
    return found[-1] if found else None
