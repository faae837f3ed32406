"""The compile options. An argument overrides the "x-maskwire" object in the schema, which overrides the default."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from compiler_worker.frontend.keywords import ASSERTIONS
from compiler_worker.frontend.quota import Quota
from maskwire import MaskwireError, SchemaError
from maskwire.inspection.marks import MARKS, check_marks
from maskwire.inspection.private_fields import check_nested_settings, check_private_fields
from maskwire.inspection.sources import check_source
from maskwire.jsontools.pointers import join_pointer
from maskwire.settings import SECTIONS, SETTINGS_KEY
from maskwire.versioning.inspection import subschemas

CHOICES = {"extra_keys": ("declared", "spec"), "key_order": ("declared", "any"), "whitespace": ("bounded", "fixed")}


@dataclass(frozen=True)
class CompileOptions:
    """The options of one compilation, after they have been checked."""

    extra_keys: str = "declared"
    key_order: str = "declared"
    whitespace: str = "bounded"
    defer: tuple[str, ...] = ()
    audit: bool = False
    quota: Quota = Quota()  # noqa: RUF009


ROOT_ONLY = {*CompileOptions.__dataclass_fields__, *SECTIONS} - {"privacy"}  # a part keeps its private fields
_KNOWN = (*CompileOptions.__dataclass_fields__, *SECTIONS, "source", *MARKS)
# Stored schemas have this setting. It has no effect, because no key ever repeats.
_RETIRED = "distinct_keys"


def _checked(name: str, value: Any) -> Any:
    if name == "quota":
        return Quota.parse(value)
    if name in CHOICES:
        if value not in CHOICES[name]:
            raise MaskwireError(f"{name} must be {' or '.join(map(repr, CHOICES[name]))}, not {value!r:.80}")
    elif name == "audit":
        if not isinstance(value, bool):
            raise MaskwireError(f"{name} must be true or false, not {value!r:.80}")
    elif name == "defer":
        if not isinstance(value, list | tuple | set | frozenset):
            raise MaskwireError(f"defer must be a list of keywords, not {value!r:.80}")
        for keyword in value:
            if not isinstance(keyword, str) or keyword not in ASSERTIONS:
                raise MaskwireError(f"'defer' lists {keyword!r:.80}, which is not a keyword that restricts values")
    else:
        raise MaskwireError(f"{name!r:.80} is not a setting of {SETTINGS_KEY}; the settings are {', '.join(_KNOWN)}")
    return tuple(sorted(value)) if name == "defer" else value


def options_for(schema: Any, arguments: Mapping[str, Any]) -> CompileOptions:
    """Checks a schema's settings, and combines them with the caller's arguments."""
    settings = schema.get(SETTINGS_KEY, {}) if isinstance(schema, dict) else {}
    if not isinstance(settings, dict):
        raise SchemaError(f"{SETTINGS_KEY} must be an object", join_pointer("", SETTINGS_KEY))
    check_private_fields(schema)  # which reads, and so checks, all the sections
    if "privacy" in settings:
        check_nested_settings(schema, (*_KNOWN, _RETIRED))
    for part, pointer in subschemas(schema):
        check_source(part, pointer)
        check_marks(part, pointer)
    chosen = {}
    for name, value in settings.items():
        if name in (*SECTIONS, "source", *MARKS, _RETIRED):
            continue
        try:
            chosen[name] = _checked(name, value)
        except MaskwireError as error:
            raise SchemaError(str(error), join_pointer("", SETTINGS_KEY, name)) from None
    chosen |= {name: _checked(name, value) for name, value in arguments.items() if value is not None}
    return CompileOptions(**chosen)
