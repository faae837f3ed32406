"""A typed client of the registry's REST API."""

from maskwire.client.core import DEFAULT_WAIT_SECONDS, RegistryError
from maskwire.client.fleet import FleetCalls
from maskwire.client.schemas import SchemaCalls
from maskwire.client.uplink import ResultCalls

__all__ = ["DEFAULT_WAIT_SECONDS", "Client", "RegistryError"]


class Client(SchemaCalls, FleetCalls, ResultCalls):
    """One registry, called with one token. Close it, or use it in a `with` block."""
