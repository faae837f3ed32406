import base64
import contextlib
import struct
import zlib
from random import Random

import numpy as np
import PIL.Image
import pytest

from device_agent.errors import MediaError
from device_agent.media import images
from device_agent.media.images import Image
from tests.support.pictures import encoded

COLOURS = PIL.Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8))


def pixels(picture, kind="PNG", **options):
    return np.asarray(Image.from_bytes(encoded(picture, kind, **options)).pixels)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (8, 1), (3, 2), (6, 3)])
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_exif_rotation_is_applied_once(kind, orientation, turns):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    assert (pixels(COLOURS, kind, exif=exif) == np.rot90(np.asarray(COLOURS), turns)).all()


@pytest.mark.parametrize(("ink", "paper"), [(0, 255), (255, 0)])
def test_writing_on_nothing_gets_a_background_that_shows_it(ink, paper):
    picture = PIL.Image.new("RGBA", (2, 1), (ink, ink, ink, 0))
    picture.putpixel((0, 0), (ink, ink, ink, 255))
    assert pixels(picture)[0, :, 0].tolist() == [ink, paper]


@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_greys_are_scaled_and_not_clipped(white):
    picture = PIL.Image.fromarray(np.array([[0, white // 5, white]], np.uint16))
    assert pixels(picture)[0, :, 0].tolist() == [0, 51, 255]


def test_cmyk_is_not_inverted():
    assert np.allclose(pixels(PIL.Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG")[0, 0], (255, 0, 0), atol=4)


def test_a_large_image_is_scaled_down_in_proportion():
    assert pixels(PIL.Image.new("1", (20_000, 100), 1)).shape == (40, 8192, 3)


@pytest.mark.parametrize("side", [9_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = encoded(COLOURS)
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    with pytest.raises(MediaError, match="80,000,000"):
        Image.from_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_errors_name_the_file_and_the_cause(tmp_path, monkeypatch):
    (tmp_path / "cut.png").write_bytes(encoded(COLOURS)[:90])
    (tmp_path / "page.eps").write_bytes(encoded(COLOURS, "EPS"))
    (tmp_path / "two.tif").write_bytes(encoded(COLOURS, "TIFF", save_all=True, append_images=[COLOURS]))
    causes = {"gone.png": "No such file", "cut.png": "damaged", "page.eps": "formats", "two.tif": "several pages"}
    for name, cause in causes.items():
        with pytest.raises(MediaError, match=f"{name}.*{cause}"):
            Image.open(tmp_path / name)
    monkeypatch.setattr(images, "MAX_IMAGE_BYTES", 50)
    with pytest.raises(MediaError, match=r"cut\.png is over the limit"):
        Image.open(tmp_path / "cut.png")


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "WEBP", "GIF", "BMP"])
def test_a_damaged_file_is_read_or_raises_our_error(kind, monkeypatch):
    monkeypatch.setattr(images, "MAX_PIXELS", 100_000)
    random, data, read = Random(kind), encoded(COLOURS, kind), 0
    for _ in range(60):
        damaged = bytearray(data)
        damaged[random.randrange(len(data))] = random.randrange(256)
        with contextlib.suppress(MediaError):
            read += Image.from_bytes(bytes(damaged[: random.choice([len(data), len(data) // 2])])).pixels.mode == "RGB"
    assert read < 60


def test_only_data_urls_are_read(tmp_path):
    text = base64.encodebytes(encoded(COLOURS)).decode()
    assert Image.from_data_url(f"data:image/png;base64,{text}").pixels.tobytes() == COLOURS.tobytes()
    COLOURS.save(tmp_path / "a.png")
    for url in ((tmp_path / "a.png").as_uri(), f"data:text/plain;base64,{text}"):
        with pytest.raises(MediaError, match="nothing is fetched"):
            Image.from_data_url(url)
    with pytest.raises(MediaError, match="not valid base64"):
        Image.from_data_url("data:image/png;base64,图片")
