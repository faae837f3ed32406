"""Runs Whisper with and without masks on its timestamps. It writes the tables in docs/benchmarks/timestamps.md."""

import itertools
import json
import re
import time
from collections import Counter, defaultdict
from pathlib import Path

import click
import numpy as np

from benchmarks.report import PAGE, SPREAD, Table, duration, machine, spread, write_page
from compiler_worker import compile_schema
from device_agent.media.audio import RATE, Audio
from device_agent.speech.segments import hear_segments, tokens_of
from device_agent.speech.voice import louder, speech_ranges
from device_agent.speech.whisper import TIME_STEP, WINDOW, WhisperEngine
from maskwire import Grammar
from maskwire.number_tokens import NumberGrammar
from maskwire.validator import Validator
from tests.support import models
from tests.support.speech import with_noise

SCHEMA = json.loads((Path(__file__).parents[1] / "examples" / "transcript.json").read_text())
MAX_TOKENS = 224  # Whisper's own limit for one window
FAULTS = ("Times that go back", "Empty segments", "Texts without both times", "Times after the end")
NO_MASKS, MASKS, GENERATE = "No masks", "Masks", "`generate`"
NUMBERS = {"8": "eight", "12": "twelve", "16": "sixteen", "20": "twenty"}


def recordings(folder, count):
    """Joins commands into recordings of up to 28 s, each with the values that its labels have."""
    samples, values, made = [], [], 0
    for case in map(json.loads, (folder / "cases.jsonl").read_text().splitlines()):
        clip = Audio.open(folder / case["audio"]).samples
        ranges = speech_ranges(clip)
        clip = clip[max(ranges[0][0] - RATE // 4, 0) : ranges[-1][1] + RATE // 2]
        if sum(map(len, samples)) + len(clip) > WINDOW - 2 * RATE:
            yield Audio(np.concatenate(samples)), values
            if (made := made + 1) == count:
                return
            samples, values = [], []
        samples.append(clip)
        values += filter(None, case["document"].values())


def decode(engine, matcher, temperature, seed, steps):
    """Both sides may write text, timestamps and the end token, and draw the same random numbers."""
    tokens, random = engine.opening("en"), np.random.default_rng(seed)
    while len(tokens) <= 3 + MAX_TOKENS and tokens[-1] != engine.end:
        logits = engine.logits_after(tokens).copy()
        logits[engine.end + 1 : engine.first_time] = -np.inf
        noise = temperature * random.gumbel(size=len(logits)) if temperature else 0
        began = time.thread_time_ns()
        if matcher:
            matcher.apply(logits)
        spent = time.thread_time_ns() - began
        # Whisper's rule: a timestamp comes if all of them together are likelier than any one word.
        if np.logaddexp.reduce(logits[engine.first_time :]) > logits[: engine.first_time].max():
            logits[: engine.first_time] = -np.inf
        tokens.append(token := int((logits + noise).argmax()))
        if matcher:
            began = time.thread_time_ns()
            matcher.advance(token)
            steps.append(spent + time.thread_time_ns() - began)
    return [token for token in tokens[3:] if token != engine.end]


def segments_in(engine, tokens):
    """Reads Whisper's notation as kindly as possible: one timestamp may end a text and start the next."""
    runs = [list(run) for _, run in itertools.groupby(tokens, lambda token: token >= engine.first_time)]
    times = [[round((token - engine.first_time) * TIME_STEP, 2) for token in run] for run in runs]
    segments = []
    for at, run in enumerate(runs):
        if run[0] >= engine.first_time:  # timestamps that neither end nor start a text
            spare = times[at][bool(at) : len(run) - (at + 1 < len(runs))]
            pairs = zip(spare[::2], spare[1::2], strict=False)
            segments += ({"start": start, "end": end, "text": ""} for start, end in pairs)
        else:
            text = b"".join(engine.pieces[token] for token in run).decode(errors="replace").strip()
            start, end = times[at - 1][-1] if at else None, times[at + 1][0] if at + 1 < len(runs) else None
            segments.append({"start": start, "end": end, "text": text})
    return segments


def judge(segments, audio, values):
    times = [each[name] for each in segments for name in ("start", "end") if each[name] is not None]
    faults = (
        sum(later < earlier for earlier, later in itertools.pairwise(times)),
        sum(not each["text"] or (each["end"] is not None and each["start"] == each["end"]) for each in segments),
        sum(None in each.values() for each in segments),
        sum(each > audio.seconds for each in times),
    )
    words = re.findall(r"[a-z]+|\d+", " ".join(each["text"] for each in segments).lower())
    text = f" {' '.join(NUMBERS.get(word, word) for word in words)} "
    heard = sum(min(count, text.count(f" {value.lower()} ")) for value, count in Counter(values).items())
    is_valid = Validator(SCHEMA).is_valid({"segments": segments})
    counts = {"recordings": 1, "valid": is_valid, "segments": len(segments), "values": len(values), "heard": heard}
    return Counter(counts | dict(zip(FAULTS, faults, strict=True)))


@click.command()
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True, help="The folder of public data.")
@click.option("--count", default=8, show_default=True, help="The number of recordings.")
def main(data, count):
    engine, totals, steps = WhisperEngine(models.whisper(), 1), defaultdict(Counter), []
    vocabulary = tokens_of(engine).vocabulary
    native = NumberGrammar(grammar := Grammar.from_bytes(compile_schema(SCHEMA, vocabulary).data, vocabulary))
    for seed, (clean, values) in enumerate(recordings(data / "labelled" / "speech-coffee", count)):
        for name, audio, temperatures in (
            ("Clean", clean, (0, 1)),
            ("Noise at 3 dB", with_noise(clean, 3, seed), (0,)),
        ):
            engine.encode(louder(audio.samples))
            for temperature, way in itertools.product(temperatures, (NO_MASKS, MASKS)):
                matcher = native.matcher(MAX_TOKENS, window=(0, audio.seconds)) if way == MASKS else None
                segments = segments_in(engine, decode(engine, matcher, temperature, seed, steps))
                assert not matcher or [each["end"] for each in matcher.partial["segments"]] == [
                    s["end"] for s in segments
                ]
                totals[name, temperature, way] += judge(segments, audio, values)
            segments = hear_segments(engine, audio, grammar, "en").document["segments"]
            totals[name, 0, GENERATE] += judge(segments, audio, values)
    rules = Table("rules", ["Audio", "Temperature", "Decoding", "Valid", "Segments", *FAULTS, "Labelled values heard"])
    for key, sums in sorted(totals.items(), key=lambda each: each[0][:2]):
        valid, heard = f"{sums['valid']} of {sums['recordings']}", f"{sums['heard']} of {sums['values']}"
        rules.rows.append([*key, valid, sums["segments"], *(sums[each] for each in FAULTS), heard])
    rules.note = f"Whisper base in Q8_0, on one thread. {machine(['pywhispercpp'])}"
    cost = Table("cost", ["Steps", *SPREAD], [[len(steps), *spread(steps, duration)]])
    click.echo(f"{rules.markdown()}\n\n{cost.markdown()}")
    write_page([rules, cost], PAGE.with_name("timestamps.md"), is_main_machine=False)


if __name__ == "__main__":
    main()
