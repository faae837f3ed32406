"""Recordings as people really save them give the same samples, and damaged ones a clear error."""

import io
import struct

import numpy as np
import pytest

from device_agent import Audio, MediaError
from device_agent.media import audio as module

soundfile = pytest.importorskip("soundfile", reason="needs the speech extra")

FORMATS = [
    ("WAV", "PCM_16", 44_100, 2),
    ("WAV", "PCM_U8", 8_000, 1),
    ("WAV", "ULAW", 8_000, 1),
    ("WAV", "FLOAT", 96_000, 6),
    ("WAVEX", "PCM_24", 48_000, 2),
    ("FLAC", "PCM_16", 22_050, 1),
    ("MP3", None, 44_100, 2),
    ("MP3", None, 16_000, 1),
    ("OGG", "VORBIS", 32_000, 2),
    ("OGG", "OPUS", 48_000, 1),
]


def tone(rate, seconds=3):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate * seconds) / rate)


def saved(format, subtype, rate, channels):
    soundfile.write(file := io.BytesIO(), np.tile(tone(rate)[:, None], channels), rate, subtype, format=format)
    return file.getvalue()


@pytest.mark.parametrize("kind", FORMATS, ids=str)
def test_every_format_and_rate_gives_the_same_tone_and_is_refused_when_cut(kind, tmp_path):
    (path := tmp_path / "录音.raw").write_bytes(data := saved(*kind))  # the content counts, and not the name
    samples = Audio.open(path).samples
    assert len(samples) == pytest.approx(48_000, abs=16)
    assert np.abs(samples[2000:46_000] - tone(16_000)[2000:46_000]).max() < 0.06
    with pytest.raises(MediaError, match=r"the recording is damaged"):
        Audio.from_bytes(data[: len(data) * 3 // 4])


@pytest.mark.parametrize("size", [0x7FFFFFFF, 0xFFFFFFFF, 0x80000000])
def test_a_file_from_a_pipe_has_no_true_length(size):
    data = bytearray(saved("WAV", "PCM_16", 16_000, 1))
    data[4:8] = data[40:44] = struct.pack("<I", size)
    assert Audio.from_bytes(bytes(data)).seconds == 3


def test_a_damaged_file_never_raises_another_error():
    random, outcomes = np.random.default_rng(0), set()
    for kind in FORMATS[::3]:
        whole = np.frombuffer(saved(*kind[:3], 1), np.uint8)
        for _ in range(15):
            data = whole.copy()
            data[random.integers(0, 200, 4)] = random.integers(0, 256, 4)
            try:
                outcomes.add(bool(np.isfinite(Audio.from_bytes(data.tobytes()).samples).all()))
            except MediaError:
                outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_errors_name_the_file_and_the_cause(tmp_path, monkeypatch):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "memo.m4a").write_bytes(b"\0\0\0\x20ftypM4A " * 99)
    causes = {"empty.wav": "it is empty", "memo.m4a": "WAV, FLAC, MP3 or Ogg", "gone.wav": "No such", "": "not a file"}
    for name, cause in causes.items():
        with pytest.raises(MediaError, match=f"{tmp_path / name}.*{cause}"):
            Audio.open(tmp_path / name)
    monkeypatch.setattr(module, "MAX_SECONDS", 2)
    with pytest.raises(MediaError, match="longer than the limit"):
        Audio.from_bytes(saved(*FORMATS[5]))


def test_samples_come_as_floats_integers_or_bytes():
    integers = (tone(48_000) * 32768).astype("<i2")
    for given in (tone(48_000), integers, integers.tobytes(), np.stack([integers, integers], axis=1)):
        assert np.abs(Audio.from_samples(given, 48_000).samples - tone(16_000))[500:-500].max() < 0.001
    for given, cause in (
        (integers * 1.0, "from -1 to 1"),
        ([np.nan], "from -1 to 1"),
        ([1, 2], "int64"),
        (b"abc", "3"),
    ):
        with pytest.raises(MediaError, match=cause):
            Audio.from_samples(given)
    with pytest.raises(MediaError, match="a row for each sample"):
        Audio.from_samples(np.zeros((2, 16_000)))
    with pytest.raises(MediaError, match="16 samples a second"):
        Audio.from_samples(integers, 16)


def test_no_sound_is_lost_without_an_error():
    for kind in (FORMATS[6], FORMATS[8], FORMATS[9]):
        with pytest.raises(MediaError, match="joined together"):
            Audio.from_bytes(saved(*kind) + saved(*kind[:3], 1))
    unfinished = bytearray(saved("WAV", "PCM_16", 16_000, 1))
    unfinished[40:44] = bytes(4)
    with pytest.raises(MediaError, match="never finished"):
        Audio.from_bytes(bytes(unfinished))
    piped = bytearray(saved(*FORMATS[5]))
    piped[22:26] = bytes(4)  # a FLAC encoder that writes to a pipe leaves the length out
    assert Audio.from_bytes(bytes(piped)).seconds == pytest.approx(3, abs=0.01)
    assert Audio.from_samples(np.stack([tone(16_000), -tone(16_000)], axis=1)).samples.max() == pytest.approx(0.5)
