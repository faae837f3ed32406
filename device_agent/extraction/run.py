"""Takes rows through the model, and yields them in order."""

import os
import threading
from collections import abc
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from posixpath import exists  # Path.exists raises on a name that is too long
from typing import Any, Literal, Unpack, cast

from device_agent.errors import MediaError, PromptTooLong
from device_agent.extraction.inputs import InputRow, open_rows, rows_from_values
from device_agent.extraction.results_file import line_for
from device_agent.extraction.sheet_file import SheetFile, is_sheet_output
from device_agent.extraction.sheet_writers import InputTable
from device_agent.generation.active_grammars import Pinned
from device_agent.generation.flags import unread_fields
from device_agent.generation.generator import Generator
from device_agent.generation.guards import narrowed
from device_agent.generation.model import Input, Model
from device_agent.llama.ahead import run_ahead
from device_agent.llama.lanes import MAX_LANES
from device_agent.media.audio import Audio
from device_agent.media.images import Image
from device_agent.remote import RemoteGenerator, ServerError, TextRefusedError
from device_agent.results import FieldResult, GenerationOptions, Result
from maskwire import Grammar
from maskwire.adapter_file import read_adapter_file
from maskwire.inspection.field_tree import FieldNode, field_tree
from maskwire.labels.example_files import SheetOptions, read_example_file
from maskwire.tables.lines import InputError


@dataclass(frozen=True)
class ExtractedRow(InputRow):
    """A row and its outcome. `result` is the whole generation, or None if the row failed with an `error`.

    `fields` has each leaf by its JSON Pointer, whatever the status. In a failed row, all are null and flagged.
    """

    result: Result | None
    fields: Mapping[str, FieldResult]

    @property
    def status(self) -> Literal["valid", "needs_review", "failed"]:
        """The result's status, or "failed" if the row could not be read, was too long, or was refused."""
        return self.result.status if self.result else "failed"

    @property
    def document(self) -> Any:
        """The extracted document, or None unless the status is "valid"."""
        return self.result.document if self.result else None

    def outcome(self) -> dict[str, Any]:
        """Returns the status, document, fields and any details as JSON values. Spans count the spaces before `text`."""
        values = self.result.as_dict() if self.result else {"error": self.error}
        details = ("error", "partial", "violations", "steps", "closed_by_budget")
        fields = {pointer: dict(each) for pointer, each in self.fields.items()}
        for each in fields.values():
            each["span"] = each["span"] and [at + self.offset for at in each["span"]]
        outcome = {"status": self.status, "document": self.document, "fields": fields}
        outcome |= {"transcript": values.get("transcript") or ""} if self.media else {}
        return outcome | {name: values[name] for name in details if values.get(name)}


