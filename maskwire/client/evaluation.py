"""The client's calls for labelled cases, and for the scores of versions on them."""

from collections.abc import Iterator, Sequence

from maskwire.client.connection import RegistryConnection, schema_path, with_query
from maskwire.client.schemas import example_bodies
from maskwire.labels.examples import Example
from maskwire.protocol.definitions import check_version
from maskwire.resources import evaluation as bodies
from maskwire.resources.common import Page


class EvaluationCalls(RegistryConnection):
    """Calls for cases and scores. Cases hold users' text, so even reading them needs an author's token."""

    def add_cases(
        self, name: str, cases: Sequence[Example], *, version: str = "latest", replace: bool = False
    ) -> bodies.CasesChange:
        """Add labelled cases, which must fit `version`. With `replace`, all the others are removed."""
        body = bodies.CasesRequest(example_bodies(cases) or [], version, replace)
        return self._post(f"{schema_path(name)}/cases", bodies.CasesChange, body, bodies.MAX_CASES_REQUEST_BYTES)

    def cases(self, name: str) -> Iterator[bodies.CaseInfo]:
        """List a schema's labelled cases, oldest first."""
        return self._pages(f"{schema_path(name)}/cases", Page[bodies.CaseInfo])

    def remove_cases(self, name: str, case_id: int | None) -> bodies.CasesChange:
        """Remove one case, or all of them if `case_id` is None."""
        path = f"{schema_path(name)}/cases" + ("" if case_id is None else f"/{case_id}")
        return self._call("DELETE", path, bodies.CasesChange)

    def scores(
        self, name: str, version: str = "latest", *, against: str | None = None, start: bool = False
    ) -> bodies.Evaluation:
        """Read a version's scores. With `start`, first queue those that are missing or have failed."""
        path = f"{schema_path(name)}/versions/{version if version == 'latest' else check_version(version)}/scores"
        return self._call("POST" if start else "GET", with_query(path, against=against), bodies.Evaluation)

    def check_scores(self, name: str, job_id: int) -> bodies.Evaluation:
        """Read the scores of the file that a finished `check` admitted."""
        return self._get(f"{schema_path(name)}/checks/{job_id}/scores", bodies.Evaluation)
