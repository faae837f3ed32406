"""Stores a schema's labelled cases, and the draft examples that wait for its next version."""

import asyncio
import dataclasses
from collections.abc import Callable, Collection, Sequence

import msgspec
from sqlalchemy import delete, func, insert, select, update
from sqlalchemy.ext.asyncio import AsyncSession

from maskwire.jsontools import jsontext
from maskwire.labels.example_checks import check_examples
from maskwire.labels.examples import Example, ExamplesError, example_from_json, parse_examples, text_key
from maskwire.protocol.definitions import sha256_hex
from maskwire.resources.common import Page
from maskwire.resources.evaluation import MAX_CASES, MAX_CASES_BYTES, CaseInfo, CasesChange
from registry.auth import audit
from registry.db.database import Database, fetch_page
from registry.db.tables.evaluation import LabelledText, LabelUse
from registry.db.tables.schemas import Schema, Version
from registry.errors import ConflictError, InvalidRequestError, NotFoundError
from registry.evaluation import score_jobs
from registry.schemas import examples, references, versions

_NOUNS = {LabelUse.CASE: "labelled cases", LabelUse.DRAFT: "draft examples"}


async def add(
    database: Database,
    actor: str,
    name: str,
    version: str,
    use: LabelUse,
    labelled: Sequence[Example],
    *,
    replace: bool = False,
) -> CasesChange:
    """Adds texts that fit `version`, all or none. A text that is already there gets the new document."""
    if not labelled:
        raise InvalidRequestError(f"there are no {_NOUNS[use]} to add")
    _check_limits(use, len(labelled), 0)
    if use is LabelUse.CASE and (marked := next((each for each in labelled if each.model_labelled), None)):
        raise InvalidRequestError(
            f"nothing was saved, because {marked.place or 'a case'} is model-labelled, and no score counts such labels"
        )
    async with database.read() as session:
        target = await versions.find(session, name, version)
        text = (await references.sources(session, [target.id]))[target.id]
    try:
        await asyncio.to_thread(lambda: check_examples(labelled, *text.load()))
    except ExamplesError as error:
        faults = str(error).partition(": ")[2]
        raise InvalidRequestError(
            f"nothing was saved, because a label does not fit {target.version}: {faults}"
        ) from None
    lines = await asyncio.to_thread(lambda: {_key(each): _line(each) for each in labelled})

    async with database.write() as session:
        await score_jobs.lock(session, target.schema_id)
        own = LabelledText.schema_id == target.schema_id, LabelledText.use == use
        stored = await session.execute(select(LabelledText.key, LabelledText.id, LabelledText.sha256).where(*own))
        old = {row.key: row for row in stored}
        common = {"schema_id": target.schema_id, "use": use, "version_id": target.id, "added_by": actor}
        rows = [{"key": key, "line": line, "sha256": sha256_hex(line), **common} for key, line in lines.items()]
        added = [row for row in rows if row["key"] not in old]
        changed = [
            {**row, "id": was.id} for row in rows if (was := old.get(row["key"])) and was.sha256 != row["sha256"]
        ]
        removed = [row.id for key, row in old.items() if replace and key not in lines]
        await session.execute(delete(LabelledText).where(LabelledText.id.in_(removed)))
        if added:
            await session.execute(insert(LabelledText), added)
        if changed:
            await session.execute(update(LabelledText), changed)
        total, size = (
            await session.execute(select(func.count(), func.sum(func.length(LabelledText.line))).where(*own))
        ).one()
        _check_limits(use, total, size)
        change = CasesChange(len(added), len(changed), len(removed), total)
        if added or changed or removed:
            audit.record(session, actor, f"{use}s.add", name, **msgspec.structs.asdict(change))
        if use is LabelUse.CASE:
            await score_jobs.queue_current(session, await session.get_one(Schema, target.schema_id))
        return change


