"""A repository of schemas through `check` and `publish` with no arguments, against real registries."""

import json
import re
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner
from ruamel.yaml import YAML

from maskwire import MaskwireError
from maskwire.client import Client, RegistryError
from maskwire.jsontools.pointers import leaves
from maskwire.resources.evaluation import Evaluation, ScoreReport
from maskwire_cli.main import cli
from maskwire_cli.project.file import ProjectEntry, ProjectError, find_project
from maskwire_cli.project.names import near_name_warning
from maskwire_cli.project.outcomes import SchemaOutcome
from maskwire_cli.project.output import MAX_MARKDOWN_CHARS, print_outcomes
from maskwire_cli.project.problems import SchemaProblem
from tests.support.fleet.registry import fields, shared_rig, working


@pytest.fixture(scope="module")
def staging(tmp_path_factory):
    folder = tmp_path_factory.mktemp("staging")
    with shared_rig(folder / "db", folder) as started, working(started):
        yield started


@pytest.fixture(scope="module")
def production(tmp_path_factory):
    folder = tmp_path_factory.mktemp("production")
    with shared_rig(folder / "db", folder) as started, working(started):
        yield started


@pytest.fixture(autouse=True)
def _repository(tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)


def run(rig, *words, status=0):
    env = {"MASKWIRE_URL": rig and rig.url, "MASKWIRE_TOKEN": rig and rig.admin_token}
    result = CliRunner().invoke(cli, words, env=env)
    assert isinstance(result.exception, MaskwireError | SystemExit | None), result.exception
    assert result.exit_code == status, (result.output, result.exception)
    return result


def states(rig, *words, status=0):
    found = json.loads(run(rig, *words, "--json", status=status).stdout)["schemas"]
    return [(each["name"], each["state"], each["version"]) for each in found if each["state"] != "unchanged"]


def write(name, schema):
    Path(f"{name}.json").write_text(json.dumps(schema, indent=2, ensure_ascii=False), encoding="utf-8")


def list_schemas(*names, **extra):
    tables = (f'[schemas.{name}]\nfile = "{name}.json"\n{extra.get(name, "")}\n' for name in names)
    Path("maskwire.toml").write_text("".join(tables), encoding="utf-8")


def line_of(file, text):
    return next(n for n, line in enumerate(Path(file).read_text(encoding="utf-8").split("\n"), 1) if text in line)


def pin(name, version="1.0.0"):
    return {"$ref": f"maskwire:{name}@{version}"}


def numbers(rig, prefix):
    with Client(rig.url, rig.admin_token) as client:
        names = [each.name for each in client.schemas() if each.name.startswith(prefix)]
        return {(name, each.version): each.sha256 for name in names for each in client.versions(name)}


@pytest.mark.slow
def test_twenty_schemas_go_from_a_change_to_a_failed_check_a_fix_and_a_publish(staging, production):
    forms = [f"shop.form{number}" for number in range(17)]
    names = [*forms, "shop.order", "shop.address", "shop.country"]  # each before those that it refers to
    list_schemas(*names)
    write("shop.country", {"description": "国家 🌏", "enum": ["CN", "DE"]})
    address = fields(["country"], country=pin("shop.country"))
    write("shop.address", address)
    write("shop.order", fields(["to"], to=pin("shop.address"), count={"$ref": "count.json"}))
    write("count", {"description": "件数", "type": "integer", "minimum": 1, "maximum": 9})
    for number, name in enumerate(forms):
        write(name, fields(**{f"to{number}": pin("shop.order" if number % 2 else "shop.address")}))
    assert [each[0] for each in states(staging, "publish")[:2]] == ["shop.country", "shop.address"]
    assert run(staging, "check").stdout == "Schemas: 20 unchanged\n"

    # The address changes compatibly, and the order moves to it. The order also breaks, in a file that it includes.
    write("shop.address", fields(["country"], country=pin("shop.country"), zip="string"))
    write("shop.order", fields(["to"], to=pin("shop.address", "1.1.0"), count={"$ref": "count.json"}))
    write("count", {"description": "件数", "type": "integer", "minimum": 1, "maximum": 10})
    before = numbers(staging, "shop."), Path("maskwire.lock").read_text()
    output = run(staging, "check", "--format", "github", "--summary", "summary.md", status=1).stdout
    assert output.startswith(f"::error file=count.json,line={line_of('count.json', 'maximum')},title=shop.order::")
    assert '"count":10' in output and "2.0.0" in output
    assert "| `shop.order` | refused |\n| `shop.address` | admitted as 1.1.0" in Path("summary.md").read_text()
    assert "nothing was published" in str(run(staging, "publish", status=1).exception)
    assert (numbers(staging, "shop."), Path("maskwire.lock").read_text()) == before

    write("count", {"description": "件数", "type": "integer", "minimum": 1, "maximum": 9})
    changed = ["shop.address", "shop.order"]
    assert states(staging, "check") == [(name, "admitted", "1.1.0") for name in changed]
    assert states(staging, "publish") == [(name, "published", "1.1.0") for name in changed]

    # A new registry gets the same numbers, and also the older versions that the forms still refer to.
    run(production, "publish")
    assert numbers(production, "shop.") == numbers(staging, "shop.")
    assert len(numbers(production, "shop.")) == 22


