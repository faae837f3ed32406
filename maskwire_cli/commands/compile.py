"""`maskwire compile` compiles and verifies a schema, with no server."""

from pathlib import Path

import click

from maskwire import Grammar
from maskwire.system.files import write_atomically
from maskwire_cli.commands._shared.schema_files import read_schema_file, read_vocabulary, schema_options
from maskwire_cli.render.output import json_option, print_result

_FILE = click.Path(path_type=Path)


@click.command("compile")
@click.argument("file", type=_FILE)
@click.option("--model", type=_FILE, required=True, metavar="GGUF", help="A model, or its tokenizer.json.")
@click.option("--output", "-o", type=_FILE, help="Write the artifact here.")
@click.option("--vocabulary-output", type=_FILE, help="Write the vocabulary pack here.")
@click.option("--samples", type=click.IntRange(0), default=10_000, show_default=True, help="Documents to verify.")
@schema_options
@json_option
def command(
    file: Path,
    model: Path,
    output: Path | None,
    vocabulary_output: Path | None,
    samples: int,
    encoding: str | None,
    defer: tuple[str, ...],
    as_json: bool,
) -> None:
    """Compile and verify a schema, and print its states, size, worst case and warnings.

    Options come from the schema's "x-maskwire" object, as they do when it is published.
    """
    from compiler_worker import compile_schema
    from compiler_worker.verification import verify

    schema = read_schema_file(file, encoding, defer).schema
    vocabulary = read_vocabulary(model)
    artifact = compile_schema(schema, vocabulary)
    if artifact.over_quota:
        raise artifact.over_quota
    grammar = Grammar.from_bytes(artifact.data, vocabulary)
    verified, fewest = verify(grammar, samples), grammar.grant(grammar.grants).matcher().distance
    if output:
        write_atomically(output, artifact.data)
    if vocabulary_output:
        vocabulary.save(vocabulary_output)
    report = {"states": artifact.states, "size": len(artifact.data), "min_tokens": fewest, "samples": verified}
    lines = [
        f"{artifact.states:,} states, {len(artifact.data):,} bytes; the shortest document takes {fewest:,} tokens",
        f"At worst {artifact.worst_case}",
        f"Verified on {verified:,} documents",
        *(f"Checked after generation: {pointer}" for pointer in artifact.deferred),
        *(f"Warning: {warning}" for warning in artifact.warnings),
    ]
    more = {"worst_case": artifact.worst_case, "deferred": artifact.deferred, "warnings": artifact.warnings}
    print_result(as_json, {**report, **more}, "\n".join(lines))
