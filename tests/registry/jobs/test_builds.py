import asyncio

import pytest
from sqlalchemy import select, update

from compiler_worker import compile_schema
from compiler_worker.jobs import tasks, worker
from compiler_worker.jobs.worker import run_job
from compiler_worker.sandbox.runner import SandboxLimits
from maskwire import SchemaError, Vocabulary
from maskwire.client import RegistryError
from maskwire.jsontools import jsontext
from maskwire.protocol.definitions import sha256_hex
from maskwire.tasks import BuildTask, TaskError
from registry.db.tables.fleet import Build, StoredBlob
from registry.db.tables.fleet import StoredVocabulary as VocabularyRow
from registry.db.tables.jobs import Job
from registry.db.tables.schemas import Schema, Version
from registry.jobs.dispatch import MAX_ATTEMPTS
from tests.support.models import small_vocabulary_gguf
from tests.support.tickets import ticket


def test_key_order_and_exact_numbers_are_kept_and_order_is_identity(rig):
    text = '{"properties":{"z":{"const":"\\u0000"},"a":{"default":0.10000000000000000001}},"type":"object"}'
    schema = jsontext.loads(text)
    reordered = {**schema, "properties": dict(reversed(schema["properties"].items()))}
    assert [rig.publish_version("s", each) for each in (schema, reordered)] == ["1.0.0", "1.0.1"]
    assert bytes(rig.client.version("s", "1.0.0").schema).decode() == text


def test_a_schema_that_does_not_compile_leaves_no_trace_and_takes_no_number(rig, small_gguf):
    rig.add_vocabulary(small_gguf)
    blobs = rig.count(StoredBlob)
    with pytest.raises(SchemaError) as raised:
        rig.publish_version("ticket", {"properties": {"phone": {"type": "strnig"}}})
    assert raised.value.pointer.startswith("/properties/phone")
    assert (rig.count(Schema), rig.count(Version), rig.count(StoredBlob)) == (0, 0, blobs)
    assert rig.publish_version("ticket", ticket()) == "1.0.0"


def test_racing_publishes_each_get_a_version_of_their_own(rig):
    submitted = [rig.client.publish("ticket", ticket(f"f{number % 6}")) for number in range(8)]

    async def race():
        # Each job runs twice as well, as it may after a worker is wrongly thought dead.
        await asyncio.gather(*(run_job(rig.database, job.id, SandboxLimits()) for job in submitted * 2))

    rig.call(race())
    results = [rig.client.wait(job).result for job in submitted]
    assert sorted(result.version for result in results if result.created) == [f"1.{minor}.0" for minor in range(6)]
    for number, result in enumerate(results):
        assert jsontext.loads(bytes(rig.client.version("ticket", result.version).schema)) == ticket(f"f{number % 6}")


def test_every_version_is_built_for_every_vocabulary_whichever_came_first(rig, small_gguf, tmp_path):
    other = small_vocabulary_gguf(tmp_path / "other.gguf", ["zebra"])
    rig.publish_version("ticket", ticket())
    assert rig.add_vocabulary(small_gguf).builds == 1
    rig.publish_version("ticket", ticket("a"))
    assert rig.add_vocabulary(other).builds == 2
    assert not rig.add_vocabulary(other).result.created

    for version, schema in zip(rig.client.versions("ticket"), (ticket(), ticket("a")), strict=True):
        for build, model in zip(version.builds, (small_gguf, other), strict=True):
            artifact = compile_schema(schema, Vocabulary.from_gguf(model))
            assert (build.sha256, build.size) == (sha256_hex(artifact.data), len(artifact.data))
            assert (build.state, build.states) == ("ready", artifact.states)
            assert build.samples > 0


def test_tokens_that_are_no_vocabulary_fail_their_job(rig):
    with pytest.raises(RegistryError):
        rig.finish(rig.client.add_vocabulary("bad", [b"a", b""], [99]))
    assert (rig.count(VocabularyRow), rig.count(StoredBlob)) == (0, 0)


def test_a_failed_build_is_shown_cannot_be_rolled_out_and_is_tried_again(rig, small_gguf, monkeypatch):
    def overrun(task):
        raise TaskError("out of time")

    rig.add_vocabulary(small_gguf)
    with monkeypatch.context() as patch:
        patch.setitem(tasks.FUNCTIONS, BuildTask, overrun)
        job = rig.finish(rig.client.publish("ticket", ticket()))
    assert [error.detail for error in job.build_errors] == ["ticket 1.0.0 for small failed to build: out of time"]
    with pytest.raises(RegistryError, match="no build to roll out: out of time"):
        rig.client.roll_out_to_all("ticket", "1.0.0")

    assert rig.publish_version("ticket", ticket()) == "1.0.0"
    assert [build.state for build in rig.client.version("ticket").builds] == ["ready"]


