"""Examples: texts, each with its right document. A member that is null or absent means "the text does not state it".

Users write them as JSON Lines. `dump_examples` gives the canonical bytes, which are JSON Lines too.
"""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from maskwire.errors import MaskwireError
from maskwire.jsontools import jsontext
from maskwire.protocol.definitions import MAX_EXAMPLES_BYTES
from maskwire.system.text_files import UNREADABLE, open_text

MAX_EXAMPLES = 20_000

_FORM = 'write {"text": "...", "document": {...}}'


class ExamplesError(MaskwireError):
    """Examples cannot be read, are over a limit, or do not fit their schema."""


@dataclass(frozen=True)
class Example:
    """A text and its document. `place` says where it was read, such as "a.jsonl, line 3"; it is not compared.

    If a model wrote the document, it is `model_labelled`: it may be learned from, but nothing is scored against it.
    """

    text: str
    document: Any
    reference_time: datetime | None = None  # when the text was written, for dates such as "tomorrow"
    place: str = field(default="", compare=False)
    model_labelled: bool = field(default=False, kw_only=True)

    def to_json(self) -> dict[str, Any]:
        time = {"reference_time": self.reference_time.isoformat()} if self.reference_time else {}
        mark = {"model_labelled": True} if self.model_labelled else {}
        return {"text": self.text, "document": self.document, **time, **mark}


def example_from_json(value: Any, place: str) -> Example:
    """Reads one parsed {"text", "document", "reference_time", "model_labelled"}. Other members are ignored."""
    if not isinstance(value, dict):
        raise ExamplesError(f"{place}: an example must be an object: {_FORM}")
    if missing := next((name for name in ("text", "document") if name not in value), None):
        raise ExamplesError(f'{place}: the example has no "{missing}": {_FORM}')
    if not isinstance(text := value["text"], str) or not text.strip():
        raise ExamplesError(f'{place}: "text" must be a string that is not empty, not {jsontext.dumps(text):.80}')
    try:
        time = None if (given := value.get("reference_time")) in (None, "") else datetime.fromisoformat(given)
    except (TypeError, ValueError):
        expected = "a time such as 2026-03-01T09:30:00+08:00"
        raise ExamplesError(f'{place}: "reference_time" must be {expected}, not {jsontext.dumps(given):.80}') from None
    if not isinstance(mark := value.get("model_labelled"), bool | None):
        raise ExamplesError(f'{place}: "model_labelled" must be true or false, not {jsontext.dumps(mark):.80}')
    return Example(text, value["document"], time, place, model_labelled=bool(mark))


def parse_examples(source: str | bytes, name: str = "the examples") -> list[Example]:
    """Parses JSON Lines, or one JSON array. Bytes may be in any common encoding. `name` is used in messages."""
    source = _decode(source, name) if isinstance(source, bytes) else source
    if source.lstrip("\ufeff \t\r\n").startswith("["):
        items = _parse(source.removeprefix("\ufeff"), name)
        return [example_from_json(item, f"{name}, item {number}") for number, item in enumerate(items, 1)]
    # Not `splitlines`, which also splits at characters that a JSON string may hold.
    lines = (line.strip("\ufeff\x1a \t\n") for line in io.StringIO(source, newline=None))
    places = ((line, f"{name}, line {number}") for number, line in enumerate(lines, 1) if line)
    return [example_from_json(_parse(line, place), place) for line, place in places]


def read_examples(path: Path | str) -> list[Example]:
    """Reads a file of JSON Lines."""
    try:
        with Path(path).open("rb") as file:
            data = file.read(4 * MAX_EXAMPLES_BYTES + 1)  # escapes and ignored members may make a file larger
    except OSError as error:
        raise ExamplesError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > 4 * MAX_EXAMPLES_BYTES:
        raise ExamplesError(f"{path} is larger than the limit of {4 * MAX_EXAMPLES_BYTES >> 20} MiB")
    return parse_examples(data, str(path))


def dump_examples(examples: Sequence[Example]) -> bytes:
    """Returns the canonical bytes: compact JSON Lines in UTF-8, in the given order. Raises if they are over a limit."""
    if len(examples) > MAX_EXAMPLES:
        raise ExamplesError(f"there are {len(examples):,} examples; the limit is {MAX_EXAMPLES:,}")
    data = "".join(jsontext.dumps(example.to_json()) + "\n" for example in examples).encode()
    if len(data) > MAX_EXAMPLES_BYTES:
        raise ExamplesError(f"the examples take {len(data):,} bytes; the limit is {MAX_EXAMPLES_BYTES >> 20} MiB")
    return data


def merge_examples(current: Iterable[Example], added: Sequence[Example]) -> list[Example]:
    """Appends `added`. An added example takes the place of one with the same text, unless their times differ."""
    merged: list[Example | None] = [*current]
    positions: dict[str, list[tuple[int, datetime | None]]] = {}
    for position, old in enumerate(merged):
        if old is not None:
            positions.setdefault(text_key(old.text), []).append((position, old.reference_time))
    for new in added:
        listed = positions.get(text_key(new.text), [])
        same = [each for each in listed if None in (each[1], new.reference_time) or each[1] == new.reference_time]
        for each in same:
            listed.remove(each)
            merged[each[0]] = new if each is same[0] else None
        if not same:
            merged.append(new)
    return [example for example in merged if example is not None]


def without_repeats(examples: Iterable[Example]) -> list[Example]:
    """Keeps one example for each text and time: the last one, at the position of the first."""
    return list({(text_key(example.text), example.reference_time): example for example in examples}.values())


def text_key(text: str) -> str:
    """Returns what makes two texts the same. A spreadsheet may change line endings and the spaces around a text."""
    return text.replace("\r\n", "\n").strip()


def stated(document: Any) -> Any:
    """Returns a document without its null members and empty containers, or None if it states nothing."""
    if isinstance(document, dict):
        return {key: value for key, member in document.items() if (value := stated(member)) is not None} or None
    if isinstance(document, list):
        items = [stated(item) for item in document]  # a null item stays, because its position has a meaning
        return items if any(item is not None for item in items) else None
    return document


def _decode(data: bytes, name: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return open_text(io.BytesIO(data), name, None).read()


def _parse(text: str, place: str) -> Any:
    if UNREADABLE in text:
        raise ExamplesError(f"{place}: some bytes are not text; save the file as UTF-8")
    try:
        return jsontext.loads(text)
    except jsontext.JSONTextError as error:
        reason = str(error) if "\n" in text else str(error).replace("(line 1, ", "(")
        hint = "; put each example on one line" if text == "{" else ""
        raise ExamplesError(f"{place}: {reason}{hint}") from None
