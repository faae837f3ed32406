"""The fleet page's SQL, on both databases, against the same questions asked of a list in Python."""

import html
import random
import re
from collections import Counter

from device_agent.store.spool import Spool
from registry.db.tables.base import now
from tests.support.fleet.crowd import SITES, add_crowd
from tests.support.fleet.visitor import Visitor
from tests.support.tickets import ticket

STATUSES = {
    "": lambda row: not row["revoked_at"],
    "online": lambda row: row["online_until"] and row["online_until"] > now(),
    "offline": lambda row: STATUSES[""](row) and not STATUSES["online"](row),
    "behind": lambda row: any(e["version"] != e["desired_version"] for e in row["runs"]) and not row["has_problems"],
    "failing": lambda row: any(each["failed"] for each in row["runs"]),
    "revoked": lambda row: row["revoked_at"],
}


def listed(visitor, **query):
    """The ids on every page, by following the link to the next."""
    ids, page = [], visitor.get("fleet", params=query).text
    while True:
        ids += re.findall(r'href="/ui/fleet/(\w{32})"', page)
        if not (link := re.search(r'rel="next" href="/ui/([^"]+)"', page)):
            return ids
        page = visitor.get(html.unescape(link[1])).text


def test_counts_search_and_filters_agree_with_a_plain_list(rig, small_gguf):
    rig.add_vocabulary(small_gguf)
    original = rig.add_device(small_gguf).id
    rig.deploy("ticket", ticket())
    crowd = rig.write(lambda session: add_crowd(session, original, range(2, 152)))
    rig.client.revoke_device(original)
    crowd.insert(0, {"id": original, "name": "device-0", "labels": {}, "revoked_at": 1, "online_until": 0, "runs": []})

    with Visitor(rig.url, rig.admin_token) as visitor:
        said = visitor.read("fleet")
        for status in ("", "online", "offline", "behind", "failing"):
            assert f"{status.title() or 'Devices'} {sum(1 for row in crowd if STATUSES[status](row))} " in said
        spread = Counter(each["version"] for row in crowd for each in row["runs"])
        assert " ".join(f"{version} on {spread[version]}" for version in ("1.10.0", "1.9.0", "1.0.0")) in said
        there = Counter(
            each["version"] for row in crowd if row["labels"].get("site") == "berlin" for each in row["runs"]
        )
        assert f"1.0.0 on {there['1.0.0']} " in visitor.read("fleet", label="site=berlin") and there != spread
        assert "/ui/fleet?schema=ticket&amp;version=1.0.0&amp;label=berlin" in visitor.get("fleet?label=berlin").text

        rng = random.Random(0)
        words = ["", "", "", "kiosk-BERLIN", "深圳 -1", "%", "k_osk", crowd[7]["id"][:6]]
        for status in [*STATUSES, *rng.choices(["", "online"], k=14)]:
            is_first = status not in ("", "online")
            search, site = ("", "") if is_first else (rng.choice(words), rng.choice(["", "", "", *SITES]))
            version = "" if is_first else rng.choice(["", "", "1.0.0", "1.9.0"])
            expected = [
                row["id"]
                for row in crowd
                if STATUSES[status](row)
                and all(word in row["name"].lower() or row["id"].startswith(word) for word in search.lower().split())
                and site in ("", row["labels"].get("site"))
                and version in ("", *(each["version"] for each in row["runs"]))
            ]
            query = {"search": search, "label": site and f"site={site}", "schema": version and "ticket"}
            assert listed(visitor, status=status, version=version, **query) == expected, (status, version, query)


def test_a_device_shows_its_errors_even_if_every_call_raised(rig, small_gguf):
    rig.add_vocabulary(small_gguf)
    device, _ = rig.add_device(small_gguf), rig.deploy("ticket", ticket())
    with Spool(device.store.directory) as spool:
        spool.add("ticket", "1.0.0", {"calls": 37, "errors": 37})
    rig.settle(90)
    with Visitor(rig.url, rig.admin_token) as visitor:
        assert "Documents Errors Recovered" in (said := visitor.read(f"fleet/{device.id}"))
        assert "ticket 1.0.0 0 37 0" in said
