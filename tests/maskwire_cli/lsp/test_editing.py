"""Positions, completions and quick fixes, on texts as authors type them."""

import asyncio
import json
import random
import re
from pathlib import Path

import pytest
from lsprotocol import types
from lsprotocol.converters import get_converter
from pygls.workspace import PositionCodec

from compiler_worker.sandbox import runner
from compiler_worker.sources.reading import parse_file
from maskwire.jsontools.pointers import leaves
from maskwire_cli.lsp.analysis import SchemaRequest, analyse
from maskwire_cli.lsp.completion import completions
from maskwire_cli.lsp.diagnostics import node_of
from maskwire_cli.lsp.fixes import quick_fixes, state_version
from maskwire_cli.lsp.text import EditorText
from maskwire_cli.lsp.workspace import SchemaWorkspace
from maskwire_cli.project.file import Project, ProjectEntry
from maskwire_cli.project.lock import ProjectLock
from tests.support.editor import edited, offset, position

CONVERTER = get_converter()


def editor_text(source):
    path = Path("/nowhere/a.json" if source.lstrip("\ufeff").startswith("{") else "/nowhere/a.yaml")
    return EditorText(path, source, PositionCodec().client_num_units)


def changed(text, changes):
    return edited(
        text.text, [{"range": CONVERTER.unstructure(text.range(span)), "newText": new} for span, new in changes]
    )


def problems(text):
    project, lock = Project(text.path, {}), ProjectLock(text.path, {}, {})
    return analyse(SchemaRequest(ProjectEntry("a", str(text.path)), project, lock, {text.path: text.text})).problems


def test_every_value_is_found_at_its_place_and_every_prefix_can_be_read():
    draw = random.Random(1)

    def word():
        return "".join(draw.choices('a/~"\\ 中🎫\u2028\x85{#', k=3))

    def value(depth):
        members = {word(): value(depth - 1) for _ in range(3)} if depth else word()
        return list(members.values()) if depth and draw.random() < 0.3 else members

    for _ in range(10):
        document = {"top": value(2)}
        source = json.dumps(document, ensure_ascii=False, indent=draw.choice([None, 2]))
        source = draw.choice(["", "\ufeff"]) + source.replace("\n", draw.choice(["\n", "\r\n", " // 注 {\n"]))
        text = editor_text(source)
        for pointer, leaf in leaves(document):
            place = CONVERTER.unstructure(text.range(text.outline.nodes[pointer].value))
            assert json.loads(source[offset(source, place["start"]) : offset(source, place["end"])]) == leaf
            assert text.outline.at(text.offset(types.Position(**place["start"]))).pointer == pointer
        for end in draw.sample(range(2, len(source)), 5):
            assert "" in editor_text(source[:end]).outline.nodes


@pytest.mark.parametrize(
    ("source", "is_schema"),
    [
        ('{"type": "object", "properties": {"a": {"type": "str', True),
        ('{"properties": {"a": {"type": "string"}}}', True),
        ('{"$schema": "http://json-schema.org/draft-07/schema#", "ti', True),
        ('{"type": "function", "function": {"name": "a", "parameters": {"type": "object"}}}', True),
        ("type: string\nmaxLength: [", True),
        ("- {type: function, function: {name: a, parameters: {type: object}}}", True),
        ('{"tools": [{"name": "a", "inputSchema": {"type": "object"}}]}', True),
        ('{"type": ["object"], "properties": {}, "links": []}', True),
        ("parameters:\n- {name: a, type: object}", False),
        ('{"$schema": "https://json.schemastore.org/tsconfig", "type": "object"}', False),
        ('{"type": "Feature", "properties": {"type": "string"}}', False),
        ('{"type": "string", "value": "a"}', False),
        ('{"properties": {"name": {"type": "keyword"}}}', False),
        ('{"title": "a", "items": [1, 2]}', False),
        ("openapi: 3.1.0\ncomponents: {schemas: {A: {type: object}}}", False),
        ("- type: object", False),
        ("{" + '"a": {' * 5000, False),
        ("", False),
    ],
    ids=lambda each: str(each)[:30],
)
def test_what_looks_like_a_schema(source, is_schema):
    assert editor_text(source).outline.looks_like_a_schema() == is_schema


