"""`maskwire lsp` as an editor sees it, with a real registry."""

import json
import socket

import pytest

from maskwire.client import Client
from tests.support.editor import Editor, edited, marked, position
from tests.support.fleet.registry import fields, shared_rig, working

pytestmark = pytest.mark.slow

TICKET = """{
  "description": "工单 🎫\u2028第二行", "type": "object",
  "properties": {
    "标题🔥": {"description": "简短的标题 😀", "type": "string", "maxLength": 40},
    "级别": {"description": "紧急程度 🚨", "type": "integer", "minimum": 1, "maximum": 5},
    "状态": {"description": "📌", "enum": ["打开", "关闭"]}
  },
  "required": ["标题🔥", "级别"]
}
"""
YAML_TICKET = """description: 工单 🎫
type: object
properties:
  标题🔥: {type: string, maxLength: 40}
  级别:
    type: integer
    minimum: 1
    maximum: 5
  状态:
    enum: [打开, 关闭]
required: [标题🔥, 级别]
"""
TYPESCRIPT = """/** 空调 ❄️ */
export interface Command {
  /** @integer
   * @minimum 16
   * @maximum 30 */
  degrees: number;
}
"""
PROTO = """syntax = "proto3";
// 灯 💡
message Lamp {
  bool on = 1;
}
"""


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with shared_rig(folder / "db", folder) as rig, working(rig), Client(rig.url, rig.admin_token) as client:
        client.wait(client.publish("ticket", json.loads(TICKET)))
        yield client


@pytest.fixture(scope="module")
def editor(registry):
    with Editor({"MASKWIRE_URL": registry.url, "MASKWIRE_TOKEN": registry.token}) as started:
        yield started


@pytest.fixture(autouse=True)
def _files_are_closed(editor):
    yield
    for path in list(editor._versions):
        editor.close(path)


def only(editor, path, text):
    [found] = editor.check(path, text)
    return marked(text, found), found["severity"], found["message"]


@pytest.mark.parametrize(
    "save", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n"), lambda text: text.replace("\n", "")]
)
def test_each_problem_is_at_its_place(editor, tmp_path, save):
    path = tmp_path / "ticket.json"
    assert editor.check(path, save(TICKET)) == []
    for old, new, place, message in [
        ('"minimum": 1', '"minimum": 6', '"级别"', "minimum 6 and maximum 5 contradict"),
        ('"maximum": 5', '"maximum": 6', '"maximum": 6', '"级别":6'),
        ('"maxLength": 40', '"maxLength": 4', '"maxLength": 4', "breaking change"),
        ('"关闭"]', '"关闭", "挂起"]', '"挂起"', '"状态":"挂起"'),
        ('"级别"]', '"级别", "状态"]', '"required"', "is a required property"),
        ('"description": "📌"', '"$ref": "#/$defs/无"', '"$ref": "#/$defs/无"', "points at nothing"),
        ('"description": "📌"', '"$ref": "maskwire:无@1.0.0"', '"$ref": "maskwire:无@1.0.0"', "not published"),
        ('"description": "📌"', '"$ref": "no.json"', '"$ref": "no.json"', "no such file"),
        ('"maximum": 5', '"maximum": ?', "?", "not valid JSON"),
    ]:
        found = only(editor, path, save(TICKET.replace(old, new)))
        assert found[:2] == (place, 1) and message in found[2], found


def test_yaml_and_risky_patterns(editor, tmp_path):
    path = tmp_path / "ticket.schema.yaml"
    assert only(editor, path, YAML_TICKET.replace("maximum: 5", "maximum: 0"))[:2] == ("级别", 1)
    assert only(editor, path, YAML_TICKET.replace("关闭", "关闭, 挂起"))[:2] == ("挂起", 1)
    assert "not valid YAML" in only(editor, path, YAML_TICKET.replace("    minimum: 1", "   minimum"))[2]
    risky = "type: string\ndescription: 名字\npattern: ^(a+)+$\n"
    assert only(editor, tmp_path / "name.yml", risky)[:2] == ("pattern: ^(a+)+$", 2)
    library = '{"$defs": {"数 量": {"type": "integer", "minimum": 2, "maximum": 1}}}'
    assert only(editor, tmp_path / "library.json", library)[0] == '"数 量"'


def test_references_follow_unsaved_files_and_unpublished_versions(editor, tmp_path):
    (tmp_path / "maskwire.toml").write_text('[schemas]\nsize = "size.json"\nbox = "box.json"\n')
    size, box, other = (tmp_path / f"{name}.json" for name in ("size", "box", "other"))
    size.write_text('{"type": "integer", "maximum": 5}')
    text = json.dumps(
        fields(["a"], a={"$ref": "maskwire:size@1.0.0", "minimum": 4}, b={"$ref": "maskwire:ticket@1.0.0"})
    )
    assert editor.check(box, text) == []
    editor.type(size, '{"type": "integer", "maximum": 3}')
    assert "contradict" in editor.diagnostics(box, until=bool)[0]["message"]
    editor.type(size, '{"type": "integer",\n"maximum": "3"}')
    _, _, message = found = only(editor, other, json.dumps(fields(a={"$ref": "size.json"})))
    assert found[0] == '"$ref": "size.json"' and message.startswith("size.json:2: ")
    editor.close(size)
    editor.diagnostics(other, until=lambda found: not found)


