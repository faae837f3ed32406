"""`maskwire lsp` as an editor sees it, with a real registry."""

import json
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import pytest

from maskwire.client import Client
from tests.support.editor import Editor, edited, marked, position
from tests.support.fleet.registry import fields, shared_rig, working
from tests.support.servers.processes import PATIENCE_SECONDS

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
SLOW = fields(**{f"f{n}": {"type": "string", "pattern": f"^[ab]*a[ab]{{12}}c{n}$"} for n in range(400)})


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


def test_each_of_several_breaks_has_its_place_and_its_witness(editor, tmp_path):
    text = (
        TICKET.replace(": 40", ": 4").replace(": 5", ": 6").replace('"关闭"]', '"关闭", "挂起"]').replace("📌", "状态")
    )
    text = text.replace('"properties": {', '"properties": {"备注": {"type": "null"},')
    editor.type(path := tmp_path / "ticket.json", text)
    found = editor.diagnostics(path, until=lambda found: len(found) > 2)
    witnesses = {marked(text, each): json.loads(each["message"].partition("witness: ")[2]) for each in found}
    assert len(found) == 3 and witnesses['"maximum": 6']["级别"] == 6 and witnesses['"挂起"']["状态"] == "挂起"
    assert len(witnesses['"maxLength": 4']["标题🔥"]) > 4


def test_a_new_tab_that_has_no_file(editor):
    uri = "untitled:Untitled-1"
    editor.notify("textDocument/didOpen", textDocument={"uri": uri, "version": 1, "languageId": "json", "text": TICKET})
    why = editor.command("explain", uri, '{"标题🔥": 2')
    assert (why["explanation"]["refused"], why["place"]["uri"], why["place"]["line"]) == ("2", uri, 4)
    editor.notify("textDocument/didClose", textDocument={"uri": uri})


@pytest.mark.parametrize("project", ["", '[schemas]\nopen = "tools.json:open"\nclose = "tools.json:close"\n'])
def test_the_schema_at_the_cursor_is_explained(editor, tmp_path, project):
    if project:
        (tmp_path / "maskwire.toml").write_text(project)
    tools = [{"name": name, "parameters": fields([name], **{name: {"const": 1}})} for name in ("open", "close")]
    editor.save(path := tmp_path / "tools.json", "[\n" + ",\n".join(map(json.dumps, tools)) + "]")
    for line, name in ((1, "open"), (2, "close")):
        why = editor.command("explain", path.as_uri(), f'{{"{name}": 2', line)
        assert (why["name"], why["explanation"]["refused"]) == (name, "2")


def test_a_programs_other_code_gets_no_errors(editor, tmp_path):
    editor.save(path := tmp_path / "app.ts", "/** @pattern singleton */\nexport function start() {}\n")
    assert editor.diagnostics(path) == []
    (tmp_path / "part.ts").write_text(TYPESCRIPT.replace("30", "3"), encoding="utf-8")
    imports = 'import { other } from "./other";\nimport { Command } from "./part";\n'
    types = "export interface Job {\n/** @maxItems 3 */\nsteps: Command[] }\nexport interface Props { f: () => void }\n"
    editor.save(path, text := imports + types)
    assert [(each["severity"], marked(text, each)[:22]) for each in editor.diagnostics(path)] == [
        (2, "import { Command } fro"),
        (3, "export interface Props"),
    ]


def test_a_file_stays_checked_once_the_author_asks(editor, tmp_path):
    path = tmp_path / "odd.json"
    assert editor.check(path, '{"type": "string", "owner": "me"}') == []
    editor.command("check", path.as_uri())
    assert "annotation" in editor.diagnostics(path, until=bool)[0]["message"]
    assert editor.check(path, '{"type": "strng", "owner": "me"}')[0]["severity"] == 1
    editor.type(path, '{"const": 1}')
    editor.command("check", path.as_uri())
    editor.told("no problem in odd.json")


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
    editor.type(path, (saved := path.read_text()) + "# not saved\n")
    editor.command("check", path.as_uri())
    editor.told("Save model.py first")
    assert "save model.py first" in editor.command("explain", path.as_uri(), "")["error"]
    editor.save(path, saved + "# saved\n")
    assert editor.diagnostics(path) == []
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
    assert editor.ask("hover", path, position={"line": 3, "character": 1}) is None

    output = '{"标题🔥": "漏水", "级别": 7'
    why = editor.request("workspace/executeCommand", command="maskwire.explain", arguments=[path.as_uri(), output])
    assert (why["explanation"]["refused"], why["place"]["pointer"]) == ("7", "/properties/级别/maximum")
    assert ["标题🔥", True] in why["drawing"]["boxes"][0]["rows"]

    actions = editor.ask("codeAction", path, range=found["range"], context={"diagnostics": [found]})
    editor.save(project, edited(listed, actions[0]["edit"]["changes"][project.as_uri()]))
    [note] = editor.diagnostics(path, until=lambda found: found[0]["severity"] == 3)
    assert note["message"].startswith("this makes version 2.0.0")


def test_a_slow_schema_holds_up_nothing_and_its_result_never_shows(editor, tmp_path):
    editor.type(slow := tmp_path / "slow.json", json.dumps(SLOW | {"maxLenght": 1}))
    assert editor.check(tmp_path / "ticket.json", TICKET) == []
    assert editor.check(slow, json.dumps(fields(a="string"))) == []
    shown = [
        each["code"] for params in editor.published if params["uri"] == slow.as_uri() for each in params["diagnostics"]
    ]
    assert "source" not in shown


def test_questions_about_a_slow_schema_hold_up_no_check(editor, tmp_path):
    editor.type(slow := tmp_path / "slow.json", json.dumps(SLOW))
    for number in range(6):
        question = {"command": "maskwire.explain", "arguments": [slow.as_uri(), "{" * number]}
        editor._send({"id": f"why {number}", "method": "workspace/executeCommand", "params": question})
    for _ in range(5):
        editor._wait(lambda message: "took its place" in str(message.get("result")))
    assert editor.check(tmp_path / "ticket.json", TICKET) == []
    assert editor.command("explain", (tmp_path / "ticket.json").as_uri(), "")["drawing"]


def test_a_signal_ends_the_compiler_too(tmp_path):
    def running(parent=None):
        stats = []
        for each in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                stats.append((int(each.parent.name), *each.read_text().rpartition(") ")[2].split()[:2]))
        return {number for number, state, above in stats if state != "Z" and parent in (None, int(above))}

    def wait_for(condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return found

    editor = Editor()
    with editor.process.stdin:
        editor.type(tmp_path / "slow.json", json.dumps(SLOW))
        launchers = wait_for(lambda: running(editor.process.pid))
        wait_for(lambda: running(*launchers))
        editor.process.terminate()
        assert editor.process.wait(PATIENCE_SECONDS) == -signal.SIGTERM
        assert not launchers & running()


def test_a_registry_that_does_not_answer(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {"MASKWIRE_URL": f"http://127.0.0.1:{silent.getsockname()[1]}", "MASKWIRE_TOKEN": "token"}
        with Editor(env) as editor:
            error, note = editor.check(tmp_path / "ticket.json", TICKET.replace('"minimum": 1', '"minimum": 6'))
            assert "contradict" in error["message"] and "has not answered" in note["message"]
