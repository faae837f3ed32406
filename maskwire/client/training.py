"""The client's calls for the jobs that train adapters."""

from collections.abc import Iterator, Sequence

from maskwire.client.connection import RegistryConnection, schema_path
from maskwire.resources.common import Page
from maskwire.resources.training import MAX_TRAINING_REQUEST_BYTES, TrainingInfo, TrainingRequest, UnlabelledText


class TrainingCalls(RegistryConnection):
    """Calls for training jobs. They all need an author's token."""

    def train(
        self,
        name: str,
        version: str = "latest",
        *,
        base: str | None = None,
        write_examples: int = 0,
        label: Sequence[str | UnlabelledText] = (),
    ) -> TrainingInfo:
        """Start to train an adapter, which is then published as a new version. Poll `training` until it `has_ended`.

        The cloud model first writes `write_examples` more examples, and labels the texts in `label`.
        """
        texts = [UnlabelledText(each) if isinstance(each, str) else each for each in label]
        body = TrainingRequest(version, base, write_examples, texts)
        return self._post(f"{schema_path(name)}/trainings", TrainingInfo, body, limit=MAX_TRAINING_REQUEST_BYTES)

    def trainings(self, name: str) -> Iterator[TrainingInfo]:
        """List a schema's training jobs, newest first."""
        return self._pages(f"{schema_path(name)}/trainings", Page[TrainingInfo])

    def training(self, name: str, job_id: int) -> TrainingInfo:
        """Read a training job."""
        return self._get(f"{schema_path(name)}/trainings/{job_id}", TrainingInfo)

    def cancel_training(self, name: str, job_id: int) -> TrainingInfo:
        """Cancel a training job."""
        return self._call("POST", f"{schema_path(name)}/trainings/{job_id}/cancellation", TrainingInfo)