def test_source_code_is_checked_on_save(editor, registry, tmp_path):
    (tmp_path / "maskwire.toml").write_text('[schemas]\nac = "ac.ts:Command"\nlamp = "lamp.proto"\n')
    registry.wait(
        registry.publish("ac", fields(["degrees"], degrees={"type": "integer", "minimum": 16, "maximum": 30}))
    )
    editor.save(path := tmp_path / "ac.ts", TYPESCRIPT)
    assert editor.diagnostics(path) == []
    assert "`converted`" in editor.ask("hover", path, position=position(TYPESCRIPT, "degrees"))["contents"]["value"]
    for new, message in (("@maximum 3 ", "contradict"), ("@maximum 31", '{"degrees":31}')):
        editor.save(path, text := TYPESCRIPT.replace("@maximum 30", new))
        [found] = editor.diagnostics(path)
        assert marked(text, found) == "degrees: number;" and message in found["message"]
    editor.save(path := tmp_path / "lamp.proto", text := PROTO.replace("bool", "Switch"))
    assert [marked(text, each) for each in editor.diagnostics(path)] == ["Switch on = 1;"]


def test_python_runs_only_on_command(editor, tmp_path):
    (tmp_path / "maskwire.toml").write_text('[schemas]\nmodel = "model.py:Model"\nuser = "user.json"\n')
    code = f"open({str(tmp_path / 'ran')!r}, 'w')\nimport pydantic\nclass Model(pydantic.BaseModel):\n"
    editor.save(path := tmp_path / "model.py", code + "    size: int = pydantic.Field(ge=5, le=1)\n")
    assert editor.diagnostics(path) == []
    assert editor.ask("hover", path, position={"line": 3, "character": 5}) is None
    assert "would run model.py" in only(editor, tmp_path / "user.json", '{"$ref": "maskwire:model@1.0.0"}')[2]
    assert not (tmp_path / "ran").exists()
    editor.request("workspace/executeCommand", command="maskwire.check", arguments=[path.as_uri()])
    assert editor.diagnostics(path, until=bool)[0]["range"]["start"]["line"] == 3


def test_json_that_is_no_schema_is_left_alone(editor, tmp_path):
    for text in ('{"name": "app", "type": "module", "dependencies": {}}', '{"name": "app", "ty'):
        assert editor.check(tmp_path / "package.json", text) == editor.published[-1]["diagnostics"] == []
        assert editor.ask("completion", tmp_path / "package.json", position={"line": 0, "character": 2}) == []


def test_hover_explanation_and_the_fix_for_a_breaking_change(editor, tmp_path):
    (project := tmp_path / "maskwire.toml").write_text(listed := '[schemas.ticket]  # 工单\nfile = "t.json"\n')
    [found] = editor.check(path := tmp_path / "t.json", text := TICKET.replace('"maximum": 5', '"maximum": 6'))
    for marker, source, sample in (
        ('"minimum"', "converted", "\n1\n"),
        ("状态", "chosen", '"关闭"'),
        ("40", "copied", '""'),
    ):
        shown = editor.ask("hover", path, position=position(text, marker))["contents"]["value"]
        assert f"`{source}`" in shown and sample in shown and "**States:**" in shown and " bytes" in shown

    output = '{"标题🔥": "漏水", "级别": 7'
    why = editor.request("workspace/executeCommand", command="maskwire.explain", arguments=[path.as_uri(), output])
    assert (why["explanation"]["refused"], why["place"]["pointer"]) == ("7", "/properties/级别/maximum")
    assert ["标题🔥", True] in why["drawing"]["boxes"][0]["rows"]

    actions = editor.ask("codeAction", path, range=found["range"], context={"diagnostics": [found]})
    editor.save(project, edited(listed, actions[0]["edit"]["changes"][project.as_uri()]))
    [note] = editor.diagnostics(path, until=lambda found: found[0]["severity"] == 3)
    assert note["message"].startswith("this makes version 2.0.0")


def test_a_slow_schema_holds_up_nothing_and_its_result_never_shows(editor, tmp_path):
    patterns = {f"f{n}": {"type": "string", "pattern": f"^[ab]*a[ab]{{12}}c{n}$"} for n in range(400)}
    editor.type(slow := tmp_path / "slow.json", json.dumps(fields(**patterns) | {"maxLenght": 1}))
    assert editor.check(tmp_path / "ticket.json", TICKET) == []
    assert editor.check(slow, json.dumps(fields(a="string"))) == []
    shown = [
        each["code"] for params in editor.published if params["uri"] == slow.as_uri() for each in params["diagnostics"]
    ]
    assert "source" not in shown


def test_a_registry_that_does_not_answer(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"MASKWIRE_URL": f"http://127.0.0.1:{silent.getsockname()[1]}", "MASKWIRE_TOKEN": "token"}
        with Editor(env) as editor:
            error, note = editor.check(tmp_path / "ticket.json", TICKET.replace('"minimum": 1', '"minimum": 6'))
            assert "contradict" in error["message"] and "has not answered" in note["message"]