def extract(
    generator: Generator | Model | RemoteGenerator,
    schema: str | Pinned | Grammar,
    rows: Iterable[str | Audio | Image | Mapping[str, Any] | InputRow] | str | os.PathLike[str],
    *,
    text_field: str | None = None,
    id_field: str | None = None,
    time_field: str | None = None,
    format: Literal["xlsx", "csv", "jsonl", "text"] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    quotes: Literal["cells", "text"] | None = None,
    output: str | os.PathLike[str] | None = None,
    cloud: bool = False,
    batch: int | None = None,
    **options: Unpack[GenerationOptions],
) -> abc.Generator[ExtractedRow, None, None]:
    """Yields an ExtractedRow for each row, in order.

    Give a Generator and a schema's name, or a Model and a Grammar. All rows get the version that is active at the call.
    A RemoteGenerator may stand for the Generator. It takes only texts.
    `rows` holds texts, recordings, images or mappings, or is the path of a file. A row's "audio" or "image" is a path.
    `format`, `sheet`, `encoding` and `quotes` describe the file.
    `text_field`, `id_field` and `time_field` name the members or columns, if they are not usual ones such as "text".
    With `output`, a new .xlsx, .csv or .tsv file, all rows are generated at the call and written as a marked sheet.
    `cloud` lets the cloud see each row's text, if the schema allows it. The other options are those of `generate`.
    `batch` is how many rows are decoded together. With 1, a row is generated only when it is asked for. That is the
    default for an iterator, and with rules, `cloud` or sharing; otherwise it is 16, or a server's `in_flight`.

    A bad row fails alone. Input that cannot be used at all raises InputError.
    """
    if isinstance(generator, Generator | RemoteGenerator) and isinstance(schema, str):
        schema = generator.pin(schema)
    generate = bind_schema(generator, schema)
    if isinstance(rows, Mapping | bytes) or hasattr(rows, "columns"):  # a data frame would give its column names
        raise TypeError(f"rows must be a path, or a list of texts or mappings, and not one {type(rows).__name__}")
    if batch is not None and not (isinstance(batch, int) and 1 <= batch <= _widest(generator)):
        raise ValueError(f"batch must be from 1 to {_widest(generator)}, not {batch!r:.80}")
    is_stored = isinstance(rows, os.PathLike | Collection)  # an iterator may have to wait for its next row
    width = batch or (default_batch(generator, options | {"cloud": cloud}) if is_stored else 1)
    grammar = cast(Grammar, schema.grammar if isinstance(schema, Pinned) else schema)
    narrowed(grammar, options.get("grant"), options.get("bind"))  # a fault in these is not one row's
    root, default_time = root_field(grammar), options.pop("reference_time", None)
    if isinstance(examples := options.get("examples"), str | os.PathLike):
        columns: SheetOptions = {"text_field": text_field, "time_field": time_field}
        examples = read_example_file(examples, grammar.schema, grammar.references, **columns)
    if examples is not None:
        options["examples"] = tuple(examples)  # one object for all rows, so that they are learnt once
    if isinstance(adapter := options.get("adapter"), str | os.PathLike):
        options["adapter"] = read_adapter_file(Path(adapter))
    source = Path(rows) if isinstance(rows, str | os.PathLike) else None
    marked = SheetFile(Path(output), is_resumable=False) if output is not None else None
    if marked and not is_sheet_output(marked.path, source):
        raise InputError(f"output must be an .xlsx, .csv or .tsv file, not {output}")

    one_file = threading.Lock()  # so that only one recording or image is in memory

    def extract_row(row: InputRow, given: GenerationOptions) -> ExtractedRow:
        own = {"reference_time": row.reference_time} | ({"cloud_text": row.text} if cloud and not row.media else {})
        if row.media and isinstance(generator, RemoteGenerator):
            row = replace(row, error=row.error or "a server reads only texts, and this row is a recording or an image")
        with one_file if row.media else nullcontext():
            return _extract_row(row, partial(generate, **given | own), grammar)

    def extracted() -> abc.Generator[ExtractedRow, None, None]:
        if isinstance(rows, str) and rows != "-" and not exists(rows):
            raise InputError(f"there is no file {rows!r:.200}; a string is read as a path, so put one text in a list")
        with ExitStack() as stack:
            inputs: Iterable[InputRow]
            if source:
                layout: dict[str, Any] = {"format": format, "sheet": sheet, "encoding": encoding, "quotes": quotes}
                inputs = file = stack.enter_context(open_rows(source, text_field, id_field, **layout))
                file.use_times(time_field, default_time)
                table = InputTable.of_file(file.file, file.text_name) if marked else None
            else:
                values = cast(Iterable[Any], rows)
                table = InputTable.of_values(values := list(values), text_field) if marked else None
                inputs = rows_from_values(values, text_field, id_field, time_field, default_time)
            if marked:
                marked.check()
            results = []
            for done in stack.enter_context(closing(run_ahead(extract_row, inputs, options, width))):
                yield done
                results += [line_for(done, {}, done.outcome())] if marked else []
            if marked and table:
                marked.write(table, root, results)

    return (row for row in list(extracted())) if marked else extracted()


def default_batch(generator: Generator | Model | RemoteGenerator, options: Mapping[str, Any]) -> int:
    """Rows are begun ahead only if that runs no rule in another thread, and sends nothing that was not asked for."""
    return 1 if any(options.get(name) for name in ("rules", "cloud", "share", "share_text")) else _widest(generator)


def _widest(generator: Generator | Model | RemoteGenerator) -> int:
    return generator.in_flight if isinstance(generator, RemoteGenerator) else MAX_LANES


def root_field(grammar: Grammar) -> FieldNode:
    """Returns the fields of a grammar's schema. A regex or a list of choices is one string."""
    return field_tree({"type": "string"} if grammar.schema is None else grammar.schema, grammar.references)


def bind_schema(
    generator: Generator | Model | RemoteGenerator, schema: str | Pinned | Grammar
) -> Callable[..., Result]:
    """Returns a `generate` that takes a prompt and options, and always uses one version of the schema."""
    if isinstance(generator, Generator | RemoteGenerator) and isinstance(schema, str | Pinned):
        return partial(generator.generate, generator.pin(schema) if isinstance(schema, str) else schema)
    if isinstance(generator, Model) and isinstance(schema, Grammar | Pinned):
        return partial(generator.generate, schema.grammar if isinstance(schema, Pinned) else schema)
    raise TypeError("give a Generator and the name of a schema, or a Model and a Grammar")


def _extract_row(row: InputRow, generate: Callable[[Input], Result], grammar: Grammar) -> ExtractedRow:
    try:
        result, error = None if row.error else generate(row.media.open() if row.media else row.text), row.error
    except (PromptTooLong, MediaError, TextRefusedError) as fault:
        result, error = None, str(fault)
    except ServerError as fault:
        raise ServerError(f"row {row.id!r:.80} (line {row.line:,}): {fault}", fault.status) from None
    fields = result.fields if result else unread_fields(grammar, "failed")
    members: dict[str, Any] = vars(row) | {"error": error}
    return ExtractedRow(**members, result=result, fields=fields)
