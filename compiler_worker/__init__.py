"""The compiler: a schema in, an artifact out."""
