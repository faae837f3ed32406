"""Export and import. The oracle reads both databases through the ORM's own tables, which the import never uses."""

import asyncio
import gzip
import hashlib
import io
import json
import random
import shutil
import stat
import zlib
from datetime import UTC, datetime

import asyncpg
import pytest
from click.testing import CliRunner
from sqlalchemy import insert, select, update

from maskwire import MaskwireError
from maskwire.protocol.signing import SigningKey
from maskwire_cli.main import cli
from registry.backup import archive, counters, exporting
from registry.backup.archive import ColumnKind, ExportRefusedError, kinds_of
from registry.backup.exporting import LEFT_EMPTY, export_registry
from registry.backup.fingerprints import PublicKeys
from registry.backup.importing import check_export, import_registry
from registry.db.database import Database, upgrade
from registry.db.tables.base import Base
from registry.db.tables.jobs import Job
from registry.db.tables.usage import PackedCounts
from registry.errors import InvalidRequestError
from registry.gateway.admissions import AdmissionSettings
from registry.gateway.handlers import Gateway
from registry.pki import keys
from registry.pki.certificates import CertificateAuthority, read_certificates
from tests.support.adapters import empty_adapter
from tests.support.fleet.registry import shared_rig
from tests.support.fleet.resumed import ResumedRig
from tests.support.tickets import ticket

pytestmark = pytest.mark.slow

TABLES = Base.metadata.sorted_tables


def on(location, action):
    async def run():
        async with Database(location) as database:
            return await action(database)

    return asyncio.run(run())


def contents(location):
    """Rows as text, so that the order of a JSON object's keys counts. What an import itself changes is left out."""

    async def read(database):
        queries = {table.name: select(*(each for each in table.c if each.name != "ordinal_floor")) for table in TABLES}
        async with database.read() as session:
            found = {name: sorted(map(repr, await session.execute(query))) for name, query in queries.items()}
        found["audit_log"] = [row for row in found["audit_log"] if "registry.import" not in row]
        return {name: rows for name, rows in found.items() if name not in LEFT_EMPTY}

    return on(location, read)


def exported(location):
    file = io.BytesIO()
    on(location, lambda database: export_registry(database, file))
    return file.getvalue()


def imported(url, data, given):
    return on(url, lambda database: import_registry(database, io.BytesIO(data), given))


def query(url, statement):
    async def run():
        connection = await asyncpg.connect(url)
        try:
            return [tuple(row) for row in await connection.fetch(statement)]
        finally:
            await connection.close()

    return asyncio.run(run())


def relations(url):
    """A table that is dropped and built again has another oid."""
    return query(url, "SELECT relname, oid FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1")


def lines_of(data):
    return [json.loads(line) for line in gzip.decompress(data).splitlines()]


def sealed(lines):
    """An export with a true checksum, written by the description of the format."""
    body = "".join(json.dumps(line) + "\n" for line in lines[:-1]).encode()
    return gzip.compress(body + b'{"sha256":"%b"}\n' % hashlib.sha256(body).hexdigest().encode(), 1)


def section(lines, table):
    return next(index for index, line in enumerate(lines) if isinstance(line, dict) and line.get("table") == table)


@pytest.fixture(scope="module")
def source(tmp_path_factory, small_gguf):
    """A dev registry in use, with a revoked device, a publish still queued, and rotated keys."""
    folder = tmp_path_factory.mktemp("source")
    with shared_rig(folder / "registry.db", folder) as rig:
        rig.keys = folder / "keys"
        keys.rotate(rig.keys, keys.ROOT_KEY)
        rig.chain = keys.read_chain(rig.keys / keys.KEY_LISTS)
        issuing = AdmissionSettings(CertificateAuthority.load(rig.keys / keys.AUTHORITY))
        rig.gateway = rig.call(Gateway.open(rig.database, rig.online_key, rig.chain, 60, issuing))
        rig.add_vocabulary(small_gguf)
        rig.device, revoked = rig.add_device(small_gguf), rig.add_device(small_gguf)
        files = {"examples": [{"text": "你好", "document": {}}], "adapter": empty_adapter(ticket(), "a" * 64)}
        rig.finish(rig.client.publish("工单", ticket(), **files))
        rig.deploy("工单", ticket())
        rig.deploy("工单", ticket("urgent"))
        rig.client.revoke_device(revoked.id)
        rig.device.renew()
        rig.settle()
        rig.queued = rig.client.publish("工单", ticket("urgent", "paid"))
        rig.export, rig.given = exported(rig.location), PublicKeys(rig.chain)
        yield rig


