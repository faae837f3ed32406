"""Applies TypeScript's type operators and utility types to schemas."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from compiler_worker.sources.languages import lazy_schema as lazy
from compiler_worker.sources.languages.lazy_schema import LazyAll, LazyAny, LazySchema, Schema, SourceLine
from maskwire.jsontools import jsontext
from maskwire.patterns import escape_pattern

MAX_TEMPLATE_STRINGS = 1_000
_NUMERAL = r"(0|-?[1-9][0-9]{0,14})"
_NAMED_MEMBERS = {"type", "properties", "required"}
_MEMBERS = _NAMED_MEMBERS | {"additionalProperties", "propertyNames"}


def _plain(schema: Schema) -> dict[str, Any] | None:
    """Returns a schema's constraints if they are one set of keywords, and otherwise None."""
    options = [lazy.resolved(option) for option in itertools.islice(lazy.alternatives(schema), 2)]
    if len(options) == 1 and isinstance(options[0], dict):
        return {keyword: value for keyword, value in options[0].items() if keyword not in lazy.ANNOTATION_KEYWORDS}
    return None


def _constants(schema: Schema) -> list[Any] | None:
    options = [_plain(option) or {} for option in lazy.alternatives(schema)]
    return [option["const"] for option in options] if all(option.keys() == {"const"} for option in options) else None


def _keys(schema: Schema, place: SourceLine) -> list[str]:
    if (constants := _constants(schema)) is None:
        raise place.error("the keys must be a union of literals")
    return [str(constant) for constant in constants]


def members(schema: Schema, place: SourceLine) -> dict[str, Any]:
    """Returns an object type, or an intersection of object types, as one schema."""
    if isinstance(value := lazy.resolved(schema), LazyAll) and lazy.json_types(value) == {"object"}:
        return combined([members(each, place) for each in value.schemas if _plain(each) != {}], place, overrides=False)
    plain = _plain(schema)
    if plain is None or plain.get("type", "object") != "object" or "object" not in lazy.json_types(plain):
        raise place.error("only a single object type can be used here, and not a union or another type")
    return plain


def combined(objects: Sequence[dict[str, Any]], place: SourceLine, overrides: bool) -> dict[str, Any]:
    """Merges object types. With `overrides`, a later member replaces one of the same name; otherwise both hold."""
    properties: dict[str, Schema] = {}
    others: dict[str, Any] = {}
    for each in objects:
        for name, schema in each.get("properties", {}).items():
            properties[name] = LazyAll([properties[name], schema]) if name in properties and not overrides else schema
        for keyword in [keyword for keyword in each if keyword not in _NAMED_MEMBERS]:
            if others.setdefault(keyword, each[keyword]) != each[keyword]:
                raise place.error(f"two of these types have {keyword} or an index signature, which cannot be merged")
    for each in objects:
        if each.get("additionalProperties", False) is not False and "propertyNames" not in each and not overrides:
            for name in properties.keys() - each.get("properties", {}).keys():
                properties[name] = LazyAll([properties[name], each["additionalProperties"]])
    if "propertyNames" in others and properties:
        others["propertyNames"] = LazyAny([others["propertyNames"], {"enum": list(properties)}])
    return lazy.object_of(properties, [name for each in objects for name in each.get("required", ())], **others)


def record(place: SourceLine, keys: Schema, value: Schema) -> dict[str, Any]:
    names: list[str] = []
    open_keys: list[Schema] = []
    for option in lazy.alternatives(keys):
        if constants := _constants(option):
            names += map(str, constants)
        elif _plain(option) == {"type": "number"}:
            open_keys.append({"pattern": f"^{_NUMERAL}$"})
        elif lazy.json_types(option) == {"string"} or lazy.resolved(option) is True:
            open_keys.append(option)
        else:
            raise place.error("the keys must be strings or numbers")
    schema = lazy.object_of(dict.fromkeys(names, value), names)
    if not open_keys:
        return schema
    if any(lazy.resolved(option) is True or _plain(option) == {"type": "string"} for option in open_keys):
        return schema | {"additionalProperties": value}
    keys = LazyAny([*open_keys, *({"const": name} for name in names)])
    return schema | {"additionalProperties": value, "propertyNames": keys}


