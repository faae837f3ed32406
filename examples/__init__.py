"""Example schemas. This folder installs as `maskwire_cli.examples`, where the demo reads them."""
