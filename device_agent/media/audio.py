"""A recording, as the recogniser takes it: one channel of 16,000 samples a second."""

import importlib
import io
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from device_agent.errors import MediaError
from maskwire.errors import MissingExtraError

RATE = 16_000
MAX_SECONDS = 3600
MAX_BYTES = 1 << 30
MIN_RATE, MAX_RATE = 4_000, 768_000
MAX_CHANNELS = 64

_BLOCK = 1 << 16  # frames
_FORMATS = "WAV, FLAC, MP3 or Ogg"
# libsndfile reads what there is of a file that was cut short, and says so only in its log.
_WRONG_SIZE = re.compile(r"^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE)
_NO_END = "lacks an end-of-stream bit"
_STREAM_STARTS = {"OGG": re.compile(rb"OggS\0\x02\0{8}"), "MP3": re.compile(rb"\0{8}(?:Xing|Info)\0{3}")}
_HEADER_SIZE = 8192  # with padding and tags
_UNKNOWN_FRAMES = 1 << 62
_UNKNOWN_SIZE = 0x7FFF0000  # a recorder that writes to a pipe puts this or more in the header
_LOST_SECONDS = 0.1  # an MP3's stated length may be an estimate

Samples = NDArray[np.float32]


@dataclass(frozen=True, eq=False, repr=False)
class Audio:
    """A recording. Make one with `open`, `from_bytes` or `from_samples`. `samples` are from -1 to 1, at `RATE`."""

    samples: Samples

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a WAV, FLAC, MP3 or Ogg file, at any rate and with any number of channels."""
        try:
            if (path := Path(path)).exists() and not path.is_file():
                raise MediaError(f"{path} is not a file")
            with path.open("rb") as file:
                return cls(_decode(file, path.stat().st_size, str(path)))
        except (OSError, ValueError) as error:
            raise MediaError(f"cannot read {str(path)[:300]}: {getattr(error, 'strerror', None) or error}") from None

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "the recording") -> Self:
        """Reads the content of such a file. Errors call it `name`."""
        return cls(_decode(io.BytesIO(data), len(data), name))

    @classmethod
    def from_samples(cls, samples: Any, rate: int = RATE) -> Self:
        """Takes floats from -1 to 1, 16-bit integers or their bytes. An array has a column for each channel."""
        if len(mono := to_mono(samples)) > MAX_SECONDS * check_rate(rate):
            raise MediaError(f"the recording is longer than the limit of {MAX_SECONDS // 60} minutes")
        return cls(np.concatenate(list(resampled([mono], rate))))

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE

    def __repr__(self) -> str:
        return f"Audio({self.seconds:.2f} s)"


def check_rate(rate: int, name: str = "the recording") -> int:
    if not isinstance(rate, int) or not MIN_RATE <= rate <= MAX_RATE:
        raise MediaError(f"{name} has {rate!r:.20} samples a second; it must have from {MIN_RATE:,} to {MAX_RATE:,}")
    return rate


def to_mono(samples: Any, name: str = "the recording") -> Samples:
    """Returns samples as one channel of floats."""
    if isinstance(samples, bytes | bytearray | memoryview):
        if len(data := bytes(samples)) % 2:
            raise MediaError(f"{name} has {len(data):,} bytes, which is no whole number of 16-bit samples")
        samples = np.frombuffer(data, "<i2")
    array = np.asarray(samples)
    if array.dtype != np.int16 and array.dtype.kind != "f":
        raise MediaError(f"the samples of {name} must be floats or 16-bit integers, not {array.dtype}")
    if array.ndim not in (1, 2) or (array.ndim == 2 and not 1 <= array.shape[1] <= MAX_CHANNELS):
        raise MediaError(f"{name} must have a row for each sample and at most {MAX_CHANNELS} channels: {array.shape}")
    floats = array.astype(np.float32) / (32768 if array.dtype == np.int16 else 1)
    if not (np.abs(floats) < 100).all():  # a loud MP3 overshoots 1 a little
        raise MediaError(f"the samples of {name} must be numbers from -1 to 1")
    if floats.ndim == 2:  # channels that are wired the opposite way cancel each other
        mean = floats.mean(axis=1)
        floats = floats[:, 0] if 100 * np.square(mean).sum() < np.square(floats[:, 0]).sum() / floats.shape[1] else mean
    return np.asarray(floats, np.float32)


def resampled(blocks: Iterable[Samples], rate: int) -> Iterator[Samples]:
    """Yields the blocks of one channel at `RATE`, as they come."""
    if rate == RATE:
        yield from blocks
        yield np.zeros(0, np.float32)
        return
    stream = _library("soxr").ResampleStream(rate, RATE, 1, dtype="float32")
    yield from map(stream.resample_chunk, blocks)
    yield stream.resample_chunk(np.zeros(0, np.float32), last=True)


def _library(name: str) -> Any:
    """Imports on first use, so that a program which reads only text needs no speech extra."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise MissingExtraError("audio input", "speech") from None


def _decode(file: BinaryIO, size: int, name: str) -> Samples:
    soundfile = _library("soundfile")
    if size > MAX_BYTES:
        raise MediaError(f"{name} is larger than the limit of {MAX_BYTES >> 20:,} MiB")

    class Sequential(soundfile.SoundFile):  # type: ignore[misc, name-defined]
        """soundfile seeks after each read if it can, and an MP3's decoder then loses a frame."""

        def seekable(self) -> bool:
            return False

    try:
        sound = Sequential(_Nameless(file))
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".") if size else "it is empty"
        raise MediaError(f"{name} is damaged, or is not {_FORMATS} ({cause})") from None
    with sound:
        samples = np.concatenate(list(resampled(_blocks(sound, name), check_rate(sound.samplerate, name))))
    if size > _HEADER_SIZE and not len(samples):
        raise MediaError(f"{name} is damaged: its header says that it has no sound, as if it was never finished")
    file.seek(0)
    if (start := _STREAM_STARTS.get(sound.format)) and len(start.findall(file.read())) > 1:
        raise MediaError(
            f"{name} is several recordings joined together, and only the first can be read: encode it anew"
        )
    return samples


def _blocks(sound: Any, name: str) -> Iterator[Samples]:
    """Half a command may be another command, so a file that ends early is refused."""
    frames, rate = 0, sound.samplerate
    try:
        while len(block := sound.read(_BLOCK, "float32")):
            if (frames := frames + len(block)) > MAX_SECONDS * rate:
                raise MediaError(f"{name} is longer than the limit of {MAX_SECONDS // 60} minutes")
            yield to_mono(block, name)
    except _library("soundfile").LibsndfileError as error:
        raise MediaError(f"{name} is damaged after {frames / rate:.1f} s ({error.error_string.rstrip('.')})") from None
    sizes = (map(int, each) for each in _WRONG_SIZE.findall(sound.extra_info))
    is_cut = any(found + 1 < stated < _UNKNOWN_SIZE for stated, found in sizes) or _NO_END in sound.extra_info
    if is_cut or frames + _LOST_SECONDS * rate < sound.frames < _UNKNOWN_FRAMES:
        raise MediaError(f"{name} is damaged: it was cut short after {frames / rate:.1f} s")


class _Nameless:
    """A file without its name, from which soundfile would guess a format."""

    def __init__(self, file: Any) -> None:
        self.seek, self.tell, self.readinto = file.seek, file.tell, file.readinto
