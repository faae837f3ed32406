"""API bodies for what a device may send if its schema allows it: questions, recordings, rule checks, results and cases.

Documents and schemas are sent as JSON text, so that no reader on the way changes their key order or numbers.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

from maskwire.protocol.definitions import Count, Digest, SchemaName, VersionText

MAX_UPLINK_BYTES = 1024 * 1024
MAX_QUESTION_CHARS = 64 * 1024
MAX_ANSWER_TOKENS = 32 * 1024
MAX_VIOLATIONS = 100
MAX_UPLOAD_BATCH = 100
MAX_CASE_CHARS = 20_000
MAX_CASE_FIELDS = 900
MAX_CASE_BYTES = 256 * 1024
MAX_RECORDING_SECONDS = 120  # in one request; a device sends a longer recording in parts
MAX_RECORDING_REQUEST_BYTES = 6 * 1024 * 1024  # holds that much of any 16 kHz audio, in base64
MAX_TIMED_WORDS = 5000

Seconds = Annotated[float, Meta(gt=0, le=600)]
Pointer = Annotated[str, Meta(max_length=4096, pattern=r"^(/|$(?!\n))")]
CaseKind = Literal["flagged", "corrected", "stopped"]
CaseState = Literal["waiting", "accepted", "published", "confirmed", "rejected"]
CaseVerdict = Literal["accept", "confirm", "reject", "reopen"]


class CompletionRequest(Struct):
    """A request for the value at `pointer`, taken from `text`. `outline` is the schema of that value."""

    name: SchemaName
    version: VersionText
    pointer: Pointer
    outline: Annotated[str, Meta(max_length=MAX_QUESTION_CHARS)]
    text: Annotated[str, Meta(max_length=MAX_QUESTION_CHARS)]
    timeout: Seconds


class Completion(Struct):
    """The cloud's unchecked answer: text, token ids in `vocabulary`, or both."""

    text: str | None
    tokens: list[int] | None = None
    vocabulary: Digest | None = None


class WordTimesRequest(Struct):
    """A request for the words of a recording, with their times. `audio` is a FLAC file."""

    name: SchemaName
    version: VersionText
    audio: bytes
    timeout: Seconds
    language: Annotated[str, Meta(pattern=r"^[a-z]{2,3}$(?!\n)")] | None = None


class TimedWord(Struct):
    """A word, and the seconds from the start of the recording at which it begins and ends."""

    word: Annotated[str, Meta(max_length=256)]
    start: Annotated[float, Meta(ge=0, le=10**6)]
    end: Annotated[float, Meta(ge=0, le=10**6)]


class WordTimes(Struct):
    """The transcription service's unchecked answer."""

    words: Annotated[list[TimedWord], Meta(max_length=MAX_TIMED_WORDS)]


class RuleCheckRequest(Struct):
    """A document for the rules webhook to check."""

    name: SchemaName
    version: VersionText
    document: str
    timeout: Seconds


class BrokenRule(Struct):
    """A business rule that the value at `pointer` breaks."""

    message: Annotated[str, Meta(max_length=4096)]
    pointer: Pointer = ""


class RuleCheckResult(Struct):
    """The webhook's answer. An empty list accepts the document."""

    violations: Annotated[list[BrokenRule], Meta(max_length=MAX_VIOLATIONS)]


class CaseField(Struct, omit_defaults=True):
    """What is known of one leaf of a reported case.

    `reason` says why it is flagged. If a person set the value, `confidence` is None, and `guess` is the model's JSON.
    """

    span: tuple[Count, Count] | None = None
    confidence: Annotated[float, Meta(ge=0, le=1)] | None = None
    reason: Annotated[str, Meta(pattern=r"^[a-z_]{1,40}$(?!\n)")] | None = None
    guess: str | None = None


class ReportedCase(Struct):
    """The text of an uploaded document, for review. The spans in `stand_ins` took the place of private values.

    `source` is a keyed hash of the original text, which joins a correction to the flagged case from the same device.
    `mentions` has, for each kind of converted value, the spans that state one, each with that value as JSON.
    """

    kind: CaseKind
    text: Annotated[str, Meta(max_length=MAX_CASE_CHARS, pattern=r"\S")]
    source: Digest
    confidence: Annotated[float, Meta(ge=0, le=1)]
    reference_time: datetime | None = None
    fields: Annotated[dict[Pointer, CaseField], Meta(max_length=MAX_CASE_FIELDS)] = {}
    stand_ins: list[tuple[Count, Count]] = []
    mentions: dict[str, list[tuple[Count, Count, str]]] = {}


class Upload(Struct, omit_defaults=True):
    """One result, or with `case` one to review. `key` makes it safe to send again. `made_at` is the device's time."""

    key: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}$(?!\n)")]
    name: SchemaName
    version: VersionText
    document: str
    made_at: Count
    case: ReportedCase | None = None


class UploadRequest(Struct):
    """A batch of results from one device."""

    uploads: Annotated[list[Upload], Meta(min_length=1, max_length=MAX_UPLOAD_BATCH)]


class UploadReceipt(Struct):
    """The answer to an upload. `refused` gives the reason for each key that was not stored; do not send those again."""

    refused: dict[str, str]


class ResultInfo(Struct):
    """An uploaded result, as the registry stores it."""

    id: int
    device: str
    name: str
    version: str
    document: str
    made_at: int
    received_at: datetime


class DeletedResults(Struct):
    """How many uploaded results were deleted."""

    deleted: int


class ReviewCaseInfo(Struct):
    """A reported case. `document` is the reviewer's, if one was accepted. `confidence` is that of its weakest value."""

    id: int
    kind: CaseKind
    state: CaseState
    confidence: float
    text: str
    document: Raw
    reference_time: datetime | None
    fields: dict[str, CaseField]
    stand_ins: list[tuple[int, int]]
    version: str
    device: str
    received_at: datetime
    decided_by: str | None


class ReviewRequest(Struct, forbid_unknown_fields=True):
    """A reviewer's verdict. With `accept`, a `document` takes the place of the reported one."""

    verdict: CaseVerdict
    document: Any = None


class ReviewSummary(Struct):
    """The number of reported cases in each state. `to_remove` counts deleted cases that the latest version has."""

    counts: dict[CaseState, int]
    to_remove: int


class DeletedCases(Struct):
    """How many reported cases were deleted, and the versions whose examples still have one of them."""

    deleted: int
    still_in: list[str]
