"""A device's calls that send users' content to the registry."""

from maskwire.client.device_client import DeviceClient
from maskwire.protocol.signing import SigningKey
from maskwire.resources import uplink as bodies


class UplinkClient(DeviceClient):
    """A device's connection for cloud completions, word times, rule checks and uploads."""

    def __init__(self, url: str, key: SigningKey, timeout: float) -> None:
        super().__init__(url, key)
        self._http.timeout = timeout

    def complete(self, request: bodies.CompletionRequest) -> bodies.Completion:
        return self._post("/v1/uplink/completions", bodies.Completion, request, bodies.MAX_UPLINK_BYTES)

    def word_times(self, request: bodies.WordTimesRequest) -> bodies.WordTimes:
        return self._post("/v1/uplink/word-times", bodies.WordTimes, request, bodies.MAX_RECORDING_REQUEST_BYTES)

    def check(self, request: bodies.RuleCheckRequest) -> bodies.RuleCheckResult:
        return self._post("/v1/uplink/checks", bodies.RuleCheckResult, request, bodies.MAX_UPLINK_BYTES)

    def upload(self, request: bodies.UploadRequest) -> bodies.UploadReceipt:
        return self._post("/v1/uplink/results", bodies.UploadReceipt, request, bodies.MAX_UPLINK_BYTES)
