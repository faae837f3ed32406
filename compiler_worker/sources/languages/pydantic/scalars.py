"""The schemas of Pydantic's scalar types. Unlike Pydantic's own schemas, they allow only texts that it can parse."""

import math
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

from compiler_worker.automata.formats import DATE
from compiler_worker.sources.languages.lazy_schema import LazyAll, LazyAny, Schema, SourceLine
from compiler_worker.sources.languages.numbers import integer_pattern, with_inclusive_bounds
from compiler_worker.sources.languages.patterns import ANY_SPACE, translate_pattern
from maskwire.patterns import escape_pattern

Core = Mapping[str, Any]

BOUNDS = {
    "ge": "minimum",
    "le": "maximum",
    "gt": "exclusiveMinimum",
    "lt": "exclusiveMaximum",
    "multiple_of": "multipleOf",
}
LENGTHS = {"min_length", "max_length"}
EXACT_MULTIPLES = 4_000_000  # up to here, two steps between doubles are within Pydantic's tolerance of 1e-9
_CLOCK = r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?"
_ZONE = r"(Z|[+-]([01]\d|2[0-3]):[0-5]\d)"
_ASCII = r"^[\x00-\x7f]*$"
_LABEL_END = r"[a-zA-Z\d]*(-[a-zA-Z\d]+)*"
_OCTET = integer_pattern(0, 255)
_HOST = rf"(([a-zA-Z\d]{_LABEL_END}\.)*[a-zA-Z]{_LABEL_END}|{_OCTET}(\.{_OCTET}){{3}})"
_AFTER_HOST = rf"(:{integer_pattern(1, 65535)})?([/?#]([\w.~!$&()*+,;=:@/?#-]|%[\da-fA-F]{{2}})*)?"
# The email validator wants a dot in the domain, and turns down the names that are reserved for special use.
EMAIL = {"type": "string", "format": "email", "pattern": r"\.(?!(arpa|invalid|local|localhost|onion|test)$)[a-z]{2,}$"}


def bounds(core: Core, place: SourceLine) -> dict[str, Any]:
    """Converts Pydantic's bounds, such as `ge`, to keywords such as `minimum`."""
    keywords = {}
    for key, keyword in BOUNDS.items():
        if (value := core.get(key)) is None:
            continue
        if not isinstance(value, int | float | Decimal):
            raise place.error(f"{key}={value!r:.80} cannot be expressed: only numbers have bounds")
        if value != (-math.inf if key.startswith("g") else math.inf):
            keywords[keyword] = value
    return keywords


def is_rounded_multiple(core: Core) -> bool:
    """Whether Pydantic may reject a true multiple: no double holds the step exactly, and the value may be large."""
    if (step := core.get("multiple_of")) is None or Decimal(str(step)) == Decimal(step):
        return False
    low, high = core.get("ge", core.get("gt", -math.inf)), core.get("le", core.get("lt", math.inf))
    return bool(max(-low, high) > EXACT_MULTIPLES)


def lengths(core: Core, noun: str) -> dict[str, Any]:
    """Converts Pydantic's length limits to keywords that end in `noun`, such as `minItems`."""
    return {end + noun: core[f"{end}_length"] for end in ("min", "max") if core.get(f"{end}_length") is not None}


def _matching(pattern: str, **keywords: Any) -> dict[str, Any]:
    return {"type": "string", **keywords, "pattern": pattern}


def _string(core: Core, config: Core, place: SourceLine) -> Schema:
    core = {key.removeprefix("str_"): value for key, value in config.items()} | dict(core)
    schemas: list[Schema] = [{"type": "string", **lengths(core, "Length")}]
    if (pattern := core.get("pattern")) is not None:
        is_pythons = isinstance(pattern, re.Pattern) or core.get("regex_engine") == "python-re"
        if isinstance(pattern, re.Pattern) and pattern.flags & ~(re.UNICODE | re.ASCII | re.IGNORECASE):
            raise place.error("a pattern with flags other than IGNORECASE cannot be expressed")
        text = getattr(pattern, "pattern", pattern)
        if getattr(pattern, "flags", 0) & re.IGNORECASE:
            text = "(?i)" + text.removeprefix("(?i)")
        schemas.append({"pattern": translate_pattern(text, "python" if is_pythons else "rust", place)})
    if core.get("strip_whitespace") and (pattern is not None or core.get("min_length")):
        # Those are checked on what is left after stripping, so there must be nothing to strip.
        schemas.append({"pattern": rf"^([^{ANY_SPACE}]([\s\S]*[^{ANY_SPACE}])?)?$"})
    if core.get("ascii_only"):
        schemas.append({"pattern": _ASCII})
    return LazyAll(schemas)


