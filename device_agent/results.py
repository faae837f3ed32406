"""The options that a generation takes, and the result that it returns."""

import dataclasses
import math
import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict

from device_agent.media.transcript import Word
from maskwire.settings import Settings

if TYPE_CHECKING:
    from maskwire.labels.examples import Example
    from maskwire.validator import Violation

# The reasons for a flag that mean that a recording was not meant for the schema.
NO_SPEECH, NO_COMMAND = "no_speech", "no_command"
MISHEARD = "misheard"

Rule = Callable[[Any], "Iterable[Violation] | None"] | Callable[[Any, str], "Iterable[Violation] | None"]
StepAction = Literal["retry", "cloud", "default", "relax", "review", "webhook", "upload", "report"]
StepOutcome = Literal["fixed", "failed", "refused", "unavailable", "skipped", "done"]


class GenerationOptions(TypedDict, total=False):
    """The keyword arguments of `generate` and `stream`; docs/reference/python.md describes them."""

    max_tokens: int | None
    temperature: float
    top_p: float
    seed: int | None
    reasoning_tokens: int
    jump: bool
    rules: Sequence[Rule]
    into: Any
    cloud_text: str | None
    share: bool
    share_text: bool
    on_text: Callable[[str], None] | None
    cancel: threading.Event | None
    settings: Settings | None
    examples: "Sequence[Example | Mapping[str, Any]] | str | os.PathLike[str] | None"
    adapter: bytes | str | os.PathLike[str] | None
    reference_time: datetime | None
    grant: Collection[str] | None
    bind: Mapping[str, Sequence[str]] | None
    language: str | None
    on_progress: Callable[[str, int, int], None] | None


class GeneratedToken(NamedTuple):
    """One token of a document, with what was measured when it was picked."""

    token: int
    data: bytes
    forced: bool = False  # the grammar allowed no other text, so the model was not asked
    legal_logprob: float | None = None  # the log of the probability that the model gave to all legal tokens
    margin: float = math.inf  # how far its logit was above that of the next best legal token
    narrowed: bool = False  # without the token budget, the model might have picked another token
    overruled: bool = False  # the mask forbade the model's first choice
    logprob: float = 0.0  # the log of the probability that the model gave to this token


@dataclass(frozen=True)
class Step:
    """One recovery attempt, one call to the webhook, one upload, or one report of a case for review."""

    action: StepAction
    pointers: tuple[str, ...]
    outcome: StepOutcome
    detail: str = ""


@dataclass(frozen=True)
class FieldResult(Mapping[str, Any]):
    """What was found for one leaf of a document. Read it by attribute or by key: `.value` or `["value"]`."""

    value: Any  # the best guess, or None if the text does not state it
    span: tuple[int, int] | None  # where the text says it, in characters
    confidence: float  # from 0 to 1
    review: bool  # whether a person should check it
    reason: str | None = None  # why it is flagged, as one word
    message: str = ""  # the same, as a sentence
    times: tuple[float, float] | None = None  # when a recording says it, in seconds; a key only if it is known

    def __getitem__(self, name: str) -> Any:
        value = vars(self)[name]
        return list(value) if name in ("span", "times") and value else value

    def __iter__(self) -> Iterator[str]:
        return (name for name in vars(self) if name != "times" or self.times)

    def __len__(self) -> int:
        return len(vars(self)) - (not self.times)

    def flagged(self, reason: str, message: str) -> "FieldResult":
        """Returns a copy that is marked for review."""
        return dataclasses.replace(self, review=True, reason=reason, message=message)


@dataclass(frozen=True, kw_only=True)
class Result:
    """The outcome of one generation.

    When `status` is "needs_review", `text` is empty and `document` is None, so neither can be mistaken for valid.
    """

    status: Literal["valid", "needs_review"]
    text: str
    document: Any  # the text parsed, or the text itself for a regex or a list of choices
    fields: dict[str, FieldResult] = field(default_factory=dict)  # every leaf, by its JSON Pointer
    parsed: Any = None  # the document as an instance of `into`
    partial: Any = None  # with needs_review: the values that are not flagged
    best_guess: Any = None  # with needs_review: all values, flagged or not; it may break the schema
    violations: tuple["Violation", ...] = ()
    steps: tuple[Step, ...] = ()
    reasoning: str = ""
    name: str | None = None  # the schema and its version, when they came from a device's store
    version: str | None = None
    closed_by_budget: bool  # the token budget cut a value short, so that value is flagged
    prompt_tokens: int
    cached_tokens: int
    tokens: int
    forced_tokens: int
    seconds: float
    prompt_seconds: float
    mask_seconds: float
    transcript: str | None = None  # what was heard in a recording, or read in an image; the spans count in this
    words: tuple[Word, ...] = ()  # of a recording
    speech_seconds: float = 0.0  # the recogniser's part of `seconds`

    def as_dict(self) -> dict[str, Any]:
        """Returns every field except `parsed`, as JSON values. The last three are left out for a text."""
        left_out = ("parsed", "transcript", "words", "speech_seconds") if self.transcript is None else ("parsed",)
        values = {name: value for name, value in vars(self).items() if name not in left_out}
        values |= {"words": [vars(each) | {"span": list(each.span)} for each in self.words]} if self.words else {}
        values["fields"] = {pointer: dict(leaf) for pointer, leaf in self.fields.items()}
        return values | {name: list(map(dataclasses.asdict, values[name])) for name in ("violations", "steps")}


@dataclass(frozen=True)
class CorrectionReceipt:
    """What became of a valid correction. `message` says whether it will leave the device, and if not, why."""

    name: str
    version: str
    leaves_device: bool
    message: str
    warnings: tuple[str, ...] = ()
