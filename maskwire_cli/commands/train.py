"""`maskwire train` trains an adapter on a schema's examples."""

import contextlib
from pathlib import Path

import click

from maskwire.errors import MaskwireError
from maskwire.jsontools import jsontext
from maskwire_cli.commands._shared.schema_files import schema_options
from maskwire_cli.render.output import json_option, print_warnings, progress
from maskwire_cli.render.training import TrainingProgress, describe_report

_path = click.Path(path_type=Path, dir_okay=False)


@click.command("train")
@click.option("--schema", type=_path, required=True, metavar="FILE", help="The schema whose fields are learned.")
@click.option("--base", required=True, metavar="NAME", help="The unquantised model: a hub name, or a folder.")
@click.option("--examples", type=_path, required=True, metavar="FILE", help="JSON Lines, or a corrected sheet.")
@click.option(
    "--output", "-o", type=_path, required=True, metavar="GGUF", help="The adapter. The same command resumes."
)
@click.option("--model", type=_path, metavar="GGUF", help="The file that devices run. Default: the base in 4 bits.")
@click.option("--stopped", type=_path, metavar="FILE", help="Texts that the semantic guard should learn to stop.")
@click.option("--threads", type=click.IntRange(min=1), help="The default is half the processors, at most 8.")
@schema_options
@json_option
def command(
    schema: Path,
    base: str,
    examples: Path,
    output: Path,
    model: Path | None,
    stopped: Path | None,
    threads: int | None,
    encoding: str | None,
    defer: tuple[str, ...],
    as_json: bool,
) -> None:
    """Train an adapter, so that a device reads a schema's fields faster and better than from the examples.

    Give it to generate, extract or publish with --adapter. An adapter holds a few of its examples, and can memorise
    the others.
    """
    from device_agent.training import check_trainable, train_adapter
    from maskwire.labels.example_checks import check_examples
    from maskwire.labels.example_files import read_example_file
    from maskwire_cli.commands._shared.schema_files import read_schema_file
    from maskwire_cli.dev.demo.models import fetch_base, quantised_base

    _check_output(output)
    loaded = read_schema_file(schema, encoding, defer).schema
    labelled = read_example_file(examples, loaded, {})
    print_warnings(check_examples(labelled, loaded, {}))
    check_trainable(loaded, labelled)
    stopped_texts, work_dir = _texts(stopped) if stopped else [], output.with_name(f".{output.name}.training")
    if work_dir.exists():
        progress(f"Going on from {work_dir}, if the examples and the model are the same.")
    report = train_adapter(
        loaded,
        labelled,
        model=model or quantised_base(base, progress),
        base=fetch_base(base, progress),
        base_name=Path(base).resolve().name if Path(base).is_dir() else base,
        output=output,
        work_dir=work_dir,
        stopped=stopped_texts,
        threads=threads,
        progress=TrainingProgress(),
    )
    with contextlib.suppress(OSError):
        work_dir.rmdir()
    click.echo(jsontext.dumps({"adapter": str(output)} | report, indent=2) if as_json else describe_report(report))
    progress(f"Wrote {output}. It holds a few of the examples and can memorise others, so guard it as you guard them.")


def _check_output(output: Path) -> None:
    """An adapter and a model have the same suffix, so a slip could overwrite the model."""
    from maskwire.adapter_file import AdapterError, read_adapter_file

    if not output.parent.is_dir():
        raise MaskwireError(f"cannot write {output}: there is no folder {output.parent}")
    if output.exists() and output.stat().st_size:
        try:
            read_adapter_file(output)
        except AdapterError:
            raise MaskwireError(f"{output} exists and is no adapter, so it is not replaced: use another name") from None


def _texts(path: Path) -> list[str]:
    from device_agent.extraction.inputs import open_rows

    with open_rows(path, None, None) as rows:
        if bad := next((row for row in rows if row.error), None):
            raise MaskwireError(f"{path}, line {bad.line}: {bad.error}")
        return [row.text for row in rows]