async def remove(session: AsyncSession, actor: str, name: str, use: LabelUse, only: int | None) -> CasesChange:
    """Removes the text whose id is `only`, or all of them, with everything that was extracted from them."""
    schema = await versions.find_schema(session, name, deleted=True)
    await score_jobs.lock(session, schema.id)
    chosen = delete(LabelledText).where(LabelledText.schema_id == schema.id, LabelledText.use == use)
    chosen = chosen if only is None else chosen.where(LabelledText.id == only)
    if removed := len((await session.execute(chosen.returning(LabelledText.id))).all()):
        audit.record(session, actor, f"{use}s.remove", name, removed=removed)
    elif only is not None:
        raise NotFoundError(f"none of the {_NOUNS[use]} of {name} has the id {only}")
    return CasesChange(0, 0, removed, await count(session, schema.id, use))


async def count(session: AsyncSession, schema_id: int, use: LabelUse) -> int:
    query = select(func.count()).where(LabelledText.schema_id == schema_id, LabelledText.use == use)
    return (await session.scalars(query)).one()


async def list_all(session: AsyncSession, name: str, use: LabelUse, after: int, limit: int) -> Page[CaseInfo]:
    """Returns a page of texts, oldest first."""
    schema = await versions.find_schema(session, name, deleted=True)
    query = select(LabelledText).where(LabelledText.schema_id == schema.id, LabelledText.use == use)
    rows, cursor = await fetch_page(session, query, LabelledText.id, after, limit)
    return Page([_describe(row) for row in rows], cursor)


async def matching(
    session: AsyncSession, schema_id: int, uses: Collection[LabelUse], is_wanted: Callable[[str], bool]
) -> list[int]:
    """Returns the ids of the texts for which `is_wanted` is true."""
    query = select(LabelledText.id, LabelledText.line).where(LabelledText.schema_id == schema_id)
    rows = (await session.execute(query.where(LabelledText.use.in_(uses)))).all()
    return await asyncio.to_thread(lambda: [row.id for row in rows if is_wanted(read_line(row.line).text)])


async def read_drafts(session: AsyncSession, schema_id: int) -> list[Example]:
    query = select(LabelledText).where(LabelledText.schema_id == schema_id, LabelledText.use == LabelUse.DRAFT)
    drafts = [read_line(row.line) for row in await session.scalars(query.order_by(LabelledText.id))]
    return [dataclasses.replace(each, place=f"the draft {each.text[:40]!r}") for each in drafts]


async def drop_published_drafts(session: AsyncSession, version: Version) -> None:
    """Removes the drafts that are now examples of `version`. One that was changed meanwhile stays."""
    own = LabelledText.schema_id == version.schema_id, LabelledText.use == LabelUse.DRAFT
    if drafts := dict((await session.execute(select(LabelledText.sha256, LabelledText.id).where(*own))).all()):
        published = await asyncio.to_thread(_hashes, await examples.read_bytes(session, version.id))
        await session.execute(
            delete(LabelledText).where(LabelledText.id.in_(map(drafts.get, drafts.keys() & published)))
        )


def read_line(line: bytes) -> Example:
    return example_from_json(jsontext.loads(line), "")


def _describe(row: LabelledText) -> CaseInfo:
    case = read_line(row.line)
    document = msgspec.Raw(jsontext.dumps(case.document).encode())
    return CaseInfo(row.id, case.text, document, case.reference_time, row.added_by, row.added_at)


def _hashes(data: bytes) -> Collection[str]:
    return {sha256_hex(_line(each)) for each in parse_examples(data)}


def _key(case: Example) -> str:
    return sha256_hex(jsontext.dumps([text_key(case.text), str(case.reference_time)]).encode())


def _line(case: Example) -> bytes:
    return jsontext.dumps(case.to_json()).encode()


def _check_limits(use: LabelUse, total: int, size: int) -> None:
    if total > MAX_CASES:
        raise ConflictError(f"the schema would have {total:,} {_NOUNS[use]}; the limit is {MAX_CASES:,}")
    if size > MAX_CASES_BYTES:
        raise ConflictError(f"the {_NOUNS[use]} would take {size:,} bytes; the limit is {MAX_CASES_BYTES >> 20} MiB")
