"""Masking and sampling on a GPU."""
