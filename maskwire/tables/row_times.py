"""Finds each row's reference time: when its text was written, from which dates such as "tomorrow" are counted."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any

from maskwire.tables.cell_text import is_day_first, read_clock, read_time, time_readings
from maskwire.tables.field_names import TIME_FIELDS, find_name
from maskwire.tables.lines import InputError, InputRecord


@dataclass(frozen=True)
class TimeColumn:
    """The column of dates, and perhaps a second one with the time of day."""

    name: str
    is_named: bool  # by the user, and not guessed
    clock: str | None = None
    day_first: bool | None = None

    def read(self, row: Any) -> datetime | None:
        """Returns None for an empty cell. So does an unreadable one in a guessed column; in a named one it raises."""
        if not (text := _cell(row, self.name)):
            return None
        try:
            found = read_time(text, self.day_first)
        except InputError as error:
            if self.is_named:
                raise InputError(f"the row's {self.name!r}: {error}") from None
            return None
        clock = read_clock(_cell(row, self.clock)) if self.clock and found.time() == time() else None
        return datetime.combine(found, clock) if clock else found


def find_time_column(
    records: Iterable[InputRecord], names: Sequence[str], time_field: str | None, guess: bool = True
) -> TimeColumn | None:
    """Returns the column `time_field`, or "reference_time", or with `guess` one that has a usual name and holds dates.

    `records` is read several times, if `names` has such a column.
    """
    named = find_name(names, [time_field or TIME_FIELDS[0]])
    if time_field and not named:
        raise InputError(f"no row has a field {time_field!r}: give one of {list(names)!s:.300} as --time-field")
    spelt = {name.replace(" ", "_"): name for name in names}
    usual = [spelt[name] for each in TIME_FIELDS if (name := find_name(list(spelt), [each]))]

    def cells(name: str) -> Iterable[str]:
        return (_cell(record.value, name) for record in records)

    dated = (name for name in usual if guess and any(map(time_readings, cells(name))))
    if not (name := named or next(dated, None)):
        return None
    clock = next((each for each in usual if any(map(read_clock, cells(each)))), None)
    return TimeColumn(name, bool(named), clock, is_day_first(cells(name)))


def _cell(row: Any, name: str) -> str:
    value = row.get(name) if isinstance(row, Mapping) else None
    if isinstance(value, date | time):
        return value.isoformat()
    return "" if value is None else str(value).strip()
