"""Measures spoken commands: how many come out right, how soon, and whether other sounds cause an action.

python -m benchmarks.speech DIR
"""

import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import click
import numpy as np

from benchmarks.report import PAGE, Table, duration, machine, share, write_page
from benchmarks.speech import clips
from benchmarks.speech.engines import Baseline, Maskwire, Outcome
from benchmarks.speech.recognisers import recogniser_tables
from device_agent import Audio, Model
from device_agent.speech.utterances import PAUSE
from maskwire_cli.hub.models import granite
from maskwire_cli.hub.speech import DEFAULT_SPEECH_MODEL, speech_model
from maskwire_cli.render.output import progress
from tests.support.speech import say, with_noise

PARTS = ("commands", "bare", "ignored", "chinese", "recognisers")
PEER, PEER_EXAMPLES, PEER_CONTEXT = "Whisper, then llama.cpp's grammar", 70, 8192
ACCURACY = ["", "Wholly right", "Right and carried out", "Wrong and carried out"]

Engine = Callable[[Audio], Outcome]
Case = tuple[Audio, dict]


def accuracy(title: str, outcomes: Sequence[Outcome], cases: Sequence[Case]) -> list[object]:
    rights = [outcome.values == document for outcome, (_, document) in zip(outcomes, cases, strict=True)]
    acted = [right for right, outcome in zip(rights, outcomes, strict=True) if outcome.acts]
    for outcome, right in zip(outcomes, rights, strict=True):
        if title != PEER and not (right and outcome.acts):
            progress(
                f"{title}: {'right' if right else 'wrong'}, {'valid' if outcome.acts else 'flagged'}: {outcome.heard}"
            )
    return [title, *(share(count, len(cases)) for count in (sum(rights), sum(acted), len(acted) - sum(acted)))]


def stage(title: str, *columns: Sequence[float]) -> list[object]:
    return [title, *(duration(1e9 * value) for each in columns for value in np.percentile(each, [50, 95]))]


def commands(ours: Maskwire, peer: Engine, cases: Sequence[Case]) -> list[Table]:
    """The engines take turns, so that a busy moment of the machine hits both."""
    own, others, streams = zip(*((ours(clip), peer(clip), ours.in_a_stream(clip)) for clip, _ in cases), strict=True)
    # If a pause splits a command, what counts is the first part that is carried out.
    streamed = [next((each for each in parts if each.acts), parts[-1]) for parts, _ in streams]
    noisy = [ours(with_noise(clip, 10, seed)) for seed, (clip, _) in enumerate(cases)]
    runs = {"Maskwire": own, "Maskwire, in a stream": streamed, "Maskwire, noise at 10 dB": noisy, PEER: others}
    whole = [[each.hearing + each.reading for each in run] for run in (own, others)]
    rows = [
        stage("Recognising", *([each.hearing for each in run] for run in (own, others))),
        stage("Finding the values", *([each.reading for each in run] for run in (own, others))),
        stage("Both, from a finished recording", *whole),
        stage("From the end of speech in a stream", [late for _, late in streams], [PAUSE + each for each in whole[1]]),
    ]
    note = f"At a load average of {os.getloadavg()[0]:.0f}. {machine(['pywhispercpp', 'llama-cpp-python'])}"
    return [
        Table("commands", ACCURACY, [accuracy(title, run, cases) for title, run in runs.items()]),
        Table("times", ["Stage", "Maskwire, p50", "p95", "The baseline, p50", "p95"], rows, note),
    ]


def ignored(engines: dict[str, Engine]) -> Table:
    kinds = {
        "Silence, noise, music and babble": clips.without_speech(),
        "Talk about other things": clips.spoken(clips.UNRELATED),
        "Talk that names an option, but orders nothing": clips.spoken(clips.ABOUT_COFFEE),
        "Orders for what is not on the menu": clips.spoken(clips.OFF_THE_MENU),
    }
    table = Table("ignored", ["Clips", "Count", *engines])
    for title, group in kinds.items():
        named = list(group)
        acted = {name: [text for text, clip in named if engine(clip).acts] for name, engine in engines.items()}
        progress(f"{title}: { ({name: texts for name, texts in acted.items() if name != PEER}) }")
        table.rows.append([title, len(named), *map(len, acted.values())])
    return table


def chinese(model: Model, peer_model: Model, whisper: Path) -> Table:
    examples, rows = clips.chinese_commands()
    cases = [(say(each["text"], "zh"), each["document"]) for each in rows]
    engines: dict[str, Engine] = {
        "Maskwire": Maskwire(model, clips.CHINESE_SCHEMA, examples),
        PEER: Baseline(peer_model, whisper, clips.CHINESE_SCHEMA, examples, "zh"),
    }
    table = Table("chinese", [*ACCURACY, f"Actions for {len(clips.CHINESE_TALK)} remarks"])
    for title, engine in engines.items():
        actions = sum(engine(say(text, "zh")).acts for text in clips.CHINESE_TALK)
        table.rows.append([*accuracy(title, [engine(clip) for clip, _ in cases], cases), actions])
    return table


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS, help="Run only these.")
@click.option("--threads", type=int, default=1, show_default=True, help="For each engine.")
def main(data: Path, parts: tuple[str, ...], threads: int) -> None:
    folder = data / "labelled" / "speech-coffee"
    schema = json.loads((folder / "schema.json").read_bytes())
    examples, rows = (
        list(map(json.loads, (folder / f"{name}.jsonl").read_bytes().splitlines())) for name in ("examples", "cases")
    )
    cases = [(Audio.open(folder / each["audio"]), each["document"]) for each in rows]
    whisper, path = speech_model(DEFAULT_SPEECH_MODEL, progress), granite(progress)

    def show(*tables: Table) -> None:
        print(*(each.markdown() for each in tables), sep="\n\n", flush=True)
        write_page(tables, PAGE.with_name("speech.md"))

    with (
        Model(path, speech_model=whisper, threads=threads) as model,
        Model(path, context=PEER_CONTEXT, threads=threads) as other,
    ):
        ours, bare = Maskwire(model, schema, examples), Maskwire(model, schema, [])
        if {"commands", "ignored"}.intersection(parts):
            peer = Baseline(other, whisper, schema, examples[:PEER_EXAMPLES])
        if "commands" in parts:
            show(*commands(ours, peer, cases))
        if "bare" in parts:
            engines = {
                f"{PEER_EXAMPLES} examples": Maskwire(model, schema, examples[:PEER_EXAMPLES]),
                "No examples": bare,
            }
            runs = {title: [engine(clip) for clip, _ in cases] for title, engine in engines.items()}
            seconds = {
                title: stage("", [each.hearing + each.reading for each in run])[1:] for title, run in runs.items()
            }
            show(
                Table(
                    "fewer",
                    [*ACCURACY, "p50", "p95"],
                    [accuracy(title, run, cases) + seconds[title] for title, run in runs.items()],
                )
            )
        if "ignored" in parts:
            show(ignored({"Maskwire": ours, "Maskwire, no examples": bare, PEER: peer}))
        if "chinese" in parts:
            show(chinese(model, other, whisper))
    if "recognisers" in parts:
        show(*recogniser_tables(whisper, [clip for clip, _ in cases[:10]]))


if __name__ == "__main__":
    main()
