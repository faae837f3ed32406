"""The client's calls for the cases that devices report."""

from collections.abc import Iterator
from typing import Any

import msgspec

from maskwire.client.connection import RegistryConnection, schema_path, with_query
from maskwire.jsontools import jsontext
from maskwire.resources import uplink as bodies
from maskwire.resources.common import JobInfo, Page


class ReviewCalls(RegistryConnection):
    """Calls for reported cases. They hold users' text, so even reading them needs an author's token."""

    def review_summary(self, name: str) -> bodies.ReviewSummary:
        """Count a schema's reported cases by state."""
        return self._get(f"{schema_path(name)}/review", bodies.ReviewSummary)

    def reported_cases(self, name: str, state: bodies.CaseState = "waiting") -> Iterator[bodies.ReviewCaseInfo]:
        """List the cases in one state, least certain first."""
        return self._pages(f"{schema_path(name)}/review/cases", Page[bodies.ReviewCaseInfo], state=state)

    def judge_case(
        self, name: str, case_id: int, verdict: bodies.CaseVerdict, document: Any = None
    ) -> bodies.ReviewCaseInfo:
        """Record a verdict. To mend a case, accept it with the right `document`."""
        body = bodies.ReviewRequest(verdict, msgspec.Raw(jsontext.dumps(document).encode()))
        return self._post(f"{schema_path(name)}/review/cases/{case_id}", bodies.ReviewCaseInfo, body)

    def delete_reported_cases(
        self, name: str, case_id: int | None = None, *, device: str | None = None
    ) -> bodies.DeletedCases:
        """Delete one case, or else all those of a device, and keep them out of later versions and training."""
        path = f"{schema_path(name)}/review/cases"
        path = with_query(path, device=device) if case_id is None else f"{path}/{case_id}"
        return self._call("DELETE", path, bodies.DeletedCases)

    def publish_reviewed(self, name: str) -> JobInfo:
        """Start a publish of the latest version with the accepted cases as examples, and without the deleted ones."""
        return self._post(f"{schema_path(name)}/review/publications", JobInfo)