def test_a_registry_moves_to_postgresql_and_its_device_goes_on(source, postgres, monkeypatch):
    url = postgres.empty_database()
    summary = imported(url, source.export, source.given)
    assert (summary.rows["versions"], summary.rows["devices"]) == (2, 2)
    assert contents(url) == contents(source.location)
    assert query(url, "SELECT payload FROM pgqueuer") == [(b"%d" % source.queued.id,)]

    with ResumedRig(url, source.folder, monkeypatch, source.admin_token) as moved:
        device = moved.adopt(source.device.store)
        assert list(moved.client.versions("工单")) == list(source.client.versions("工单"))
        assert moved.finish(source.queued).result.version == "1.2.0"
        assert moved.client.version("工单").id > 1_000_002
        assert [each.text for each in moved.client.examples("工单")] == ["你好"]
        assert [each.base for each in moved.client.version("工单").adapters] == ["a" * 64]
        moved.client.roll_back("工单")
        moved.settle()
        assert device.versions == {"工单": "1.0.0"}
        listed = moved.listed(device)
        assert listed.in_sync and not listed.ahead


def random_value(kind, generator):
    text = "".join(generator.choices("aZ \\\"'\n\t\r工单😀\u2028", k=generator.randrange(12)))
    return {
        ColumnKind.INTEGER: generator.choice([0, -1, 2**53 + 1, 2**63 - 1]),
        ColumnKind.FLOAT: generator.choice([0.1, -1e-300, 1e300, 2.0]),
        ColumnKind.BOOLEAN: generator.random() < 0.5,
        ColumnKind.TEXT: text,
        ColumnKind.JSON: {"z": [text, 1e-7, 10**30, None], "a\0": {}},
        ColumnKind.BYTES: generator.randbytes(generator.choice([0, 3, 700])),
        ColumnKind.TIME: datetime.fromtimestamp(generator.randrange(4 * 10**9), UTC).replace(microsecond=123_456),
    }[kind]


async def fill_every_table(database, count=7):
    """Row N of each table refers to row N of the others."""
    generator, made = random.Random(10), {}
    await database.migrate()
    async with database.write() as session:
        for table in TABLES:
            await session.execute(table.delete())
            for number in range(count):
                row = made[table, number] = {}
                for column in table.columns:
                    kind = kinds_of(table)[column.name]
                    if column.nullable and generator.random() < 0.3:
                        row[column.name] = None
                    elif link := next(iter(column.foreign_keys), None):
                        row[column.name] = made.get((link.column.table, number), {}).get(link.column.name)
                    elif isinstance(column.type, PackedCounts):
                        row[column.name] = {"calls": number + 1, "工单": 0.5}
                    elif kind is ColumnKind.INTEGER and (column.primary_key or number):
                        row[column.name] = number + 1
                    else:
                        value = random_value(kind, generator)
                        row[column.name] = f"{value}{number}" if kind is ColumnKind.TEXT else value
                await session.execute(insert(table).values(row))


