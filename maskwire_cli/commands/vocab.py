"""`maskwire vocab`."""

from pathlib import Path

import click

from maskwire.client import Client
from maskwire_cli import output
from maskwire_cli.reporting import raise_for_failed_builds, show, table, timeout_option, wait_for


@click.group("vocab")
def command() -> None:
    """Add and list the vocabularies that schemas are built for."""


@command.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--name", help="What to call it. Default: the file's name.")
@timeout_option
@output.json_option
def add(model: Path, name: str | None, timeout: int, as_json: bool) -> None:
    """Add the vocabulary of MODEL, a GGUF or a tokenizer.json, and build every version for it.

    Only the tokens are uploaded, never the weights.
    """
    from maskwire.tokenizers.gguf import read_gguf
    from maskwire.tokenizers.tokenizer_json import read_tokenizer_json

    with Client.from_environment() as client:
        is_json = model.suffix.lower() == ".json"
        pieces, eos_ids = read_tokenizer_json(model) if is_json else read_gguf(model)
        name = name or (model.absolute().parent.name if model.name == "tokenizer.json" else model.stem)[:128]
        job = wait_for(client, client.add_vocabulary(name, pieces, eos_ids), timeout)
        assert job.result is not None
        added = next(each for each in client.vocabularies() if each.fingerprint == job.result.vocabulary)
    data = {"fingerprint": added.fingerprint, "name": added.name, "tokens": added.tokens, "created": job.result.created}
    summary = f"{added.name} ({added.fingerprint[:12]}): {added.tokens:,} tokens"
    text = f"Added {summary}" if job.result.created else f"Already known: {summary}"
    built = f"; {job.builds - job.builds_failed} of {job.builds} versions built" if job.builds else ""
    show(as_json, {**data, "builds": job.builds, "builds_failed": job.builds_failed}, text + built)
    raise_for_failed_builds(job)


@command.command("list")
@output.json_option
def list_vocabularies(as_json: bool) -> None:
    """List the vocabularies."""
    with Client.from_environment() as client:
        found = list(client.vocabularies())
    rows = [(each.name, each.fingerprint[:12], f"{each.tokens:,}") for each in found]
    empty = "No vocabularies. Add one with 'maskwire vocab add MODEL.gguf'."
    show(as_json, {"vocabularies": found}, table(("NAME", "FINGERPRINT", "TOKENS"), rows, empty))
