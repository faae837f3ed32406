"""What every release must still read. If one of these fails, fix the code: a sample is never changed."""

import asyncio
import base64
import hashlib
import json
import random
import shutil
import zipfile
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import select

from device_agent.store.reader import StoreReader
from device_agent.store.writer import StoreWriter
from device_agent.sync.device import DeviceSync
from device_agent.sync.enrolment import DeviceOptions
from device_agent.sync.offline_sync import sync_offline
from device_agent.uplink.outbox import Outbox
from maskwire import Grammar, Vocabulary
from maskwire.errors import MissingExtraError
from maskwire.jsontools import jsontext
from maskwire.matching.token_map import TokenMap
from maskwire.protocol.definitions import Channel, topic
from maskwire.protocol.messages import Admission, Chunk, DesiredState, FetchRequest, KeyList, Report
from maskwire.protocol.signing import Envelope
from maskwire.validator import Validator
from maskwire_cli.deploy.offline_delivery import answer_report
from registry.backup.fingerprints import PublicKeys
from registry.backup.importing import import_registry
from registry.db.database import Database
from registry.db.tables.base import Base
from registry.db.tables.fleet import Deployment
from registry.pki import keys
from tests.frozen import generations, interface, manual
from tests.frozen.making import running_errands
from tests.support.fleet.resumed import ResumedRig
from tests.support.grammars import accepts, allowed_by_trying, byte_vocabulary, walk
from tests.support.tickets import ticket


@pytest.fixture(params=list(generations.recorded()))
def samples(request, tmp_path):
    return generations.unpack(request.param, tmp_path)


@pytest.fixture(params=list(generations.recorded())[1:])
def later_samples(request, tmp_path):
    """The first archive has no offline device and no record of the docs."""
    return generations.unpack(request.param, tmp_path)


def facts_of(samples):
    return json.loads((samples / "facts.json").read_bytes())


def answers_today(facts):
    """What the registry answered when the sample was made, with the tokens that have expired since then marked so."""
    for token in facts["answers"]["tokens"]["items"]:
        if token["expires_at"] and datetime.fromisoformat(token["expires_at"]) <= datetime.now(UTC):
            token["state"] = "expired"
    # The docs show no route for vocabularies.
    return {path: body for path, body in facts["answers"].items() if path != "vocabularies"}


def assert_holds(new, old, place="", promised=None):
    """`new` says all that `old` said. It may have more fields, and may lack those that are not among `promised`."""
    if isinstance(old, dict):
        for key, value in old.items():
            if key in new:
                assert_holds(new[key], value, f"{place}/{key}", promised)
            else:
                assert promised is not None and key not in promised, f"{place}/{key} is gone"
    elif isinstance(old, list):
        assert len(new) == len(old), place
        for index, pair in enumerate(zip(new, old, strict=True)):
            assert_holds(*pair, f"{place}/{index}", promised)
    else:
        assert new == old, place


def test_no_generation_has_changed_or_gone():
    found = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in generations.FOLDER.glob("*.zip")}
    assert found == generations.recorded() != {}


def test_adding_a_generation_never_rewrites_one(tmp_path):
    first = generations.add(lambda folder: (folder / "a").write_text("1"), tmp_path)
    kept = first.read_bytes()
    assert generations.add(lambda folder: (folder / "a").write_text("2"), tmp_path).name == "0002.zip"
    (tmp_path / "SHA256SUMS").unlink()
    with pytest.raises(FileExistsError):
        generations.add(lambda folder: None, tmp_path)
    assert first.read_bytes() == kept


def test_packs_and_artifacts_give_the_same_language(samples):
    def exact(matcher, options, text):
        assert options == allowed_by_trying(grammar, matcher)

    vocabulary, artifacts = Vocabulary.open(samples / "vocabulary.pack"), sorted(samples.glob("artifacts/*.artifact"))
    assert len(artifacts) >= 5
    for path in artifacts:
        grammar, texts = Grammar.open(path, vocabulary), json.loads(path.with_suffix(".json").read_text())
        assert [text for text in texts["accept"] + texts["reject"] if accepts(grammar, text)] == texts["accept"]
        text, _, matcher = walk(grammar, random.Random(1), max_tokens=80, each_step=exact)
        assert matcher.is_complete
        assert path.stem in ("regex", "choice") or Validator(grammar.schema).is_valid(jsontext.loads(text))

    # Devices and builds find each other by these.
    assert Vocabulary.from_tokens(vocabulary.pieces(), vocabulary.eos_ids).fingerprint == vocabulary.fingerprint
    assert Vocabulary.from_gguf(samples / "vocabulary.gguf").fingerprint == facts_of(samples)["vocabulary"]
    token_map = TokenMap.open(samples / "token.map", vocabulary)
    assert token_map.remote_fingerprint == byte_vocabulary().fingerprint
    assert bytes(token_map.to_remote([300])) == vocabulary.token_bytes(300)