@pytest.mark.slow
def test_a_break_that_comes_through_an_unpublished_version_is_found(staging):
    list_schemas("lamp", "colour")
    write("colour", {"enum": ["red"]})
    write("lamp", fields(colour=pin("colour")))
    run(staging, "publish")
    write("colour", {"enum": ["red", "蓝"]})
    write("lamp", fields(colour=pin("colour", "2.0.0")))
    assert states(staging, "check", status=1) == [("colour", "refused", None), ("lamp", "unchecked", None)]
    refusal = run(staging, "check", status=1).stdout
    assert f"colour.json:{line_of('colour.json', '蓝')}: error" in refusal
    assert 'you must state as version = "2.0.0" in maskwire.toml' in refusal

    list_schemas("lamp", "colour", colour='version = "2.0.0"')
    report = json.loads(run(staging, "check", "--format", "gitlab", status=1).stdout)
    [blocker] = [each for each in report if each["severity"] == "blocker"]
    assert blocker["location"] == {"path": "lamp.json", "lines": {"begin": line_of("lamp.json", "$ref")}}
    assert '{"colour":"蓝"}' in blocker["description"]

    write("lamp", fields(colour=pin("colour", "1.1.0")))
    assert "the project's colour would be 2.0.0" in run(staging, "check", status=1).stdout


@pytest.mark.slow
def test_a_stated_versions_reason_is_not_given_to_later_versions(staging):
    list_schemas("door", door='version = "2.0.0"\nreason = "adds JP"')
    for schema in fields(a="string"), fields(a="string", b="string"):
        write("door", schema)
        run(staging, "publish")
    reasons = {each.version: each.reason for each in staging.client.versions("door")}
    assert reasons == {"2.0.0": "adds JP", "2.1.0": None}


@pytest.mark.slow
def test_a_registry_that_is_behind_or_ahead_gives_out_no_number(staging, production):
    list_schemas("note")
    for rig, schema in ((production, fields(a="string")), (staging, None), (staging, fields(a="string", b="string"))):
        if schema:
            write("note", schema)
        run(rig, "publish")
    write("note", fields(a="string", b="string", c="string"))
    assert "this registry lacks note 1.1.0" in run(production, "publish", status=1).stdout
    assert states(staging, "publish") == states(production, "publish") == [("note", "published", "1.2.0")]

    write("other", fields(a="string", b="string", c="string", theirs="string"))
    run(staging, "publish", "note", "other.json")
    write("note", fields(a="string", b="string", c="string", mine="string"))
    refusal = run(staging, "check", status=1).stdout
    assert 'set base = "1.3.0"' in refusal and "+ /properties/theirs" in refusal
    write("note", fields(a="string", b="string", c="string", theirs="string", mine="string"))
    list_schemas("note", note='base = "1.3.0"')
    assert states(staging, "publish") == [("note", "published", "1.4.0")]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["same-number", "unseen-number", "no-lock"])
