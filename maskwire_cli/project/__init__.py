"""A repository of schemas: `file` reads maskwire.toml, and the other modules check and publish all that it lists."""
