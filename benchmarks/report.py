"""Formats result tables, and writes them between their markers in a page of the docs."""

import os
import platform
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import numpy as np

from maskwire import MaskwireError

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks" / "masks.md"


@dataclass
class Table:
    """A table of results. `name` is its marker in the page."""

    name: str
    header: Sequence[str]
    rows: list[Sequence[object]] = field(default_factory=list)
    note: str = ""

    def markdown(self) -> str:
        def line(cells: Iterable[object]) -> str:
            texts = (f"{cell:,}" if isinstance(cell, int) else str(cell).replace("|", r"\|") for cell in cells)
            return f"| {' | '.join(texts)} |"

        lines = [line(self.header), "|---" * len(self.header) + "|", *map(line, self.rows)]
        return "\n".join([*lines, "", self.note] if self.note else lines)


def write_page(tables: Iterable[Table], page: Path = PAGE, is_main_machine: bool = True) -> None:
    text = page.read_text()
    for table in tables:
        found = re.search(f"<!-- {table.name} -->\n(.*?)<!-- end -->", text, re.DOTALL)
        if found is None:
            raise MaskwireError(f"{page} has no place for the table {table.name!r}")
        text = f"{text[: found.start(1)]}{table.markdown()}\n\n{text[found.end(1) :]}"
    page.write_text(text)
    if is_main_machine and (index := page.with_name("README.md")) != page and index.exists():
        write_page([_hardware_table()], index)


def figure(value: float) -> str:
    """Three significant digits, never with an exponent."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"


def duration(nanoseconds: float) -> str:
    scale, unit = (1e9, "s") if nanoseconds >= 1e9 else (1e6, "ms") if nanoseconds >= 1e6 else (1e3, "µs")
    return f"{figure(nanoseconds / scale)} {unit}"


def size(count: float) -> str:
    scale, unit = (1e9, "GB") if count >= 1e9 else (1e6, "MB") if count >= 1e6 else (1e3, "KB")
    return f"{figure(count / scale)} {unit}"


def share(part: int, whole: int) -> str:
    return f"{part:,} ({part / whole:.1%})"


def spread(values: Sequence[float], unit: Callable[[float], str]) -> list[str]:
    """Returns the cells for the columns in SPREAD."""
    return [unit(value) for value in np.percentile(values, [50, 90, 99, 100])] if len(values) else ["none"] * 4


SPREAD = ("p50", "p90", "p99", "Most")


def machine(packages: Iterable[str]) -> str:
    """Returns the versions of these packages, for the note under a table. `write_page` records the hardware."""
    return ", ".join(f"{name} {version(name)}" for name in packages) + "."


def _hardware_table() -> Table:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = f"{model[1] if model else 'Unnamed processor'} ({platform.machine()})"
    return Table("machine", ["Processor", "Cores", "Python"], [[processor, os.cpu_count(), platform.python_version()]])