def test_a_registry_with_another_history_loses_no_change(staging, production, case):
    list_schemas(case)
    write(case, fields(a="string"))
    run(staging, "publish")
    if case == "unseen-number":
        run(production, "publish")
    write("theirs", fields(a="string") | {"description": "a hotfix"})
    theirs = json.loads(run(production, "publish", case, "theirs.json", "--json").stdout)["version"]
    write(case, fields(a="string", mine="string"))
    if case == "unseen-number":
        run(staging, "publish")
    if case == "no-lock":
        Path("maskwire.lock").unlink()
    refusal = run(production, "publish", status=1).stdout
    assert f'set base = "{theirs}"' in refusal and '- /description: "a hotfix"' in refusal

    write(case, fields(a="string", mine="string") | {"description": "a hotfix"})
    list_schemas(case, **{case: f'base = "{theirs}"'})
    assert states(staging, "publish") == states(production, "publish") != []
    list_schemas(case)
    write(case, fields(a="string", mine="string", later="string") | {"description": "a hotfix"})
    assert states(production, "publish") == states(staging, "publish") != []


@pytest.mark.slow
def test_a_number_never_comes_to_mean_two_things(staging, production):
    list_schemas("unit", "scale")
    write("unit", {"enum": ["g"]})
    write("scale", fields(unit=pin("unit")))
    run(staging, "publish")
    write("theirs", {"enum": ["lb"]})
    run(production, "publish", "unit", "theirs.json")
    output = run(production, "check", status=1).stdout
    assert output.count("unit 1.0.0 has other content than maskwire.lock records") == 2
    write("unit", {"enum": ["lb"]})
    assert "maskwire.lock has other content under that number" in run(production, "publish", status=1).stdout


@pytest.mark.slow
def test_a_referenced_version_outlives_its_file(staging, production):
    list_schemas("hue.lamp", "hue.colour")
    write("hue.colour", {"enum": ["red", "blue"]})
    write("hue.lamp", fields(["colour"], colour=pin("hue.colour") | {"const": "red"}))
    run(staging, "publish")
    write("hue.colour", {"enum": ["blue"]})  # the lamp stays at 1.0.0, so this does not contradict it
    assert run(None, "check", "--offline").stdout == "Schemas: 2 valid\n"
    list_schemas("hue.lamp", "paint")
    write("paint", {"enum": ["red", "blue"]})
    for rig, options in (staging, []), (None, ["--offline"]):
        assert "did you mean hue.colour? A new name takes none" in run(rig, "check", *options).stdout
    list_schemas("hue.lamp")
    run(staging, "publish")
    run(production, "publish")
    assert numbers(production, "hue.") == numbers(staging, "hue.")


@pytest.mark.slow
def test_a_new_registry_gets_a_schema_that_has_returned_to_an_older_version(staging, production):
    list_schemas("back.a", "back.b")
    for number, schema in enumerate([fields(a="string"), fields(a="string", b="string"), fields(a="string")]):
        write("back.a", schema)
        write("back.b", fields(a=pin("back.a", "1.1.0" if number else "1.0.0")))
        run(staging, "publish")
    run(production, "publish")
    assert numbers(production, "back.a") == numbers(staging, "back.a")


@pytest.mark.slow
def test_a_publish_that_stops_halfway_says_where_and_goes_on(staging):
    names = ["first", "second", "third"]
    list_schemas(*names)
    for name in names:
        write(name, fields(a="string"))
    run(staging, "publish")
    for name in names:
        write(name, fields(a="string", b="string"))
    publish = Client.publish

    def stop(client, name, *others, **options):
        if name == "second":  # a process that is killed here writes nothing more
            assert json.loads(Path("maskwire.lock").read_text())["schemas"]["first"]["version"] == "1.1.0"
            raise RegistryError("cannot reach the registry")
        return publish(client, name, *others, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Client, "publish", stop)
        result = run(staging, "publish", "--format", "github", "--summary", "summary.md", status=1)
    assert "::error file=second.json,line=1,title=second::publishing stopped: cannot" in result.stdout
    assert "run it again" in str(result.exception) and "1 published" in Path("summary.md").read_text()
    assert states(staging, "publish") == [(name, "published", "1.1.0") for name in names[1:]]


