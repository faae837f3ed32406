"""Reported cases, from a device's outbox to the next version's examples, on both databases."""

import itertools
import json

import pytest
from click.testing import CliRunner
from sqlalchemy import select

from device_agent.uplink.local_only import set_local_only
from device_agent.uplink.outbox import Outbox
from maskwire.client import RegistryError
from maskwire.labels.examples import Example
from maskwire.resources.rollouts import PinRequest
from maskwire.resources.uplink import ReportedCase
from maskwire_cli.main import cli
from registry.db.tables.access import AuditEntry
from registry.db.tables.uplink import ReviewCase
from registry.review import receiving, teaching
from registry.review.rows import text_hash
from registry.schemas import examples, versions
from tests.support.fleet.registry import shared_rig, working
from tests.support.fleet.reporting import DELIVERY, ReportingDevice
from tests.support.fleet.teams import Team

pytestmark = pytest.mark.slow

TEXT = "要两台空调，电话138 0013 8000"
_numbers = itertools.count()


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def rig(request, tmp_path_factory, small_gguf):
    folder = tmp_path_factory.mktemp("review")
    location = folder / "db" if request.param == "sqlite" else request.getfixturevalue("postgres").empty_database()
    with shared_rig(location, folder) as rig:
        rig.add_vocabulary(small_gguf)
        rig.pair = [rig.add_device(small_gguf) for _ in range(2)]
        yield rig


@pytest.fixture
def devices(rig):
    rig.deploy(name := f"delivery-{next(_numbers)}", DELIVERY)
    rig.settle()
    return [ReportingDevice(each, name) for each in rig.pair]


def listed(rig, name, state="waiting"):
    return list(rig.client.reported_cases(name, state))


def document_of(case):
    return json.loads(bytes(case.document))


def examples_of(rig, name, version="latest"):
    async def load(session):
        return await examples.load(session, (await versions.find(session, name, version)).id)

    return {each.text: each.document for each in rig.write(load)}


def training_set(rig, name):
    async def load(session):
        return await teaching.training_set(session, await versions.find(session, name, "latest"))

    found = rig.write(load)
    return [each.text for each in found.examples], found.stopped


def command(rig, *arguments, status=0):
    env = {"MASKWIRE_URL": rig.url, "MASKWIRE_TOKEN": rig.admin_token}
    result = CliRunner().invoke(cli, list(map(str, arguments)), env=env)
    assert result.exit_code == status, result.output
    return result


def test_cases_are_listed_least_certain_first_and_without_repeats(rig, devices, monkeypatch):
    one, other = devices
    one.flag("要风扇", 0.7, item="风扇")
    for device in (one, one, other):
        device.flag(TEXT, 0.2, count=2, item="空调")
    one.flag("开门", 0.4, kind="stopped", item="门")
    assert [(each.kind, each.confidence) for each in listed(rig, one.name)] == [
        *[("flagged", 0.2), ("stopped", 0.4), ("flagged", 0.7)]
    ]
    path, headers = f"/v1/schemas/{one.name}/review/cases", {"Authorization": f"Bearer {rig.admin_token}"}
    first = rig.http.get(path, params={"limit": 2}, headers=headers).json()
    rest = rig.http.get(path, params={"after": first["next"]}, headers=headers).json()
    assert [each["text"] for each in rest["items"]] == ["要风扇"] and rest["next"] is None

    other.correct(TEXT, item="空调", count=3, phone="13800138000")
    other.correct(TEXT, item="空调", count=2, phone="13800138000")
    one.flag(TEXT, 0.2, count=2, item="空调")
    [case] = [each for each in listed(rig, one.name) if each.kind == "corrected"]
    assert document_of(case)["count"] == 2 and document_of(case)["phone"] in case.text.replace(" ", "")
    assert not any("0013" in each.text for each in listed(rig, one.name)) and not list(rig.client.results(one.name))

    monkeypatch.setattr(receiving, "MAX_WAITING", 1)
    one.flag("要冰箱", 0.1, item="冰箱")
    one.correct("要电视", item="电视")
    assert sorted(each.text[:3] for each in listed(rig, one.name)) == ["开门", "要两台", "要冰箱"]
    assert "limit of 1 corrections" in Outbox(one.directory).problems()[0]


