"""Finds what may be a private value without trusting the model, which can miss one or take only a part of it."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from device_agent.conversion import string_forms
from device_agent.conversion.mentions import fold
from device_agent.uplink.interface import UplinkForbiddenError
from device_agent.uplink.stand_ins import Spelling, TextSpan
from maskwire.inspection.field_tree import FieldNode
from maskwire.inspection.private_fields import FieldPrivacy
from maskwire.jsontools.pointers import join_pointer

MIN_CODE_DIGITS = 7
MAX_CODE_WORDS = 6
MAX_WALKED_FIELDS = 5000
UNKNOWN: Any = object()  # a value that no person has given

# "Two boxes @ 5.50 each" has no address, so a domain of only digits and dots is none.
_EMAIL = re.compile(r"[a-z0-9._%+-]{1,64}\s?@\s?(?![0-9.]{1,9}(?![a-z0-9.-]))[a-z0-9-]{1,63}(?:\.[a-z0-9-]{1,63})*")
_SIGNS = re.compile("[-./:]?")
_PAUSE = re.compile(r"[\W_]{0,3}(?:(?:double|triple|dash|杠|转)[\W_]?)?")
_CODE_WORD = re.compile(r"[a-z0-9]{1,64}|[零〇一幺二两三四五六七八九]{2,64}")
_CODE_GAP = re.compile(r"[^\w，。；,;]{0,3}|_")
_DIGIT = re.compile(r"(?i)[\d零〇一幺二两三四五六七八九]|\b(?:zero|oh|one|two|three|four|five|six|seven|eight|nine)\b")
_LONG_CODE_NAME = re.compile(
    r"(?i)(?:(?:phone|mobile|(?<![a-z])tel|fax)[-_ ]?(?:number|no)?"
    r"|e[-_]?mail[-_ ]?(?:address)?|card[-_ ]?(?:number|no))s?$"
    r"|(?:电话|手机|身份证)(?:号码?)?$|邮箱$|卡号$"
)
# A pattern with one of these can match words of any kind.
_WIDE = re.compile(r"(?<!\\)\.|\\[wWSDpPux]|\[\^|a-z|[^ -~]")


def unsettled_fields(root: FieldNode, privacy: FieldPrivacy, document: Any) -> Iterator[tuple[str, FieldNode]]:
    """Yields the private leaves for which `document` has neither a value nor null. UNKNOWN gives all of them."""
    queue = [("", root, privacy, document)]
    for pointer, node, place, value in queue:
        if len(queue) > MAX_WALKED_FIELDS:
            raise UplinkForbiddenError(f"the schema has over {MAX_WALKED_FIELDS:,} fields to search for private ones")
        children: list[tuple[str | int, Any]] = []
        if isinstance(value, list):
            children = list(enumerate(value))
        elif isinstance(value, dict):
            node = (node.tag in value and node.branch(value[node.tag])) or node
            children = [(name, value.get(name, UNKNOWN)) for name in node.members]
        elif value is UNKNOWN and (node.recursion < 2 or (place.next_steps and node.recursion < 8)):
            named = [int(step) if step.isdecimal() and node.item else step for step in place.next_steps if step != "*"]
            items = range(len(node.prefix) + bool(node.item))
            steps = [*node.members, *items, *named] or place.next_steps
            children = [(step, UNKNOWN) for step in dict.fromkeys(steps)]
            if place.is_private and not children:
                yield pointer, node
        queue += ((join_pointer(pointer, at), node.child(at), place.child(str(at)), each) for at, each in children)


def can_search(node: FieldNode) -> bool:
    """Whether the schema shows that the values of a field can be told by their form. A name or an address cannot."""
    if node.kind not in ("copied", "converted"):
        return False
    name = next((step for step in reversed(node.path) if step), "")
    is_code = "email" in node.summary.values_of("format") or _is_code(node) or _LONG_CODE_NAME.search(name)
    return node.target != "string" or bool(is_code)


def long_codes(text: str, is_exempt: Callable[[TextSpan], bool] = lambda _: False) -> Iterator[TextSpan]:
    """Yields the email addresses, and the long runs of digits in any spelling with the capitals before them.

    A run goes on over spaces and commas, as a dictated number does. An exempt group of digits ends it.
    """
    folded, spelling = fold(text), Spelling(text)
    yield from (match.span() for match in _EMAIL.finditer(folded) if not is_exempt(match.span()))
    digits = [[span] for symbol, span in zip(spelling.symbols, spelling.spans, strict=True) if "0" <= symbol <= "9"]
    groups = [each for each in _joined(digits, folded, _SIGNS) if not is_exempt((each[0][0], each[-1][1]))]
    for run in (each for each in _joined(groups, folded, _PAUSE) if len(each) >= MIN_CODE_DIGITS):
        start, end = run[0][0], run[-1][1]
        while start and "A" <= text[start - 1] <= "Z":
            start -= 1
        yield start, end + (folded[end : end + 1] == "x")  # the check character of a Chinese identity number


def fitting_codes(text: str, nodes: Sequence[FieldNode]) -> Iterator[tuple[TextSpan, str, FieldNode]]:
    """Yields each span that fits the pattern of one of the fields in some spelling, with that spelling and field."""
    nodes, words = list(filter(_is_code, nodes)), [match.span() for match in _CODE_WORD.finditer(fold(text))]

    @cache
    def fitting(words: str) -> tuple[str, FieldNode] | None:
        forms = ((form, node) for form in string_forms(words) for node in nodes)
        return next(((form, node) for form, node in forms if node.fault(form) is None), None)

    for index, (start, _) in enumerate(words if nodes else ()):
        for count, (_, end) in enumerate(words[index : index + MAX_CODE_WORDS]):
            if count and not _CODE_GAP.fullmatch(text, words[index + count - 1][1], words[index + count][0]):
                break
            if (not count or _DIGIT.search(text, start, end)) and (found := fitting(text[start:end])):
                yield (start, end), *found


def _joined(groups: list[list[TextSpan]], text: str, gap: re.Pattern[str]) -> list[list[TextSpan]]:
    joined: list[list[TextSpan]] = []
    for group in groups:
        if not (joined and gap.fullmatch(text, joined[-1][-1][1], group[0][0])):
            joined.append([])
        joined[-1] += group
    return joined


def _is_code(node: FieldNode) -> bool:
    """Whether a pattern allows only digits, capitals and signs."""
    patterns = [str(each) for each in node.summary.values_of("pattern")]
    return bool(patterns) and all(
        each.startswith("^") and each.endswith("$") and re.search(r"\\d|0-9", each) and not _WIDE.search(each)
        for each in patterns
    )
