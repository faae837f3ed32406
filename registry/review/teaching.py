"""Gives reviewed cases to a publish or a training job, and keeps deleted cases out of both."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.labels.example_checks import ExampleChecker, first_few
from maskwire.labels.examples import Example, dump_examples, merge_examples, parse_examples, stated
from maskwire.versioning.examples import ExamplesChange
from registry.db.tables.schemas import Version
from registry.db.tables.uplink import ReviewCase
from registry.db.team_rows import acting_for
from registry.review import rows
from registry.schemas import examples, references


class TrainingSet(NamedTuple):
    """The examples to learn from, and the texts that a reviewer confirmed the guard should stop."""

    examples: list[Example]
    stopped: list[str]


async def training_set(session: AsyncSession, version: Version) -> TrainingSet:
    """Returns the next version's examples: those of `version` and the accepted cases, without the deleted cases."""
    deleted, current = await deleted_hashes(session, version.schema_id), await examples.load(session, version.id)
    accepted, _ = await accepted_examples(session, version)
    merged = await asyncio.to_thread(lambda: without(merge_examples(current, accepted), deleted))
    confirmed = await _in_state(session, version.schema_id, "confirmed")
    return TrainingSet(merged, list(dict.fromkeys(rows.report_of(row).text for row in confirmed)))


async def accepted_examples(session: AsyncSession, version: Version) -> tuple[list[Example], list[str]]:
    """Returns the accepted cases that fit `version`, and warnings about the others, which stay accepted."""
    accepted = await _in_state(session, version.schema_id, "accepted")
    fitted, faults = await _fitted(session, version, accepted)
    return list(fitted.values()), first_few(faults, "accepted cases are left out")


async def mark_published(session: AsyncSession, version: Version) -> None:
    """Marks the accepted cases that are now examples of `version`. One that was mended meanwhile stays accepted."""
    if not (accepted := await _in_state(session, version.schema_id, "accepted")):
        return
    fitted, _ = await _fitted(session, version, accepted)
    published = {(each.text, each.reference_time): each.document for each in await examples.load(session, version.id)}
    # Of several accepted cases with one text, the last became the example, and that settles the others too.
    latest = {(each.text, each.reference_time): each.document for each in fitted.values()}
    settled = {
        key for key, document in latest.items() if key in published and stated(published[key]) == stated(document)
    }
    done = [number for number, each in fitted.items() if (each.text, each.reference_time) in settled]
    await session.execute(update(ReviewCase).where(ReviewCase.id.in_(done)).values(state="published"))


async def deleted_hashes(session: AsyncSession, schema_id: int) -> set[str]:
    """Returns the hashes of the deleted cases' texts, whichever team's device sent them."""
    query = select(ReviewCase.text_hash).where(ReviewCase.schema_id == schema_id, ReviewCase.state == rows.DELETED)
    with acting_for(None):
        return set(await session.scalars(query))


def without(found: Sequence[Example], deleted: Collection[str]) -> list[Example]:
    return [each for each in found if not deleted or rows.text_hash(each.text) not in deleted]


def drop_deleted(
    current: bytes, change: ExamplesChange | None, deleted: Collection[str]
) -> tuple[bytes, ExamplesChange | None]:
    """Removes deleted cases from the examples that a new version would keep, and from those that its author sent."""
    kept, sent = parse_examples(current), change.examples() if change else []
    kept_now, sent_now = without(kept, deleted), without(sent, deleted)
    if not (gone := len(kept) + len(sent) - len(kept_now) - len(sent_now)):
        return current, change
    remarks = [*(change.remarks if change else ()), f"examples that are left out, as deleted cases: {gone:,}"]
    return dump_examples(kept_now), ExamplesChange.of(sent_now, add=not change or change.add, remarks=remarks)


async def checker_of(session: AsyncSession, version: Version) -> ExampleChecker:
    schema = (await references.sources(session, [version.id]))[version.id]
    return await asyncio.to_thread(lambda: ExampleChecker(*schema.load()))


async def _in_state(session: AsyncSession, schema_id: int, state: str) -> Sequence[ReviewCase]:
    query = select(ReviewCase).where(ReviewCase.schema_id == schema_id, ReviewCase.state == state)
    return (await session.scalars(query.order_by(ReviewCase.id))).all()


async def _fitted(
    session: AsyncSession, version: Version, cases: Sequence[ReviewCase]
) -> tuple[dict[int, Example], list[str]]:
    """Returns each case that fits `version`, without the fields that it lacks, and the faults of the others."""
    checker, fitted, faults = await checker_of(session, version), {}, []

    def fit() -> None:
        for row in cases:
            example = rows.example_of(row)
            example = replace(example, document=checker.without_unknown_fields(example.document)[0])
            if found := checker.check(example)[0]:
                faults.append(f"case {row.id} is left out, because it does not fit {version.version}: {found[0]}")
            else:
                fitted[row.id] = example

    await asyncio.to_thread(fit)
    return fitted, faults
