"""Drift advice: finds the fields whose real values no longer fit the schema, and suggests a changed schema."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Raw
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.inspection.fields import SchemaField
from maskwire.jsontools import jsontext
from maskwire.protocol.counters import VALUE_MARK
from maskwire.resources.rollouts import DriftReport, FieldAdvice
from registry.db.tables.rollouts import FieldTotal, UsageTotal
from registry.schemas import usage, versions

MIN_SAMPLE = 50
AT_CAP_SHARE = 0.1
FORCED_SHARE = 0.3
CONSTANT_SHARE = 0.95
VALUES_SHOWN = 8
FALLBACK_VALUE = "other"

Counts = Mapping[str, int]


async def advise(session: AsyncSession, name: str, version: str | None = None) -> DriftReport:
    """Returns the drift report for a version. The default is the version that most devices run."""
    if version is None:
        schema_row = await versions.find_schema(session, name)
        live = {each.version for each in await versions.all_of(session, schema_row) if not each.deleted_at}
        running = {each: count for each, count in (await usage.device_counts(session, name)).items() if each in live}
        version = max(running, key=lambda each: (running[each], each), default=versions.LATEST)
    row = await versions.find(session, name, version)
    fields: dict[str, dict[str, int]] = defaultdict(dict)
    for total in await session.scalars(select(FieldTotal).where(FieldTotal.version_id == row.id)):
        fields[total.field][total.counter] = total.total
    generated = select(func.sum(UsageTotal.total)).filter_by(version_id=row.id, counter="generations")
    documents = int(await session.scalar(generated) or 0)

    sampled = {field: counts for field, counts in sorted(fields.items()) if counts.get("seen", 0) >= MIN_SAMPLE}
    schema = jsontext.loads(await versions.read_text(session, row.id)) if sampled else {}
    advice = suggest(schema, sampled)
    changed = jsontext.dumps(schema) if any(each.change for each in advice) else "null"
    missing = None
    if not sampled:
        missing = _explain_missing(documents, fields, (await usage.device_counts(session, name)).get(row.version, 0))
    return DriftReport(name, row.version, documents, len(sampled), advice, Raw(changed.encode()), missing)


def _explain_missing(documents: int, fields: Mapping[str, Counts], devices: int) -> str:
    """Says why no field can be judged yet."""
    if most := max((counts.get("seen", 0) for counts in fields.values()), default=0):
        return (
            f"a field needs {MIN_SAMPLE} counted values, and the most that any field has is {most}, "
            f"from {documents:,} documents"
        )
    if documents:
        return (
            f"devices have reported {documents:,} documents, but no counts for their fields. Only Python's Generator "
            "and the commands generate, extract and agent serve count fields; the C API and the simulator do not"
        )
    if devices:
        return "no device has reported a document yet. An application must use this version while the agent runs"
    return "no device runs this version: roll it out, or name a version that devices run"


def suggest(schema: Any, fields: Mapping[str, Counts]) -> list[FieldAdvice]:
    """Returns advice for `fields`, and edits `schema` in place to follow it.

    A definition that several fields share is edited once. A definition from another version is never edited.
    """
    root, edited = SchemaField.root(schema), dict[tuple[int, str], str]()
    return [each for name, counts in fields.items() for each in _advise(name, root.at(name), counts, edited)]


def _advise(name: str, field: SchemaField, counts: Counts, edited: dict[tuple[int, str], str]) -> Iterator[FieldAdvice]:
    if any("const" in part or len(part.get("enum", "..")) == 1 for part in field.schemas):
        return
    seen, values = counts["seen"], _values(counts)

    def edit(part: dict[str, Any], keyword: str, value: object, change: str) -> str:
        if (id(part), keyword) not in edited:
            part[keyword], edited[id(part), keyword] = value, change
        return edited[id(part), keyword]

    def advice(kind: str, share: float, sample: int, text: str, change: str | None) -> FieldAdvice:
        return FieldAdvice(name, kind, share, sample, text, change, values[:VALUES_SHOWN])

    if (share := min(1.0, counts.get("at_cap", 0) / seen)) >= AT_CAP_SHARE and not _is_fixed_length(field):
        change = None
        for keyword in ("maxLength", "maxItems"):
            cap = field.cap(keyword)
            for part in (part for part in field.schemas if cap and part.get(keyword) == cap):
                change = edit(part, keyword, 2 * int(part[keyword]), f"{keyword} {cap} → {2 * int(part[keyword])}")
        text = f"{share:.0%} of its values are as long as the schema allows, so they are probably cut short"
        yield advice("at_cap", share, seen, text, change)

    if (share := min(1.0, counts.get("forced", 0) / seen)) >= FORCED_SHARE:
        text = f"in {share:.0%} of its values the masks overruled the model, which wanted to write something else"
        enums = [part for part in field.schemas if "enum" in part]
        change = None
        if len(enums) == 1 and all(isinstance(each, str) for each in enums[0]["enum"]):
            if FALLBACK_VALUE not in enums[0]["enum"] or (id(enums[0]), "enum") in edited:
                change = edit(enums[0], "enum", [*enums[0]["enum"], FALLBACK_VALUE], f'enum gains "{FALLBACK_VALUE}"')
        else:
            text += ": describe its form in the field's description, or loosen it"
        yield advice("forced", share, seen, text, change)

    compared = counts.get("compared", 0)
    if values and (share := min(1.0, values[0][1] / seen)) >= CONSTANT_SHARE:
        common, change = jsontext.dumps(values[0][0]), None
        if field.schemas and not any("default" in part for part in field.schemas):
            change = edit(field.schemas[0], "default", values[0][0], f"default {common}")
        text = f"{share:.0%} of its values are the same: the model may be ignoring it, or it need not be generated"
        yield advice("constant", share, seen, text, change)
    elif not values and compared >= MIN_SAMPLE and counts.get("repeated", 0) >= CONSTANT_SHARE * compared:
        share = min(1.0, counts["repeated"] / compared)
        text = f"{share:.0%} of its values equal the device's last one: list it in privacy.report_values to see which"
        yield advice("constant", share, compared, text, None)


def _is_fixed_length(field: SchemaField) -> bool:
    """Returns whether the schema fixes the form of the values. If so, a value at the limit was not cut short."""
    return any(
        part.keys() & {"enum", "pattern", "format"}
        or any(f"max{what}" in part and part.get(f"min{what}") == part[f"max{what}"] for what in ("Length", "Items"))
        for part in field.schemas
    )


def _values(counts: Counts) -> list[tuple[Any, int]]:
    """Returns the reported values, most common first. Devices are not trusted, so only JSON scalars are kept."""
    found = []
    for counter, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        if counter.startswith(VALUE_MARK):
            try:
                value = jsontext.loads(counter.removeprefix(VALUE_MARK))
            except jsontext.JSONTextError:
                continue
            if not isinstance(value, dict | list):
                found.append((value, count))
    return found
