"""The topics, limits and name syntax that the registry and devices agree on."""

import hashlib
import re
from enum import StrEnum
from typing import Annotated

from msgspec import Meta

from maskwire.errors import MaskwireError

MAX_CHUNK_BYTES = 64 * 1024
MAX_INLINE_BYTES = 4 * 1024
MAX_INLINE_TOTAL_BYTES = 32 * 1024
# The largest MQTT message to send (AWS IoT takes 128 KB), the largest to read, and the largest joined from parts.
MAX_SENT_BYTES = 120 * 1024
MAX_MESSAGE_BYTES = 4 * 1024 * 1024
MAX_ENVELOPE_BYTES = 16 * 1024 * 1024
MAX_BLOB_BYTES = 256 * 1024 * 1024
MAX_MODEL_BYTES = 64 * 1024**3
MAX_MODEL_ROLES = 8
MAX_SETTINGS_BYTES = 4 * 1024
MAX_EXAMPLES_BYTES = 16 * 1024 * 1024
MAX_VERSION_FILES = 4
MAX_SCHEMAS = 500
MAX_ATTACHMENTS = 64
MAX_LABELS = 32
MAX_COUNTED_VERSIONS = 256
MAX_COUNTERS = 64
MAX_KEY_LISTS = 256
# Half of the largest Count, so that a counter can always continue above a number that the other side reports.
MAX_RESUMED_NUMBER = 2**52
MAX_DETAIL_CHARS = 500
PREVIOUS_ARTIFACTS_KEPT = 4
DEFAULT_HEARTBEAT_SECONDS = 60
PROOF_SCHEME = "Maskwire-Device"
PROOF_SECONDS = 120
# The kinds of file that belong to a version. An adapter's kind goes on with the start of its base model's fingerprint.
EXAMPLES = "examples"
ADAPTER = "adapter_"
# The roles of models. A language model reads texts and writes documents. The *media models* bring it other input: a
# speech model hears recordings, and a projector shows images to the one base model that it was trained with.
LANGUAGE, SPEECH, PROJECTOR = "language", "speech", "projector"
MEDIA_ROLES = (SPEECH, PROJECTOR)
# What an agent needs before it takes a model of each role.
NEEDED_FOR_ROLE = {
    LANGUAGE: "maskwire[llama]",
    SPEECH: "maskwire[speech]",
    PROJECTOR: "maskwire[llama] with llama.cpp's multimodal library",
}

# A name goes into URLs and command lines, so it starts with a letter or digit (of any script) and holds no separator.
_NAME = r"^[^\W_][\w.-]{0,127}$(?!\n)"
_LABEL_KEY = r"^[a-z][a-z0-9_.-]{0,62}$(?!\n)"
_NUMBER = r"(0|[1-9][0-9]{0,8})"
_VERSION = rf"^{_NUMBER}\.{_NUMBER}\.{_NUMBER}$(?!\n)"
_RANGE = rf"^(\^{_NUMBER}(\.{_NUMBER}){{0,2}}|{_NUMBER}\.{_NUMBER}\.{_NUMBER})$(?!\n)"

SchemaName = Annotated[str, Meta(pattern=_NAME)]
VersionText = Annotated[str, Meta(pattern=_VERSION)]
RangeText = Annotated[str, Meta(pattern=_RANGE)]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}$(?!\n)")]
DeviceId = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}$(?!\n)")]
RunId = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}$(?!\n)")]
Label = Annotated[str, Meta(min_length=1, max_length=128, pattern=r"^[^\x00-\x1f\x7f]*$(?!\n)")]
LabelKey = Annotated[str, Meta(pattern=_LABEL_KEY)]
Labels = Annotated[dict[LabelKey, Label], Meta(max_length=MAX_LABELS)]
AttachmentName = Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_.:-]{0,199}$(?!\n)")]
# Every reader holds integers up to 2**53 exactly, JavaScript included.
Count = Annotated[int, Meta(ge=0, le=2**53)]


