"""Keeps the record of what has been released. See docs/development.md."""

import click

from tests.frozen import generations, interface, making


@click.group(help=__doc__)
def main():
    pass


@main.command()
def add():
    """Add a generation of samples, as this checkout writes them."""
    click.echo(f"Added {generations.add(making.make)}")


@main.command()
def openapi():
    """Renew the snapshot of the OpenAPI description."""
    interface.SNAPSHOT.write_text(interface.describe(), encoding="utf-8")
    click.echo(f"Wrote {interface.SNAPSHOT}")


main(prog_name="python -m tests.frozen")
