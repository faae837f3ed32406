"""`maskwire audit` lists likely problems in a schema, with no server."""

import sys
from pathlib import Path

import click

from maskwire_cli.commands._shared.schema_files import read_schema_file, schema_options
from maskwire_cli.render.output import json_option, print_result


@click.command("audit")
@click.argument("file", type=click.Path(), metavar="FILE[:TYPE]")
@click.option("--dir", "directory", type=click.Path(path_type=Path), help="Prove the guards on this device's artifact.")
@click.option("--name", help="With --dir: the schema's name on the device. The default is the file's name.")
@schema_options
@json_option
def command(
    file: str, directory: Path | None, name: str | None, encoding: str | None, defer: tuple[str, ...], as_json: bool
) -> None:
    """List the parts of a schema that are valid but likely to cause problems, and prove its guards.

    For each grant, it proves from the automaton that the sensitive values are unreachable without that grant.
    Exits 1 if there is a finding, or if a proof fails.
    """
    from compiler_worker.audit import audit, prove_guards
    from device_agent.generation.active_grammars import ActiveGrammars
    from device_agent.store.reader import StoreReader

    if name and not directory:
        raise click.UsageError("--name needs --dir")
    schema = read_schema_file(file, encoding, defer).schema
    grammar = ActiveGrammars(StoreReader(directory)).get(name or Path(file).stem).grammar if directory else None
    references = grammar.references if grammar else None
    proofs, findings = prove_guards(schema, references, grammar), audit(schema, references)
    text = "\n".join([*([*map(str, findings)] or ["No findings"]), *map(str, proofs)])
    print_result(as_json, {"findings": findings, "guards": proofs}, text)
    sys.exit(0 if not findings and all(each.proved for each in proofs) else 1)
