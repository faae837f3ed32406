"""The accuracy of extraction with a vLLM server, beside the device's own, with the same model, examples and cases.

A run with the default options writes its table into docs/benchmarks/vllm.md.
"""

import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from benchmarks.accuracy.labelled import LabelledSuite, public_suites
from benchmarks.report import PAGE, Table, machine, write_page
from device_agent import Model, Result
from device_agent.remote import RemoteGenerator
from maskwire import Grammar, MaskwireError, Vocabulary
from maskwire.labels.examples import Example
from maskwire.labels.measures import count_case, measure
from maskwire_cli.hub import models
from maskwire_cli.hub.convert import TEMPLATE_FILE
from tests.support.servers.vllm import hub_folder, vllm_server
from tests.support.stores import RolledOut, artifact_of

SUITES, EXAMPLES, CASES = ("snips-AddToPlaylist", "xsid-zh-weather"), 24, 16
HEADER = ["Examples", "Model runs in", "F1", "Unflagged values that are right", "Coverage", "Invented", "Missed"]

_Outcomes = list[tuple[Example, Result]]


def row(examples: int, place: str, outcomes: Iterable[tuple[Example, Result]]) -> list[object]:
    outcomes = list(outcomes)
    overall = measure(count_case(case.document, result.fields) for case, result in outcomes).overall
    counts = overall.counts
    missed = sum(
        field.value is None and not field.review and case.document.get(pointer[1:]) is not None
        for case, result in outcomes
        for pointer, field in result.fields.items()
    )
    f1 = f"{overall.f1.value:.2f} ({overall.f1.low:.2f} to {overall.f1.high:.2f})" if overall.f1 else "none"
    shares = [(counts.unflagged_right, counts.unflagged), (counts.unflagged_right, counts.labelled)]
    shares += [(counts.invented, counts.absent), (missed, counts.labelled)]
    return [examples, place, f1, *(f"{part} of {whole}" for part, whole in shares)]


def with_server(suites: Sequence[LabelledSuite], counts: Sequence[int], cases: int) -> dict[int, _Outcomes]:
    folder, outcomes = hub_folder("ibm-granite/granite-4.0-350m", [TEMPLATE_FILE]), dict[int, _Outcomes]()
    with tempfile.TemporaryDirectory() as work:
        store = RolledOut(Path(work, "store"), Vocabulary.from_tokenizer_json(folder / "tokenizer.json"))
        with (
            vllm_server(
                folder, store.directory, Path(work, "log"), "--max-model-len", 2048, "--block-size", 32
            ) as server,
            RemoteGenerator(store.directory, str(server.base_url)) as remote,
        ):
            for count in counts:
                for suite in suites:
                    store.activate(
                        "suite",
                        f"{len(suites) * count + suites.index(suite) + 1}.0.0",
                        suite.schema,
                        suite.examples[:count],
                    )
                    results = remote.in_order(
                        lambda case: (case, remote.generate("suite", case.text)), suite.cases[:cases]
                    )
                    outcomes.setdefault(count, []).extend(results)
    return outcomes


def on_the_device(suites: Sequence[LabelledSuite], counts: Sequence[int], cases: int) -> dict[int, _Outcomes]:
    path, outcomes = models.granite(click.echo), dict[int, _Outcomes]()
    vocabulary = Vocabulary.from_gguf(path)
    with Model(path, threads=1) as model:
        for count in counts:
            for suite in suites:
                grammar, examples = (
                    Grammar.from_bytes(artifact_of(suite.schema, vocabulary), vocabulary),
                    suite.examples[:count],
                )
                results = (
                    (case, model.generate(grammar, case.text, examples=examples)) for case in suite.cases[:cases]
                )
                outcomes.setdefault(count, []).extend(results)
    return outcomes


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True, envvar="MASKWIRE_TEST_DATA")
@click.option("--examples", type=click.IntRange(1), default=EXAMPLES, help="Use each suite's first N examples.")
@click.option("--cases", type=click.IntRange(1), default=CASES, help="Score each suite's first N cases.")
def main(data: Path, examples: int, cases: int) -> None:
    suites, counts = [suite for suite in public_suites(data) if suite.name in SUITES], (0, examples)
    places = {"vLLM": with_server(suites, counts, cases), "The device": on_the_device(suites, counts, cases)}
    rows = [row(count, place, outcomes[count]) for count in counts for place, outcomes in places.items()]
    table = Table("accuracy", HEADER, [*rows], machine(["llama-cpp-python"]))
    click.echo(table.markdown())
    if (examples, cases) == (EXAMPLES, CASES):
        write_page([table], PAGE.with_name("vllm.md"), is_main_machine=False)


if __name__ == "__main__":
    try:
        main(prog_name="python -m benchmarks.serving.accuracy")
    except MaskwireError as error:
        sys.exit(f"error: {error}")
