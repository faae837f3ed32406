"""After a restore, no id, ordinal or version number that was in use is given to other content."""

import asyncio
import contextlib
import io
import shutil
import sqlite3
from datetime import timedelta

import pytest
from sqlalchemy import text

from device_agent.store.spool import Spool
from device_agent.store.writer import StoreWriter
from maskwire import MaskwireError
from registry.backup import importing
from registry.backup.exporting import export_registry
from registry.backup.fingerprints import PublicKeys
from registry.db.database import Database
from registry.db.tables.base import now
from registry.fleet import lost_versions
from tests.frozen import generations
from tests.support.fleet.registry import shared_rig
from tests.support.fleet.resumed import ResumedRig
from tests.support.tickets import ticket

pytestmark = pytest.mark.slow

LOST = ticket("urgent", "paid")
EXAMPLES = [{"text": "你好", "document": {}}]


@pytest.fixture(scope="module")
def lost(tmp_path_factory, small_gguf):
    """A backup with 工单 1.0.0. After it, the device ran 1.1.0, then 1.2.0, and schemas that the backup never had."""
    folder = tmp_path_factory.mktemp("lost")
    with shared_rig(folder / "registry.db", folder) as rig:
        rig.add_vocabulary(small_gguf)
        rig.device = rig.add_device(small_gguf)
        rig.deploy("工单", ticket())
        rig.call(export_registry(rig.database, file := io.BytesIO()))
        with contextlib.closing(sqlite3.connect(rig.location)) as database:
            database.execute("VACUUM INTO ?", [str(folder / "copy.db")])
        rig.deploy("工单", ticket("urgent"))
        spool = Spool(rig.device.store.directory)
        spool.add("工单", "1.1.0", {"documents": 1})
        spool.close()
        rig.deploy("工单", LOST)
        rig.deploy("new", ticket())
        rig.finish(rig.client.publish("taught", ticket(), examples=EXAMPLES))
        rig.client.roll_out_to_all("taught", "1.0.0")
        rig.settle(120)
        rig.export, rig.versions = file.getvalue(), [*rig.client.versions("工单"), *rig.client.versions("new")]
        rig.last_rollout = rig.client.rollout("new").id
    return rig


@pytest.fixture
def restored(lost, tmp_path, monkeypatch):
    """The backup, once the device has reported to it."""
    store = shutil.copytree(lost.device.store.directory, tmp_path / "device")
    location = shutil.copy(lost.folder / "copy.db", tmp_path / "registry.db")
    with ResumedRig(location, lost.folder, monkeypatch, lost.admin_token) as rig, StoreWriter(store) as writer:
        rig.device = rig.adopt(writer)
        rig.settle(120)
        assert rig.listed(rig.device).ahead
        yield rig


def test_other_content_is_numbered_above_what_devices_report(restored):
    assert restored.finish(restored.client.check("工单", ticket("other"))).result.check.version == "1.3.0"
    result = restored.finish(restored.client.publish("工单", ticket("other"))).result
    assert result.version == "1.3.0" and "could not be compared with 1.2.0" in result.check.warnings[-1]
    restored.client.roll_out_to_all("工单", "1.3.0")
    restored.settle()
    assert restored.device.versions["工单"] == "1.3.0"
    assert restored.publish_version("工单", ticket("other", "more")) == "1.4.0"
    # Nothing is left to compare it with, so it must not reach the applications that accept ^1.
    assert restored.publish_version("new", ticket("other")) == "2.0.0"


@pytest.mark.parametrize("other", [ticket("other"), LOST | {"x-maskwire": {"privacy": {"private": ["/name"]}}}])
def test_a_reported_number_is_refused_to_other_content_even_after_the_device_has_left_it(restored, other):
    restored.client.roll_out_to_all("工单", "1.0.0")
    restored.settle()
    assert restored.device.versions["工单"] == "1.0.0"
    with pytest.raises(MaskwireError, match=r"devices have reported 工单 1\.2\.0.* needs another number"):
        restored.publish_version("工单", other, "1.2.0")


def test_the_lost_content_gets_its_numbers_back(restored):
    assert restored.publish_version("工单", ticket("urgent"), "1.1.0") == "1.1.0"
    assert restored.publish_version("工单", LOST, "1.2.0") == "1.2.0"
    assert restored.publish_version("new", ticket()) == "1.0.0"
    assert restored.publish_version("工单", ticket("urgent", "paid", "more")) == "1.3.0"


def test_a_lost_version_is_recognised_only_with_its_examples(restored):
    with pytest.raises(MaskwireError, match="needs another number"):
        restored.publish_version("taught", ticket(), "1.0.0")
    assert restored.finish(restored.client.publish("taught", ticket(), examples=EXAMPLES)).result.version == "1.0.0"


def test_a_revoked_device_holds_no_number(restored):
    restored.client.revoke_device(restored.device.id)
    assert restored.publish_version("工单", ticket("other")) == "1.1.0"


def test_an_upgrade_finds_the_versions_that_an_earlier_restore_lost(tmp_path):
    async def upgrade():
        async with Database(location) as database:
            await database.migrate()
            async with database.read() as session:
                return [set(await lost_versions.find(session, name)) for name in ("工单", "shadowed")]

    location = generations.unpack("0002.zip", tmp_path) / "registry.db"
    with contextlib.closing(sqlite3.connect(location)) as database, database:
        database.execute("UPDATE deployments SET version = '1.7.0' WHERE name = '工单'")
    assert asyncio.run(upgrade()) == [{"1.7.0"}, set()]


def test_an_import_skips_the_ids_and_ordinals_that_followed_the_export(lost, postgres, monkeypatch):
    async def restore():
        async with Database(url) as database:
            await importing.import_registry(database, io.BytesIO(lost.export), PublicKeys(lost.chain))

    last = max(each.id for each in lost.versions), max(each.ordinal for each in lost.versions), lost.last_rollout
    # The same export again, as after a second loss. The last one is too old for a gap of one id a second.
    for days in (0, 1, 36_500):
        monkeypatch.setattr(importing, "now", lambda days=days: now() + timedelta(days))
        url = postgres.empty_database()
        asyncio.run(restore())
        with ResumedRig(url, lost.folder, monkeypatch, lost.admin_token) as rig:
            assert [(each.id, each.ordinal) for each in rig.client.versions("工单")] == [(1, 1)]
            rig.client.roll_out_to_all("工单", rig.publish_version("工单", ticket(f"day{days}")))
            version = rig.client.version("工单")
            given = version.id, version.ordinal, rig.client.rollout("工单").id
            assert all(new > old for new, old in zip(given, last, strict=True)) and version.id < 2**31
            assert rig.rows(text("SELECT nextval('devices_number_seq')")) == [(2,)]
            last = given
