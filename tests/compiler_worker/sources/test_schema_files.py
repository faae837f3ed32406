import json
from decimal import Decimal
from random import Random

import jsonschema_rs
import pytest
import yaml
from click.testing import CliRunner

from compiler_worker.sources import SchemaSourceError, convert_schema
from maskwire_cli.commands.convert import command as convert
from tests.support.converted import read_schema
from tests.support.schemas import random_schema

TICKET = {"type": "object", "properties": {"姓名": {"type": "string"}}, "required": ["姓名"]}
TOOL = {"name": "file", "description": "File a ticket", "parameters": TICKET}
FORMAT = {"type": "json_schema", "json_schema": {"name": "ticket", "strict": True, "schema": TICKET}}


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '// 说明\r\n{"type": "string", /* "x": 1,\r\n */ "title": "工单 // /* ,}",\r\n}\r\n'),
        ("a.YML", "---\r\n# 说明\r\ntype: string\r\ntitle: '工单 // /* ,}'\r\n...\r\n"),
        ("a.md", '\n```json\n{"type": "string", "title": "工单 // /* ,}"}\n```\n'),
        ("a.txt", "type: string\rtitle: 工单 // /* ,}\r---\r"),
    ],
)
def test_reads_what_editors_save(save, encoding, name, text):
    assert [*read_schema(save(name, text.encode(encoding))).items()] == [("type", "string"), ("title", "工单 // /* ,}")]


def test_yaml_changes_no_type_in_silence(save):
    text = """\
        properties:
          on: {enum: [yes, no, on, OFF, y, 2024-01-31, 12:30, "1", !!str 2, 1.5.2]}
          200: {enum: [1, -2.50, +3, .5, 1e3, 0.10000000000000000001, true, False, ~]}
          null: {type: [string, null], enum: [007]}
    """
    converted = convert_schema(save("a.yaml", text))
    assert converted.schema["properties"] == {
        "on": {"enum": ["yes", "no", "on", "OFF", "y", "2024-01-31", "12:30", "1", "2", "1.5.2"]},
        "200": {"enum": [1, -2.5, 3, 0.5, 1000, Decimal("0.10000000000000000001"), True, False, None]},
        "null": {"type": ["string", "null"], "enum": ["007"]},
    }
    assert converted.warnings[-1].endswith(
        "007 is read as text; put it in quotes, or write a number as JSON does (line 4)"
    )


def test_yaml_aliases_and_merges(save):
    text = """\
        properties:
          a: &text {type: string, maxLength: 5}
          b: {maxLength: 9, <<: *text}
          c: {<<: *text, type: 'null'}
    """
    assert read_schema(save("a.yaml", text))["properties"] == {
        "a": {"type": "string", "maxLength": 5},
        "b": {"type": "string", "maxLength": 9},
        "c": {"type": "null", "maxLength": 5},
    }


def test_generated_schemas_come_back_whole_from_other_writers(save):
    for seed in range(60):
        schema = random_schema(Random(seed))
        with_commas = json.dumps(schema, indent=1).replace("\n", " // ]\n").replace(" // ]\n}", ", // ]\n}")
        for path in save("a.json", with_commas), save("a.yaml", yaml.safe_dump(schema, sort_keys=False)):
            assert json.dumps(read_schema(path)) == json.dumps(schema), seed


@pytest.mark.parametrize(
    "wrapped",
    [
        TOOL,
        {"type": "function", "function": TOOL},
        {"type": "function", **TOOL},
        [{"type": "function", "function": TOOL}],
        {"name": "file", "input_schema": TICKET},
        FORMAT,
        FORMAT["json_schema"],
        {"type": "json_schema", **FORMAT["json_schema"]},
        {"model": "m", "messages": [], "response_format": FORMAT},
        {"model": "m", "input": "", "text": {"format": {"type": "json_schema", **FORMAT["json_schema"]}}},
    ],
)
def test_finds_the_schema_in_a_wrapper(save, wrapped):
    assert read_schema(save("a.json", wrapped)) == TICKET


def test_a_schema_is_not_taken_for_a_wrapper(save):
    schema = {"type": "object", "name": "x", "parameters": {"type": "string"}}
    assert read_schema(save("a.json", schema)) == schema


def test_convert_chooses_among_tools_by_name(save):
    path = save("tools.json", {"tools": [{"type": "function", "function": each} for each in (TOOL, {"name": "stop"})]})
    assert json.loads(CliRunner().invoke(convert, [f"{path}:file"]).stdout) == TICKET
    assert read_schema(f"{path}:stop") == {"type": "object", "additionalProperties": False}
    for name in (path, f"{path}:other"):
        with pytest.raises(SchemaSourceError, match="the names are file, stop"):
            read_schema(name)


