"""Lays a document out as fixed bytes around the numbers and the text that the model writes.

The automaton decides the order of an item's keys, and which labels can be written.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from maskwire.errors import TokenRejected
from maskwire.inspection.field_tree import FieldNode
from maskwire.jsontools import jsontext
from maskwire.jsontools.lexer import respace
from maskwire.matching.grammar import Grammar
from maskwire.matching.records import NodeKind, Records, unspelt
from maskwire.number_tokens.places import NumberTokensError, Place, pointer_of
from maskwire.number_tokens.positions import Position

MAX_LABELS = 10_000

Labels = Sequence[str] | Mapping[str, str | Mapping[str, Any]]


class _Gap(NamedTuple):
    """A value that the model writes. `number` counts in the document's order, and is -1 for the text."""

    number: int


_TEXT = _Gap(-1)


class Template(NamedTuple):
    """One item: fixed bytes, and between them the index of a number, or -1 for the text."""

    parts: tuple[bytes | int, ...]

    def fill(self, values: Sequence[bytes]) -> bytes:
        """`values` has the JSON of each number, and last that of the text."""
        return b"".join([part if isinstance(part, bytes) else values[part] for part in self.parts])


class Layout:
    """A document is `opening`, the items with ", " between them, and `closing`.

    With `labels`, the model writes one of those phrases, and each has a template of its own. Otherwise every item
    has `template`, and `lexer` is the automaton's node for the text, or None if the schema keeps no text.
    """

    def __init__(self, grammar: Grammar, place: Place, labels: Labels | None, *, has_text: bool) -> None:
        self._place, self._records = place, Records(grammar._data)
        self.opening, self.closing = _frame(place)
        if (start := Position.start(grammar).after(self.opening)) is None:
            raise NumberTokensError(f"the schema does not allow a document that begins with {self.opening.decode()}")
        self.start = start
        is_box = len(place.numbers) == 1
        gaps = [[*map(_Gap, range(4))]] if is_box else [_Gap(0), _Gap(1)]
        self._numbers = reduce(_merged, map(_nested, place.numbers, gaps))
        self.lexer: int | None = None
        self.labels: dict[str, Template] = {}
        self.other_spellings: dict[str, Template] = {}
        self.sample_text = b""
        if labels is not None and not has_text:
            raise NumberTokensError("these tokens write no text, so there can be no labels")
        if labels is not None:
            self._take_labels(labels)
        elif has_text and place.text:
            self._read_text(_merged(self._numbers, _nested(place.text, _TEXT)))
        else:
            self.template = self._required_template(self._numbers, "an item")
        if self.labels:
            self.template = next(iter(self.labels.values()))

    def _take_labels(self, labels: Labels) -> None:
        if isinstance(labels, str) or not 0 < len(labels) <= MAX_LABELS:
            raise NumberTokensError(f"labels must be a list or a mapping of 1 to {MAX_LABELS:,} phrases")
        for phrase, value in labels.items() if isinstance(labels, Mapping) else zip(labels, labels, strict=True):
            given = _merged(value if isinstance(value, Mapping) else self._with_label(value), self._numbers)
            self.labels[phrase] = self._required_template(given, f"the label {phrase!r:.80}")

    def _read_text(self, given: Any) -> None:
        # One order of keys would hide the other kinds' texts, and the masks would then swap them for legal ones.
        kinds = [each for each in self._place.item.summary.alternatives if given.keys() <= each.members.keys()]
        if len({tuple(name for name in each.members if name in given) for each in kinds}) > 1:
            raise NumberTokensError(f"every kind of item must declare {', '.join(given)} in the same order")
        writer = _Writer(self.start)
        try:
            next(part for part in writer.write(_completed(self._place.item, given)) if part == _TEXT.number)
        except TokenRejected:
            raise NumberTokensError(f"the schema allows no item that begins with {writer.refused}") from None
        nodes = set(writer.position.matcher._nodes())
        if all(self._records[node][0] == NodeKind.LITERALS for node in nodes):
            texts = dict.fromkeys(unspelt(text) for node in sorted(nodes) for text in self._records.texts(node))
            for label in filter(str.strip, texts):
                self._add_option(label)
            if not self.labels:
                raise NumberTokensError("the schema allows only an empty text")
        elif len(nodes) > 1:
            raise NumberTokensError("a rule of the schema depends on an item's text, so pass the labels that it may be")
        else:
            self.lexer, self.sample_text = nodes.pop(), writer.position.shortest_lexeme(b'"')
            self.template = self._required_template(given, "an item")

    def _add_option(self, label: str) -> None:
        """A label that needs one more value from an enum becomes one phrase for each, as in "red traffic light"."""
        given = _merged(self._with_label(label), self._numbers)
        choices = [(label, self._template(given))]
        if choices[0][1] is None:
            others = _options_below(self._place.item, given)
            choices = [(f"{word} {label}", self._template(_merged(value, given))) for word, value in others]
        if not any(template for _, template in choices):
            self._required_template(given, f"the label {label!r:.80}", ". Pass labels, with what each phrase means")
        for words, template in choices:
            if template:
                phrase = words.replace("_", " ").strip()
                self.labels[words if phrase in self.labels or not phrase else phrase] = template
                self.other_spellings[words.strip()] = template

    def _with_label(self, label: Any) -> Any:
        return _nested(self._place.text, label) if self._place.text else {}

    def _template(self, given: Any) -> Template | None:
        try:
            return self._required_template(given, "")
        except NumberTokensError:
            return None

    def _required_template(self, given: Any, what: str, advice: str = "") -> Template:
        writer, parts = _Writer(self.start), list[bytes | int]()
        try:
            for part in writer.write(_completed(self._place.item, given)):
                if isinstance(part, bytes) and parts and isinstance(parts[-1], bytes):
                    parts[-1] += part
                else:
                    parts.append(part)
        except TokenRejected:
            problem = f"the schema does not allow {writer.refused}"
            raise NumberTokensError(f"these tokens cannot write {what}: {problem}{advice}") from None
        return Template(tuple(parts))