def test_every_message_is_verified_and_read_in_full(samples):
    def check(envelope, kind, signers):
        assert_holds(json.loads(msgspec.json.encode(envelope.verify(kind, signers))), json.loads(envelope.payload))

    [key_list], store = keys.read_chain(samples / "keys" / keys.KEY_LISTS), StoreReader(samples / "device")
    online, device = key_list.unverified(KeyList).online, [store.key().public]
    check(key_list, KeyList, [store.ledger().anchor.root])
    admission = json.loads((samples / "device" / "credentials.json").read_bytes())["admission"]
    check(Envelope.decode(json.dumps(admission).encode()), Admission, online)
    for suffix, kind, signers in (
        ("state", DesiredState, online),
        ("report", Report, device),
        ("fetch", FetchRequest, device),
    ):
        paths = list(samples.glob(f"messages/*.{suffix}"))
        assert paths
        for path in paths:
            check(Envelope.decode(path.read_bytes()), kind, signers)
    chunks = [Chunk.decode(path.read_bytes()) for path in samples.glob("messages/*.chunk")]
    assert chunks and all(hashlib.sha256(chunk.data).hexdigest() == chunk.sha256 for chunk in chunks)


def test_a_store_is_read_and_takes_the_state_that_was_on_its_way(samples):
    def running():
        snapshot = StoreReader(samples / "device").snapshot()
        for schema in snapshot.schemas.values():
            assert "action" in Grammar.open(schema.path, Vocabulary.open(snapshot.vocabulary_path)).schema["properties"]
        return {name: (each.version, each.shadow and each.shadow.version) for name, each in snapshot.schemas.items()}

    assert running() == {"工单": ("1.1.0", None), "shadowed": ("1.0.0", "1.1.0")}
    with StoreWriter(samples / "device") as store:
        device = DeviceSync(store, lambda channel, message: None)
        assert device.receive(Channel.STATE, (samples / "messages" / "undelivered.state").read_bytes()) is None
        for seconds in (0, 1, 120):
            device.advance(seconds)
        report = Envelope.decode(device.report()).unverified(Report)
    assert running() == {"工单": ("1.2.0", None), "shadowed": ("1.0.0", "1.1.0")}
    assert (report.schemas["工单"].arrival, report.problems) == ("patch", ())
    assert [usage.counters for usage in report.usage] == [{"documents": 5}]


@pytest.mark.parametrize("source", ["registry.db", pytest.param("export.gz", marks=pytest.mark.slow)])
def test_a_registry_goes_on_where_it_stopped(samples, source, request, monkeypatch):
    async def restore():
        given = PublicKeys(keys.read_chain(samples / "keys" / keys.KEY_LISTS))
        async with Database(location) as database:
            with (samples / source).open("rb") as file:
                await import_registry(database, file, given)

    async def differences(session):
        ours = {"include_name": lambda name, kind, parents: kind != "table" or not name.startswith("pgqueuer")}
        return await (await session.connection()).run_sync(
            lambda connection: compare_metadata(MigrationContext.configure(connection, opts=ours), Base.metadata)
        )

    facts, location = facts_of(samples), samples / source
    with zipfile.ZipFile(generations.FOLDER / max(generations.recorded())) as newest:
        promised = json.loads(newest.read("shown.json"))["fields"]
    if source == "export.gz":
        location = request.getfixturevalue("postgres").empty_database()
        asyncio.run(restore())
    with ResumedRig(location, samples, monkeypatch, facts["token"]) as rig, StoreWriter(samples / "device") as store:
        assert rig.write(differences) == [], "a released migration was edited: add a new one instead"
        for path, before in answers_today(facts).items():
            assert_holds(rig.http.get(f"/v1/{path}").raise_for_status().json(), before, path, promised)
        assert rig.client.rollout("shadowed").state == "running"

        # Planning every device again keeps it on its versions, and starts the rollouts' records.
        desired = select(
            Deployment.device_number, Deployment.name, Deployment.desired_sha256, Deployment.desired_shadow
        )
        as_stored = set(rig.rows(desired))
        rig.call(rig.gateway.plan_stale(rig))
        assert set(rig.rows(desired)) == as_stored != set()
        for name in ("工单", "shadowed"):
            assert facts["device"] in [each.id for each in rig.client.rollout_devices(rig.client.rollout(name).id)]

        # The old agent's report is believed, and answered with the state that it has yet to see.
        report, before = (samples / "messages" / "undelivered.report").read_bytes(), rig.client.device(facts["device"])
        rig.call(rig.gateway.receive([(topic(facts["device"], Channel.REPORT), report)], rig))
        after = rig.client.device(facts["device"])
        assert after.reported_at != before.reported_at and not after.refused and after.labels["site"] == "上海"
        sent = json.loads(base64.b64decode(json.loads(rig.downstream[-1][1])["payload"]))
        assert sent["schemas"]["工单"]["active"]["version"] == "1.2.0"

        device = rig.adopt(store)
        assert rig.finish(rig.client.job(facts["queued"])).result.version == "1.0.0"
        assert rig.publish_version("工单", ticket("urgent")) == "1.1.0"
        rig.deploy("工单", ticket("urgent", "paid", "new"))
        assert device.versions["工单"] == "1.3.0" and rig.listed(device).in_sync


