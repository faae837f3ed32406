"""The file of results, which is also the record of progress: one line for each input row, in order.

It is only ever appended to. The exceptions are a last line that a crash cut short, which is written again, and the
outdated results of a sheet that was deleted.
"""

import fcntl
import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from device_agent.extraction.inputs import InputRow
from maskwire.jsontools import jsontext
from maskwire.protocol.definitions import one_line
from maskwire.tables.lines import InputError

STATUSES = ("valid", "needs_review", "failed")


def line_for(row: InputRow, run: dict[str, Any], outcome: dict[str, Any]) -> dict[str, Any]:
    """Returns a row's line in the file. `run` has the schema, its version and the settings."""
    time = {"reference_time": row.reference_time.isoformat()} if row.reference_time else {}
    return {"id": row.id, "line": row.line, "input": row.digest, **run, **time, **outcome}


class ResultsFile(AbstractContextManager["ResultsFile"]):
    """An open file of results. It is locked, so that two runs cannot write it at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file, so it cannot hold results to resume from")
        self._file = path.open("a+b")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise InputError(f"another run is writing {path}: wait for it, or give another --output") from None

    def version_of(self, schema: str) -> str | None:
        """Returns the version in the first result, if that result is for `schema`."""
        self._file.seek(0)
        first = _result(self._file.readline(jsontext.MAX_TEXT_SIZE))
        return str(first["version"]) if first and first["schema"] == schema else None

    def append(self, result: dict[str, Any]) -> None:
        self._file.write(jsontext.dumps(result).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())

    def clear_unless_current(self, rows: Iterable[InputRow], run: dict[str, Any]) -> None:
        """Removes every result if the run cannot resume from them, so that it starts again."""
        try:
            deque(self.earlier(rows, run), maxlen=0)
        except InputError:
            self._file.truncate(0)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yields every result. They must have been checked by `earlier`, or appended."""
        self._file.seek(0)
        return map(jsontext.loads, self._file)

    def __exit__(self, *_exception: object) -> None:
        self._file.close()

    def earlier(self, rows: Iterable[InputRow], run: dict[str, Any], mix: bool = False) -> Iterator[dict[str, Any]]:
        """Yields the results of earlier runs, checked against `rows`. `mix` accepts those with other settings."""
        self._file.seek(0)
        remaining = iter(rows)
        for number, line in enumerate(iter(lambda: self._file.readline(jsontext.MAX_TEXT_SIZE), b""), 1):
            if not (row := next(remaining, None)):
                raise self._cannot_resume(number, f"is past the {number - 1} rows of the input")
            head = jsontext.dumps({"id": row.id, "line": row.line, "input": row.digest}).encode()[:-1]
            if not line.endswith(b"\n") and head.startswith(line[: len(head)]):
                self._file.truncate(self._file.tell() - len(line))
                return
            if not (result := _result(line)):
                raise self._cannot_resume(number, "is not a result of 'maskwire extract'")
            if (result["id"], result["input"]) != (row.id, row.digest):
                raise self._cannot_resume(number, f"is for another text or id than line {row.line} of the input")
            began, now = (one_line(f"{each['schema']} {each['version']}") for each in (result, run))
            if (result["schema"], result["version"]) != (run["schema"], run["version"]):
                raise InputError(f"cannot resume: the run began with {began}, not {now}; give another --output")
            then, now_set = result.get("settings"), run["settings"]
            if isinstance(then, dict) and "fields" in result:  # a result with no fields was made with no time
                then = then | {"reference_time": result.get("reference_time")}
                now_set = now_set | {"reference_time": line_for(row, {}, {}).get("reference_time")}
            if then != now_set and not mix:
                reason = _difference(then, now_set)
                raise self._cannot_resume(number, reason, ", or --mix-settings to keep those results anyway")
            yield result

    def _cannot_resume(self, number: int, reason: str, or_else: str = "") -> InputError:
        return InputError(f"cannot resume: line {number} of {self._path} {reason}; give another --output{or_else}")


def _result(line: bytes) -> dict[str, Any] | None:
    try:
        value = jsontext.loads(line)
    except jsontext.JSONTextError:
        return None
    keys = {"id", "input", "schema", "version", "status", "document"}
    is_result = isinstance(value, dict) and value.keys() >= keys and value["status"] in STATUSES
    return value if is_result and line.endswith(b"\n") else None


def _difference(then: Any, now: dict[str, Any]) -> str:
    if not isinstance(then, dict):
        return "does not record its model and settings, so they may differ from this run's"
    changes = (
        f"{name} {one_line(jsontext.dumps(then.get(name)))} (now {one_line(jsontext.dumps(now.get(name)))})"
        for name in then | now
        if then.get(name) != now.get(name)
    )
    return f"was written with {', '.join(changes)}"
