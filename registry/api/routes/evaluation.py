"""Routes for labelled cases, and for the scores of versions on them."""

from typing import Annotated

from litestar.params import FromPath, JSONBody, PathParameter
from msgspec.structs import asdict

from maskwire.labels.examples import example_from_json
from maskwire.resources import evaluation as bodies
from maskwire.resources.common import Page
from registry import jobs
from registry.api.routing import Actor, After, Db, Filter, Limit, Session, for_authors, for_readers
from registry.db.tables.evaluation import LabelUse
from registry.errors import NotFoundError
from registry.evaluation import labelled_texts, reports, score_jobs
from registry.schemas import versions

RowId = Annotated[int, PathParameter(ge=0, le=2**53)]
_CASES = "/schemas/{name:str}/cases"
_SCORES = "/schemas/{name:str}/versions/{version:str}/scores"


@for_authors.get(_CASES, errors=[404])
async def list_cases(
    session: Session, name: FromPath[str], after: After = 0, limit: Limit = 100
) -> Page[bodies.CaseInfo]:
    """List a schema's labelled cases, oldest first."""
    return await labelled_texts.list_all(session, name, LabelUse.CASE, after, limit)


@for_authors.post(_CASES, status_code=200, errors=[404, 409, 413], request_max_body_size=bodies.MAX_CASES_REQUEST_BYTES)
async def add_cases(
    db: Db, actor: Actor, name: FromPath[str], data: JSONBody[bodies.CasesRequest]
) -> bodies.CasesChange:
    """Add labelled cases, all or none. A case whose text is already there gets the new label."""
    cases = [
        example_from_json(asdict(each), each.read_from or f"case {number}") for number, each in enumerate(data.cases, 1)
    ]
    return await labelled_texts.add(db, actor, name, data.version, LabelUse.CASE, cases, replace=data.replace)


@for_authors.delete(_CASES, status_code=200, errors=[404])
async def remove_cases(db: Db, actor: Actor, name: FromPath[str]) -> bodies.CasesChange:
    """Remove all of a schema's labelled cases."""
    async with db.write() as session:
        return await labelled_texts.remove(session, actor, name, LabelUse.CASE, None)


@for_authors.delete(f"{_CASES}/{{case_id:int}}", status_code=200, errors=[404])
async def remove_case(db: Db, actor: Actor, name: FromPath[str], case_id: RowId) -> bodies.CasesChange:
    """Remove one labelled case."""
    async with db.write() as session:
        return await labelled_texts.remove(session, actor, name, LabelUse.CASE, case_id)


@for_readers.get(_SCORES, errors=[404])
async def read_scores(
    session: Session, name: FromPath[str], version: FromPath[str], against: Filter = ""
) -> bodies.Evaluation:
    """Read a version's scores. They stand beside `against`, or else the version before and those that devices run."""
    baseline = [(await versions.find(session, name, against)).version] if against else None
    return await reports.evaluate(session, name, version, baseline)


@for_readers.post(_SCORES, status_code=202, errors=[404])
async def start_scores(db: Db, name: FromPath[str], version: FromPath[str], against: Filter = "") -> bodies.Evaluation:
    """Queue the scores of a version that are missing or have failed. Poll until `pending` is false."""
    async with db.write() as session:
        found = await score_jobs.request(session, name, [version, against] if against else [version])
    async with db.read() as session:
        return await reports.evaluate(session, name, found[0], found[1:] or None)


@for_readers.get("/schemas/{name:str}/checks/{job_id:int}/scores", errors=[404])
async def read_check_scores(session: Session, name: FromPath[str], job_id: RowId) -> bodies.Evaluation:
    """Read the scores of the file that a check admitted. Poll until `pending` is false."""
    if (found := await reports.evaluate_job(session, name, await jobs.describe(session, job_id))) is None:
        raise NotFoundError(f"job {job_id} has not admitted a schema, so it has no score")
    return found
