"""Draws forms for form.json, and pictures that are no receipts."""

import io
from datetime import date, timedelta
from random import Random
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from benchmarks.images.paper import RULE, Line, photograph, print_page
from benchmarks.images.receipts import NAMES

SURNAMES = ["Okafor", "Lindqvist", "Moreau", "Patel", "Novak", "Brennan", "Castillo", "Weber", "Nakamura"]
CITIES = ["Leeds", "Porto", "San Diego", "Utrecht", "Nairobi", "Halifax", "Lyon"]
NOTICES = [
    ("Lost cat", ["Grey, with white paws", "Last seen 12 March 2025", ("Call", "555-0182"), "Reward 50.00"]),
    ("Team meeting", [("Date:", "2025-06-17"), ("Room:", "4021"), ("Chair:", "Grace"), "Bring your badge"]),
    ("Pancakes", [("Flour", "250 g"), ("Milk", "500 ml"), ("Eggs", "3"), "Total time 25 minutes"]),
    ("Harbor Cafe", ["Opening hours", ("Monday", "8:00-18:00"), ("Sunday", "closed"), "Cash or card"]),
]


def draw_form(seed: int) -> tuple[bytes, dict[str, Any]]:
    """Returns a JPEG file and its document. A field that may be absent is sometimes left out, and sometimes blank."""
    random = Random(seed)
    born = date(1950, 1, 1) + timedelta(random.randrange(20000))
    truth: dict[str, Any] = {
        "name": f"{random.choice(NAMES)} {random.choice(SURNAMES)}",
        "date_of_birth": born.isoformat(),
        "phone": f"0{random.randint(100, 999)} {random.randint(100000, 999999)}",
        "city": random.choice(CITIES),
        "guests": random.randint(1, 12),
        "plan": random.choice(["basic", "family", "student"]),
        "newsletter": random.random() < 0.5,
    }
    printed = truth | {"plan": truth["plan"].title(), "newsletter": "Yes" if truth["newsletter"] else "No"}
    printed["date_of_birth"] = born.strftime(random.choice(["%Y-%m-%d", "%d %B %Y"]))
    labels = [["Name", "Full name"], ["Date of birth", "Born"], ["Phone", "Mobile"], ["City", "Town"]]
    labels += [["Guests", "Number of guests"], ["Plan"], ["Newsletter"]]
    pairs = [("Date:", "2026-02-14")] * (random.random() < 0.5)
    for name, wordings in zip(printed, labels, strict=True):
        if name not in ("name", "plan") and random.random() < 0.25:
            truth[name] = None
            pairs += [(f"{wordings[0]}:", "")] * (random.random() < 0.5)
        else:
            pairs.append((f"{random.choice(wordings)}:", str(printed[name])))
    is_spread = random.random() < 0.5
    lines: list[Line] = [RULE, *(pair if is_spread else (" ".join(pair), "") for pair in pairs), RULE]
    return photograph(random, print_page(random, "Membership application", lines, 36)), truth


def draw_unrelated(seed: int) -> tuple[bytes, dict[str, Any]]:
    """Returns a blank page, noise, shapes, or a notice, with an empty document."""
    random, kind = Random(seed), seed % (3 + len(NOTICES))
    if kind >= 3:
        return photograph(random, print_page(random, *NOTICES[kind - 3], 28)), {}
    picture = Image.new("RGB", (640, 480), "white")
    if kind == 1:
        picture = Image.fromarray(np.random.default_rng(seed).integers(0, 256, (480, 640, 3), np.uint8))
    for _ in range(12 if kind == 2 else 0):
        left, top, colour = random.randrange(560), random.randrange(400), f"#{random.getrandbits(24):06x}"
        ImageDraw.Draw(picture).ellipse(
            (left, top, left + random.randint(8, 200), top + random.randint(8, 200)), colour
        )
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue(), {}