def test_an_offline_device_takes_its_bundle_and_the_registry_answers_it(later_samples, monkeypatch):
    def sync(name):
        assert sync_offline(offline / name, offline / "bundle", DeviceOptions()).refusal is None
        snapshot = StoreReader(offline / name).snapshot()
        return snapshot.schemas["工单"].version, sorted(snapshot.attachments)

    offline, token = later_samples / "offline", facts_of(later_samples)["token"]
    [report] = offline.glob("bundle/*.report")
    released = shutil.copy(report, later_samples)
    assert sync("device") == ("1.1.0", ["carried", "noise"])
    with ResumedRig(later_samples / "registry.db", later_samples, monkeypatch, token) as rig, running_errands(rig):
        rig.work()
        assert answer_report(rig.client, Path(released)).device == report.stem
        answer_report(rig.client, report)
    assert sync("device")[0] == "1.2.0"
    assert sync("image") == ("1.1.0", ["noise"])


def test_a_result_that_was_waiting_for_upload_still_waits(later_samples):
    assert len(Outbox(later_samples / "device").waiting()) == 1


def test_the_names_commands_and_routes_that_the_docs_showed_are_kept(later_samples, description):
    shown, old = (json.loads((later_samples / name).read_bytes()) for name in ("shown.json", "openapi.json"))
    assert "maskwire.Grammar.matcher(max_tokens)" in shown["python"] and "agent enroll --model" in shown["commands"]
    broken, lacking = [], set()
    for fact in shown["python"]:
        try:
            broken += [] if manual.has_python(fact) else [fact]
        except MissingExtraError as error:
            lacking.add(str(error))
    broken += [fact for fact in shown["commands"] if not manual.has_command(fact)]
    broken += interface.breaks(old, json.loads(description), shown)
    assert set(broken) <= set(Path(__file__).with_name("retired.txt").read_text().splitlines())
    if lacking:
        pytest.skip(f"some names were not checked: {'; '.join(sorted(lacking))}")


def test_a_name_or_a_command_that_is_gone_is_noticed():
    gone = ["maskwire.gone.Grammar", "maskwire.Gone", "maskwire.Grammar.gone", "maskwire.Grammar.matcher(gone)"]
    assert not any(map(manual.has_python, gone))
    assert not any(map(manual.has_command, ["gone", "agent gone", "agent run --gone", "publish gone"]))


@pytest.fixture(scope="module")
def description():
    return interface.describe()


def test_the_snapshot_of_the_api_is_current(description):
    is_current = interface.SNAPSHOT.read_text(encoding="utf-8") == description
    assert is_current, "the API has changed: run 'python -m tests.frozen openapi', and read the diff"


def test_a_break_of_the_api_is_noticed_only_where_the_docs_show_it(description):
    old, new = json.loads(description), json.loads(description)
    routes = ["GET /v1/tokens", "GET /v1/schemas/{}", "POST /v1/schemas/{}/versions"]
    shown, schemas = {"routes": routes, "fields": ["name", "versions"]}, new["components"]["schemas"]
    schemas["SchemaInfo"]["properties"]["more"] = {"type": "string"}
    del new["paths"]["/v1/vocabularies"]["get"], schemas["SchemaInfo"]["properties"]["title"]
    assert interface.breaks(old, new, shown) == []
    del new["paths"]["/v1/tokens"]["get"]
    schemas["SchemaInfo"]["properties"]["versions"] = {"type": "string"}
    schemas["SchemaInfo"]["required"].remove("name")
    schemas["PublishRequest"]["required"].append("reason")
    assert set(interface.breaks(old, new, shown)) >= {
        "GET /v1/tokens is gone",
        "GET /v1/schemas/{} 200.versions as integer is gone",
        "GET /v1/schemas/{} 200.name may now be missing",
        "POST /v1/schemas/{}/versions body.reason is now required",
    }
