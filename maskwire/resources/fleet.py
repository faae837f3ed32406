"""Vocabularies, builds, rollouts and devices."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from maskwire.protocol import Label

MAX_VOCABULARY_BYTES = 32 * 1024 * 1024


class VocabularyRequest(Struct, forbid_unknown_fields=True):
    """Only the tokens travel; the worker derives the pack from them."""

    name: Label
    tokens: list[bytes]
    eos_ids: list[Annotated[int, Meta(ge=0, lt=2**31)]]


class RolloutRequest(Struct, forbid_unknown_fields=True):
    version: str
    all: bool = False


class RollbackRequest(Struct, forbid_unknown_fields=True):
    to: str | None = None


class VocabularyInfo(Struct):
    fingerprint: str
    name: str
    tokens: int
    created_at: datetime


class BuildInfo(Struct):
    """`state` is ready or failed. `size` is the artifact's, and `compressed_size` what sending it whole costs."""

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


class DeviceCounts(Struct):
    """Every device is in one group. `other` are meant to stay on another version, or lack a build."""

    total: int = 0
    applied: int = 0
    pending: int = 0
    offline: int = 0
    failed: int = 0
    other: int = 0


class Arrivals(Struct):
    """How many devices got the version in one way, and the bytes that took in all."""

    devices: int
    transferred: int


class RolloutInfo(Struct):
    """The newest rollout. `current_version` differs from `version` after a rollback; the counts are about it."""

    id: int
    name: str
    version: str
    state: str
    current_version: str
    started_at: datetime
    devices: DeviceCounts
    arrivals: dict[str, Arrivals]
    builds: list[BuildInfo]