def test_no_table_or_column_is_forgotten(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "BATCH_ROWS", 4)
    monkeypatch.setattr(exporting, "BATCH_BYTES", 800)
    monkeypatch.setattr(archive, "BATCH_ROWS", 3)
    monkeypatch.setattr(exporting.fingerprints, "stored", lambda session: asyncio.sleep(0))
    location = tmp_path / "registry.db"
    on(location, fill_every_table)
    expected = contents(location)
    assert {len(rows) for rows in expected.values()} == {7}
    for _ in ("from SQLite", "from PostgreSQL"):
        data, location = exported(location), postgres.empty_database()
        rows = imported(location, data, PublicKeys([])).rows
        assert contents(location) == expected
    in_database = {name for (name,) in query(location, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")}
    assert {name for name in in_database - rows.keys() if not name.startswith("pgqueuer")} == {"alembic_version"}
    assert [rows[name] for name in LEFT_EMPTY] == [0] * len(LEFT_EMPTY)


def test_an_export_is_one_snapshot(source, postgres):
    url = postgres.empty_database()
    imported(url, source.export, source.given)
    before, file = contents(url), io.BytesIO()

    async def export_while_writing(database):
        task, changes = asyncio.create_task(export_registry(database, file)), 0
        while not task.done():
            await asyncio.sleep(0)
            if file.tell():
                async with database.write() as session:
                    await session.execute(update(Job).values(attempts=Job.attempts + 1))
                changes += 1
        return changes

    assert on(url, export_while_writing) > 1
    assert contents(url) != before
    imported(postgres.empty_database(), file.getvalue(), source.given)
    assert contents(url) == before


def unpacks_to(data, plain):
    """Some bits of gzip carry no content: its date, unused flags, padding, and which of two equal runs is copied."""
    try:
        return gzip.decompress(data) == plain
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return False


def test_every_flipped_bit_and_every_cut_is_refused_unless_the_content_is_the_same():
    file = io.BytesIO()
    writer = archive.ArchiveWriter(file, archive.ExportHeader(1, "1", "0001", datetime(2020, 1, 1, tzinfo=UTC), None))
    writer.begin(archive.TableSection("table", {"text": ColumnKind.TEXT, "data": ColumnKind.BYTES}, 3))
    writer.add(("工单 " * size, bytes(30 * size)) for size in range(3))
    summary, data = writer.finish(), file.getvalue()
    plain = gzip.decompress(data)

    def damaged(whole):
        for at in range(len(whole)):
            yield whole[:at]
            yield from (whole[:at] + bytes([whole[at] ^ 1 << bit]) + whole[at + 1 :] for bit in range(8))

    for case in [*damaged(data), *(gzip.compress(edit, 0) for edit in damaged(plain))]:
        if unpacks_to(case, plain):
            assert archive.ArchiveReader(io.BytesIO(case)).finish() == summary
        else:
            with pytest.raises(ExportRefusedError):
                archive.ArchiveReader(io.BytesIO(case)).finish()


def test_damage_anywhere_is_refused(source):
    generator, data, plain = random.Random(1), source.export, gzip.decompress(source.export)
    lines = plain.splitlines(keepends=True)

    def flipped(whole):
        at = generator.randrange(len(whole))
        return whole[:at] + bytes([whole[at] ^ 1 << generator.randrange(8)]) + whole[at + 1 :]

    cases = [b"", b"{}\n", plain, data + b"x", data + data, data[:-1], gzip.compress(b"[" * 10**5 + b"\n")]
    cases += [case for case in (flipped(data) for _ in range(20)) if not unpacks_to(case, plain)]
    cases += [data[: generator.randrange(len(data))] for _ in range(10)]
    edits = [flipped(plain) for _ in range(10)] + [flipped(lines[0]) + b"".join(lines[1:]) for _ in range(20)]
    edits += [b"".join(lines[:at] + lines[at + 1 :]) for at in (0, *generator.sample(range(len(lines)), 10), -1)]
    for case in cases + [gzip.compress(edit, 0) for edit in edits]:
        with pytest.raises(ExportRefusedError, match=r"damaged|is in format"):
            check_export(io.BytesIO(case), source.given)
    assert check_export(io.BytesIO(data), source.given).rows["versions"] == 2


def without_a_table(lines):
    del lines[section(lines, "attachments")]


def with_another_column(lines):
    lines[section(lines, "attachments")]["columns"]["colour"] = "text"


def with_a_dangling_row(lines):
    del lines[section(lines, "schemas") + 1]


def with_a_nul(lines):
    lines[section(lines, "schemas") + 1][1] = "a\0b"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (None, "damaged at line .*: it ends too soon"),
        (without_a_table, "lacks the table attachments"),
        (with_another_column, "table 'attachments' does not match revision"),
        (with_a_dangling_row, "violates foreign key constraint"),
        (with_a_nul, "cannot import the table schemas"),
        (lambda lines: lines[0].update(revision="9999"), "newer Maskwire"),
        (lambda lines: lines[0].update(maskwire_export=2, revision=[]), "in format 2"),
    ],
)
def test_a_refused_export_changes_nothing(source, postgres, edit, message):
    lines, url = lines_of(source.export), postgres.empty_database()
    if edit:
        edit(lines)
    with pytest.raises(ExportRefusedError, match=message):
        imported(url, sealed(lines) if edit else source.export[:-9], source.given)
    assert relations(url) == []


def test_a_migrated_database_is_empty_until_it_is_used(source, postgres):
    url = postgres.empty_database()
    on(url, Database.migrate)
    on(url, lambda database: Gateway.open(database, source.online_key, source.chain[:1], 60))
    query(url, "CREATE TABLE not_ours AS SELECT 1 AS one")
    before = relations(url), contents(url)
    with pytest.raises(ExportRefusedError, match="damaged"):
        imported(url, source.export[:-3], source.given)
    assert (relations(url), contents(url)) == before

    imported(url, source.export, source.given)
    before = relations(url), contents(url)
    with pytest.raises(ExportRefusedError, match="not empty"):
        imported(url, source.export, source.given)
    assert (relations(url), contents(url)) == before
    assert query(url, "SELECT one FROM not_ours") == [(1,)]


