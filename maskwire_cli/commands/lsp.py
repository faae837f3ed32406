"""`maskwire lsp` is a language server for schema files."""

import importlib.util

import click

from maskwire.errors import MissingExtraError


@click.command("lsp")
@click.option("--stdio", is_flag=True, hidden=True, expose_value=False)  # many editors pass it
def command() -> None:
    """Run a language server on standard input and output, for an editor.

    With MASKWIRE_URL and MASKWIRE_TOKEN, it also compares each schema with its published versions.
    """
    if not importlib.util.find_spec("pygls"):
        raise MissingExtraError("'maskwire lsp'", "lsp")
    from maskwire_cli.lsp.server import server

    server.start_io()
