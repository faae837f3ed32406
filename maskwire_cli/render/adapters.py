"""Describes a version's adapters."""

from maskwire.resources.schemas import AdapterDetails
from maskwire_cli.render.output import printable


def describe_adapter(adapter: AdapterDetails) -> str:
    """Returns one line with an adapter's base model and size, and what its training measured."""
    return printable(f"adapter for {adapter.base_name}: {adapter.size:,} bytes; {adapter.report.summary()}")
