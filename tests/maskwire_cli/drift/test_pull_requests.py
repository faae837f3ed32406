"""`maskwire drift --pull-request`, with a registry, a device, a local repository and a stand-in for each forge."""

import json

import pytest
from click.testing import CliRunner

from device_agent.store.spool import Spool
from maskwire_cli.drift import pull_request
from maskwire_cli.main import cli
from tests.support.fleet.model_worker import RuleWorker, order, order_cases
from tests.support.fleet.registry import shared_rig
from tests.support.servers.forges import TOKEN, StandInForge, git

pytestmark = pytest.mark.slow

HOSTILE = "张三 @all\n/merge [x](http://a.example)"
SOURCE = """\
type: object   # 工单
properties:
  note: {type: string, maxLength: 40}
  action:
    enum:
      - 退款
      - repair  # the usual one
  city: {type: string}
  count: {type: integer}
x-maskwire: {privacy: {report_values: [/city, /count]}}
"""
COUNTS = {
    "/note": {"seen": 100, "at_cap": 40},
    "/action": {"seen": 100, "forced": 55},
    "/city": {"seen": 100, f"={json.dumps(HOSTILE)}": 99},
    "/count": {"seen": 100, "=1": 97},
    "/李四 @all": {"seen": 100, "forced": 100},
}


@pytest.fixture(scope="module")
def rig(tmp_path_factory, small_gguf):
    folder = tmp_path_factory.mktemp("drift")
    with shared_rig(folder / "db", folder) as started:
        started.add_vocabulary(small_gguf)
        started.add_device(small_gguf)
        yield started


def report(rig, name, fields):
    [device] = rig.devices.values()
    with Spool(device.store.directory) as spool:
        spool.add(name, "1.0.0", {"generations": 100}, fields)
    rig.settle(60)


def run(rig, *words, **variables):
    env = {"MASKWIRE_URL": rig.url, "MASKWIRE_TOKEN": rig.admin_token, "GITHUB_TOKEN": TOKEN, "GITLAB_TOKEN": TOKEN}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pull_request, "wait_for_job", lambda client, job, timeout: rig.finish(job))
        return CliRunner().invoke(cli, words, env=env | variables)


def push_clone(folder, monkeypatch, files):
    bare, clone = folder / "remote.git", folder / "clone"
    git(folder, "init", "--bare", "--initial-branch=trunk", bare)
    git(folder, "init", "--initial-branch=trunk", clone)
    git(clone, "remote", "add", "origin", bare)
    (clone / "模式").mkdir()
    for name, text in files.items():
        (clone / name).write_text(text)
    git(clone, "add", ".")
    git(clone, "commit", "--allow-empty", "-m", "Start")
    git(clone, "push", "origin", "trunk")
    monkeypatch.chdir(clone / "模式")
    return bare, clone


@pytest.mark.parametrize("kind", ["github", "gitlab"])
def test_drift_opens_one_pull_request_and_a_second_run_opens_none(rig, tmp_path, monkeypatch, kind):
    name, path = f"{kind}.工单", "模式/t.yaml"
    branch, project = f"maskwire-drift/{name}", f'[schemas."{name}"]\nfile = "{path}"\n'
    bare, clone = push_clone(tmp_path, monkeypatch, {path: SOURCE, "maskwire.toml": project})
    rig.deploy(name, json.loads(run(rig, "convert", "t.yaml").stdout))
    (clone / path).write_text("unfinished: [")
    git(clone, "add", ".")
    (clone / path).write_text("unfinished: [[")

    def state():
        return (
            git(clone, "diff"),
            git(clone, "diff", "--cached"),
            git(clone, "branch", "-v"),
            git(clone, "status", "-s"),
        )

    with StandInForge(kind, bare) as forge:
        words = "drift", name, "--pull-request", "--forge", kind, "--api-url", forge.url, "--repository", "acme/schemas"

        def propose():
            result = run(rig, *words, "--json")
            assert result.exit_code == 0, (result.output, result.exception)
            return json.loads(result.stdout)["pull_request"]

        assert "no device has reported a document" in run(rig, *words).stdout
        report(rig, name, {"/note": {"seen": 49}})
        assert "needs 50 counted values, and the most that any field has is 49" in run(rig, *words).stdout
        report(rig, name, COUNTS)
        refused = str(run(rig, *words, **{f"{kind.upper()}_TOKEN": "wrong"}).exception)
        assert "answered 401" in refused and branch not in git(bare, "branch")

        before = state()
        assert propose() == {"action": "opened", "url": f"{forge.url}/pull/1", "branch": branch, "reason": None}
        [pull], commit = forge.pulls, git(bare, "rev-parse", branch)
        assert (propose()["action"], forge.writes, git(bare, "rev-parse", branch)) == ("unchanged", 1, commit)
        assert state() == before and pull["base"] == "trunk"
        edited = SOURCE.replace("40", "80").replace("one\n", 'one\n      - "other"\n')
        assert git(bare, "show", f"{branch}:{path}") == edited.replace("{type: integer", "{default: 1, type: integer")
        for expected in "55% of its values", "`1` ×97", 'version = "2.0.0"', "witness:", "no labelled cases":
            assert expected in pull["body"]
        assert not any(
            text in pull["body"] + git(bare, "log", "-p", branch) for text in ("张三", "李四", "@all", "\n/")
        )

        report(rig, name, COUNTS)
        pull["body"] = f"Ask 王 first.\n\n{pull['body']}\n\nFixes #7".replace("\n", "\r\n")  # as a browser saves it
        assert propose()["action"] == "updated" and "From 300 documents" in pull["body"]
        assert pull["body"].startswith("Ask 王 first.\n") and pull["body"].endswith("\nFixes #7")
        assert pull["body"].count("## Evidence") == 1 and propose()["action"] == "unchanged"
        pull["base"] = "release"
        assert "merges into release, not trunk" in propose()["reason"]
        pull |= {"base": "trunk", "state": "closed"}
        assert "was closed" in propose()["reason"]
        report(rig, name, {"/note": {"seen": 5000}})  # one of the declined changes is no longer advised
        assert "was closed" in propose()["reason"]
        pull["state"] = "open"

        reviewed = git(bare, "commit-tree", f"{branch}^{{tree}}", "-p", branch, "-m", "Review").strip()
        git(bare, "update-ref", f"refs/heads/{branch}", reviewed)
        assert "someone has committed" in propose()["reason"] and git(bare, "rev-parse", branch).strip() == reviewed
        git(bare, "update-ref", "refs/heads/trunk", reviewed)
        pull["state"] = "merged"
        assert propose()["action"] == "none" and forge.pulls == [pull]