def test_accepted_cases_become_examples_and_a_deleted_one_never_returns(rig, devices):
    one, other = devices
    name = one.name
    one.flag(TEXT, 0.1, count=9000, item="空调")
    one.flag("要风扇", 0.2, item="风扇")
    one.flag("你好", 0.3, item="你好")
    one.flag("开门", 0.4, kind="stopped", item="门")
    wrong, right, useless, attack = listed(rig, name)
    with pytest.raises(RegistryError, match=r"mend it first: .*\(at /count\)"):
        rig.client.judge_case(name, wrong.id, "accept")
    with pytest.raises(RegistryError, match="nothing to publish"):
        rig.client.publish_reviewed(name)
    command(rig, "review", "accept", name, wrong.id, "--document", '{"item": "空调", "count": 2}')
    command(rig, "review", "accept", name, right.id, useless.id)
    command(rig, "review", "reject", name, useless.id)
    command(rig, "review", "confirm", name, attack.id)
    accepted = command(rig, "review", "list", name, "--state", "accepted").stdout
    assert "要风扇" in accepted and "flagged: " not in accepted
    assert training_set(rig, name) == ([wrong.text, "要风扇"], ["开门"])

    with working(rig):
        published = command(rig, "review", "publish", name)
    assert "1.0.1" in published.stdout and "reach every device" in published.stderr
    assert examples_of(rig, name) == {wrong.text: {"item": "空调", "count": 2}, "要风扇": {"item": "风扇"}}
    assert rig.client.review_summary(name).counts["published"] == 2 and not list(rig.client.cases(name))
    with pytest.raises(RegistryError, match="already an example"):
        rig.client.judge_case(name, right.id, "reject")
    assert rig.client.judge_case(name, right.id, "accept", {"item": "风扇", "count": 1}).id != right.id

    rig.client.add_cases(name, [Example(wrong.text, {})])
    assert "1.0.1 still has the text" in command(rig, "review", "delete", name, wrong.id).stdout
    with pytest.raises(RegistryError, match=r"1\.0\.1 has a deleted case"):
        rig.client.roll_out_to_all(name, "1.0.1")
    with pytest.raises(RegistryError, match=r"1\.0\.1 has a deleted case"):
        rig.client.pin(name, PinRequest("1.0.1", labels={"site": ["rome"]}))
    assert rig.client.delete_reported_cases(name, attack.id).still_in == []
    assert training_set(rig, name) == (["要风扇"], []) and not list(rig.client.cases(name))
    assert rig.client.review_summary(name).to_remove == 1
    [[row]] = rig.rows(select(ReviewCase).where(ReviewCase.id == wrong.id))
    assert (row.report, row.document, row.label, row.device) == (b"", b"", None, "")
    for device in devices:
        device.flag(TEXT, 0.1, count=2)
        device.correct(TEXT, item="空调", phone="13800138000")
    assert listed(rig, name) == [] and Outbox(other.directory).waiting() == []

    # An author's old file does not bring it back, and nor does a version that only changes the schema.
    job = rig.client.publish(name, DELIVERY | {"title": "Next"}, add_examples=[Example(wrong.text, {"count": 2})])
    assert any("deleted cases" in each for each in rig.finish(job).result.check.warnings)
    assert examples_of(rig, name) == {"要风扇": {"item": "风扇"}}
    rig.finish(rig.client.publish_reviewed(name))
    assert examples_of(rig, name) == {"要风扇": {"item": "风扇", "count": 1}}
    assert rig.client.delete_reported_cases(name, device=one.id).deleted == 3
    rig.finish(rig.client.publish_reviewed(name))
    assert examples_of(rig, name) == {}

    entries = [row[0] for row in rig.rows(select(AuditEntry).where(AuditEntry.subject == name))]
    assert {f"review.{verb}" for verb in ("read", "accept", "reject", "confirm", "delete")} <= {
        e.action for e in entries
    }
    assert not any("风扇" in str(each.details) for each in entries)


def test_punctuation_does_not_make_a_text_new_unless_it_is_in_a_number():
    assert text_hash("Put the tulips, please.") == text_hash("put the tulips please")
    assert text_hash("你好，要风扇！") == text_hash("你好要风扇")
    assert len({text_hash(f"set it to {number}") for number in ("1.5", "15", "-15", "1:5")}) == 4


def test_the_agent_says_that_cases_may_leave(rig, devices):
    shown = command(rig, "agent", "privacy", "--dir", devices[0].directory, "--json").stdout
    assert json.loads(shown)["schemas"][devices[0].name] == ["upload_cases"]


