"""Reads an image into upright RGB pixels. Sizes are checked before anything is decoded, and nothing is ever fetched."""

import base64
import io
import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from device_agent.errors import MediaError
from maskwire.errors import MissingExtraError

try:
    import PIL.Image
    import PIL.ImageCms
    import PIL.ImageOps
except ImportError:
    raise MissingExtraError("reading images", "llama") from None

MAX_IMAGE_BYTES = 64 << 20
MAX_PIXELS = 80_000_000
KEPT_PIXELS = 2048 * 2048  # a larger image is scaled down, as no model reads more
KEPT_SIDE = 8192

# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "GIF", "BMP", "AVIF")
_DATA_URL = re.compile(r"data:(?:image/[\w.+-]+|application/octet-stream)?(?:;[\w-]+=[^;,]*){0,4};base64,", re.I)


@dataclass(frozen=True)
class Image:
    """A picture as a person sees it: turned as its EXIF data says, and with a background if it is transparent."""

    pixels: PIL.Image.Image  # in RGB

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> "Image":
        """Reads a file. Raises MediaError if it is missing, damaged or over a limit."""
        try:
            with Path(path).open("rb") as file:
                data = file.read(MAX_IMAGE_BYTES + 1)
        except (OSError, ValueError) as error:
            raise MediaError(f"cannot read the image {path}: {getattr(error, 'strerror', error)}") from None
        return cls.from_bytes(data, os.fspath(path))

    @classmethod
    def from_data_url(cls, url: str) -> "Image":
        """Reads a URL such as `data:image/png;base64,...`. Any other kind of URL is refused."""
        if not (header := _DATA_URL.match(url[:256])):
            raise MediaError("an image's URL must start like data:image/png;base64, because nothing is fetched")
        if len(url) > 2 * MAX_IMAGE_BYTES:
            raise _too_many_bytes("the image")
        try:
            data = base64.b64decode("".join(url[header.end() :].split()), validate=True)
        except ValueError as error:
            raise MediaError(f"the image's data URL is not valid base64: {error}") from None
        return cls.from_bytes(data)

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "the image") -> "Image":
        """Reads the bytes of a file. `name` stands for it in errors."""
        if len(data) > MAX_IMAGE_BYTES:
            raise _too_many_bytes(name)
        try:
            # Pillow warns of odd metadata, which is not used, and of sizes that are refused here.
            with warnings.catch_warnings(action="ignore"), PIL.Image.open(io.BytesIO(data), formats=_FORMATS) as file:
                return cls(_decode(file, name))
        except PIL.UnidentifiedImageError:
            raise MediaError(f"{name} is damaged, or is not in one of the formats {', '.join(_FORMATS)}") from None
        except PIL.Image.DecompressionBombError:
            raise MediaError(f"{name} is over the limit of {MAX_PIXELS:,} pixels") from None
        except (MediaError, MemoryError):
            raise
        except Exception as error:  # each of Pillow's decoders fails in its own ways
            raise MediaError(f"{name} is damaged: {error}") from None


def _too_many_bytes(name: str) -> MediaError:
    return MediaError(f"{name} is over the limit of {MAX_IMAGE_BYTES >> 20} MiB")


def _decode(file: PIL.Image.Image, name: str) -> PIL.Image.Image:
    width, height = file.size
    if width * height > MAX_PIXELS:
        raise MediaError(f"{name} has {width} x {height} pixels, and the limit is {MAX_PIXELS:,} in all")
    # A camera's JPEG may hold a preview as a second frame.
    if file.format != "MPO" and getattr(file, "is_animated", False):
        raise MediaError(f"{name} has several pages or frames: give one at a time")
    file.draft(None, _kept_size(width, height))  # JPEG can decode at a smaller size
    PIL.ImageOps.exif_transpose(file, in_place=True)
    picture = _to_rgb(file)
    return picture.resize(_kept_size(*picture.size), PIL.Image.Resampling.LANCZOS, reducing_gap=2)


def _kept_size(width: int, height: int) -> tuple[int, int]:
    scale = min(1.0, (KEPT_PIXELS / (width * height)) ** 0.5, KEPT_SIDE / max(width, height))
    return max(1, int(width * scale)), max(1, int(height * scale))


def _to_rgb(picture: PIL.Image.Image) -> PIL.Image.Image:
    if picture.mode.startswith(("I", "F")):
        picture = _to_eight_bits(picture)
    if picture.mode == "CMYK" and (profile := picture.info.get("icc_profile")):
        transform = PIL.ImageCms.buildTransform(io.BytesIO(profile), PIL.ImageCms.createProfile("sRGB"), "CMYK", "RGB")
        return transform.apply(picture)
    if not picture.has_transparency_data:
        return picture.convert("RGB")
    picture = picture.convert("RGBA")
    alpha = picture.getchannel("A")
    # White writing on nothing would vanish on white paper.
    shades = picture.convert("L").histogram(alpha)
    flat = PIL.Image.new("RGB", picture.size, "white" if any(shades[:192]) or not any(shades) else "black")
    flat.paste(picture, mask=alpha)
    return flat


def _to_eight_bits(picture: PIL.Image.Image) -> PIL.Image.Image:
    """Scales grey values of more than 8 bits, which Pillow would clip. Scanners often use only 10 or 12 of 16."""
    values = np.nan_to_num(np.asarray(picture), posinf=0).clip(0)
    white = next((top for top in (1, 255, 1023, 4095, 16383, 65535) if values.max() <= top), values.max())
    grey = PIL.Image.fromarray((values * np.float32(255 / white)).round().astype(np.uint8))
    if (transparent := picture.info.get("transparency")) is not None:
        grey.putalpha(PIL.Image.fromarray(values != transparent))
    return grey