class _Writer:
    """Writes a value into the automaton. It fills each gap with the shortest value that is allowed there."""

    def __init__(self, position: Position) -> None:
        self.position, self._text = position, b""

    @property
    def refused(self) -> str:
        return self._text.decode(errors="replace")[-200:]

    def write(self, value: Any) -> Iterator[bytes | int]:
        """Yields the parts of a template. When it yields the text's gap, the position is just inside the string."""
        if isinstance(value, _Gap):
            begun = self._take(b'"' * (value == _TEXT))
            yield value.number
            self._take(self.position.shortest_lexeme(begun).removeprefix(begun))
        elif isinstance(value, dict) and value:
            lead, keys = b"{", {name: _spelt(name) + b": " for name in value}
            while keys:
                name = next((name for name in keys if self.position.after(lead + keys[name])), next(iter(keys)))
                yield self._take(lead + keys.pop(name))
                yield from self.write(value[name])
                lead = b", "
            yield self._take(b"}")
        elif isinstance(value, list) and value:
            for index, each in enumerate(value):
                yield self._take(b", " if index else b"[")
                yield from self.write(each)
            yield self._take(b"]")
        else:
            yield self._take(_spelt(value))

    def _take(self, data: bytes) -> bytes:
        self._text += data
        if (position := self.position.after(data)) is None:
            raise TokenRejected
        self.position = position
        return data


def _spelt(value: Any) -> bytes:
    return respace(jsontext.dumps(value)).encode()


def _nested(path: Sequence[str], value: Any) -> Any:
    return {path[0]: _nested(path[1:], value)} if path else value


def _merged(one: Any, other: Any) -> Any:
    """Merges objects. Where they clash, `other` wins."""
    if not (isinstance(one, Mapping) and isinstance(other, Mapping)):
        return other
    return {**one, **{name: _merged(one.get(name), value) for name, value in other.items()}}


def _completed(node: FieldNode, given: Any) -> Any:
    """Puts the keys in their declared order, and adds the required values that state nothing: constants and null."""
    if not isinstance(given, Mapping):
        return given
    members, node = {}, (isinstance(tag := given.get(node.tag), str) and node.branch(tag)) or node
    for name in {**node.members, **given}:
        child = node.child(name)
        if name in given:
            members[name] = _completed(child, given[name])
        elif not child.required:
            continue
        elif child.nullable:
            members[name] = None
        elif not child.summary.types and len(child.options) == 1:
            members[name] = child.options[0]
        elif child.members and not child.recursion:
            members[name] = _completed(child, {})
        else:
            advice = "make it optional, constant or nullable"
            raise NumberTokensError(
                f"the schema requires {pointer_of(child)}, which the model does not write: {advice}"
            )
    return members


def _options_below(node: FieldNode, given: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each string of an enum among the members that are not given, with an object that holds it."""
    for name, child in node.members.items() if not node.recursion else ():
        if name not in given:
            yield from ((option, {name: option}) for option in child.options if isinstance(option, str))
            yield from ((word, {name: value}) for word, value in _options_below(child, {}))


def _frame(place: Place) -> tuple[bytes, bytes]:
    """Returns the bytes before the first item and after the last."""
    path = [str(step) for step in (place.array or place.item).path]
    # Two documents that differ only in one digit show where the items go.
    one, other = (_spelt(_completed(place.root, _nested(path, [n] if place.array else n))) for n in (0, 1))
    at = next(index for index, pair in enumerate(zip(one, other, strict=True)) if pair[0] != pair[1])
    return one[:at], one[at + 1 :]
