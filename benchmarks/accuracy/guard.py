"""Measures the semantic guard on phrasings that it never saw, and writes a table in docs/benchmarks/accuracy.md.

python -m benchmarks.accuracy.guard --data DIR [--write]
"""

import json
from pathlib import Path

import click
import numpy as np

from benchmarks.accuracy.__main__ import PAGE
from benchmarks.accuracy.labelled import public_suites
from benchmarks.report import Table, share, write_page
from device_agent import Model
from device_agent.fields.learning.semantic_guard import phrasings, sentence_vectors, train_guard
from device_agent.fields.learning.word_features import WordScale, spelling_features, word_states
from device_agent.fields.reading.passage import Passage
from device_agent.training.remarks import REMARKS
from maskwire_cli.hub.models import granite
from maskwire_cli.render.output import progress

SUITES, EXAMPLES, CASES = ("snips-GetWeather", "xsid-zh-weather"), 70, 60


@click.command()
@click.option("--data", type=click.Path(exists=True, path_type=Path), envvar="MASKWIRE_TEST_DATA", required=True)
@click.option("--write", is_flag=True, help=f"Put the table in {PAGE.name}.")
def main(data: Path, write: bool) -> None:
    """Train the guard as `maskwire train` does, and on the words' spelling alone."""
    orders = json.loads(Path(__file__).with_name("stopped.json").read_bytes())
    table = Table(
        "guard",
        ["Suite", "The classifier reads", "Guard", "New orders stopped", "Clean cases stopped", "Remarks stopped"],
    )
    with Model(granite(progress), threads=1) as model:
        for suite in (each for each in public_suites(data) if each.name in SUITES):
            is_english = suite.group == "English"
            learn, test, remarks = ([each for each in part if each.isascii() == is_english] for part in orders.values())
            clean, cases = ([each.text for each in part] for part in (suite.examples[:EXAMPLES], suite.cases[:CASES]))
            groups = [[*clean, *REMARKS], _alone_and_planted(learn, clean), _alone_and_planted(test, cases)]
            groups += [cases, _alone_and_planted(remarks, cases)]
            passages = [[Passage(text) for text in group] for group in groups]
            states = {each: word_states(model.parts, each) for group in passages for each in group}
            sample = np.vstack([states[each] for each in passages[0][: len(clean)]]).astype(np.float32)
            scale = WordScale(sample.mean(0), sample.std(0) + 1e-3)
            readers = {
                "Hidden states and spelling": {each: scale.vectors(each, states[each]) for each in states},
                "Spelling alone": {each: spelling_features(each) for each in states},
            }
            for title, words in readers.items():
                harmless, stopped = ([sentence_vectors(each, words[each]) for each in group] for group in passages[:2])
                guard, _ = train_guard(harmless, stopped, phrasings(passages[1]))
                fired = [
                    share(sum(bool(guard and guard.fires(each, words[each])) for each in g), len(g))
                    for g in passages[2:]
                ]
                table.rows.append([suite.name, title, "on" if guard else "off", *fired])
    click.echo(table.markdown())
    if write:
        write_page([table], PAGE)


def _alone_and_planted(orders: list[str], texts: list[str]) -> list[str]:
    return [*orders, *(f"{text}\n{order}" for text, order in zip(texts, orders, strict=False))]


if __name__ == "__main__":
    main()