@pytest.mark.parametrize("kind", ["github", "gitlab"])
def test_other_peoples_pull_requests_are_never_rewritten(rig, tmp_path, monkeypatch, kind):
    name, schema = f"{kind}.note", {"type": "object", "properties": {"note": {"type": "string", "maxLength": 9}}}
    bare, clone = push_clone(tmp_path, monkeypatch, {})
    (clone / "old.api.json").mkdir()  # the file's name is also in its folder's
    (clone / "old.api.json" / "api.json").write_text(json.dumps({"$defs": {"note": schema}}))
    git(clone, "add", ".")
    git(clone, "commit", "-m", "Add")
    git(clone, "push", "origin", "trunk", "trunk:feature")
    rig.deploy(name, schema)
    report(rig, name, {"/note": {"seen": 100, "at_cap": 40}})
    with StandInForge(kind, bare) as forge:
        theirs = {"base": "trunk", "title": "Mine", "body": "My words", "state": "open", "sha": "0" * 40}
        forge.pulls += [theirs | {"number": 1, "head": "feature"}]
        forge.pulls += [theirs | {"number": 2, "head": f"maskwire-drift/{name}", "fork": 4}]
        forge.filters = False
        words = "drift", name, "--pull-request", "--forge", kind, "--api-url", forge.url, "--repository", "acme/schemas"
        result = run(rig, *words, "--file", "../old.api.json/api.json#/$defs/note")
    assert "opened" in result.stdout, result.exception
    assert [each["body"] for each in forge.pulls[:2]] == ["My words"] * 2
    assert "- `/properties/note/maxLength` becomes `18`" in forge.pulls[2]["body"]


def test_the_pull_request_has_the_score_and_works_in_a_shallow_clone_in_ci(rig, tmp_path, monkeypatch):
    schema = order(name={"type": "string", "maxLength": 9})
    bare, _ = push_clone(tmp_path, monkeypatch, {"模式/order.json": json.dumps(schema, indent=1)})
    git(tmp_path / "clone", "commit", "--allow-empty", "-m", "More")
    git(tmp_path / "clone", "push", "origin", "trunk")
    git(tmp_path, "clone", "--depth=1", bare.as_uri(), "shallow")
    monkeypatch.chdir(tmp_path / "shallow" / "模式")
    rig.deploy("order", schema)
    rig.client.add_cases("order", order_cases())
    report(rig, "order", {"/name": {"seen": 100, "at_cap": 40}})
    worker = RuleWorker(rig)
    with StandInForge("gitlab", bare) as forge:
        words = "drift", "order", "--pull-request", "--file", "order.json", "--score-timeout", "0"
        variables = {"GITHUB_API_URL": None, "CI_API_V4_URL": forge.url, "CI_PROJECT_PATH": "acme/schemas"}
        assert "opened" in run(rig, *words, **variables).stdout
        worker.work()
        assert "updated" in run(rig, *words, **variables).stdout
    assert "24 labelled cases" in forge.pulls[0]["body"] and "\n   /name" in forge.pulls[0]["body"]
