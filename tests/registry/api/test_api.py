import pytest

from device_agent.sync.device import FORMATS
from maskwire import SchemaError
from maskwire.client import RegistryError
from maskwire.protocol.definitions import sha256_hex
from maskwire.protocol.messages import EnrolmentRequest
from maskwire.protocol.signing import SigningKey, enrolment_tag
from maskwire.resources.schemas import MAX_PUBLISH_BYTES, MAX_SCHEMA_BYTES
from maskwire.versioning.submission import refuse_oversized
from registry.db.tables.fleet import Device
from registry.db.tables.jobs import Job
from tests.support.fleet.registry import problem


def enrolment(rig, key, token=None):
    return EnrolmentRequest(
        key.public,
        enrolment_tag(sha256_hex((token or rig.enrol_token).encode()), key.public),
        "till 7",
        "a" * 64,
        FORMATS,
    )


def test_bad_requests_are_problems_that_name_the_cause_and_store_nothing(rig):
    publish = "/v1/schemas/ticket/versions"
    # Parsing it would meet the repeated key first.
    oversized = b'{"type": 1, "type": 2, "enum": [' + b"[]," * (MAX_SCHEMA_BYTES // 2) + b"1]}"
    for path, body, status, cause in [
        (publish, b'{"schema": {', 400, "line 1"),
        (publish, b"", 400, "empty"),
        (publish, b"[]", 400, "JSON object"),
        (publish, b"\xff\xfe", 400, "UTF-8"),
        (publish, b"{}", 400, "schema"),
        (publish, b'{"schema": 7}', 400, "object or a boolean"),
        (publish, b'{"schema": {}, "verison": "1.0.0"}', 400, "verison"),
        (publish, b'{"schema": {}, "version": "v1"}', 400, "MAJOR.MINOR.PATCH"),
        (publish, b'{"schema": {}, "version": "1.0.0\\n"}', 400, "MAJOR.MINOR.PATCH"),
        (publish, b'{"schema": {"type": "string", "type": "null"}}', 400, "type"),
        (publish, b'{"schema": {"minimum": NaN}}', 400, "NaN"),
        (publish, b'{"schema": {"x-maskwire": []}}', 400, "/x-maskwire"),
        (publish, b'{"schema": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", 400, "200"),
        (publish, b'{"schema": "' + b"x" * MAX_PUBLISH_BYTES + b'"}', 413, "55,924,053"),
        (publish, b'{"schema": {"title": "' + b"x" * MAX_SCHEMA_BYTES + b'"}}', 400, "4,194,304"),
        (publish, b'{"schema": ' + oversized + b"}", 400, "4,194,304"),
        ("/v1/schemas/ticket/checks", b'{"schema": ' + oversized + b"}", 400, "4,194,304"),
        (publish, b'{"schema": {}, "reason": "a\\u0000"}', 400, "reason"),
        ("/v1/schemas/a%00b/versions", b'{"schema": {}}', 400, "not a schema name"),
        ("/v1/schemas/" + "n" * 129 + "/versions", b'{"schema": {}}', 400, "not a schema name"),
        ("/v1/vocabularies", b'{"name": "v", "tokens": ["!"], "eos_ids": [0]}', 400, "tokens"),
        ("/v1/vocabularies", b'{"name": "a\\u0000", "tokens": [], "eos_ids": []}', 400, "name"),
        ("/v1/schemas/ticket/rollouts", b'{"version": "1.0.0", "stages": [{"share": 5}]}', 400, "must be 100%"),
        ("/v1/schemas/ticket/rollouts", b'{"version": "1.0.0", "all": true}', 404, "no schema named 'ticket'"),
        ("/v1/schemas/ticket/rollbacks", b"{}", 404, "no schema named 'ticket'"),
    ]:
        assert cause in problem(rig.http.post(path, content=body), status), (path, body[:60])
    for path, status in [
        ("/v1/schemas/ticket/versions", 404),
        ("/v1/schemas/ticket/versions/latest", 404),
        ("/v1/schemas/ticket/rollouts/latest", 404),
        ("/v1/jobs/7", 404),
        (f"/v1/jobs/{10**30}", 400),
        ("/v1/devices?limit=0", 400),
        (f"/v1/devices?after={10**30}", 400),
        ("/v1/nothing", 404),
    ]:
        problem(rig.http.get(path), status)
    problem(rig.http.delete("/v1/schemas"), 405)
    assert rig.count(Job) == 0


def test_enrolment_needs_proof_of_the_key_and_can_be_repeated(rig):
    key = SigningKey()
    with pytest.raises(RegistryError, match="not signed by a trusted key"):
        rig.enroller.enrol(SigningKey().sign(enrolment(rig, key)))
    with pytest.raises(RegistryError, match="signed for another token"):
        rig.enroller.enrol(key.sign(enrolment(rig, key, "mw_other")))
    assert rig.count(Device) == 0

    first, again = (rig.enroller.enrol(key.sign(enrolment(rig, key))) for _ in range(2))
    assert first == again and first.keys == rig.chain and not first.vocabulary_known
    assert [(device.id, device.name, device.online) for device in rig.client.devices()] == [
        (first.device, "till 7", False)
    ]


def test_lists_come_in_pages(rig):
    keys = [SigningKey() for _ in range(5)]
    enrolled = [rig.enroller.enrol(key.sign(enrolment(rig, key))).device for key in keys]
    pages, after = [], 0
    while after is not None:
        page = rig.http.get("/v1/devices", params={"limit": 2, "after": after}).json()
        pages.append([device["id"] for device in page["items"]])
        after = page["next"]
    assert pages == [enrolled[:2], enrolled[2:4], enrolled[4:]]


def test_a_body_saved_on_windows_is_read(rig):
    body = '{\r\n"schema": {"title": "工单"}\r\n}\r\n'.encode("utf-8-sig")
    assert rig.http.post("/v1/schemas/ticket/versions", content=body).status_code == 202
    rig.work()
    assert bytes(rig.client.version("ticket").schema).decode() == '{"title":"工单"}'


def test_whitespace_and_escapes_do_not_count_towards_a_schemas_size():
    refuse_oversized(b'{"title": "' + rb"\u0061\/" * (MAX_SCHEMA_BYTES // 4) + b'"' + b" " * MAX_SCHEMA_BYTES + b"}")
    with pytest.raises(SchemaError):
        refuse_oversized(b'{"title": "' + b" " * MAX_SCHEMA_BYTES + b'"}')
