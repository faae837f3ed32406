"""The quota of a build: the time that one token may take, and the memory that one generation may need."""

from dataclasses import dataclass, fields
from decimal import Decimal
from math import ceil
from typing import Any, NamedTuple, Self

from maskwire import MaskwireError, SchemaError
from maskwire.matching.grammar import QUOTA_MEMORY_MB, QUOTA_TOKEN_MS
from maskwire.settings import SETTINGS_KEY

MAX_SETTING = 1_000_000


class Peak(NamedTuple):
    """The highest figure, the place in the schema that has it, and what it is due to."""

    amount: float
    pointer: str
    cause: str


@dataclass(frozen=True)
class Quota:
    """The "quota" object of a schema's settings."""

    token_ms: float = QUOTA_TOKEN_MS
    memory_mb: float = QUOTA_MEMORY_MB

    @classmethod
    def parse(cls, given: Any) -> Self:
        names = [each.name for each in fields(cls)]
        if not isinstance(given, dict) or not given.keys() <= {*names}:
            raise MaskwireError(f"quota must be an object with {' or '.join(names)}, not {given!r:.80}")
        for name, value in given.items():
            if isinstance(value, bool) or not isinstance(value, int | float | Decimal) or not 0 < value <= MAX_SETTING:
                raise MaskwireError(f"{name} must be a number above 0 and at most {MAX_SETTING}, not {value!r:.80}")
        return cls(**{name: float(value) for name, value in given.items()})

    def excess(self, microseconds: Peak, memory: Peak) -> SchemaError | None:
        """Returns the refusal of a build with these worst cases, or None if it keeps the quota."""
        for peak, scale, name, claim, unit in (
            (microseconds, 1e3, "token_ms", "one token could take", "ms"),
            (memory, 1e6, "memory_mb", "one generation could need", "MB"),
        ):
            if (amount := peak.amount / scale) > (limit := getattr(self, name)):
                setting = f'"{SETTINGS_KEY}": {{"quota": {{"{name}": {ceil(amount)}}}}}'
                return SchemaError(
                    f"{claim} {ceil(100 * amount) / 100:.2f} {unit} because of {peak.cause}, which is over the quota "
                    f"of {limit:g} {unit}; simplify it, or raise the quota with {setting}",
                    peak.pointer,
                )
        return None