class InvalidNameError(MaskwireError):
    """A schema name, version, range, label or device id is not well formed. Each `check_...` function raises it."""


class Channel(StrEnum):
    """The last level of a device's topics."""

    STATE = "state"
    CHUNK = "chunk"
    REPORT = "report"
    FETCH = "fetch"


def topic(device: str, channel: Channel) -> str:
    """Returns the MQTT topic of one channel of a device."""
    return f"maskwire/v1/{device}/{channel}"


def parse_topic(name: str) -> tuple[str, Channel] | None:
    """Returns the device and the channel of an MQTT topic, or None if it is not Maskwire's."""
    match = re.fullmatch(rf"maskwire/v1/([0-9a-f]{{32}})/({'|'.join(Channel)})", name)
    return (match[1], Channel(match[2])) if match else None


def proof_target(target: str) -> str:
    """Return a request's path and query from /v1/ on, because a proxy may add or remove what comes before."""
    return target[max(target.find("/v1/"), 0) :]


def sha256_hex(data: bytes | memoryview) -> str:
    """Returns the SHA-256 hash as 64 hex digits."""
    return hashlib.sha256(data).hexdigest()


def adapter_kind(base: str) -> str:
    """Returns the kind of a version's file that is the adapter for the base model with this fingerprint."""
    return f"{ADAPTER}{base[:24]}"


def role_title(role: str) -> str:
    """Returns what messages call a model of this role."""
    return {LANGUAGE: "model", PROJECTOR: "projector"}.get(role, f"{role} model")


def check_name(name: str) -> str:
    """Returns a valid schema name unchanged, or raises InvalidNameError."""
    if not re.match(_NAME, name):
        rule = "use up to 128 letters, digits, '.', '_' or '-', starting with a letter or digit"
        raise InvalidNameError(f"{name[:140]!r} is not a schema name: {rule}")
    return name


def check_version(version: str) -> str:
    """Returns a valid version unchanged, or raises InvalidNameError."""
    if not re.match(_VERSION, version) or version.startswith("0."):
        raise InvalidNameError(f"{version[:40]!r} is not a version: write MAJOR.MINOR.PATCH, from 1.0.0 up")
    return version


def check_range(accepted: str) -> str:
    """Returns a valid version range unchanged, or raises InvalidNameError."""
    if not re.match(_RANGE, accepted):
        raise InvalidNameError(f"{accepted[:40]!r} is not a version range: write ^1, ^1.2, ^1.2.3 or an exact version")
    return accepted


def check_device_id(device: str) -> str:
    """Accept a device's id, or its first 8 or more digits."""
    if not re.fullmatch(r"[0-9a-f]{8,32}", device):
        raise InvalidNameError(f"{device[:40]!r} is not a device's id: give the first 8 or more of its 32 hex digits")
    return device


def check_device(text: str) -> str:
    """Accept what can be a device's name, or the start of its id."""
    if not re.fullmatch(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,128}", text) or text in (".", ".."):
        raise InvalidNameError(f"{text[:40]!r} is not a device: give its name, or the first 8 or more digits of its id")
    return text


def check_label_key(key: str) -> str:
    """Returns a valid label key unchanged, or raises InvalidNameError."""
    if not re.match(_LABEL_KEY, key):
        rule = "use up to 63 of a-z, 0-9, '.', '_' and '-', starting with a letter"
        raise InvalidNameError(f"{key[:70]!r} is not a label's key: {rule}")
    return key


def one_line(detail: object) -> str:
    """Shorten any text to one printable line that fits in a message's `detail`."""
    line = " ".join("".join(c if c.isprintable() else " " for c in str(detail)[: MAX_DETAIL_CHARS * 2]).split())
    return line if len(line) <= MAX_DETAIL_CHARS else line[: MAX_DETAIL_CHARS - 1] + "…"
