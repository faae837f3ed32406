"""Synthesised speech: Piper's voices for English, and eSpeak NG for Chinese. Each clip is made once and cached."""

import hashlib
import io
import os
import subprocess
from functools import cache

import numpy as np
import platformdirs
import soundfile

from device_agent.media.audio import RATE, Audio
from maskwire.system.files import write_atomically
from tests.support.servers.processes import find_program

VOICES = {
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium",
    "john": "en/en_US/john/medium/en_US-john-medium",
    "cori": "en/en_GB/cori/high/en_GB-cori-high",
}


def say(text, voice="ljspeech", silence=0.3):
    """Returns `text` spoken, with `silence` seconds before and after it. The voice "zh" speaks Mandarin."""
    name = hashlib.sha256(f"{voice} {text}".encode()).hexdigest()[:20]
    if not (path := platformdirs.user_cache_path("maskwire") / "spoken" / f"{name}.flac").exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, encoded(_espeak(text) if voice == "zh" else _piper(text, voice), "FLAC"))
    return Audio(np.pad(Audio.open(path).samples, round(silence * RATE)))


def encoded(audio, format="WAV", subtype=None):
    """Returns the content of a file."""
    soundfile.write(file := io.BytesIO(), audio.samples.clip(-1, 1), RATE, subtype, format=format)
    return file.getvalue()


def noise(seconds, level=0.05, seed=0, slope=0.0):
    """Returns white noise, or with a `slope` of 1 pink and of 2 brown noise."""
    spectrum = np.fft.rfft(np.random.default_rng(seed).normal(size=(size := round(seconds * RATE))))
    samples = np.fft.irfft(spectrum / np.arange(20, len(spectrum) + 20) ** (slope / 2), size)
    return Audio((samples * level / samples.std()).astype(np.float32))


def with_noise(audio, decibels, seed=0):
    """Adds pink noise that is this much quieter than the speech."""
    level = audio.samples[np.abs(audio.samples) > 0.01].std() / 10 ** (decibels / 20)
    return Audio(audio.samples + noise(audio.seconds, level, seed, 1).samples)


@cache
def _voice(name):
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice

    model, config = (hf_hub_download("rhasspy/piper-voices", VOICES[name] + end) for end in (".onnx", ".onnx.json"))
    return PiperVoice.load(model, config)


def _piper(text, voice):
    from piper import SynthesisConfig

    # With no noise, a text gives the same clip on every machine.
    chunks = list(_voice(voice).synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0, volume=0.5)))
    return Audio.from_samples(np.concatenate([each.audio_float_array for each in chunks]), chunks[0].sample_rate)


def _espeak(text):
    program = find_program("espeak-ng", "eSpeak NG", [])
    spoken = subprocess.run(
        [program, "-v", "cmn-latn-pinyin", "-s", "140", "--stdout", text], capture_output=True, check=True
    )
    return Audio.from_bytes(spoken.stdout)
