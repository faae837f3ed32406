"""The interface by which `PrivacyGate` reaches the registry. An implementation sends only what it is given."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from device_agent.errors import Cancelled
from device_agent.results import GeneratedToken, Result, StepOutcome
from maskwire.errors import MaskwireError

if TYPE_CHECKING:
    from maskwire.labels.examples import Example
    from maskwire.resources.uplink import ReportedCase, TimedWord
    from maskwire.validator import Violation


class UplinkUnavailableError(MaskwireError):
    """No answer came: the device is offline, the time ran out, or the other side refused or failed."""

    outcome: StepOutcome = "unavailable"


class UplinkForbiddenError(UplinkUnavailableError):
    """Nothing was sent, because the schema, the application or the device's switch does not allow it."""

    outcome = "skipped"


@dataclass(frozen=True, kw_only=True)
class CloudQuestion:
    """A request for the JSON value at `pointer`. The pointer "" asks for a draft of the whole document."""

    name: str
    version: str
    pointer: str
    schema: Any  # an outline of that value, with no references and no private fields
    text: str  # what the application passed as `cloud_text`; never the prompt


@dataclass(frozen=True, kw_only=True)
class SharedDocument:
    """A finished document without its private fields."""

    name: str
    version: str
    document: Any


@dataclass(frozen=True, kw_only=True)
class SharedRecording:
    """A recording, or a part of one, whose words the cloud is asked to time."""

    name: str
    version: str
    flac: bytes = field(repr=False)
    language: str | None


class Uplink(Protocol):
    """Sends content to the registry. Each method ends within `timeout` seconds, or raises UplinkUnavailableError."""

    def complete(self, question: CloudQuestion, timeout: float) -> str | Sequence[int]:
        """Returns the cloud's untrusted answer: text, or token ids in the device's vocabulary."""

    def word_times(self, recording: SharedRecording, timeout: float) -> Sequence["TimedWord"]:
        """Returns the transcription service's untrusted words, with their times."""

    def check(self, shared: SharedDocument, timeout: float) -> Sequence["Violation"]:
        """Returns the business rules that the webhook finds broken, or none if it accepts the document."""

    def upload(self, shared: SharedDocument) -> None:
        """Queues a valid result for upload. It must not wait for the network."""

    def case_secret(self, name: str, text: str) -> bytes:
        """Returns bytes that only this device can compute, and that are the same whenever it reports this text."""

    def report(self, name: str, version: str, case: "ReportedCase", document: str) -> None:
        """Queues a case for review. It must not wait for the network."""


@dataclass(frozen=True)
class RegisteredSchema:
    """The version that a grammar came from, the uplink to its registry, and callbacks that count results and errors."""

    name: str
    version: str
    uplink: Uplink | None = None
    on_result: Callable[[Result, Sequence[GeneratedToken], bool], None] | None = None  # the last argument is `share`
    examples: Callable[[], Sequence["Example"]] = tuple  # reads the version's examples
    cache_dir: Path | None = None  # for what is learned from examples
    on_error: Callable[[], None] | None = None
    adapter: bytes | None = field(default=None, repr=False)  # the version's; it may be for another base model


@contextmanager
def counting_errors(*origins: RegisteredSchema | None) -> Iterator[None]:
    """Counts an error in the block against each of these versions. To cancel a generation is not an error."""
    try:
        yield
    except Cancelled:
        raise
    except Exception:
        for origin in origins:
            if origin and origin.on_error:
                origin.on_error()
        raise
