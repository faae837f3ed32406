"""API bodies that all domains share: pages, errors and jobs."""

from typing import Generic, TypeVar

from msgspec import Struct

from maskwire.resources.checks import CheckReport, DiffReport

MAX_PAGE_ITEMS = 500

_Item = TypeVar("_Item")


class Page(Struct, Generic[_Item]):
    """One page of a list. Pass `next` as `after` to get the next page."""

    items: list[_Item]
    next: int | None


class ErrorBody(Struct):
    """An RFC 9457 problem. `pointer` is the place in the schema, where there is one."""

    title: str
    status: int
    detail: str
    type: str = "about:blank"
    pointer: str | None = None


class JobResult(Struct):
    """A job's result, with the fields for its kind. `created` is false if the version or vocabulary already existed.

    For a check, `sha256` is the hash that the file's scores are stored under.
    """

    created: bool = False
    version: str | None = None
    vocabulary: str | None = None
    check: CheckReport | None = None
    diff: DiffReport | None = None
    sha256: str | None = None


class JobError(Struct):
    """Why a job failed. If it was a publish that the registry refused, `check` has the report."""

    detail: str
    pointer: str | None = None
    check: CheckReport | None = None


class JobInfo(Struct):
    """A job. `state` is queued, running, succeeded or failed. The counts are of the builds that it started."""

    id: int
    kind: str
    state: str
    result: JobResult | None
    error: JobError | None
    builds: int
    builds_unfinished: int
    builds_failed: int
    build_errors: list[JobError]