def test_an_export_of_older_tables_is_migrated(source, postgres):
    async def build(database):
        async with database.engine.begin() as connection:
            await connection.run_sync(upgrade, "0001")

    url, kinds = postgres.empty_database(), {"bigint": "integer", "bytea": "bytes", "timestamp with time zone": "time"}
    on(url, build)
    old = {}
    for table, column, kind in query(
        url, "SELECT table_name, column_name, data_type FROM information_schema.columns WHERE table_schema = 'public'"
    ):
        old.setdefault(table, {})[column] = kinds.get(kind, kind)
    header, *rest, end = lines_of(source.export)
    lines = [header | {"revision": "0001", "keys": None}]
    for line in rest:
        if isinstance(line, dict):
            names, kept = list(line["columns"]), old.get(line["table"], {})
            lines += [line | {"columns": kept}] if kept else []
        elif kept:
            lines.append([line[names.index(name)] for name in kept])
    imported(postgres.empty_database(), sealed([*lines, end]), source.given)
    on(url, Database.check_migrated)
    assert contents(url)["versions"] == contents(source.location)["versions"]
    assert contents(url)["devices"] == []


def test_an_export_names_its_keys_and_holds_none(source):
    plain = gzip.decompress(source.export)
    for name in (keys.ROOT_KEY, keys.ONLINE_KEY, keys.AUTHORITY):
        assert (source.keys / name).read_bytes().splitlines()[1] not in plain
    assert b"PRIVATE KEY" not in plain and source.admin_token.encode() not in plain
    named = lines_of(source.export)[0]["keys"]
    assert named["root"] == hashlib.sha256(SigningKey.load(source.keys / keys.ROOT_KEY).public).hexdigest()
    assert named["online"] == [hashlib.sha256(source.online_key.public).hexdigest()]


def test_other_keys_are_refused_and_rotated_ones_are_not(source, tmp_path):
    other, later = tmp_path / "other", shutil.copytree(source.keys, tmp_path / "later")
    keys.create(other)
    keys.rotate(other, keys.ROOT_KEY)
    keys.rotate(later, keys.ONLINE_KEY)
    other_chain, later_chain = (keys.read_chain(folder / keys.KEY_LISTS) for folder in (other, later))
    for given, message in [
        (PublicKeys(other_chain), "names the root key"),
        (PublicKeys(source.chain[:1]), "names key list 3, .* ends at list 1"),
        (PublicKeys(later_chain, source.online_key.public), "MASKWIRE_ONLINE_KEY_FILE .* not in key list 4"),
        (PublicKeys(source.chain, None, read_certificates(other / keys.AUTHORITY)), "the authority .* if it was"),
    ]:
        with pytest.raises(ExportRefusedError, match=message):
            check_export(io.BytesIO(source.export), given)
    online, authority = SigningKey.load(later / keys.ONLINE_KEY), read_certificates(later / keys.AUTHORITY)
    assert check_export(io.BytesIO(source.export), PublicKeys(later_chain, online.public, authority)).keys.key_list == 3


def test_the_commands_export_import_and_advance(source, postgres, tmp_path):
    url, file = postgres.empty_database(), tmp_path / "备份.gz"
    env = {"MASKWIRE_DATABASE_URL": url, "MASKWIRE_KEY_LIST_FILE": str(source.keys / keys.KEY_LISTS)}

    def run(*arguments, **options):
        return CliRunner().invoke(cli, ["server", *map(str, arguments)], env=env, catch_exceptions=False, **options)

    assert "versions: 2" in run("export", file, "--dir", source.folder).stdout
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    for arguments, message in [
        ((file, "--dir", source.folder), "already exists"),
        ((tmp_path / "new", "--dir", tmp_path), "not a folder of 'maskwire dev'"),
        ((tmp_path / "no" / "new", "--dir", source.folder), "cannot write .*no/new"),
        ((tmp_path / "new",), "server migrate"),
    ]:
        with pytest.raises(MaskwireError, match=message):
            run("export", *arguments)
    assert list(tmp_path.iterdir()) == [file]
    assert run("import", file, "--check").stdout.startswith("Checked") and relations(url) == []
    assert json.loads(run("import", file, "--json").stdout)["rows"]["devices"] == 2
    [(last,)] = query(url, "SELECT last_value FROM versions_id_seq")
    assert json.loads(run("advance-ids", "--by", 500, "--json").stdout)["next_ids"]["versions"] == last + 501

    query(url, "UPDATE audit_log SET at = at - interval '1 day'")
    following = json.loads(run("advance-ids", "--json").stdout)["next_ids"]["versions"]
    assert following > last + 500 + 1_000_000 + 86_400

    async def advance_too_far(database):
        async with database.write() as session:
            await counters.advance(session, 2**30)

    with pytest.raises(InvalidRequestError, match="limit"):
        on(url, advance_too_far)
    # Ids that were skipped stay skipped in the next export, although no row shows it.
    piped = run("export", "-").stdout_bytes
    postgres.empty_database()
    assert run("import", "-", input=piped).exit_code == 0
    assert query(url, "SELECT nextval('versions_id_seq')") > [(following + 1_000_000,)]