def mapped(
    place: SourceLine, keys: Schema, value: Callable[[Schema], Schema], required: list[str] | None
) -> dict[str, Any]:
    """Returns the schema of a mapped type. If `required` is None, every named member is required."""
    open_keys = LazyAny([option for option in lazy.alternatives(keys) if not _constants(option)])
    schema = record(place, keys, LazySchema(place, partial(value, open_keys)))
    constants = [constant for option in lazy.alternatives(keys) for constant in _constants(option) or ()]
    properties: dict[str, Schema] = {str(key): LazySchema(place, partial(value, {"const": key})) for key in constants}
    rest = {keyword: schema[keyword] for keyword in ("additionalProperties", "propertyNames") if keyword in schema}
    return lazy.object_of(properties, properties if required is None else required, **rest)


def _change_case(change: Callable[[str], str], place: SourceLine, schema: Schema) -> Schema:
    texts = _constants(schema)
    if texts is None or not all(isinstance(text, str) for text in texts):
        raise place.error("only the case of string literals can be changed")
    return LazyAny([{"const": change(text)} for text in texts])


def _reshaped(schema: Schema, place: SourceLine, keep: Callable[[str], bool], require: bool | None) -> dict[str, Any]:
    whole = members(schema, place)
    if others := sorted(whole.keys() - _MEMBERS):
        raise place.error(f"the members of this type cannot be changed, because it has {others[0]}")
    properties = {name: member for name, member in whole.get("properties", {}).items() if keep(name)}
    required = whole.get("required", ()) if require is None else properties if require else ()
    rest = {keyword: whole[keyword] for keyword in ("additionalProperties", "propertyNames") if keyword in whole}
    return lazy.object_of(properties, required, **rest)


def _with_required(require: bool, place: SourceLine, schema: Schema) -> Schema:
    def changed(option: Schema) -> Schema:
        has_members = lazy.json_types(option) & {"object", "array"}
        return _reshaped(option, place, lambda name: True, require) if has_members else option

    return LazyAny([changed(option) for option in lazy.alternatives(schema)])


def _pick(place: SourceLine, schema: Schema, keys: Schema) -> Schema:
    names = _keys(keys, place)
    picked = _reshaped(schema, place, names.__contains__, None)
    for name in names:
        if name not in picked.get("properties", ()):
            raise place.error(f"the type has no member {name!r:.80}")
    is_closed = picked.get("additionalProperties") is False
    return picked if is_closed else {keyword: picked[keyword] for keyword in picked if keyword in _NAMED_MEMBERS}


def _omit(place: SourceLine, schema: Schema, keys: Schema) -> Schema:
    names = _keys(keys, place)
    return _reshaped(schema, place, lambda name: name not in names, None)


def _split_booleans(schema: Schema) -> list[Schema]:
    booleans: list[Schema] = [{"const": True}, {"const": False}]
    options = (booleans if _plain(option) == {"type": "boolean"} else [option] for option in lazy.alternatives(schema))
    return list(itertools.chain.from_iterable(options))


def _is_assignable(source: Schema, target: Schema, place: SourceLine) -> bool:
    """Whether one member of a union fits `target`, which may have literals, primitives and objects of those."""
    for option in _split_booleans(target):
        wanted = _plain(option) or {}
        is_same_type = wanted.keys() == {"type"} and lazy.json_types(source) == lazy.json_types(option)
        if is_same_type or lazy.resolved(option) is True:
            return True
        if not lazy.json_types(source) & lazy.json_types(option):
            continue
        if wanted.keys() == {"const"}:
            if _constants(source) == [wanted["const"]]:
                return True
        elif wanted.keys() == _NAMED_MEMBERS and len(wanted["required"]) == len(wanted["properties"]):
            given = members(source, place)
            if all(
                name in given.get("required", ())
                and all(_is_assignable(each, member, place) for each in _split_booleans(given["properties"][name]))
                for name, member in wanted["properties"].items()
            ):
                return True
        elif wanted.keys() != {"type"}:
            raise place.error("Exclude and Extract can only match literals, primitives, and objects of those")
    return False


