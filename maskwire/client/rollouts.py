"""The client's calls for rollouts, pins, quality and drift."""

from collections.abc import Iterator

from maskwire.client.connection import RegistryConnection, schema_path
from maskwire.resources import rollouts as bodies
from maskwire.resources.common import Page
from maskwire.resources.quality import DEFAULT_DAYS, QualityReport


class RolloutCalls(RegistryConnection):
    """Calls that start, watch and steer rollouts. Changes need an operator's token."""

    def roll_out(self, name: str, request: bodies.RolloutRequest) -> bodies.RolloutInfo:
        """Start a rollout of one version of the schema `name`."""
        return self._post(f"{schema_path(name)}/rollouts", bodies.RolloutInfo, request)

    def roll_out_to_all(self, name: str, version: str) -> bodies.RolloutInfo:
        """Send a version to every device at once, with no stages or gates."""
        return self.roll_out(name, bodies.RolloutRequest(version, all=True))

    def preview_rollout(self, name: str, request: bodies.RolloutRequest) -> bodies.Preview:
        """Show which devices each stage would reach, and start nothing."""
        return self._post(f"{schema_path(name)}/rollouts/preview", bodies.Preview, request)

    def rollout(self, name: str, major: int | None = None) -> bodies.RolloutInfo:
        """Read the newest rollout of a schema, or of one of its major versions."""
        return self._get(f"{schema_path(name)}/rollouts/latest", bodies.RolloutInfo, major=major)

    def rollout_by_id(self, rollout: int) -> bodies.RolloutInfo:
        """Read a rollout, with its stages, gates and decisions."""
        return self._get(f"/v1/rollouts/{rollout}", bodies.RolloutInfo)

    def rollouts(self, name: str | None = None, state: str | None = None) -> Iterator[bodies.RolloutSummary]:
        """List the rollouts, newest first."""
        return self._pages("/v1/rollouts", Page[bodies.RolloutSummary], name=name, status=state)

    def rollout_series(self, rollout: int) -> list[bodies.SampleInfo]:
        """Read a rollout's progress and its gates' figures over time."""
        return self._get(f"/v1/rollouts/{rollout}/series", list[bodies.SampleInfo])

    def steer(
        self, rollout: int, action: bodies.Action, reason: str = "", stage: int | None = None
    ) -> bodies.RolloutInfo:
        """Pause, resume, promote, finish or abort a rollout. With `stage`, it must still be in that stage."""
        return self._post(
            f"/v1/rollouts/{rollout}/actions", bodies.RolloutInfo, bodies.ActionRequest(action, reason, stage)
        )

    def rollout_devices(self, rollout: int, state: str | None = None) -> Iterator[bodies.RecordInfo]:
        """List the devices that a rollout was sent to, with what each ran before and what it answered."""
        return self._pages(f"/v1/rollouts/{rollout}/devices", Page[bodies.RecordInfo], status=state)

    def roll_back(
        self,
        name: str,
        to: str | None = None,
        major: int | None = None,
        *,
        labels: dict[str, list[str]] | None = None,
        withdraw: bool = False,
        reason: str = "",
    ) -> bodies.RolloutInfo:
        """Undo the newest rollout, or return to the version `to`. With `labels`, only those devices return."""
        request = bodies.RollbackRequest(to, major, labels or {}, withdraw=withdraw, reason=reason)
        return self._post(f"{schema_path(name)}/rollbacks", bodies.RolloutInfo, request)

    def preview_rollback(self, name: str, request: bodies.RollbackRequest) -> bodies.RollbackPreview:
        """Show which versions a rollback would send devices to, and change nothing."""
        return self._post(f"{schema_path(name)}/rollbacks/preview", bodies.RollbackPreview, request)

    def pin(self, name: str, request: bodies.PinRequest) -> bodies.PinInfo:
        """Hold one device, or the devices with certain labels, on a version."""
        return self._post(f"{schema_path(name)}/pins", bodies.PinInfo, request)

    def unpin(self, name: str, pin: int) -> bodies.PinInfo:
        """Remove the pin with this id."""
        return self._call("DELETE", f"{schema_path(name)}/pins/{pin}", bodies.PinInfo)

    def quality(self, name: str, version: str | None = None, days: int = DEFAULT_DAYS) -> QualityReport:
        """Read what devices counted in the last `days` days, by version, model and day."""
        return self._get(f"{schema_path(name)}/quality", QualityReport, version=version, days=days)

    def drift(self, name: str, version: str | None = None) -> bodies.DriftReport:
        """Read drift advice for a version. The default is the version that most devices run."""
        return self._get(f"{schema_path(name)}/drift", bodies.DriftReport, version=version)

    def pins(self, name: str) -> list[bodies.PinInfo]:
        """List a schema's pins."""
        return self._get(f"{schema_path(name)}/pins", list[bodies.PinInfo])