@pytest.mark.slow
def test_examples_and_cases_are_checked_and_published(staging):
    list_schemas("pay", pay='examples = "examples.jsonl"\ncases = "cases.jsonl"')
    write("pay", fields(amount={"type": "integer", "maximum": 900}))
    row = '{"text": "转%d元", "document": {"amount": %d}}\n'
    Path("examples.jsonl").write_text(row % (5, 5), encoding="utf-8")
    Path("cases.jsonl").write_text(row % (6, 6) + row % (999, 999), encoding="utf-8")
    assert "cases.jsonl:2: error: the cases do not fit" in run(staging, "publish", status=1).stdout
    Path("cases.jsonl").write_text(row % (6, 6), encoding="utf-8")
    assert states(staging, "publish", "--score-timeout", "0") == [("pay", "published", "1.0.0")]
    Path("examples.jsonl").write_bytes((row % (5, 5)).replace("\n", "\r\n").encode("utf-8-sig"))
    assert run(staging, "publish").stdout == "Schemas: 1 unchanged\n"
    Path("examples.jsonl").write_text(row % (5, 5) + row % (901, 901), encoding="utf-8")
    assert run(staging, "check", status=1).stdout.count("error:") == 1
    Path("examples.jsonl").write_text(row % (5, 5) + row % (7, 7), encoding="utf-8")
    assert states(staging, "publish", "--score-timeout", "0") == [("pay", "published", "1.0.1")]
    with Client(staging.url, staging.admin_token) as client:
        assert (len(client.examples("pay")), [each.text for each in client.cases("pay")]) == (2, ["转6元"])


@pytest.mark.slow
def test_a_misspelt_name_and_a_circle(staging):
    write("cards.tikcet", fields(a="string"))
    run(staging, "publish", "cards.ticket", "cards.tikcet.json")
    assert "did you mean cards.ticket?" in run(staging, "check", "cards.tikcet", "cards.tikcet.json").stderr
    annotation = run(staging, "check", "cards.tikcet", "cards.tikcet.json", "--format", "github").stdout
    assert annotation.startswith("::warning file=cards.tikcet.json,line=1,")
    list_schemas("cards.tikcet")
    assert "did you mean cards.ticket?" in run(staging, "check").stdout
    list_schemas("hen", "egg")
    write("hen", pin("egg"))
    write("egg", pin("hen"))
    both = [("egg", "refused", None), ("hen", "refused", None)]
    assert sorted(states(staging, "check", status=1)) == sorted(states(None, "check", "--offline", status=1)) == both
    assert "hen.json:2: error: these schemas each refer" in (output := run(staging, "check", status=1).stdout)
    assert "hen -> egg -> hen" in output
    write("hen", pin("cards.tickte"))
    assert "is not published; did you mean cards.ticket?" in run(staging, "check", status=1).stdout


@pytest.mark.parametrize(
    ("name", "meant"),
    [("cards.tikcet", "cards.ticket"), ("Cards.Ticket", "cards.ticket"), ("ticket", "cards.ticket"),
     ("card.ticket", "cards.ticket"), ("cards.limit", None), ("customer-service.fee", None)],
)  # fmt: skip
def test_near_names(name, meant):
    warning = near_name_warning(name, ["cards.ticket", "customer-service.faq"])
    assert warning == (meant and f"{name} is a new schema; did you mean {meant}?")


def test_the_hook_finds_faults_with_no_registry(monkeypatch):
    [hook] = YAML(typ="safe").load(Path(__file__).parents[2] / ".pre-commit-hooks.yaml")
    words = [*shlex.split(hook["entry"])[1:], "--offline"]
    assert hook["always_run"]  # or a commit that only deletes a schema's file would pass
    list_schemas("box", "size")
    write("size", {"type": "integer", "maximum": 5})
    write("box", fields(["size"], size=pin("size") | {"minimum": 1}))
    assert run(None, *words).stdout == "Schemas: 2 valid\n"
    write("box", fields(["size"], size=pin("sizes")))
    assert "only a registry can have sizes 1.0.0; did you mean size?" in run(None, *words).stdout
    write("box", fields(["size"], size=pin("size") | {"minimum": 6, "description": "```\n::error::%"}))
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    assert run(None, *words, "--format", "github", status=1).stdout.startswith("::error file=box.json,line=4,")
    Path("../size.json").write_text('{\n"type": }')
    assert "../size.json:2: error: not valid JSON" in run(None, *words, status=2).stdout
    assert "MASKWIRE_URL is not set" in run(None, "check", status=2).stderr
    assert "--version is for one schema" in run(None, "publish", "--version", "2.0.0", status=2).stderr


