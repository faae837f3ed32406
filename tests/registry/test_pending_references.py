"""A check may bring the versions that its schema refers to, and that are not published yet."""

from maskwire.client import Client
from tests.support.fleet.registry import fields, shared_rig, working


def test_a_check_reads_pending_versions_and_the_published_ones_behind_them(tmp_path):
    with shared_rig(tmp_path / "db", tmp_path) as rig, working(rig), Client(rig.url, rig.admin_token) as client:

        def check(pending):
            schema = fields(to={"$ref": "maskwire:address@1.1.0"})
            return client.wait(client.check("order", schema, pending=pending)).result.check

        def address(version):
            return {"maskwire:address@1.1.0": fields(["country"], country={"$ref": f"maskwire:country@{version}"})}

        client.wait(client.publish("country", {"enum": ["CN", "DE"]}))
        client.wait(client.publish("order", fields(to=fields(["country"], country={"const": "CN"}))))
        assert bytes(check(address("1.0.0")).findings[0].witness) == b'{"to":{"country":"DE"}}'
        assert check(address("1.1.0") | {"maskwire:country@1.1.0": {"const": "CN"}}).step == "patch"
        missing = check(address("1.1.0"))
        assert (missing.reason, missing.pointer) == (
            "the referenced country 1.1.0 is not published",
            "/properties/to/$ref",
        )
        assert "does not refer to it" in check(address("1.0.0") | {"maskwire:other@1.0.0": {}}).reason
        assert [each.name for each in client.schemas()] == ["country", "order"]