def _bytes(core: Core, config: Core, place: SourceLine) -> Schema:
    encoding, limits = config.get("val_json_bytes", "utf8"), lengths(core, "Length")
    if encoding == "utf8":
        return _matching(_ASCII, **limits) if "maxLength" in limits else {"type": "string", **limits}
    if encoding == "hex":
        return _matching("^([0-9a-fA-F]{2})*$", **{name: 2 * value for name, value in limits.items()})
    if limits:
        raise place.error("a length for bytes in base64 cannot be expressed")
    return {"type": "string", "contentEncoding": "base64"}


def _decimal(core: Core, config: Core, place: SourceLine) -> Schema:
    keywords, digits, places = bounds(core, place), core.get("max_digits"), core.get("decimal_places")
    if not keywords and digits is None and places is None:
        return {"type": ["number", "string"], "pattern": r"^-?\d+(\.\d+)?$"}

    def having(places: int) -> dict[str, Any]:
        step = {"multipleOf": Decimal(1).scaleb(-places)}
        if digits is None:
            return step
        top = 10 ** max(0, digits - places)
        zero = {} if digits > places else {"not": {"const": 0}}  # Pydantic counts it as one whole digit
        return step | zero | with_inclusive_bounds({"exclusiveMinimum": -top, "exclusiveMaximum": top})

    choices = [places] if places is not None else [] if digits is None else range(digits + 1)
    number = {"type": "number", **with_inclusive_bounds(keywords)}
    return LazyAll([number, LazyAny([having(n) for n in choices] or [{}])])


def _zone(core: Core, place: SourceLine) -> str | None:
    if (zone := core.get("tz_constraint")) not in (None, "aware", "naive"):
        raise place.error("a fixed time zone cannot be expressed")
    return None if zone is None else str(zone)


def _datetime(core: Core, config: Core, place: SourceLine) -> Schema:
    if _zone(core, place) != "naive":
        return _matching(r"^[^.]*:[0-5]\d(\.\d{1,6})?([Zz]|[+-].{5})$", format="date-time")
    return _matching(f"^{DATE}T{_CLOCK}$")


def _time(core: Core, config: Core, place: SourceLine) -> Schema:
    return _matching(f"^{_CLOCK}" + {None: f"{_ZONE}?", "aware": _ZONE, "naive": ""}[_zone(core, place)] + "$")


def _uuid(core: Core, config: Core, place: SourceLine) -> Schema:
    schema = {"type": "string", "format": "uuid"}
    return schema | ({"pattern": f"^.{{14}}{core['version']}.{{4}}[89abAB]"} if core.get("version") else {})


def _url(core: Core, config: Core, place: SourceLine) -> Schema:
    schemes = core.get("allowed_schemes")
    if schemes and "file" in schemes:
        raise place.error("a file URL cannot be expressed")
    scheme = f"({'|'.join(map(escape_pattern, schemes))})" if schemes else r"(?!file:)[a-z][a-z\d+.-]*"
    # Pydantic may add a slash before it measures.
    limit = {"maxLength": core["max_length"] - 1} if core.get("max_length") else {}
    return _matching(rf"^{scheme}://{_HOST}{_AFTER_HOST}$", format="uri", **limit)


def _fixed(schema: Schema) -> Callable[[Core, Core, SourceLine], Schema]:
    return lambda core, config, place: schema


_CLOCK_KEYS = {"microseconds_precision", "tz_constraint"}
# For each type: what reads it, and the keys that are thereby accounted for.
SCALARS: dict[str, tuple[Callable[[Core, Core, SourceLine], Schema], set[str]]] = {
    "any": (_fixed(True), set()),
    "none": (_fixed({"type": "null"}), set()),
    "missing-sentinel": (_fixed(False), set()),
    "bool": (_fixed({"type": "boolean"}), set()),
    "int": (lambda core, _, place: {"type": "integer", **bounds(core, place)}, {*BOUNDS}),
    "float": (
        lambda core, _, place: {"type": "number", **with_inclusive_bounds(bounds(core, place))},
        {*BOUNDS, "allow_inf_nan"},
    ),
    "decimal": (_decimal, {*BOUNDS, "allow_inf_nan", "max_digits", "decimal_places"}),
    "str": (
        _string,
        {*LENGTHS, "pattern", "regex_engine", "strip_whitespace", "to_lower", "to_upper", "ascii_only"}
        | {"coerce_numbers_to_str"},
    ),
    "bytes": (_bytes, LENGTHS),
    "date": (_fixed({"type": "string", "format": "date"}), set()),
    "time": (_time, _CLOCK_KEYS),
    "datetime": (_datetime, _CLOCK_KEYS),
    "timedelta": (_fixed(_matching(r"^(\D+\d{1,5})+\D$", format="duration")), {"microseconds_precision"}),
    "uuid": (_uuid, {"version"}),
    "url": (_url, {"max_length", "allowed_schemes", "host_required", "default_port", "preserve_empty_path"}),
}
