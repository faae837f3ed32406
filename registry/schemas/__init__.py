"""Schemas and their versions: publishing, references, builds and the end of a version's life."""
