"""Takes rows through the model, one at a time."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from posixpath import exists  # Path.exists raises on a name that is too long
from typing import Any, Literal, Unpack

from device_agent.errors import PromptTooLong
from device_agent.extraction.inputs import InputRow, open_rows, rows_from_values
from device_agent.generation.active_grammars import Pinned
from device_agent.generation.generator import Generator
from device_agent.generation.model import Model
from device_agent.results import GenerationOptions, Result
from maskwire import Grammar
from maskwire.tables.lines import InputError


@dataclass(frozen=True)
class ExtractedRow(InputRow):
    """A row and its outcome. `result` is the whole generation, or None if the row failed with an `error`."""

    result: Result | None = None

    @property
    def status(self) -> Literal["valid", "needs_review", "failed"]:
        """The result's status, or "failed" if the row could not be read or did not fit the context."""
        return self.result.status if self.result else "failed"

    @property
    def document(self) -> Any:
        """The extracted document, or None unless the status is "valid"."""
        return self.result.document if self.result else None

    def outcome(self) -> dict[str, Any]:
        """Returns the status, the document and any details, as JSON values."""
        values = self.result.as_dict() if self.result else {"error": self.error}
        details = ("error", "partial", "violations", "steps", "closed_by_budget")
        return {"status": self.status, "document": self.document} | {k: values[k] for k in details if values.get(k)}


def extract(
    generator: Generator | Model,
    schema: str | Pinned | Grammar,
    rows: Iterable[str | Mapping[str, Any] | InputRow] | str | os.PathLike[str],
    *,
    text_field: str | None = None,
    id_field: str | None = None,
    format: Literal["jsonl", "csv", "text"] | None = None,
    encoding: str | None = None,
    quotes: Literal["cells", "text"] | None = None,
    cloud: bool = False,
    **options: Unpack[GenerationOptions],
) -> Iterator[ExtractedRow]:
    """Yields an ExtractedRow for each row, in order. A row is generated only when it is asked for.

    Give a Generator and a schema's name, or a Model and a Grammar. All rows get the version that is active at the call.
    `rows` holds texts or mappings, or is the path of a file. `format`, `encoding` and `quotes` describe that file.
    `text_field` and `id_field` name the members or columns, if they are not the usual ones such as "text" and "id".
    `cloud` lets the cloud see each row's text, if the schema allows it. The other options are those of `generate`.

    A bad row fails alone. Input that cannot be used at all raises InputError.
    """
    generate = partial(bind_schema(generator, schema), **options)
    if isinstance(rows, Mapping | bytes) or hasattr(rows, "columns"):  # a data frame would give its column names
        raise TypeError(f"rows must be a path, or a list of texts or mappings, and not one {type(rows).__name__}")

    def inputs() -> Iterator[InputRow]:
        if isinstance(rows, str) and rows != "-" and not exists(rows):
            raise InputError(f"there is no file {rows!r:.200}; a string is read as a path, so put one text in a list")
        if isinstance(rows, str | os.PathLike):
            with open_rows(Path(rows), text_field, id_field, format=format, encoding=encoding, quotes=quotes) as file:
                yield from file
        else:
            yield from rows_from_values(rows, text_field, id_field)

    return (_extract_row(row, partial(generate, cloud_text=row.text) if cloud else generate) for row in inputs())


def bind_schema(generator: Generator | Model, schema: str | Pinned | Grammar) -> Callable[..., Result]:
    """Returns a `generate` that takes a prompt and options, and always uses one version of the schema."""
    if isinstance(generator, Generator) and isinstance(schema, str | Pinned):
        return partial(generator.generate, generator.pin(schema) if isinstance(schema, str) else schema)
    if isinstance(generator, Model) and isinstance(schema, Grammar | Pinned):
        return partial(generator.generate, schema.grammar if isinstance(schema, Pinned) else schema)
    raise TypeError("give a Generator and the name of a schema, or a Model and a Grammar")


def _extract_row(row: InputRow, generate: Callable[[str], Result]) -> ExtractedRow:
    try:
        return ExtractedRow(row.id, row.line, row.text, row.error, None if row.error else generate(row.text))
    except PromptTooLong as error:
        return ExtractedRow(row.id, row.line, row.text, str(error))
