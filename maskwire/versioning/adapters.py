"""Decides which adapters a new version has, from those of the version before and from the one that the author sent.

An adapter that the author sends must fit the new schema. One that is kept never blocks a publish. It is left out, with
a warning, if it no longer fits or if the examples change: it has not learned the new ones, and may hold removed ones.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import msgspec

from maskwire.adapter_file import AdapterError, adapter_misfit, read_adapter_info
from maskwire.protocol.definitions import adapter_kind, one_line, sha256_hex
from maskwire.resources.schemas import AdapterDetails, AdapterReport, CheckRequest

MAX_ADAPTERS = 8
MEMORISES = (
    "an adapter can memorise its examples, and it reaches every device with its base model, and every reader of the "
    "registry"
)


class AdaptersChange(msgspec.Struct, frozen=True):
    """The adapter that an author sent, if any. With `remove`, the version keeps none of the current ones."""

    data: bytes | None
    remove: bool = False

    @classmethod
    def requested(cls, request: CheckRequest) -> Self | None:
        """Returns the change that a request asks for, or None if it keeps the current adapters."""
        return cls(request.adapter, request.no_adapters) if request.adapter is not None or request.no_adapters else None


def next_adapters(
    schema: Any,
    references: Mapping[str, Any],
    current: Sequence[bytes],
    source: str,
    change: AdaptersChange | None,
    same_examples: bool,
) -> tuple[dict[str, tuple[bytes, AdapterDetails]], list[str]]:
    """Returns the new version's adapters by kind, and warnings. `source` names the version that has the `current`."""
    adapters, warnings = dict[str, tuple[bytes, AdapterDetails]](), list[str]()
    if change and change.data is not None:
        details, misfit = _examine(change.data, schema, references)
        if misfit:
            raise AdapterError(f"the adapter does not fit: {misfit}")
        adapters[adapter_kind(details.base)] = change.data, details
        warnings.append(MEMORISES)
    for data in () if change and change.remove else current:
        details, misfit = _examine(data, schema, references)
        if (kind := adapter_kind(details.base)) in adapters:
            continue
        if reason := misfit or (None if same_examples else "the examples have changed"):
            guard = ", and have no semantic guard," if details.report.guard and details.report.guard.on else ""
            warnings.append(
                f"this version lacks the adapter of {source} for {details.base_name}, because {reason}; "
                f"devices use the examples{guard} until you train again"
            )
        else:
            adapters[kind] = data, details
    if len(adapters) > MAX_ADAPTERS:
        raise AdapterError(f"a version has adapters for at most {MAX_ADAPTERS} base models: give --no-adapters too")
    return adapters, warnings


def describe_adapter(data: bytes) -> AdapterDetails:
    """Checks an adapter file, and returns what the registry shows of it."""
    info = read_adapter_info(data)
    try:
        report = msgspec.convert(info.report, AdapterReport)
    except msgspec.ValidationError as error:
        raise AdapterError(f"the adapter's report is damaged: {error}") from None
    return AdapterDetails(info.base, one_line(info.base_name), sha256_hex(data), len(data), report)


def _examine(data: bytes, schema: Any, references: Mapping[str, Any]) -> tuple[AdapterDetails, str | None]:
    return describe_adapter(data), adapter_misfit(read_adapter_info(data), schema, references)
