"""Devices by name, the pins that hold them, and the fleet page's tiles beside its badges."""

import re

import pytest

from device_agent.sync.enrolment import DeviceOptions, enrol
from maskwire.client import RegistryError
from maskwire.resources.rollouts import PinRequest
from tests.support.fleet.visitor import Visitor
from tests.support.tickets import ticket


def test_pins_by_name_and_by_label(rig, small_gguf):
    rig.add_vocabulary(small_gguf)
    client, one, _ = rig.client, rig.add_device(small_gguf), rig.add_device(small_gguf, {"ticket": "^1.1"})
    rig.publish_version("ticket", ticket())
    rig.deploy("ticket", ticket("a"))
    for name in ("device-0", "device-1"):
        client.label_device(name, {"site": "berlin"})

    missed = client.pin("ticket", PinRequest("1.0.0", labels={"site": ["berlni"]}))
    assert missed.devices == 0 and "no device matches site=berlni" in missed.warnings[0]
    group = client.pin("ticket", PinRequest("1.0.0", labels={"site": ["berlin"]}))
    assert group.devices == 1 and "does not hold 1 of the 2" in group.warnings[0]
    assert [[pin.id for pin in each.pins] for each in client.devices()] == [[group.id], []]

    with Visitor(rig.url, rig.admin_token) as visitor:
        for behind in (2, 0):
            page = visitor.get("fleet").text
            assert len(re.findall(">behind<", page)) == behind and f"Behind {behind} " in visitor.read("fleet")
            rig.settle()
        moved = visitor.get("fleet", params={"schema": "other", "version": "1.0.0", "versions_of": "ticket"})
        assert moved.headers["location"] == "/ui/fleet?schema=other"
    assert one.versions == {"ticket": "1.0.0"}

    own = client.pin("ticket", PinRequest("1.1.0", "device-0"))
    rig.settle()
    assert (own.device, [pin.id for pin in client.device("device-0").pins]) == (one.id, [own.id])
    revoked = client.revoke_device("device-0")
    assert revoked.schemas["ticket"].version == one.versions["ticket"] == "1.1.0" and not revoked.pins
    with pytest.raises(RegistryError, match="device-9 is not enrolled here"):
        client.device("device-9")


def test_a_name_that_two_devices_share_is_refused_until_one_is_revoked(rig, small_gguf):
    first, second = (enrol(rig.folder / each, DeviceOptions(small_gguf), rig.enroller, "kiosk/北")[0] for each in "ab")
    with pytest.raises(RegistryError, match=f"several devices match.*{second.device[:16]}"):
        rig.client.revoke_device("kiosk/北")
    rig.client.revoke_device(first.device)
    assert rig.client.device("kiosk/北").id == second.device
