"""Lists the reported cases, least certain first, and records what a reviewer decides. Each read is audited."""

import asyncio
from dataclasses import replace
from typing import Any, get_args

from sqlalchemy import ColumnElement, func, select, tuple_
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.jsontools import jsontext
from maskwire.labels.example_checks import first_few
from maskwire.resources.common import Page
from maskwire.resources.uplink import CaseState, CaseVerdict, ReviewCaseInfo
from registry.auth import audit
from registry.db.tables.evaluation import LabelUse
from registry.db.tables.schemas import Schema
from registry.db.tables.uplink import ReviewCase
from registry.errors import ConflictError, InvalidRequestError, NotFoundError
from registry.evaluation import labelled_texts, score_jobs
from registry.review import rows, teaching
from registry.schemas import versions

_STATES = {"accept": "accepted", "confirm": "confirmed", "reject": "rejected", "reopen": "waiting"}
_ORDER = ReviewCase.confidence, ReviewCase.id
_COPIED = ("schema_id", "source", "text_hash", "wording_hash", "kind", "confidence", "report", "document", "version")


async def list_all(
    session: AsyncSession, actor: str, name: str, state: CaseState, after: int, limit: int
) -> Page[ReviewCaseInfo]:
    """Returns a page of the cases in one state. `after` is the last id of the page before."""
    schema = await versions.find_schema(session, name, deleted=True)
    found = await following(session, schema, state, await session.get(ReviewCase, after) if after else None, limit + 1)
    record_read(session, actor, name, found[:limit])
    return Page(list(map(rows.describe, found[:limit])), found[limit - 1].id if len(found) > limit else None)


async def following(
    session: AsyncSession, schema: Schema, state: str, last: ReviewCase | None, limit: int
) -> list[ReviewCase]:
    """Returns the cases in a state that come after `last`, or else the first ones."""
    later: list[ColumnElement[bool]] = [tuple_(*_ORDER) > (last.confidence, last.id)] if last else []
    query = select(ReviewCase).where(ReviewCase.schema_id == schema.id, ReviewCase.state == state, *later)
    return list(await session.scalars(query.order_by(*_ORDER).limit(limit)))


def record_read(session: AsyncSession, actor: str, name: str, cases: list[ReviewCase]) -> None:
    if cases:
        audit.record(session, actor, "review.read", name, first=cases[0].id, count=len(cases))


async def counts(session: AsyncSession, schema: Schema) -> dict[CaseState, int]:
    query = select(ReviewCase.state, func.count()).where(ReviewCase.schema_id == schema.id).group_by(ReviewCase.state)
    found = dict((await session.execute(query)).all())
    return {state: found.get(state, 0) for state in get_args(CaseState)}


async def find(session: AsyncSession, schema: Schema, case_id: int) -> ReviewCase:
    row = await session.get(ReviewCase, case_id)
    if row is None or row.schema_id != schema.id or row.state == rows.DELETED:
        raise NotFoundError(f"{schema.name} has no reported case {case_id}")
    return row


async def decide(
    session: AsyncSession, actor: str, name: str, case_id: int, verdict: CaseVerdict, document: Any = None
) -> ReviewCase:
    """Records a verdict, and returns the case. A published case stays as it is, and mending it makes a new case."""
    schema = await versions.find_schema(session, name)
    await score_jobs.lock(session, schema.id)
    row = await find(session, schema, case_id)
    if verdict != "accept" and document is not None:
        raise InvalidRequestError(f"a document goes with the verdict accept, not {verdict}")
    if verdict != "accept" and row.state == "published":
        raise ConflictError(f"case {case_id} is already an example: mend it, or delete it to take it out")
    label = await _checked_label(session, schema, row, document) if verdict == "accept" else row.label
    if row.state == "published":
        if label == row.label:
            return row
        row = ReviewCase(device=row.device, team=row.team, **{column: getattr(row, column) for column in _COPIED})
        session.add(row)
    row.state, row.label, row.decided_by = _STATES[verdict], label, None if verdict == "reopen" else actor
    await session.flush()
    mended = {"mended": True} if verdict == "accept" and rows.is_mended(row) else {}
    audit.record(session, actor, f"review.{verdict}", name, case=row.id, **mended)
    return row


async def _checked_label(session: AsyncSession, schema: Schema, row: ReviewCase, document: Any) -> bytes:
    """An accepted case must fit the latest version, because it becomes an example of the one after."""
    latest = await versions.find(session, schema.name, versions.LATEST)
    checker, example = await teaching.checker_of(session, latest), rows.example_of(row)
    if document is None:
        document = checker.without_unknown_fields(example.document)[0]
    if faults := (await asyncio.to_thread(checker.check, replace(example, document=document)))[0]:
        listed = "; ".join(first_few(faults, "faults"))
        raise InvalidRequestError(f"case {row.id} does not fit {latest.version}, so mend it first: {listed}")
    if await labelled_texts.matching(
        session, schema.id, [LabelUse.CASE], lambda text: rows.text_hash(text) == row.text_hash
    ):
        raise ConflictError(f"the text of case {row.id} is a labelled case, and an example must not be one: reject it")
    return jsontext.dumps(document).encode()
