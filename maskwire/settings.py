"""A schema's settings for generating, under "x-maskwire". By default nothing leaves the device."""

import dataclasses
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, Self, TypeVar

from maskwire.errors import SchemaError
from maskwire.jsontools.pointers import join_pointer, split_pointer

SETTINGS_KEY = "x-maskwire"
MAX_PRIVATE = 256
MAX_REPORTED = 32
MAX_INSTRUCTIONS_CHARS = 8000

_POINTER = re.compile(r"(?:/(?:[^/~]|~[01])*+)++")
_Section = TypeVar("_Section", "Recovery", "Privacy", "Sampling")


def _setting(default: Any, expected: str, accepts: Callable[[Any], bool]) -> Any:
    return field(default=default, metadata={"expected": expected, "accepts": accepts})


def _switch() -> Any:
    return _setting(False, "true or false", lambda value: isinstance(value, bool))


def _choice(*choices: str) -> Any:
    return _setting(choices[0], " or ".join(map(repr, choices)), lambda value: value in choices)


def _number(default: float, low: float, high: float) -> Any:
    kinds, name = ((int,), "an integer") if isinstance(default, int) else ((int, float, Decimal), "a number")
    expected = f"{name} from {low} to {high}"
    return _setting(default, expected, lambda value: type(value) in kinds and low <= value <= high)


def _pointers(limit: int) -> Any:
    expected = f"a list of at most {limit} JSON Pointers"
    return _setting((), expected, lambda value: isinstance(value, list) and len(value) <= limit)


@dataclass(frozen=True)
class Recovery:
    """How to repair a bad value: retry, ask the cloud (if `Privacy` allows), use defaults, or return `needs_review`."""

    retries: int = _number(2, 0, 16)  # for each field
    min_probability: float = _number(0.0, 0, 1)  # a value is doubtful if its legal tokens averaged less
    ask_for: Literal["field", "draft"] = _choice("field", "draft")
    timeout: float = _number(10.0, 0.01, 600)  # seconds, for one answer from the cloud or the webhook
    defaults: bool = _switch()
    review: Literal["partial", "relaxed"] = _choice("partial", "relaxed")


@dataclass(frozen=True)
class Sampling:
    """Adjustments to sampling that help quantised models."""

    temperature_floor: float = _number(0.0, 0, 2)
    structural_bias: float = _number(0.0, 0, 10)  # added to the logits of tokens that close a string, array or object


@dataclass(frozen=True)
class Privacy:
    """What may leave the device. In a `private` pointer, a step of `*` stands for every item or member."""

    cloud_completion: bool = _switch()
    webhook: bool = _switch()
    upload: bool = _switch()
    private: tuple[str, ...] = _pointers(MAX_PRIVATE)
    report_values: tuple[str, ...] = _pointers(MAX_REPORTED)  # the fields whose values are counted, for drift advice


@dataclass(frozen=True)
class Settings:
    """The settings of one version of a schema."""

    recovery: Recovery = Recovery()
    sampling: Sampling = Sampling()
    privacy: Privacy = Privacy()
    instructions: str = _setting(
        "",
        f"a text of at most {MAX_INSTRUCTIONS_CHARS:,} characters",
        lambda value: isinstance(value, str) and len(value) <= MAX_INSTRUCTIONS_CHARS,
    )
    precision: float = _number(0.95, 0.5, 1)  # the share of unflagged values that should be right
    # These are not in `Privacy`, because the first release's devices refuse to generate if that has a member that they
    # do not know.
    upload_cases: bool = _switch()
    send_audio: bool = _switch()

    @classmethod
    def parse(cls, settings: Any) -> Self:
        """Read an "x-maskwire" object. Its other members are left to the compiler. Raises SchemaError."""
        if not isinstance(settings, dict):
            raise SchemaError(f"{SETTINGS_KEY} must be an object", join_pointer("", SETTINGS_KEY))
        privacy = _section(Privacy, settings)
        for index, pointer in enumerate(privacy.private):
            if not isinstance(pointer, str) or not _POINTER.fullmatch(pointer):
                reason = f"a private field must be named by a JSON Pointer such as '/phone', not {pointer!r:.80}"
                raise SchemaError(reason, join_pointer("", SETTINGS_KEY, "privacy", "private", index))
        for index, pointer in enumerate(privacy.report_values):
            where = join_pointer("", SETTINGS_KEY, "privacy", "report_values", index)
            if not isinstance(pointer, str) or not _POINTER.fullmatch(pointer):
                raise SchemaError(f"name a field by a JSON Pointer such as '/priority', not {pointer!r:.80}", where)
            for private in (each for each in privacy.private if _may_be_within(pointer, each)):
                reason = f"the values of {pointer!r:.200} cannot be reported: {private!r:.200} is private"
                raise SchemaError(reason, where)
        plain = [each for each in dataclasses.fields(cls) if each.metadata and each.name in settings]
        values = {each.name: _checked(each, settings[each.name], each.name) for each in plain}
        if values.get("send_audio") and privacy.private:
            reason = (
                "send_audio cannot be true in a schema with private fields: they cannot be removed from a recording"
            )
            raise SchemaError(reason, join_pointer("", SETTINGS_KEY, "send_audio"))
        return cls(_section(Recovery, settings), _section(Sampling, settings), privacy, **values)

    @classmethod
    def of(cls, schema: Any) -> Self:
        """Read the settings at the root of `schema`. Raises SchemaError."""
        return cls.parse(schema.get(SETTINGS_KEY, {}) if isinstance(schema, dict) else {})


SECTIONS = tuple(section.name for section in dataclasses.fields(Settings))


def _may_be_within(pointer: str, outer: str) -> bool:
    inner_steps, outer_steps = split_pointer(pointer), split_pointer(outer)
    pairs = zip(inner_steps, outer_steps, strict=False)
    return len(inner_steps) >= len(outer_steps) and all(one == other or "*" in (one, other) for one, other in pairs)


def _section(kind: type[_Section], settings: dict[str, Any]) -> _Section:
    section = kind.__name__.lower()
    given, known = settings.get(section, {}), {each.name: each for each in dataclasses.fields(kind)}
    if not isinstance(given, dict):
        raise SchemaError(f"{section} must be an object, not {given!r:.80}", join_pointer("", SETTINGS_KEY, section))
    for name in (name for name in given if name not in known):
        reason = f"{name!r:.80} is not a {section} setting; the settings are {', '.join(known)}"
        reason += f". Write {name} directly in {SETTINGS_KEY}" if name in SECTIONS else ""
        raise SchemaError(reason, join_pointer("", SETTINGS_KEY, section, name))
    return kind(**{name: _checked(known[name], value, section, name) for name, value in given.items()})


def _checked(setting: dataclasses.Field[Any], value: Any, *steps: str) -> Any:
    if not setting.metadata["accepts"](value):
        reason = f"{setting.name} must be {setting.metadata['expected']}, not {value!r:.80}"
        raise SchemaError(reason, join_pointer("", SETTINGS_KEY, *steps))
    convert: Any = type(setting.default)
    return convert(value)