def test_a_new_compiler_revision_gets_a_build_of_its_own(rig, small_gguf, monkeypatch):
    rig.add_vocabulary(small_gguf)
    device = rig.add_device(small_gguf)
    rig.deploy("ticket", ticket())
    sequence = rig.listed(device).sequence

    monkeypatch.setattr(worker, "COMPILER_REVISION", "next")
    rig.publish_version("ticket", ticket())
    rig.settle()
    assert (rig.count(Build), rig.listed(device).sequence) == (2, sequence)
    rig.deploy("ticket", ticket())
    assert rig.listed(device).sequence == sequence + 1


def test_a_job_that_keeps_being_interrupted_is_given_up(rig):
    job = rig.client.publish("ticket", ticket())
    rig.write(lambda session: session.execute(update(Job).values(attempts=MAX_ATTEMPTS)))
    with pytest.raises(RegistryError, match="not be tried again"):
        rig.finish(job)


@pytest.mark.parametrize("cause", ["not be tried again", "internal error"])
def test_a_build_that_ends_in_any_way_is_no_longer_awaited(rig, small_gguf, monkeypatch, cause):
    rig.add_vocabulary(small_gguf)
    rig.deploy("ticket", ticket())
    rig.call(run_job(rig.database, rig.client.publish("ticket", ticket("a")).id, SandboxLimits()))
    rig.client.roll_out_to_all("ticket", "1.1.0")
    if cause == "not be tried again":
        rig.write(lambda session: session.execute(update(Job).values(attempts=MAX_ATTEMPTS)))
    else:
        monkeypatch.setitem(tasks.FUNCTIONS, BuildTask, lambda task: 1 / 0)
    device = rig.add_device(small_gguf)
    rig.settle()
    [problem] = rig.listed(device).problems
    assert (problem.code, device.versions) == ("build_failed", {"ticket": "1.0.0"}) and cause in problem.detail


OVER_QUOTA = ticket() | {"x-maskwire": {"quota": {"memory_mb": 0.01}}}


def test_a_check_and_a_build_state_the_worst_case_and_a_schema_over_its_quota_takes_no_number(rig, small_gguf):
    rig.add_vocabulary(small_gguf)
    stated = compile_schema(ticket(), Vocabulary.from_gguf(small_gguf)).worst_case
    assert rig.finish(rig.client.check("ticket", ticket())).result.check.worst_case == stated
    report = rig.finish(rig.client.check("ticket", OVER_QUOTA)).result.check
    assert not report.admitted and report.pointer is not None and "over the quota of 0.01 MB" in report.reason
    with pytest.raises(SchemaError, match="over the quota") as raised:
        rig.publish_version("ticket", OVER_QUOTA)
    assert str(raised.value).count("(at ") == 1
    assert rig.publish_version("ticket", ticket()) == "1.0.0"
    assert [(build.worst_case, build.warnings) for build in rig.client.version("ticket").builds] == [(stated, [])]


def test_a_build_is_refused_for_a_later_vocabulary_unless_its_version_predates_the_quota(rig, small_gguf, tmp_path):
    rig.publish_version("old", OVER_QUOTA)
    rig.publish_version("new", OVER_QUOTA)
    assert rig.add_vocabulary(small_gguf).builds_failed == 2
    assert "over the quota" in rig.client.version("new").builds[0].error

    # As an earlier release left it: ready, and with no worst case.
    blob = select(StoredBlob.sha256).limit(1).scalar_subquery()
    ready = {"state": "ready", "sha256": blob, "error": None, "states": 1, "samples": 1}
    rig.write(lambda session: session.execute(update(Build).filter_by(version_id=1).values(ready)))
    assert rig.add_vocabulary(small_vocabulary_gguf(tmp_path / "other.gguf", ["zebra"])).builds_failed == 1
    before, after = rig.client.version("old").builds
    assert (before.worst_case, after.state) == (None, "ready") and "over the quota" in after.warnings[0]
    assert len(after.warnings) == 1 and after.worst_case is not None
    assert rig.publish_version("old", OVER_QUOTA) == "1.0.0"
