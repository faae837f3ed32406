"""API bodies for vocabularies, their builds, and the models that they come from."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from maskwire.protocol.definitions import LANGUAGE, InvalidNameError, Label, check_name, role_title
from maskwire.resources.checks import WorstCase
from maskwire.resources.common import JobInfo

MAX_VOCABULARY_BYTES = 32 * 1024 * 1024
MAX_MODELS = 1000
# What a rollout's pages and commands call the file that a device's operator gave it.
OWN_MODEL = "their own model"


class VocabularyRequest(Struct, forbid_unknown_fields=True):
    """A vocabulary to add. Only its tokens are sent; the worker builds the pack from them."""

    name: Label
    tokens: list[bytes]
    eos_ids: list[Annotated[int, Meta(ge=0, lt=2**31)]]


class VocabularyInfo(Struct):
    """A vocabulary that the registry has. `tokens` is its size."""

    fingerprint: str
    name: str
    tokens: int
    created_at: datetime


class BuildInfo(Struct):
    """A version compiled for one vocabulary. `state` is ready or failed. The sizes are the artifact's, in bytes.

    A build from before the quota has no `worst_case`.
    """

    id: int
    vocabulary: str
    vocabulary_name: str
    format: int
    compiler_revision: str
    state: str
    sha256: str | None
    size: int | None
    compressed_size: int | None
    states: int | None
    samples: int | None
    warnings: list[str]
    error: str | None
    worst_case: WorstCase | None = None


def check_model_name(name: str) -> str:
    """Returns a valid name unchanged, or raises InvalidNameError. The rule is that for a schema's name."""
    try:
        return check_name(name)
    except InvalidNameError as error:
        raise InvalidNameError(str(error).replace("is not a schema name", "is not a model's name")) from None


def without_rollout(role: str) -> str:
    """Says what devices run in a role for which no rollout sends them a model."""
    return OWN_MODEL if role == LANGUAGE else f"no {role_title(role)}"


class RegisteredModel(Struct):
    """A model, whose `role` is language, speech or projector. `size` is in bytes.

    `vocabulary` and `base` are fingerprints. A projector has the `base` of the `language_models` that it works with.
    `devices` counts the devices that run this file, whether a rollout sent it or they were set up with it.
    """

    name: str
    role: str
    sha256: str
    size: int
    vocabulary: str | None
    base: str | None
    architecture: str
    quantisation: str
    added_by: str
    added_at: datetime
    devices: int
    language_models: tuple[str, ...] = ()


class AddedModel(Struct):
    """A model that was added, or that was there already. `job` builds every version for a language model."""

    model: RegisteredModel
    created: bool
    job: JobInfo | None
