"""Pages to read, in Pillow's own font, and the model that reads them."""

import io

import pytest
from PIL import Image, ImageDraw, ImageFont

from tests.support import models

RECEIPT_LINES = ["Store: Birch Market", "Date: 2025-03-14", "Bread\t3.20", "Tax\t0.26", "Total\t3.46"]
RECEIPT = {"store": "Birch Market", "date": "2025-03-14", "tip": None, "total": 3.46}
RECEIPT_SCHEMA = {
    "type": "object",
    "properties": {
        "store": {"type": "string"},
        "date": {"type": "string", "format": "date"},
        "tip": {"type": ["number", "null"]},
        "total": {"type": "number"},
    },
    "required": ["store", "date", "tip", "total"],
}


def page(lines, size=24, paper="white", ink="black"):
    """What follows a tab is set at the right margin."""
    picture = Image.new("RGB", (18 * size, 2 * size * (len(lines) + 1)), paper)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(size)
    for number, line in enumerate(lines):
        left, _, right = line.partition("\t")
        draw.text((size, size + 2 * size * number), left, ink, font)
        draw.text((17 * size, size + 2 * size * number), right, ink, font, "ra")
    return picture


def encoded(picture, kind="PNG", **options):
    picture.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def needs_multimodal_library():
    pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")
    from device_agent.errors import ModelError
    from device_agent.llama.multimodal import library

    try:
        library()
    except ModelError:
        pytest.skip("needs llama.cpp's multimodal library (IMAGES=1)")


def smolvlm():
    """The two files of SmolVLM-256M, fetched and converted once into the user's cache folder."""
    needs_multimodal_library()
    from maskwire_cli.hub.vision import SMOLVLM, vision_model

    return models._from_hub(lambda _models: vision_model(SMOLVLM, print))
