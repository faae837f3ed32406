"""The marked sheet that a run writes at its end. It never replaces a file that someone has made or changed.

Two files lie beside the sheet of a run that can resume. OUT.jsonl has the results. .OUT.sha256 has the hash of the
sheet as it was written, which shows whether it has been saved again since.
"""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from device_agent.extraction.marked_rows import MarkedColumns
from device_agent.extraction.sheet_writers import InputTable, write_csv, write_workbook
from maskwire.inspection.field_tree import FieldNode
from maskwire.system.files import open_atomically, write_atomically
from maskwire.tables.lines import InputError
from maskwire.tables.workbooks import MAX_ROWS

SHEET_OUTPUTS = (".xlsx", ".csv", ".tsv")
JSON_OUTPUTS = (".jsonl", ".ndjson", ".json", "")


def is_sheet_output(path: Path, source: Path | None) -> bool:
    """Says whether an output is a sheet or JSON Lines. Raises InputError if it is neither, or is the input."""
    if (suffix := path.suffix.lower()) not in (*SHEET_OUTPUTS, *JSON_OUTPUTS):
        raise InputError(f"cannot write a {suffix} file: end the name of {path} with .xlsx, .csv, .tsv or .jsonl")
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    written = [path, SheetFile(path).results_path] if suffix in SHEET_OUTPUTS else [path]
    if source and source.exists() and any(each.exists() and each.samefile(source) for each in written):
        raise InputError(f"the output would overwrite the input {source}: give another --output")
    return suffix in SHEET_OUTPUTS


class SheetFile:
    """A workbook, CSV or TSV file to write."""

    def __init__(self, path: Path, is_resumable: bool = True) -> None:
        self._is_resumable = is_resumable
        self.path, self.results_path = path, path.with_name(f"{path.name}.jsonl")
        self._hash_path = path.with_name(f".{path.name}.sha256")

    @property
    def was_removed(self) -> bool:
        """Whether a run wrote the sheet, and someone has deleted or moved it."""
        return self._hash_path.exists() and not self.path.exists()

    @property
    def was_changed(self) -> bool:
        """Whether a run wrote the sheet, and someone has saved it again."""
        return self._hash_path.exists() and not self._is_replaceable()

    def forget(self) -> None:
        """Removes the record that the sheet was written."""
        self._hash_path.unlink(missing_ok=True)

    def check(self, rows: int = 0) -> None:
        """Raises InputError if the sheet cannot be written with this many rows."""
        if not self._is_replaceable():
            whose = "has been changed since it was written" if self._hash_path.exists() else "exists already"
            raise InputError(f"{self.path} {whose}, so it is not replaced: move it away, or give another --output")
        if self.path.suffix.lower() == ".xlsx" and rows >= MAX_ROWS:
            raise InputError(f"a workbook cannot hold {rows:,} rows and a header: write .csv or .jsonl")

    def write(self, table: InputTable, root: FieldNode, results: Iterable[Mapping[str, Any]]) -> None:
        """Writes the sheet in one step. `results` has one result for each row, and is read twice."""
        columns, suffix = MarkedColumns(root, results, table.header, table.text_name), self.path.suffix.lower()
        with open_atomically(self.path) as out:
            if suffix == ".xlsx":
                write_workbook(out, table, columns, results)
            else:
                write_csv(out, table, columns, results, "\t" if suffix == ".tsv" else table.delimiter)
            self.check()  # again, because a run may take hours
        if self._is_resumable:
            write_atomically(self._hash_path, self._hash())

    def _is_replaceable(self) -> bool:
        if not self.path.is_file():
            return not self.path.exists()
        return not self.path.stat().st_size or (
            self._hash_path.exists() and self._hash_path.read_bytes() == self._hash()
        )

    def _hash(self) -> bytes:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest().encode()
