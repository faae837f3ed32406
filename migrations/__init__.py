"""Alembic migrations, run by `maskwire server migrate` and by `maskwire dev`."""
