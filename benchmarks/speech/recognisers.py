"""Compares the recogniser with other runtimes of the same Whisper: its speed with CTranslate2, and its word times."""

import tempfile
from pathlib import Path
from time import process_time

import numpy as np

from benchmarks.report import Table, duration, machine
from device_agent import Audio, SpeechModel
from device_agent.media.audio import RATE
from device_agent.speech.whisper import WINDOW
from maskwire_cli.hub.speech import DEFAULT_SPEECH_MODEL

SHORT = 5 * RATE


def recogniser_tables(whisper: Path, clips: list[Audio]) -> list[Table]:
    import ctranslate2
    from transformers import WhisperFeatureExtractor

    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(DEFAULT_SPEECH_MODEL).convert(
            folder, quantization="int8", force=True
        )
        peer = ctranslate2.models.Whisper(folder, intra_threads=1)
    features, errors = WhisperFeatureExtractor.from_pretrained(DEFAULT_SPEECH_MODEL), []
    times: dict[tuple[str, int], list[float]] = {}

    def mels(samples: np.ndarray, length: int) -> object:
        values = features(samples, sampling_rate=RATE, max_length=length, return_tensors="np").input_features
        return ctranslate2.StorageView.from_array(np.ascontiguousarray(values))

    with SpeechModel(whisper) as model, model.locked() as engine:
        opening = engine.opening("en")
        for clip in clips:
            heard = model.transcribe(clip, language="en")
            samples = clip.samples[round(heard.words[0].start * RATE) :][:SHORT]
            tokens = engine.tokenize(f" {heard.text}")
            for length in (WINDOW, SHORT):
                started = process_time()
                engine.encode(samples, length)
                for count in range(len(tokens) + 1):
                    engine.logits_after([*opening, *tokens[:count]]).argmax()
                times.setdefault(("whisper.cpp", length), []).append(process_time() - started)
                started = process_time()
                peer.generate(mels(samples, length), [opening], beam_size=1, max_length=2 * (len(tokens) + 1))
                times.setdefault(("CTranslate2", length), []).append(process_time() - started)
            frames = len(clip.samples) // 160
            path = peer.align(mels(clip.samples, WINDOW), opening, [tokens], frames)[0].alignments
            starts = {token: frame / 50 for token, frame in reversed(path)}
            firsts = [len(engine.tokenize(f" {heard.text[: word.span[0]]}".rstrip())) for word in heard.words]
            errors += [
                abs(word.start - starts[first]) for word, first in zip(heard.words, firsts, strict=True) if first
            ]
    speed = Table("recognisers", ["Engine", "30 s window", "5 s window"])
    for name in ("whisper.cpp", "CTranslate2"):
        speed.rows.append([name, *(duration(1e9 * np.median(times[name, length])) for length in (WINDOW, SHORT))])
    speed.note = (
        f"Medians of {len(clips)} commands, in CPU time on one thread. {machine(['pywhispercpp', 'ctranslate2'])}"
    )
    cells = [duration(1e9 * each) for each in np.percentile(errors, [50, 90, 100])]
    return [speed, Table("word times", ["Words", "p50", "p90", "Most"], [[len(errors), *cells]])]
