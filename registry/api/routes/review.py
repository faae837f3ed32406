"""Routes for the cases that devices report: reading, judging, publishing and deleting them."""

from typing import Annotated

from litestar.params import FromPath, JSONBody, PathParameter, QueryParameter

from maskwire.resources import uplink as bodies
from maskwire.resources.common import JobInfo, Page
from registry.api.routing import Actor, After, Db, Limit, Session, for_authors
from registry.jobs import republishing
from registry.review import deletion, rows, verdicts
from registry.schemas import versions

CaseId = Annotated[int, PathParameter(ge=0, le=2**53)]
InState = Annotated[bodies.CaseState, QueryParameter(name="state", description="Only the cases in this state.")]
FromDevice = Annotated[str, QueryParameter(description="The id of the device whose cases are deleted.")]
_REVIEW = "/schemas/{name:str}/review"
_CASE = f"{_REVIEW}/cases/{{case_id:int}}"


@for_authors.get(_REVIEW, errors=[404])
async def read_review(session: Session, name: FromPath[str]) -> bodies.ReviewSummary:
    """Count a schema's reported cases by state."""
    schema = await versions.find_schema(session, name)
    latest = await versions.find(session, schema.name, versions.LATEST)
    return bodies.ReviewSummary(await verdicts.counts(session, schema), await deletion.count_in(session, latest))


@for_authors.get(f"{_REVIEW}/cases", errors=[404])
async def list_reported_cases(
    db: Db, actor: Actor, name: FromPath[str], in_state: InState = "waiting", after: After = 0, limit: Limit = 100
) -> Page[bodies.ReviewCaseInfo]:
    """List the cases that devices reported, least certain first. Each read is recorded in the audit log."""
    async with db.write() as session:
        return await verdicts.list_all(session, actor, name, in_state, after, limit)


@for_authors.post(_CASE, status_code=200, errors=[404, 409])
async def judge_case(
    db: Db, actor: Actor, name: FromPath[str], case_id: CaseId, data: JSONBody[bodies.ReviewRequest]
) -> bodies.ReviewCaseInfo:
    """Accept, mend, confirm, reject or reopen a case. To mend it, accept it with a document."""
    async with db.write() as session:
        return rows.describe(await verdicts.decide(session, actor, name, case_id, data.verdict, data.document))


@for_authors.delete(_CASE, status_code=200, errors=[404])
async def delete_reported_case(db: Db, actor: Actor, name: FromPath[str], case_id: CaseId) -> bodies.DeletedCases:
    """Delete a case and its copies. No later version or training has it, even if a device sends it again."""
    async with db.write() as session:
        return await deletion.delete_cases(session, actor, name, case_id)


@for_authors.delete(f"{_REVIEW}/cases", status_code=200, errors=[404])
async def delete_cases_of_device(db: Db, actor: Actor, name: FromPath[str], device: FromDevice) -> bodies.DeletedCases:
    """Delete all the cases that one device reported."""
    async with db.write() as session:
        return await deletion.delete_cases(session, actor, name, device)


@for_authors.post(f"{_REVIEW}/publications", status_code=202, errors=[404, 409])
async def publish_reviewed_cases(db: Db, actor: Actor, name: FromPath[str]) -> JobInfo:
    """Publish the latest version again, with the accepted cases as examples. Examples reach every device."""
    async with db.write() as session:
        return await republishing.publish_reviewed(session, actor, name)