def test_a_labelled_case_cannot_also_be_an_example_and_only_unused_cases_expire(rig, devices):
    one = devices[0]
    rig.client.add_cases(one.name, [Example("Two Fans.", {"count": 2})])
    for text in ("two  fans", "a lamp", "a sofa"):
        one.flag(text, item=text.split()[1])
    scored, kept, rejected = listed(rig, one.name)
    with pytest.raises(RegistryError, match="is a labelled case"):
        rig.client.judge_case(one.name, scored.id, "accept")
    rig.client.judge_case(one.name, kept.id, "accept")
    rig.client.judge_case(one.name, rejected.id, "reject")
    rig.write(lambda session: receiving.expire(session, 1))
    assert sum(rig.client.review_summary(one.name).counts.values()) == 3
    rig.write(lambda session: receiving.expire(session, -1))
    assert {state for state, count in rig.client.review_summary(one.name).counts.items() if count} == {"accepted"}


def test_the_registry_refuses_what_the_schema_does_not_allow_or_is_malformed(rig, devices):
    rig.deploy("results-only", {"type": "object", "x-maskwire": {"privacy": {"upload": True}}})
    outbox, name = Outbox(devices[1].directory), devices[1].name
    outbox.add("results-only", "1.0.0", "{}", ReportedCase("flagged", "text", "0" * 64, 0.5))
    outbox.add(name, "1.0.0", "{}", ReportedCase("flagged", "text", "0" * 64, 0.5, stand_ins=[(2, 9)]))
    devices[1].send()
    problems = " ".join(outbox.problems())
    assert "x-maskwire.upload_cases is not true" in problems and "a span that is not in its text" in problems
    assert listed(rig, name) == listed(rig, "results-only") == list(rig.client.results("results-only")) == []
    job = rig.client.check("results-only", {"type": "object", "x-maskwire": {"upload_cases": True}})
    assert "upload_cases is turned on" in str(rig.finish(job).result.check)


def test_the_command_reports_a_text_a_file_or_a_sheet(rig, devices, tmp_path):
    one = devices[0]
    report = ("correct", one.name, "--dir", one.directory)
    assert "did not pass share_text" in command(rig, *report, "要风扇", '{"item": "风扇"}').stdout
    assert "(at /count)" in str(command(rig, *report, "要风扇", '{"count": "x"}', status=1).exception)
    set_local_only(one.directory, True)
    assert "local-only" in command(rig, *report, "要风扇", '{"item": "风扇"}', "--share-text").stdout
    set_local_only(one.directory, False)
    (sheet := tmp_path / "rows.csv").write_text(f"text,item,count,phone\n{TEXT},空调,2,13800138000\n要灯,灯,9000,\n")
    assert "rows.csv, " in str(command(rig, *report, "--file", sheet, "--share-text", status=1).exception)
    assert Outbox(one.directory).waiting() == []
    sheet.write_text(sheet.read_text().replace("9000", ""))
    assert json.loads(command(rig, *report, "--file", sheet, "--share-text", "--json").stdout)["leaving"] == 2
    one.send()
    assert [document_of(each)["item"] for each in listed(rig, one.name)] == ["空调", "灯"]
    assert "sure" not in command(rig, "review", "list", one.name).stdout


def test_a_team_reviews_only_what_its_own_devices_sent(rig, small_gguf):
    north, south = (Team(rig, name, small_gguf) for name in ("north", "south"))
    own = north.add_device()
    north.publish("north.delivery", DELIVERY)
    rig.deploy("north.delivery", DELIVERY)
    rig.settle()
    ReportingDevice(own, "north.delivery").flag("要风扇", item="风扇")
    ReportingDevice(rig.pair[0], "north.delivery").flag("要冰箱", item="冰箱")
    [mine], [_, hidden] = north.client.reported_cases("north.delivery"), listed(rig, "north.delivery")
    with pytest.raises(RegistryError, match="has no reported case"):
        north.client.delete_reported_cases("north.delivery", hidden.id)
    with pytest.raises(RegistryError, match="south"):
        south.client.judge_case("north.delivery", mine.id, "reject")
    assert north.client.judge_case("north.delivery", mine.id, "accept").text == "要风扇"
    rig.finish(north.client.publish_reviewed("north.delivery"))
    assert north.client.delete_reported_cases("north.delivery", mine.id).still_in == ["1.0.1"]