def test_a_contradiction_in_source_code_is_refused_and_a_missing_file_is_not_checked():
    Path("maskwire.toml").write_text('[schemas]\nbed = "bed.ts"\n')
    assert states(None, "check", "--offline", status=2) == [("bed", "unchecked", None)]
    Path("bed.ts").write_text("export interface Bed {\n/** @minimum 1\n * @maximum 0 */\nfloor: number }")
    assert "bed: refused\n  bed.ts:4: error: no value" in run(None, "check", "--offline", status=1).stdout


def test_a_lock_file_that_git_could_not_merge():
    list_schemas("a")
    Path("maskwire.lock").write_text('{\n<<<<<<< HEAD\n"schemas": {}\n=======\n>>>>>>> theirs\n}')
    assert "maskwire.lock:2: git could not merge" in run(None, "check", "--offline", status=2).stderr


def test_a_summary_keeps_every_failure_beside_a_long_one_and_quotes_no_case(capsys):
    outcomes = [SchemaOutcome(ProjectEntry(f"s{number}", "s.json"), "admitted") for number in range(3000)]
    for outcome, message in zip(outcomes, ["`" * 70_000, "the second fault"], strict=False):
        outcome.fail("refused", SchemaProblem("error", "schema", message, "s.json"))
    failed = ScoreReport(model="", model_name="m", baseline=None, state="failed", summary="张三", notes=["张三"])
    outcomes[1].evaluation = Evaluation(name="s1", version=None, cases=1, scores=[failed])
    print_outcomes(outcomes, "markdown", None)
    text = capsys.readouterr().out
    assert len(text) <= MAX_MARKDOWN_CHARS and "the second fault" in text and "| `s1` | refused |" in text
    assert "scoring failed" in text and "张三" not in text


def test_the_forms_of_a_project_file():
    text = '[schemas]\r\na = "模式\\\\a.json"\r\n[schemas.cards.ticket]\r\nfile = "t.ts:T"\r\ndefer = ["pattern"]\r\n'
    Path("maskwire.toml").write_bytes(text.encode("utf-8-sig"))
    files = {name: each.file for name, each in find_project().entries.items()}
    assert files == {"a": "模式/a.json", "cards.ticket": "t.ts:T"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists no schemas"),
        ("[schemas.a]\nfile = a.json", "line 2"),
        ('[schema.a]\nfile = "a"', "unknown key 'schema'"),
        ('[schemas.a]\nfile = "a"\nexample = "b"', "did you mean 'examples'"),
        ('[schemas.a]\nexamples = "b"', "missing required field `file`"),
        ('[schemas.a]\nfile = "a"\nversion = 2.0', "at version"),
        ('[schemas.a]\nfile = "a"\nversion = "2"', "not a version"),
        ('[schemas.a]\nfile = "new\\ticket.json"', "control character"),
        ('[schemas."a.b"]\nfile = "a"\n[schemas.a.b]\nfile = "b"', "listed twice"),
        ('[schemas."a b"]\nfile = "a"', "not a schema name"),
    ],
)
def test_a_wrong_project_file(text, message):
    Path("maskwire.toml").write_text(text, encoding="utf-8")
    with pytest.raises(ProjectError, match=message):
        find_project()


def test_the_guides_recipes_are_yaml_and_their_commands_run():
    guide = (Path(__file__).parents[2] / "docs" / "guides" / "project.md").read_text(encoding="utf-8")
    recipes = [YAML(typ="safe").load(block) for block in re.findall(r"```yaml\n(.*?)```", guide, re.S)]
    lines = [value for _, value in leaves(recipes) if isinstance(value, str)]
    commands = [found[1] for line in lines if (found := re.search(r"maskwire ((?:check|publish)[^>]*)", line))]
    assert len(commands) == 4
    list_schemas("a")
    for command in commands:  # each gets past its options, as far as the registry
        result = run(None, *shlex.split(command), status=2 if command.startswith("check") else 1)
        assert "MASKWIRE_URL is not set" in f"{result.stderr}{result.exception}"