def _filter_union(keep: bool, place: SourceLine, schema: Schema, target: Schema) -> Schema:
    return LazyAny([option for option in _split_booleans(schema) if _is_assignable(option, target, place) == keep])


def _non_nullable(place: SourceLine, schema: Schema) -> Schema:
    others = {"type": [kind for kind in lazy.JSON_TYPES if kind != "null"]}
    options = [option for option in lazy.alternatives(schema) if lazy.json_types(option) != {"null"}]
    return LazyAny([LazyAll([option, others]) if "null" in lazy.json_types(option) else option for option in options])


def array_of(place: SourceLine, items: Schema) -> Schema:
    return {"type": "array", "items": items}


# Each takes the place and then its type arguments, whose number is given.
UTILITIES: dict[str, tuple[Callable[..., Schema], int]] = {
    "Array": (array_of, 1),
    "ReadonlyArray": (array_of, 1),
    "Readonly": (lambda place, schema: schema, 1),
    "Record": (record, 2),
    "Partial": (partial(_with_required, False), 1),
    "Required": (partial(_with_required, True), 1),
    "Pick": (_pick, 2),
    "Omit": (_omit, 2),
    "Exclude": (partial(_filter_union, False), 2),
    "Extract": (partial(_filter_union, True), 2),
    "NonNullable": (_non_nullable, 1),
    "Uppercase": (partial(_change_case, str.upper), 1),
    "Lowercase": (partial(_change_case, str.lower), 1),
    "Capitalize": (partial(_change_case, lambda text: text[:1].upper() + text[1:]), 1),
    "Uncapitalize": (partial(_change_case, lambda text: text[:1].lower() + text[1:]), 1),
}


def keys_of(schema: Schema, place: SourceLine) -> Schema:
    whole = members(schema, place)
    if whole.get("additionalProperties", False) is not False:
        raise place.error("keyof a type with an index signature cannot be expressed")
    return LazyAny([{"const": name} for name in whole.get("properties", ())])


def indexed(schema: Schema, index: Schema, place: SourceLine) -> Schema:
    found: list[Schema] = []
    for option in lazy.alternatives(schema):
        if lazy.json_types(option) == {"array"} and (array := _plain(option)):
            items = array.get("prefixItems", [])
            if _plain(index) == {"type": "number"}:
                found += [*items, array["items"]]
            elif all(key.isdecimal() for key in _keys(index, place)):
                found += [items[int(key)] if int(key) < len(items) else array["items"] for key in _keys(index, place)]
            else:
                raise place.error("an array's index must be a number")
            continue
        whole = members(option, place)
        for key in [None] if _plain(index) == {"type": "string"} else _keys(index, place):
            if (member := whole.get("properties", {}).get(key, whole.get("additionalProperties"))) is None:
                raise place.error(f"the type has no member {key!r:.80}")
            found.append(member)
    return found[0] if len(found) == 1 else LazyAny(found)


def template(pieces: Sequence[Schema], place: SourceLine) -> Schema:
    """Returns the schema of a template literal type. Its fixed text is given as constants."""
    texts: list[list[str]] = []
    patterns = []
    is_finite = True
    for piece in pieces:
        words, others = [], []
        for option in _split_booleans(piece):
            plain = _plain(option)
            if plain in ({"type": "string"}, {"type": "number"}):
                others.append(r"[\s\S]*" if plain == {"type": "string"} else rf"{_NUMERAL}(\.[0-9]+)?")
            elif constants := _constants(option):
                words += [value if isinstance(value, str) else jsontext.dumps(value) for value in constants]
            else:
                raise place.error("a template can hold only literals, string, number and boolean")
        is_finite &= not others
        texts.append(words)
        patterns.append(f"({'|'.join([*map(escape_pattern, words), *others]) or '[]'})")
    if is_finite and math.prod(map(len, texts)) <= MAX_TEMPLATE_STRINGS:
        return LazyAny([{"const": "".join(words)} for words in itertools.product(*texts)])
    return {"type": "string", "pattern": f"^{''.join(patterns)}$"}
