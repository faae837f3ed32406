"""The bodies of the REST API, one module for each domain. A client ignores fields that it does not know."""