@pytest.mark.parametrize(
    ("source", "label", "result"),
    [
        ('{"title": "🎫工单", "x-m|', "x-maskwire", '{"title": "🎫工单", "x-maskwire": '),
        ('{"x-maskwire": {"|"}}', "whitespace", '{"x-maskwire": {"whitespace": }}'),
        ('{"x-maskwire": {"white|space": 1}}', "key_order", '{"x-maskwire": {"key_order": 1}}'),
        ('{"x-maskwire": {"audit": true\n |}}', "defer", '{"x-maskwire": {"audit": true\n "defer": }}'),
        ('{"x-maskwire": {"recovery": {"review": "r|"', "relaxed", '{"x-maskwire": {"recovery": {"review": "relaxed"'),
        ('{"x-maskwire": {"defer": ["not", |', "pattern", '{"x-maskwire": {"defer": ["not", "pattern"'),
        (
            "x-maskwire:\n  privacy:\n    up|\ntype: object",
            "upload",
            "x-maskwire:\n  privacy:\n    upload: \ntype: object",
        ),
        ("items:\n  x-maskwire: {source: c|}", "copied", "items:\n  x-maskwire: {source: copied}"),
        ("x-maskwire:\n  audit: |", "true", "x-maskwire:\n  audit: true"),
        (
            "x-maskwire: {privacy: {private: [|]}}\nproperties: {人: {items: {}}}",
            "/人/*",
            'x-maskwire: {privacy: {private: ["/人/*"]}}\nproperties: {人: {items: {}}}',
        ),
        (
            "items: {$ref: '#/$defs/a'}\n$defs: {a: {items: {$ref: '#'}}}\nx-maskwire: {privacy: {private: [|",
            "/*/*",
            "items: {$ref: '#/$defs/a'}\n$defs: {a: {items: {$ref: '#'}}}\nx-maskwire: {privacy: {private: [\"/*/*\"",
        ),
        ('{"properties": {"enum": {"|', "x-maskwire", '{"properties": {"enum": {"x-maskwire": '),
        ('{"x-maskwire": {"|", "audit": true}}', "audit", None),
        ('{"examples": [{"a": {"|', "x-maskwire", None),
        ('{"additionalProperties": {"x-maskwire": {"|', "whitespace", None),
        ('{"items": {"x-maskwire": {"|', "whitespace", None),
        ('{"properties": {"|', "x-maskwire", None),
        ('{"description": "x-m|"}', "x-maskwire", None),
    ],
)
def test_completions(source, label, result):
    text = editor_text(source.replace("|", ""))
    items = CONVERTER.unstructure(completions(text, types.Position(**position(source, "|"))))
    found = [edited(text.text, [each["textEdit"]]) for each in items if each["label"].strip('"') == label]
    assert found == ([result] if result else [])


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ('{"title": "🎫", "enum": ["a"], "maxLenght": 3}', '{"title": "🎫", "enum": ["a"], "maxLength": 3}'),
        ("type: integer\nminimum: 9\nmaximum: 1.5\n", "type: integer\nminimum: 1.5\nmaximum: 9\n"),
        ('{\n  "type": "string" // 名\n}', '{\n  "type": "string",\n  "maxLength": 200 // 名\n}'),
        (
            "type: array\nitems:\n  type: string  # 名\n",
            "type: array\nitems:\n  type: string  # 名\n  maxLength: 200\n",
        ),
        ("type: string\ndescription: |\n  {名}", "type: string\nmaxLength: 200\ndescription: |\n  {名}"),
        (
            "type: object\nrequired: [a]\nproperties: {a: {const: 1}}\n",
            "type: object\nrequired: [a]\nadditionalProperties: false\nproperties: {a: {const: 1}}\n",
        ),
        ("const: 中\npattern: &p ^[\\w-]* # 字\n", 'const: 中\npattern: &p "^[\\\\p{L}\\\\p{N}_\\\\-]*" # 字\n'),
        ("pattern: >-\n  ^\\w*\nconst: 中\n", 'pattern: "^[\\\\p{L}\\\\p{N}_]*"\nconst: 中\n'),
        (
            r'{"const": 1, "patternProperties": {"\\w": {"const": 1}}}',
            r'{"const": 1, "patternProperties": {"[\\p{L}\\p{N}_]": {"const": 1}}}',
        ),
        ("type: [Integer, boolean]", "type: [integer, boolean]"),
        ("type: string\nformat: emial", "type: string\nformat: email"),
        ("const: 1\nx-maskwire: {defer: [not, patern]}", "const: 1\nx-maskwire: {defer: [not, pattern]}"),
        ("const: 1\nx-maskwire: {quota: {token_m: 3}}", "const: 1\nx-maskwire: {quota: {token_ms: 3}}"),
        (
            "properties: {电话: {const: 1}}\nx-maskwire: {privacy: {private: [/电话号]}}",
            "properties: {电话: {const: 1}}\nx-maskwire: {privacy: {private: [/电话]}}",
        ),
        (
            "name: f\nparameters: {type: object, propertyNames: {pattern: (a)\\1}}",
            'name: f\nparameters: {type: object, propertyNames: {pattern: (a)\\1}, x-maskwire: {"defer": ["pattern"]}}',
        ),
        ('{"const": 1, "x-maskwire": {"key_ordr": "any"}}', '{"const": 1, "x-maskwire": {"key_order": "any"}}'),
        ("const: 1\nx-maskwire: {key_order: declard}", "const: 1\nx-maskwire: {key_order: declared}"),
        (
            '{"$ref": "#/$defs/nam", "$defs": {"name": {"const": 1}}}',
            '{"$ref": "#/$defs/name", "$defs": {"name": {"const": 1}}}',
        ),
        (r'{"const": "中", "pattern": "^\\w*"}', r'{"const": "中", "pattern": "^[\\p{L}\\p{N}_]*"}'),
        (r'{"pattern": "(a)\\1"}', r'{"pattern": "(a)\\1", "x-maskwire": {"defer": ["pattern"]}}'),
        (
            "pattern: (a)\\1\nx-maskwire:\n  defer:\n    - not\n",
            "pattern: (a)\\1\nx-maskwire:\n  defer:\n    - not\n    - pattern\n",
        ),
        ("pattern: (a)\\1\nx-maskwire: {}", 'pattern: (a)\\1\nx-maskwire: {defer: ["pattern"]}'),
        ("```yaml\nconst: 1\nmaximun: 3\n```\n", "```yaml\nconst: 1\nmaximum: 3\n```\n"),
        ("required: [nmae]\nproperties: {name: {const: 1}}", "required: [name]\nproperties: {name: {const: 1}}"),
    ],
)
def test_a_quick_fix_mends_its_problem(source, result):
    text = editor_text(source)
    problem = problems(text)[0]
    _, changes = next(quick_fixes(problem, node_of(problem, text), text))
    assert changed(text, changes) == result
    assert parse_file(text.path, None, {text.path: result}).value
    assert problem not in problems(editor_text(result))


