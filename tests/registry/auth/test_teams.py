"""What a team reaches: its devices, also later ones, and what it shares with tokens that have no team."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import delete, exists, func, select, text, update
from sqlalchemy.orm import aliased

from device_agent.sync.device import FORMATS
from maskwire.client import RegistryError
from maskwire.protocol.definitions import sha256_hex
from maskwire.protocol.messages import Blob, FactoryState
from maskwire.resources.access import TEAM_LABEL
from maskwire.resources.devices import StarterRequest
from maskwire.resources.rollouts import PinRequest, RolloutRequest
from maskwire.resources.uplink import Upload
from registry.db.tables.base import Base
from registry.db.tables.fleet import Deployment, Device
from registry.db.tables.schemas import Schema
from registry.db.team_rows import acting_for, team_condition
from registry.uplink import results
from tests.support.fleet.registry import fields
from tests.support.fleet.teams import Team
from tests.support.tickets import ticket

pytestmark = pytest.mark.slow

on_postgres = pytest.mark.parametrize("location", [pytest.param("postgresql", marks=pytest.mark.slow)], indirect=True)


@pytest.fixture
def teams(rig, small_gguf):
    rig.add_vocabulary(small_gguf)
    # One name starts with the other, and has a character that LIKE treats as a wildcard.
    return Team(rig, "客服", small_gguf), Team(rig, "客服_2", small_gguf)


def refused(status, words):
    return pytest.raises(RegistryError, match=words, check=lambda error: error.status == status)


def test_every_table_has_a_rule():
    for name in Base.metadata.tables.keys() - {"report_parts", "user_logins"}:
        team_condition(name)
    with pytest.raises(LookupError, match="user_logins"):
        team_condition("user_logins")


def test_a_rollout_makes_only_its_own_teams_devices_behind(rig, teams):
    for team in teams:
        team.add_device()
        team.deploy(f"{team.name}.ticket", ticket())
    version = teams[0].publish("客服.ticket", ticket("a")).result.version
    teams[0].client.roll_out("客服.ticket", RolloutRequest(version, all=True))
    assert [device.in_sync for team in teams for device in team.client.devices()] == [False, True]


def test_rollouts_pins_and_rollbacks_reach_only_the_teams_devices(rig, teams, small_gguf):
    (ours, theirs), name = teams, "客服.ticket"
    paris, rome = ours.add_device(site="paris"), ours.add_device(site="rome")
    others = [theirs.add_device(site="paris"), rig.add_device(small_gguf)]
    ours.deploy(name, ticket())
    ours.deploy(name, ticket("a"), site="paris")
    ours.deploy(name, ticket("a"), site="rome")
    ours.client.roll_back(name)
    later, others = ours.add_device(), [*others, theirs.add_device(site="rome")]
    rig.settle()
    assert [each.versions for each in (paris, rome, later)] == [{name: "1.1.0"}, {name: "1.0.0"}, {name: "1.0.0"}]

    ours.client.pin(name, PinRequest("1.1.0", labels={"site": ["rome"]}))
    rig.settle()
    assert rome.versions == {name: "1.1.0"} and [each.versions for each in others] == [{}] * 3
    preview = ours.client.preview_rollout(name, RolloutRequest("1.0.0", all=True))
    assert (preview.audience, preview.left_out) == (2, {"pinned": 1})
    with refused(403, "only its own devices"):
        ours.client.roll_out(name, RolloutRequest("1.1.0", all=True, labels={TEAM_LABEL: [theirs.name]}))
    with refused(400, "maskwire devices move"):
        ours.client.label_device(paris.id, {TEAM_LABEL: theirs.name})
    with refused(400, "maskwire devices move"):
        ours.client.create_enrolment_token("x", labels={TEAM_LABEL: theirs.name})

    def statements():
        other = aliased(Device)
        return (
            select(func.count()).where(Device.revoked_at.is_(None)),
            select(func.count(other.id)),
            select(func.count()).select_from(Device.__table__.outerjoin(Deployment.__table__)),
            select(exists().where(Schema.name == name)),
        )

    async def run_for(team, session):
        with acting_for(team):
            found = [await session.scalar(each) for each in statements()]
            if team:
                with pytest.raises(TypeError, match="cannot be limited to a team"):
                    await session.execute(text("SELECT * FROM devices"))
            if team == theirs.name:
                await session.execute(delete(Deployment))
                found.append((await session.execute(update(Device).values(name="renamed"))).rowcount)
            return found

    for team, counts in ((None, [6, 6, 6, 1]), (theirs.name, [2, 2, 2, 0, 2]), (ours.name, [3, 3, 3, 1])):
        assert rig.write(lambda session, team=team: run_for(team, session)) == counts
    assert rig.count(Deployment) == 3


@on_postgres
def test_a_token_with_no_team_keeps_its_reach(rig, teams, small_gguf):
    (ours, theirs), name = teams, "客服.ticket"
    own, foreign, free = ours.add_device(), theirs.add_device(), rig.add_device(small_gguf)
    rig.deploy("no_team.ticket", ticket())
    rig.deploy(name, ticket())
    rig.deploy(name, ticket("a"))
    assert own.versions == free.versions == {"no_team.ticket": "1.0.0", name: "1.1.0"}
    assert foreign.versions == {"no_team.ticket": "1.0.0"}

    # A team may have the files of what its devices are sent, for offline sync and for images.
    shared, private = (rig.client.version(each).builds[0] for each in ("no_team.ticket", name))
    assert theirs.client.blob(Blob(shared.sha256, shared.size))
    with refused(404, "blob"):
        theirs.client.blob(Blob(private.sha256, private.size))

    ours.client.roll_back(name)
    rig.settle()
    assert (own.versions[name], free.versions[name]) == ("1.0.0", "1.1.0")
    with refused(409, "1 device still needs it"):
        ours.client.delete_version(name, "1.1.0")
    pin = rig.client.pin(name, PinRequest("1.0.0", labels={"site": ["rome"]}))
    with refused(403, "outside the team"):
        ours.client.unpin(name, pin.id)
    wide = rig.client.roll_out(name, RolloutRequest(rig.publish_version(name, ticket("a", "b"))))
    with refused(403, "outside the team"):
        ours.client.steer(wide.id, "abort")

    rig.client.roll_out(name, RolloutRequest("1.0.0", all=True, labels={TEAM_LABEL: [theirs.name]}))
    rig.settle()
    assert foreign.versions[name] == "1.0.0"


@on_postgres
def test_a_moved_device_gives_up_the_old_teams_schemas_and_results(rig, teams):
    ours, theirs = teams
    device = ours.add_device(site="paris")
    ours.deploy("客服.ticket", ticket() | {"x-maskwire": {"privacy": {"upload": True}}})
    ours.publish("客服.pinned", ticket())
    ours.client.pin("客服.pinned", PinRequest("1.0.0", device=device.id))
    theirs.deploy("客服_2.ticket", ticket())

    async def upload(session, key):
        row = await session.scalar(select(Device).filter_by(id=device.id))
        return await results.store(session, row, [Upload(key * 32, "客服.ticket", "1.0.0", "{}", 1)])

    assert not rig.write(lambda session: upload(session, "0")).refused
    assert set(device.versions) == {"客服.ticket", "客服.pinned"}
    with refused(403, "no team"):
        ours.client.move_device(device.id, theirs.name)
    with refused(404, "there is no team named 'typo'"):
        rig.client.move_device(device.id, "typo")
    moved = rig.client.move_device(device.id, theirs.name)
    rig.settle()
    assert (moved.team, moved.labels["site"], device.versions) == (theirs.name, "paris", {"客服_2.ticket": "1.0.0"})
    assert list(theirs.client.device(device.id).schemas) == ["客服_2.ticket"] and not list(ours.client.devices())
    assert "was not given" in rig.write(lambda session: upload(session, "1")).refused["1" * 32]
    assert (len(list(ours.client.results())), len(list(theirs.client.results()))) == (1, 0)
    assert [each.action for each in theirs.client.audit_log(subject=device.id)] == ["device.join"]
    ours.client.revoke_enrolment_token("客服-batch-1", devices=True)
    assert rig.client.device(device.id).revoked_at is None


@pytest.mark.parametrize("team", ["客服_2", None])
def test_a_moved_device_does_not_return_to_a_version_that_it_was_pinned_to(rig, teams, team):
    ours, device = teams[0], teams[0].add_device()
    for name in ("客服.pinned", "客服.unpinned"):
        ours.publish(name, ticket())
        pin = ours.client.pin(name, PinRequest("1.0.0", device=device.id))
    rig.settle()
    ours.client.unpin("客服.unpinned", pin.id)
    ours.deploy("客服.unpinned", ticket("a"))
    rig.deploy("客服.shared", ticket())
    assert device.versions == {"客服.pinned": "1.0.0", "客服.unpinned": "1.1.0", "客服.shared": "1.0.0"}

    rig.client.move_device(device.id, team)
    rig.settle()
    assert device.versions == ({} if team else {"客服.shared": "1.0.0"})
    assert rig.client.device(device.id).in_sync


@on_postgres
def test_a_team_refers_only_to_its_own_schemas_and_to_those_it_was_given(rig, teams):
    ours, theirs = teams
    theirs.publish("客服_2.address", fields(city="string"))
    rig.publish_version("address", fields(street="string"))
    for target in ("客服_2.address", "address", "nothing"):
        schema = fields(to={"$ref": f"maskwire:{target}@1.0.0"})
        with refused(400, f"{target} 1.0.0 is not published in the team 客服"):
            ours.client.publish("客服.order", schema)
        job = ours.client.check("客服.order", schema)
        rig.work()
        assert "is not published in the team" in ours.client.wait(job).result.check.reason

    given = {"$ref": "maskwire:客服_2.address@1.0.0"}
    rig.publish_version("客服.order", fields(to=given))
    assert ours.publish("客服.order", fields(to=given, note="string")).result.version == "1.1.0"
    assert ours.client.version("客服.order").references == rig.client.version("客服.order").references != []
    with refused(409, "a schema outside the team 客服_2 refers to it$"):
        theirs.client.delete_schema("客服_2.address")


def test_a_team_admin_makes_no_wider_token_and_the_last_admin_stays(rig):
    ours = Team(rig, "ours", None)
    assert ours.client.create_token("ci", "admin").team == ours.client.create_enrolment_token("line").team == "ours"
    for create in (
        lambda: ours.client.create_token("x", "reader", team="other"),
        lambda: ours.client.create_enrolment_token("x", team="other"),
    ):
        with refused(403, "another team"):
            create()
    with refused(400, "not a team's name"):
        rig.client.create_token("x", "reader", team="a.b")
    with refused(404, "no token named"):
        ours.client.revoke_token("admin")
    assert [each.name for each in ours.client.tokens()] == ["ours-admin", "ci", "line"]

    ours.client.revoke_token("ci")
    with refused(409, "the last admin token of the team ours"):
        ours.client.revoke_token("ours-admin")
    with refused(409, "the last admin token: create another"):
        rig.client.revoke_token("admin")
    assert rig.client.revoke_token("ours-admin").state == "revoked"


@on_postgres
def test_a_teams_image_starts_with_its_own_schemas(rig, teams):
    for team in teams:
        team.deploy(f"{team.name}.ticket", ticket(team.name))
    rig.deploy("客服_2.for_no_team_too", ticket())
    token = sha256_hex(teams[0].client.create_enrolment_token("line").token.encode())
    request = StarterRequest(next(rig.client.vocabularies()).fingerprint, FORMATS, token_sha256=token)
    with ThreadPoolExecutor(1) as pool:
        signing = pool.submit(rig.client.starter, request)
        while not signing.done():
            rig.call(rig.gateway.sign_due())
    starter = signing.result().unverified(FactoryState)
    assert list(starter.schemas) == ["客服.ticket"]
    assert all(teams[0].client.blob(each.blob) for file in starter.files() for each in file.transfers)
