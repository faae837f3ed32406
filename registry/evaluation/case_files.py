"""Reads an uploaded file of cases in a child process, because a small workbook can take much time and memory."""

import logging
import logging.handlers
import sys

from maskwire.errors import MaskwireError
from maskwire.jsontools import jsontext
from maskwire.labels.example_files import load_examples
from maskwire.labels.examples import Example, example_from_json
from maskwire.protocol.definitions import one_line
from maskwire.system import subprocesses
from maskwire.versioning.submission import SchemaText

MAX_SECONDS = 45
MAX_MEGABYTES = 4096


async def read(data: bytes, name: str, schema: SchemaText, encoding: str | None) -> tuple[list[Example], list[str]]:
    """Returns the cases, and the reader's notes on the rows and columns that it took."""
    lines, notes = await subprocesses.call(f"reading {name}", _read_here, data, name, schema, encoding)
    return [example_from_json(jsontext.loads(line), place) for place, line in lines], notes


def _read_here(
    data: bytes, name: str, schema: SchemaText, encoding: str | None
) -> tuple[list[tuple[str, str]], list[str]]:
    subprocesses.limit_this_process(MAX_MEGABYTES, MAX_SECONDS)
    logging.getLogger("maskwire").addHandler(notes := logging.handlers.BufferingHandler(sys.maxsize))
    try:
        cases = load_examples(data, name, *schema.load(), encoding=encoding)
    except MaskwireError as error:
        raise MaskwireError(one_line(error).replace("as in --encoding", "in the field Encoding, as in")) from None
    return [(case.place, jsontext.dumps(case.to_json())) for case in cases], [
        each.getMessage() for each in notes.buffer
    ]
