"""Translates the start of a value in a model's call syntax into the start of a JSON text, for the masks to judge."""

import re
from typing import NamedTuple

_SPACE = re.compile(rb"\s{1,40}(?!\s)")  # a longer run is refused, so that a model cannot loop in it
_WORD = re.compile(rb"[\w.+\x80-\xff-]+")
_CONSTANTS = {b"True": b"true", b"False": b"false", b"None": b"null"}
_STRINGS = {quote: re.compile(rb"((?:[^%b\\]|\\.)*+)(%b?)" % (quote, quote), re.DOTALL) for quote in (b'"', b"'")}
_ESCAPES = {b'"': b'\\"', b"\\": b"\\\\", b"\n": b"\\n", b"\t": b"\\t", b"\r": b"\\r", b"\\'": b"'"}
_UNESCAPED = re.compile(rb'["\\\x00-\x1f]')
_IN_QUOTES = re.compile(rb'\\.|["\x00-\x1f]', re.DOTALL)


class Reading(NamedTuple):
    """The JSON for a value so far. `held` is text that is either more of a string, or the start of its end."""

    json: bytes
    is_whole: bool = False
    held: bytes = b""


def read_raw(data: bytes, end: bytes) -> Reading:
    """Reads a string that has no escapes, and runs until `end`."""
    body, found, _ = data.partition(end.lstrip())
    if found:
        return Reading(b'"%b"' % _escape(body.removesuffix(end.removesuffix(found))), True)
    partial = [n for each in (end, end.lstrip()) for n in range(len(each)) if data.endswith(each[:n])]
    sure = len(data) - max(partial)
    return Reading(b'"' + _escape(data[:sure]), False, _escape(data[sure:]))


def read_literal(data: bytes, quote: bytes) -> Reading | None:
    """Reads JSON, a Python literal, or JSON with bare keys and a marker for `quote`. What follows it is ignored."""
    out, stack, at = b"", bytearray(), 0
    while at < len(data):
        mark = data[at : at + 1]
        if space := _SPACE.match(data, at):
            at = space.end()
            continue
        if len(quote) > 1 and data.startswith(quote, at):
            string = read_raw(data[at + len(quote) :], quote)
            if not string.is_whole:
                return string._replace(json=out + string.json)
            out, at = out + string.json, data.index(quote, at + len(quote)) + len(quote)
        elif mark in _STRINGS and (quoted := _STRINGS[mark].match(data, at + 1)):
            out, at = out + b'"' + _IN_QUOTES.sub(_respell, quoted[1]), quoted.end()
            if not quoted[2]:
                return Reading(out, False, data[at:])
            out += b'"'
        elif word := _WORD.match(data, at):
            at, is_key = word.end(), stack[-1:] == b"{" and out.endswith((b"{", b", "))
            constants = (json[: len(word[0])] for python, json in _CONSTANTS.items() if python.startswith(word[0]))
            out += b'"' + word[0] if is_key else next(constants, word[0])
            if at == len(data):
                break
            out += b'"' * is_key
        elif mark in b"[{":
            stack += mark
            out, at = out + mark, at + 1
        elif stack and mark in b"]},:":
            out, at = out + mark + b" " * (mark in b",:"), at + 1
            del stack[len(stack) - (mark in b"]}") :]
        else:
            return None
        if not stack:
            return Reading(out, True)
    return Reading(out)


def _escape(text: bytes) -> bytes:
    return _UNESCAPED.sub(_respell, text)


def _respell(match: re.Match[bytes]) -> bytes:
    return _ESCAPES.get(match[0]) or (b"\\u%04x" % match[0][0] if len(match[0]) == 1 else match[0])
