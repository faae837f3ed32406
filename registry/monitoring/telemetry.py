"""Adds up the usage counters that devices report.

A report has the device's running totals. The transaction that accepts it adds their growth since the last report. So a
report that is lost, repeated or late does not make a sum wrong.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import msgspec
from msgspec import Raw, Struct
from sqlalchemy import case, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.protocol.counters import COUNTERS, FIELD_COUNTERS, VALUE_MARK
from maskwire.protocol.messages import OwnModel
from registry.db.clock import database_now
from registry.db.database import upsert_into
from registry.db.tables.rollouts import FieldTotal, UsageTotal
from registry.db.tables.schemas import Schema, Version
from registry.db.tables.usage import DailyUsage
from registry.fleet.batches import DeviceRow
from registry.fleet.stored_reports import StoredReport
from registry.monitoring import device_usage
from registry.monitoring.device_usage import UsageGrowth

MAX_FIELD_ROWS = 4096
MAX_VALUES_KEPT = 64
# Totals are capped, so that false reports cannot overflow a column.
_MAX_TOTAL = 2**61

# By a version's id, a model or a field, and a counter.
_Rows = Counter[tuple[int, str, str]]
_KNOWN = frozenset(COUNTERS)


class _Reporter(Struct):
    model: str | None = None
    run: str | None = None
    own_model: OwnModel | None = None

    @property
    def own(self) -> str | None:
        """The device's own model, which did the work that names no other."""
        return (self.own_model.sha256 or self.own_model.vocabulary) if self.own_model else self.model


class _Totals(Struct):
    """A `Usage` of a report that has been accepted. Checking its names again would take most of the time."""

    schema: str
    version: str
    counters: dict[str, int]
    fields: dict[str, dict[str, int]] = {}
    model: str | None = None


_REPORTER = msgspec.json.Decoder(_Reporter)
_ENTRIES = msgspec.json.Decoder(list[Raw])
_TOTALS = msgspec.json.Decoder(_Totals)


def model_of(labels: Mapping[str, str], vocabulary: str) -> str:
    """Returns the hash of a device's model file, or its vocabulary's fingerprint if it has not reported a model."""
    return labels.get("model") or vocabulary


def last_reports(devices: Iterable[DeviceRow]) -> dict[DeviceRow, StoredReport]:
    """Returns each device's current report. Pass the result to `add_reports` after the new reports are recorded."""
    return {device: device.stored_report for device in devices}


async def add_reports(session: AsyncSession, before: Mapping[DeviceRow, StoredReport]) -> None:
    """Adds the growth between each device's report in `before` and its new one: in all, by day and by device."""
    grown: list[tuple[DeviceRow, str, _Totals]] = []
    for device, stored in before.items():
        # Copies of one store each have totals of their own, and the differences between them are not growth.
        if device.copied or device.stored_report == stored:
            continue
        if growth := list(_growth(stored.usage(), device.stored_report.usage())):
            old, new = (_REPORTER.decode(report or b"{}") for report in (stored.report, device.report))
            # A running agent reports a change of model at once, so that report still counts the old model's work.
            own = (old.own if old.run == new.run else None) or new.own or model_of(device.labels, device.vocabulary)
            grown += ((device, usage.model or own, usage) for usage in growth)
    if not grown:
        return
    query = select(Schema.name, Version.version, Version.schema_id, Version.id, Version.settings).join(Version)
    names, numbers = {usage.schema for *_, usage in grown}, {usage.version for *_, usage in grown}
    if len(names) + len(numbers) < 10_000:
        query = query.where(Schema.name.in_(names), Version.version.in_(numbers))
    versions = {(row.name, row.version): row for row in await session.execute(query)}

    totals, fields, by_device = _Rows(), _Rows(), []
    for device, model, usage in grown:
        if not (found := versions.get((usage.schema, usage.version))):
            continue
        _, _, schema_id, version_id, settings = found
        for name, count in usage.counters.items():
            totals[version_id, model, name] += count
        if usage.counters:
            by_device.append(UsageGrowth(device, schema_id, version_id, model, usage.counters))
        opted_in = settings.get("privacy", {}).get("report_values", ())
        for field, counts in usage.fields.items():
            for name, count in counts.items():
                if name in FIELD_COUNTERS or (name.startswith(VALUE_MARK) and field in opted_in):
                    fields[version_id, field, name] += count

    at = await database_now(session)
    # Every gateway updates the shared totals, so they come last, and stay locked for the shortest time.
    await device_usage.add(session, by_device, at)
    await _add(session, UsageTotal, "model", totals)
    await _add(session, DailyUsage, "model", totals, day=at.date().isoformat())
    await _add(session, FieldTotal, "field", await _within_limits(session, fields))


def _growth(was: bytes, new: bytes) -> Iterator[_Totals]:
    """Yields the growth of each version's counters. A total that fell is from a restored store, and already counted."""

    def grown(now: Mapping[str, int], before: Mapping[str, int]) -> dict[str, int]:
        return {name: more for name, total in now.items() if (more := total - before.get(name, 0)) > 0}

    # Most entries are of versions that are no longer in use, so only those whose text has changed are decoded.
    before, after = (dict.fromkeys(map(bytes, _ENTRIES.decode(usage))) for usage in (was, new))
    changed = (_TOTALS.decode(entry) for entry in before if entry not in after)
    earlier = {(each.schema, each.version, each.model): each for each in changed}
    for each in (_TOTALS.decode(entry) for entry in after if entry not in before):
        old = earlier.get((each.schema, each.version, each.model)) or _Totals(each.schema, each.version, {})
        counters = {name: more for name, more in grown(each.counters, old.counters).items() if name in _KNOWN}
        fields = {name: grown(counts, old.fields.get(name, {})) for name, counts in each.fields.items()}
        yield _Totals(each.schema, each.version, counters, fields, each.model)


async def _within_limits(session: AsyncSession, rows: _Rows) -> _Rows:
    if not rows:
        return rows
    query = select(FieldTotal.version_id, FieldTotal.field, FieldTotal.counter)
    stored = {tuple(row) for row in await session.execute(query.where(FieldTotal.version_id.in_({k[0] for k in rows})))}
    sizes = Counter(key[0] for key in stored)
    values = Counter(key[:2] for key in stored if key[2] not in FIELD_COUNTERS)
    kept = _Rows()
    for key, count in sorted(rows.items(), key=lambda item: -item[1]):
        if key not in stored:
            is_value = key[2] not in FIELD_COUNTERS
            if sizes[key[0]] >= MAX_FIELD_ROWS or (is_value and values[key[:2]] >= MAX_VALUES_KEPT):
                continue
            sizes[key[0]] += 1
            values[key[:2]] += is_value
        kept[key] = count
    return kept


async def _add(
    session: AsyncSession, table: type[UsageTotal | DailyUsage | FieldTotal], part: str, rows: _Rows, **same: str
) -> None:
    """Adds `rows` to the table in the order of their keys, so that two gateways cannot deadlock."""
    if not rows:
        return
    statement, key = upsert_into(session, table.__table__), ("version_id", part, "counter")
    added = table.total + statement.excluded.total
    upsert = statement.on_conflict_do_update(
        index_elements=(*key, *same), set_={"total": case((added > _MAX_TOTAL, _MAX_TOTAL), else_=added)}
    )
    values = [dict(zip(key, row, strict=True), total=min(count, _MAX_TOTAL)) for row, count in sorted(rows.items())]
    await session.execute(upsert, [each | same for each in values])