@pytest.mark.parametrize(
    ("wrong", "right"),
    [("requried", "required"), ("tpye", "type"), ("max_length", "maxLength"), ("Enum", "enum"), ("ref", "$ref")],
)
def test_a_misspelt_keyword_is_reported_with_its_line(save, wrong, right):
    inner = {"properties": {"requried": {"example": 1, "x-type": 2, "default": {"tpye": 3}}, "b": {wrong: []}}}
    wrapped = {"name": "f", "parameters": inner}
    for name, text in ("a.json", json.dumps(wrapped, indent=1)), ("a.yaml", yaml.safe_dump(wrapped, sort_keys=False)):
        converted = convert_schema(path := save(name, text))
        assert converted.schema == inner
        line = text.count("\n", 0, text.rindex(wrong)) + 1
        message = f'"{wrong}" is not a keyword, so it has no effect; did you mean "{right}"?'
        assert converted.warnings == (f"{path}: {message} (line {line})",)


def test_a_setting_of_the_root_is_reported_in_a_subschema(save):
    save("part.yaml", "type: string\nx-maskwire: {precision: 0.99}")
    text = "x-maskwire: {precision: 0.9}\nproperties:\n  a: {$ref: part.yaml}\n  b:\n"
    path = save("a.yaml", text + "    x-maskwire: {source: written, precision: 0.99}")
    message = '"precision" has no effect in a subschema; move it to the "x-maskwire" at the root'
    assert convert_schema(path).warnings == (f"{path}: {message} (line 5)",)


def test_bundles_the_files_that_references_name(save):
    save("共用/types.yaml", "$id: https://example.com/other\nPhone: {$ref: '#/Digits'}\nDigits: {pattern: '^[0-9]+$'}")
    save("共用/person.json", {"properties": {"phone": {"$ref": "types.yaml#/Phone"}, "last": {"$ref": "../a.json"}}})
    save("old.json", {"$schema": "http://json-schema.org/draft-04/schema#", "$ref": "#/n", "n": {"minimum": 1}})
    main = {
        "$id": "https://example.com/schemas/a.json",
        "properties": {
            "by": {"$ref": "./共用/person.json"},
            "n": {"$id": "inner", "$ref": "https://example.com/schemas/old.json"},
            "own": {"$ref": "#flag"},
            "data": {"const": {"$ref": "missing.json"}},
        },
        "$defs": {"person": {"$anchor": "flag", "type": "boolean"}},
    }
    bundled = read_schema(save("a.json", main))
    assert list(bundled["$defs"]) == ["person", "person-2", "Phone", "Digits", "old", "n"]
    is_valid = jsonschema_rs.validator_for(bundled).is_valid
    assert is_valid({"by": {"phone": "12", "last": {"n": 1}}, "own": True, "data": {"$ref": "missing.json"}})
    assert not any(map(is_valid, [{"by": {"phone": "x"}}, {"by": {"last": {"n": 0}}}, {"own": 1}]))


def test_other_references_are_left_as_written(save):
    references = ["maskwire:address@1.2.0", "https://example.com/a.json", "#top", "/etc/a.json", "inner.json"]
    schema = {"$anchor": "top", "items": {"anyOf": [{"$ref": uri} for uri in references]}, "not": {"$id": "inner.json"}}
    assert read_schema(save("a.json", schema)) == schema


LAUGHS = "a0: &a0 [" + "x" * 200 + "]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 40}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.json", None, "cannot read the schema .*: No such file"),
        ("a.json", "", "empty"),
        ("a.yaml", "# nothing\n", "empty"),
        ("a.json", '/*\n*/{"type": "string",\n"type": "null"}', r'"type" is repeated \(line 3'),
        ("a.yaml", "type: string\nnot: {}\n'type': x", r'"type" is repeated \(line 3'),
        ("a.json", '{"title": "这是一张工单，请填写"}'.encode() + b"\xff", "cannot tell the encoding.*--encoding"),
        ("a.json", "[]", "must be a JSON object"),
        ("a.json", '{"enum": [,]}', "line 1, column 11"),
        ("a.json", "{} /* open", "line 1, column 4"),
        ("a.yaml", "a: 1\n\tb: 2", r"not valid YAML.*\(line 2"),
        ("a.yaml", "a: 1\nb: \x01", r"not valid YAML.*\(line 2"),
        ("a.yaml", "a: 1\n---\nb: 2", r"second YAML document.*\(line 3"),
        ("a.yaml", "a: !!python/name:os.system", "has no meaning in JSON"),
        ("a.yaml", "a: &a [*a]", "use \\$ref for recursion"),
        ("a.yaml", "not:\n  maxLength: '10'", r"maxLength must be a whole number.*\(line 2"),
        ("a.yaml", "? [a]\n: 1", "a key must be text"),
        pytest.param("a.yaml", "a: " + "[" * 300, "deeper than the limit", id="deep"),
        pytest.param("a.yaml", LAUGHS, "aliases expand to more than the limit", id="aliases"),
        ("a.json", '{"not":\n{"$ref": "b.json"}}', r"b.json, and there is no such file \(line 2"),
        ("a.json", '{"not":\n{"$ref": "a.json#/b"}}', r"points at nothing \(line 2"),
    ],
)
def test_a_bad_file_gets_one_line_with_its_path(tmp_path, save, name, data, message):
    path = tmp_path / name if data is None else save(name, data)
    with pytest.raises(SchemaSourceError, match=message) as caught:
        read_schema(path, check_keywords=True)
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)
