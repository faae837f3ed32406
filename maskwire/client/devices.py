"""The client's calls for devices, enrolment tokens, and the results that devices uploaded."""

from collections.abc import Iterator, Mapping
from urllib.parse import quote

from maskwire.client.connection import RegistryConnection, RegistryError, with_query
from maskwire.protocol.definitions import check_device
from maskwire.protocol.messages import Blob
from maskwire.protocol.offline_bundle import MAX_BUNDLE_FILE_BYTES, BundledReport, BundledState
from maskwire.protocol.signing import Envelope
from maskwire.resources import devices as bodies
from maskwire.resources.common import Page
from maskwire.resources.uplink import DeletedResults, ResultInfo


class DeviceCalls(RegistryConnection):
    """An operator's calls. Give a device by its name, or by the first 8 or more digits of its id."""

    def devices(self, label: str | None = None) -> Iterator[bodies.DeviceInfo]:
        """List the devices, or only those that have each KEY=VALUE in `label`."""
        return self._pages("/v1/devices", Page[bodies.DeviceInfo], label=label)

    def device(self, device: str) -> bodies.DeviceInfo:
        """Read a device and what it last reported."""
        return self._get(_device_path(device), bodies.DeviceInfo)

    def label_device(self, device: str, labels: Mapping[str, str | None]) -> bodies.DeviceInfo:
        """Set a device's labels. A value of None removes that label."""
        return self._call("PATCH", _device_path(device), bodies.DeviceInfo, bodies.LabelChanges(dict(labels)))

    def move_device(self, device: str, team: str | None) -> bodies.DeviceInfo:
        """Move a device to a team, or out of every team. It needs an admin's token that has no team."""
        return self._call("PUT", f"{_device_path(device)}/team", bodies.DeviceInfo, bodies.DeviceMove(team))

    def revoke_device(self, device: str) -> bodies.DeviceInfo:
        """Revoke a device. This cannot be undone."""
        return self._post(f"{_device_path(device)}/revocation", bodies.DeviceInfo)

    def revocation_list(self) -> str:
        """Return the certificate revocation list for the broker, in PEM form."""
        return self._get("/v1/revocations", bodies.Revocations).crl

    def create_enrolment_token(
        self,
        name: str,
        uses: int = 1,
        expires_in: int = bodies.DEFAULT_TOKEN_SECONDS,
        labels: Mapping[str, str] | None = None,
        *,
        team: str | None = None,
    ) -> bodies.NewEnrolmentToken:
        """Create a token that enrols up to `uses` devices into `team` within `expires_in` seconds, with `labels`."""
        request = bodies.EnrolmentTokenRequest(name, uses, expires_in, dict(labels or {}), team)
        return self._post("/v1/enrolment-tokens", bodies.NewEnrolmentToken, request)

    def enrolment_tokens(self) -> Iterator[bodies.EnrolmentTokenInfo]:
        """List the enrolment tokens, without their secrets."""
        return self._pages("/v1/enrolment-tokens", Page[bodies.EnrolmentTokenInfo])

    def revoke_enrolment_token(self, name: str, *, devices: bool = False) -> bodies.EnrolmentTokenInfo:
        """Revoke an enrolment token. With `devices`, also revoke the devices that it enrolled."""
        return self._post(
            "/v1/enrolment-tokens/revocations", bodies.EnrolmentTokenInfo, bodies.TokenRevocation(name, devices)
        )

    def enrol(self, request: Envelope) -> bodies.Enrolment:
        """Send a device's signed request to enrol. The client's token must be an enrolment token."""
        return self._post("/v1/enrolments", bodies.Enrolment, request)

    def starter(self, request: bodies.StarterRequest) -> Envelope:
        """Return the signed state that a factory image starts with."""
        return self._post("/v1/starters", Envelope, request)

    def deliver(self, parcel: BundledReport) -> BundledState:
        """Deliver an offline device's report, and return its desired state."""
        return self._post("/v1/parcels", BundledState, parcel, limit=MAX_BUNDLE_FILE_BYTES)

    def blob(self, blob: Blob) -> bytes:
        """Download a blob. The caller checks its hash."""
        response = self._send("GET", f"/v1/blobs/{quote(blob.sha256, safe='')}")
        if not response.is_success:
            status = response.status_code
            raise RegistryError(f"the registry answered with HTTP status {status} for blob {blob.sha256[:12]}", status)
        return response.content

    def results(self, name: str | None = None, *, device: str | None = None) -> Iterator[ResultInfo]:
        """List the uploaded results, oldest first. It needs an operator's token."""
        return self._pages("/v1/results", Page[ResultInfo], name=name, device=device)

    def delete_results(self, through: int, name: str | None = None, *, device: str | None = None) -> int:
        """Delete the results whose ids are at most `through`, and return how many there were. Only an admin may."""
        path = with_query("/v1/results", through=through, name=name, device=device)
        return self._call("DELETE", path, DeletedResults).deleted


def _device_path(device: str) -> str:
    return f"/v1/devices/{quote(check_device(device), safe='')}"
