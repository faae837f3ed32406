"""The file of results, which is also the record of progress: one line for each input row, in order.

It is only ever appended to. The one exception is a last line that a crash cut short, which is written again.
"""

import fcntl
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from maskwire import jsontext
from maskwire_cli.extraction.inputs import Row
from maskwire_cli.extraction.text_files import InputError

STATUSES = ("valid", "needs_review", "failed")


def line_for(row: Row, schema: str, version: str, outcome: dict[str, Any]) -> dict[str, Any]:
    return {"id": row.id, "line": row.line, "input": row.digest, "schema": schema, "version": version, **outcome}


class Journal:
    """`results` holds what earlier runs wrote for the first of `rows`."""

    def __init__(self, path: Path, rows: Sequence[Row]) -> None:
        self._path = path
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file, so it cannot hold results to resume from")
        self._file = path.open("a+b")
        try:
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another run is writing {path}") from None
            self.results = self._read(rows)
        except BaseException:
            self._file.close()
            raise

    def append(self, result: dict[str, Any]) -> None:
        self._file.write(jsontext.dumps(result).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._file.close()

    def _read(self, rows: Sequence[Row]) -> list[dict[str, Any]]:
        results: list[dict[str, Any]] = []
        self._file.seek(0)
        for index, line in enumerate(iter(lambda: self._file.readline(jsontext.MAX_TEXT_SIZE), b"")):
            if index >= len(rows):
                raise self._foreign(index, f"is past the {len(rows)} rows of the input")
            row = rows[index]
            head = jsontext.dumps({"id": row.id, "line": row.line, "input": row.digest}).encode()[:-1]
            if not line.endswith(b"\n") and head.startswith(line[: len(head)]):
                self._file.truncate(self._file.tell() - len(line))
                break
            try:
                result = jsontext.loads(line)
            except jsontext.JSONTextError:
                result = None
            if not (line.endswith(b"\n") and _is_result(result)):
                raise self._foreign(index, "is not a result of 'maskwire extract'")
            if (result["id"], result["input"]) != (row.id, row.digest):
                raise self._foreign(index, f"is for another text or id than line {row.line} of the input")
            if results and any(result[key] != results[0][key] for key in ("schema", "version")):
                raise self._foreign(index, "has another version than line 1")
            results.append(result)
        return results

    def _foreign(self, index: int, reason: str) -> InputError:
        return InputError(f"cannot resume: line {index + 1} of {self._path} {reason}; give another --output")


def _is_result(value: Any) -> bool:
    keys = {"id", "input", "schema", "version", "status", "document"}
    return isinstance(value, dict) and value.keys() >= keys and value["status"] in STATUSES
