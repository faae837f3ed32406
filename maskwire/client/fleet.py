"""The calls on vocabularies and rollouts."""

from collections.abc import Iterator, Sequence

from maskwire.client.core import Connection, schema_path
from maskwire.resources.core import JobInfo, Page
from maskwire.resources.fleet import (
    MAX_VOCABULARY_BYTES,
    RollbackRequest,
    RolloutInfo,
    RolloutRequest,
    VocabularyInfo,
    VocabularyRequest,
)


class FleetCalls(Connection):
    def add_vocabulary(self, name: str, pieces: Sequence[bytes], eos_ids: Sequence[int]) -> JobInfo:
        body = VocabularyRequest(name, list(pieces), list(eos_ids))
        return self._call("POST", "/v1/vocabularies", JobInfo, body, limit=MAX_VOCABULARY_BYTES)

    def vocabularies(self) -> Iterator[VocabularyInfo]:
        return self._pages("/v1/vocabularies", Page[VocabularyInfo])

    def roll_out_to_all(self, name: str, version: str) -> RolloutInfo:
        return self._call("POST", f"{schema_path(name)}/rollouts", RolloutInfo, RolloutRequest(version, all=True))

    def rollout(self, name: str) -> RolloutInfo:
        return self._call("GET", f"{schema_path(name)}/rollouts/latest", RolloutInfo)

    def roll_back(self, name: str, to: str | None = None) -> RolloutInfo:
        return self._call("POST", f"{schema_path(name)}/rollbacks", RolloutInfo, RollbackRequest(to))
