"""Finds the JSON in what a cloud model said, and writes it the way the masks do. The automaton still judges it."""

import json
import re
from collections.abc import Sequence
from typing import Any

from device_agent.generation.speller import Speller
from maskwire import MaskwireError, jsontext
from maskwire.fields import Field

MAX_ANSWER_SIZE = 1 << 20  # characters or tokens

_THOUGHT = re.compile(r"\s*<think>.*?</think>", re.DOTALL)
_FENCE = re.compile(r"```(?:[A-Za-z][\w+-]*+[ \t]*+\r?\n|json\b)?(.*?)(?:```|\Z)", re.DOTALL)
_OPENER = re.compile(r"[{\[]")
_STRING_OR_SPACING = re.compile(r'"(?:[^"\\]|\\.)*+"?|[,:]|[ \t\r\n]++', re.DOTALL)
_MAX_OPENERS = 16


class BadAnswer(MaskwireError):
    pass


def text_of(answer: str | Sequence[int], speller: Speller) -> str:
    if len(answer) > MAX_ANSWER_SIZE:
        raise BadAnswer(f"the answer is longer than the limit of {MAX_ANSWER_SIZE}")
    if isinstance(answer, str):
        return answer.encode(errors="replace").decode()
    if not all(0 <= token < len(speller) for token in answer):
        raise BadAnswer("the answer has a token id that is outside the device's vocabulary")
    return b"".join(map(speller.bytes_of, answer)).decode(errors="replace")


def value_in(text: str) -> Any:
    """The one JSON value in `text`, without a code fence or a preamble.

    A scalar must stand on a line of its own or after a colon: a number picked out of a sentence could mean anything.
    """
    text = _unfenced(text)
    if found := _parsed(text):
        return found[0]
    at = 0
    for _ in range(_MAX_OPENERS):
        if not (opener := _OPENER.search(text, at)):
            break
        try:
            end = json.JSONDecoder().raw_decode(text, opener.start())[1]
        except json.JSONDecodeError as error:
            # Brackets in a preamble fail at once. Anything else is broken JSON, whose parts are not the answer.
            if text[opener.end() : error.pos].strip():
                raise BadAnswer("the answer's JSON is broken") from None
            at = opener.end()
            continue
        except (ValueError, RecursionError):
            raise BadAnswer("the answer's JSON is past a limit") from None
        if found := _parsed(text[opener.start() : end]):
            return found[0]
        raise BadAnswer("the answer is not strict JSON")
    scalars = []
    for line in text.splitlines():
        rest = re.split(r"(?<![0-9])[:：]", line, maxsplit=1)[-1].strip().rstrip(".。").strip("*` ")
        scalars += _parsed(line) or _parsed(rest)
    if len(scalars) != 1:
        raise BadAnswer("the answer holds no single JSON value")
    return scalars[0]


def broken_draft(text: str) -> bytes:
    """A draft that does not parse, from its first bracket on."""
    opener = _OPENER.search(text := _unfenced(text))
    return _respaced(text[opener.start() :]) if opener else b""


def written(value: Any, field: Field) -> bytes:
    """`value` with its keys in declared order and fixed whitespace, which every compile option accepts."""
    return _respaced(jsontext.dumps(_ordered(value, field)))


def _unfenced(text: str) -> str:
    if thought := _THOUGHT.match(text):
        text = text[thought.end() :]
    if not _parsed(text) and (fence := _FENCE.search(text)):
        text = fence[1]
    return text.strip().removeprefix("\ufeff")


def _parsed(text: str) -> list[Any]:
    try:
        return [jsontext.loads(text)]
    except jsontext.JSONTextError:
        return []


def _respaced(text: str) -> bytes:
    def spaced(match: re.Match[str]) -> str:
        return f"{match[0]} " if match[0] in (",", ":") else match[0] if match[0][0] == '"' else ""

    return _STRING_OR_SPACING.sub(spaced, text).encode()


def _ordered(value: Any, field: Field) -> Any:
    if isinstance(value, list):
        return [_ordered(item, field.child(str(index))) for index, item in enumerate(value)]
    if isinstance(value, dict):
        names = [name for name in dict.fromkeys([*field.names(), *value]) if name in value]
        return {name: _ordered(value[name], field.child(name)) for name in names}
    return value