@pytest.mark.parametrize(
    ("source", "unwanted"),
    [
        ("const: a\nmaxLength: 3\nmaxLenght: 4", "Change"),
        ("type: integer\nminimum: 1\nmaximum: 4\nmultipleOf: 5", "Swap"),
        ("type: integer\nminimum: &low 9\nmaximum: 1\ndefault: *low", "Swap"),
        ("const: 1\nx-maskwire: {privacy: {upload_cases: true}}", "Change"),
        ("type: string\nminLength: 500", "Add maxLength"),
        ("type: object", "Add additional"),
        ("type: object\nproperties: {a: {const: 1}}\nrequired: [other]", "Add additional"),
        ("type: object\nproperties: {a: {const: 1}}\nif: {required: [a]}\nthen: {required: [b]}", "Add additional"),
        ("allOf:\n- properties: {a: {properties: {b: {}}}}\n- properties: {a: {required: [c]}}", "Add additional"),
        (
            "$defs: {b: &b {properties: {s: {type: string}}}}\ntype: object\nproperties: {a: {<<: *b, type: object}}",
            "Add maxLength",
        ),
    ],
)
def test_a_fix_that_would_do_harm_is_not_offered(source, unwanted):
    text = editor_text(source)
    found = problems(text)
    titles = [title for each in found for title, _ in quick_fixes(each, node_of(each, text), text)]
    assert found and not [each for each in titles if each.startswith(unwanted)]


def test_a_misspelt_keyword_is_reported_once():
    assert [each.code for each in problems(editor_text("const: a\nmaxLenght: 4"))] == ["source"]


def test_every_documented_setting_is_completed_and_described():
    page = (Path(__file__).parents[3] / "docs" / "reference" / "settings.md").read_text(encoding="utf-8")
    names = [name for cell in re.findall(r"^\| (`.*?) \|", page, re.M) for name in re.findall(r"`(.*?)`", cell)]
    assert len(names) > 20
    for name in [*names, "quota.token_ms", "quota.memory_mb"]:
        *sections, last = name.split(".")
        source = "".join(f'{{"{each}": ' for each in ("x-maskwire", *sections)) + "{"
        offered = {each.label: each for each in completions(editor_text(source), types.Position(0, len(source)))}
        assert not offered[last].documentation.value.startswith(("It must", "Default")), name


