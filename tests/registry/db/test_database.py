import asyncio
import json

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import create_engine, func, select, text, update

from registry import jobs
from registry.db import blobs
from registry.db.database import Database, upgrade
from registry.db.tables.base import Base
from registry.db.tables.jobs import Job
from registry.db.tables.usage import DeviceUsage
from registry.errors import SetupError
from registry.pki import keys
from tests.support.servers.processes import free_port


def using(location, action):
    async def run():
        async with Database(location) as database:
            return await action(database)

    return asyncio.run(run())


def test_the_migrations_build_exactly_the_declared_tables(location):
    def differences(connection):
        ours = {"include_name": lambda name, kind, parents: kind != "table" or not name.startswith("pgqueuer")}
        return compare_metadata(MigrationContext.configure(connection, opts=ours), Base.metadata)

    async def check(database):
        await database.migrate()
        await database.migrate()
        await database.check_migrated()
        async with database.engine.connect() as connection:
            return await connection.run_sync(differences)

    assert using(location, check) == []


def test_a_devices_past_counters_survive_being_packed():
    past = {"calls": 7, "latency_ms": 61234.5, "steps_retry": 0.25}
    with create_engine("sqlite://").begin() as connection:
        upgrade(connection, "0015")
        row = "INSERT INTO device_usage VALUES (1, 1, 'm', ?, '{}', NULL, '2020-01-01')"
        connection.exec_driver_sql(row, (json.dumps(past),))
        upgrade(connection, "0016")
        assert connection.scalar(select(DeviceUsage.past)) == past
        connection.execute(update(DeviceUsage).values(past=past | {"errors": 0}))
        assert connection.scalar(select(DeviceUsage.past)) == past


def test_two_migrations_at_once_both_succeed(postgres):
    async def race(database):
        await asyncio.gather(database.migrate(), database.migrate())
        async with database.read() as session:
            return await session.scalar(text("SELECT count(*) FROM fleet"))

    assert using(postgres.empty_database(), race) == 1


def test_a_database_that_is_empty_or_too_new_is_refused(location):
    async def check(database):
        with pytest.raises(SetupError, match="maskwire server migrate"):
            await database.check_migrated()
        await database.migrate()
        async with database.write() as session:
            await session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
        for action in (database.check_migrated, database.migrate):
            with pytest.raises(SetupError, match="9999, from a newer Maskwire"):
                await action()

    using(location, check)


def test_a_database_that_cannot_be_opened_is_one_error_without_the_password(tmp_path):
    (tmp_path / "junk.db").write_bytes(b"not a database" * 100)
    for location in (f"postgresql://user:hunter2@127.0.0.1:{free_port()}/db", tmp_path / "junk.db"):
        with pytest.raises(SetupError, match="cannot open the database") as raised:
            using(location, Database.ping)
        assert "hunter2" not in str(raised.value)


def test_a_job_is_queued_with_its_transaction_or_not_at_all(postgres):
    async def check(database):
        await database.migrate()
        with pytest.raises(ZeroDivisionError):
            async with database.write() as session:
                await jobs.submit(session, [jobs.BuildJob(1, 1)])
                raise ZeroDivisionError
        async with database.write() as session:
            [kept] = await jobs.submit(session, [jobs.BuildJob(2, 2)])
        async with database.read() as session:
            assert await session.scalar(select(func.count(Job.id))) == 1
            assert (await session.scalars(text("SELECT payload FROM pgqueuer"))).all() == [b"%d" % kept.id]

    using(postgres.empty_database(), check)


def test_any_part_of_a_blob_can_be_read(location):
    data = bytes(range(256)) * 600

    async def check(database):
        await database.migrate()
        async with database.write() as session:
            sha256 = await blobs.put_file(session, data, b"compressed")
            for offset, length in [(0, 1), (0, 65_536), (65_535, 2), (len(data) - 1, 65_536)]:
                assert await blobs.read_part(session, sha256, offset, length) == data[offset : offset + length]

    using(location, check)


def test_the_database_takes_no_other_root_than_its_first(location, tmp_path):
    for name in ("ours", "theirs"):
        keys.create(tmp_path / name)

    async def check(database):
        await database.migrate()
        async with database.write() as session:
            await keys.install(session, keys.read_chain(tmp_path / "ours" / "keys.json"))
            with pytest.raises(SetupError, match="not the keys that the database was set up with"):
                await keys.install(session, keys.read_chain(tmp_path / "theirs" / "keys.json"))

    using(location, check)
