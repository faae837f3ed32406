"""Prints lines on paper, and photographs it badly. The fonts come with Matplotlib and Pillow."""

import io
from collections.abc import Sequence
from pathlib import Path
from random import Random

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

FONTS = ("DejaVuSansMono", "DejaVuSansMono-Bold", "DejaVuSans", "DejaVuSerif", "STIXGeneral", "cmtt10", None)
RULE = "---"

Line = str | tuple[str, str]  # centred, or a left and a right part


def print_page(random: Random, title: str, lines: Sequence[Line], columns: int) -> Image.Image:
    """Returns a page with a large title. It is `columns` digits wide, or as wide as its longest line."""
    name, size = random.choice(FONTS), random.randint(18, 28)
    font, large = _font(name, size), _font(name, round(size * random.uniform(1.1, 1.5)))
    longest = max(font.getlength(line if isinstance(line, str) else "   ".join(line)) for line in lines)
    margin, step = random.randint(size, 2 * size), round(size * random.uniform(1.25, 1.6))
    width = round(max(columns * font.getlength("0"), longest, large.getlength(title))) + 2 * margin
    paper = tuple(random.randint(low, 255) for low in (240, 236, 222))
    page = Image.new("RGB", (width, 2 * margin + step * (len(lines) + 2)), paper)
    draw, ink = ImageDraw.Draw(page), (random.randint(0, 90),) * 3
    draw.text((width / 2, margin), title, ink, large, "ma")
    for number, line in enumerate(lines, 2):
        top = margin + number * step
        if line == RULE:
            draw.line((margin, top + step / 2, width - margin, top + step / 2), ink)
        elif isinstance(line, str):
            draw.text((width / 2, top), line, ink, font, "ma")
        else:
            draw.text((margin, top), line[0], ink, font, "la")
            draw.text((width - margin, top), line[1], ink, font, "ra")
    return page


def photograph(random: Random, page: Image.Image) -> bytes:
    """Returns a JPEG file: a clean scan, or the page tilted on a table, with a shadow, blur and grain."""
    if random.random() < 0.7:
        table = tuple(random.randint(60, 200) + random.randint(-20, 20) for _ in range(3))
        page = page.rotate(random.uniform(-3, 3), Image.Resampling.BICUBIC, expand=True, fillcolor=table)
        scene = Image.new("RGB", (page.width + random.randint(0, 160), page.height + random.randint(0, 120)), table)
        scene.paste(page, (random.randint(0, scene.width - page.width), random.randint(0, scene.height - page.height)))
        values = np.asarray(scene.filter(ImageFilter.GaussianBlur(random.uniform(0, 1.1))), np.float32)
        values *= np.linspace(random.uniform(0.7, 1), random.uniform(0.7, 1), scene.height)[:, None, None]
        values += np.random.default_rng(random.getrandbits(32)).normal(0, random.uniform(0, 12), values.shape)
        page = Image.fromarray(values.clip(0, 255).astype(np.uint8))
    page.save(file := io.BytesIO(), "JPEG", quality=random.randint(50, 92))
    return file.getvalue()


def _font(name: str | None, size: int) -> ImageFont.FreeTypeFont:
    if name is None:
        return ImageFont.load_default(size)
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), size)