def test_a_fault_in_another_file_is_shown_at_the_reference_that_leads_there(tmp_path):
    files = {
        "common.json": '{"$defs": {"ok": {"const": 1}, "deep": {"$ref": "sub/地 址.json"}, "bad": {"const": 2}}}',
        "sub/地 址.json": '{"const": 3}',
        "home-bad.json": '{"const": 4}',
        "bad.json": '{"const": 5}',
    }
    targets = [
        "home-bad.json",
        "common.json#/$defs/ok",
        "common.json#/$defs/bad",
        "common.json#/$defs/deep",
        "bad.json",
    ]
    source = json.dumps({"properties": {each: {"$ref": each} for each in targets}})
    (tmp_path / "sub").mkdir()
    for number, target in zip((4, 1, 2, 3, 5), targets, strict=True):
        for name, content in files.items():
            (tmp_path / name).write_text(content.replace(f'"const": {number}', '"type": "strng"'), encoding="utf-8")
        text = EditorText(tmp_path.resolve() / "main.json", source, len)
        assert node_of(problems(text)[0], text).scalar == target


def test_a_misspelt_file_name_is_mended(tmp_path):
    (tmp_path / "address.json").write_text("{}")
    text = EditorText(tmp_path.resolve() / "main.json", '{"$ref": "./adress.json#/$defs/a"}', len)
    [problem] = problems(text)
    [(_, changes)] = quick_fixes(problem, node_of(problem, text), text)
    assert changed(text, changes) == '{"$ref": "./address.json#/$defs/a"}'


def test_a_long_list_of_tools_says_which_are_checked(tmp_path):
    tools = [{"name": f"set_the_temperature_of_room_{n}", "parameters": {"type": "object"}} for n in range(30)]
    tools[5]["parameters"]["type"] = "objekt"
    (path := tmp_path.resolve() / "tools.json").write_text(json.dumps(tools))
    found = [each for each in problems(EditorText(path, path.read_text(), len)) if each.severity != "hint"]
    assert [(each.code, each.pointer) for each in found] == [("limit", None), ("schema", "/5/parameters/type")]


def test_only_a_change_that_matters_starts_a_check(tmp_path, monkeypatch):
    async def run_here(limits, function, request):
        return function(request)

    async def checks_after(name):
        before = len(shown)
        workspace.files_changed([folder / name])
        await workspace.files["box"].checking
        return len(shown) - before

    async def session():
        workspace.open("box", EditorText(folder / "box.json", '{"$ref": "size.json"}', len), 1)
        await workspace.files["box"].checking
        (folder / "size.json").write_text('{"const": 1}')
        names = ("size.json", "size.json", "package.json", "app.ts", "maskwire.lock", "box.json")
        assert [await checks_after(name) for name in names] == [1, 1, 0, 0, 1, 1]

    monkeypatch.delenv("MASKWIRE_URL", raising=False)
    monkeypatch.setattr(runner, "run", run_here)
    folder, shown = tmp_path.resolve(), []
    workspace = SchemaWorkspace(shown.append, print)
    asyncio.run(session())
    assert shown[0].diagnostics and not shown[-1].diagnostics


def test_stating_a_version_touches_only_that_schema():
    text = editor_text('[schemas.a]\nfile = "a"\n[schemas."b.c"]\nversion = "2.0.0"  # 旧\n')
    assert changed(text, [state_version("a", "2.0.0", text)]).startswith('[schemas.a]\nversion = "2.0.0"\nfile')
    assert changed(text, [state_version("b.c", "3.0.0", text)]) == text.text.replace("2.0.0", "3.0.0")
    assert state_version("b", "2.0.0", text) is None


def test_an_edit_of_an_included_file_during_the_first_check_is_not_missed(tmp_path, monkeypatch):
    def text_of(name, source):
        return EditorText(tmp_path.resolve() / name, source, len)

    async def check_then_edit(limits, function, request):
        answer = function(request)
        if request.entry.name == "box" and (size := workspace.files["size"]).version == 1:
            workspace.change(size, text_of("size.json", '{"maximum": 3}'), 2)
        return answer

    async def session():
        workspace.open("size", text_of("size.json", '{"maximum": 5}'), 1)
        workspace.open("box", text_of("box.json", '{"type": "integer", "minimum": 4, "$ref": "size.json"}'), 1)
        await workspace.files["box"].checking

    (tmp_path / "size.json").write_text("{}")
    monkeypatch.delenv("MASKWIRE_URL", raising=False)
    monkeypatch.setattr(runner, "run", check_then_edit)
    shown = []
    workspace = SchemaWorkspace(shown.append, print)
    asyncio.run(session())
    [[found]] = [each.diagnostics for each in shown if each.uri == "box"]
    assert "contradict" in found.message
