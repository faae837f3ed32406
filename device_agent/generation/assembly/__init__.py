"""Puts a document together from the values that were found in a text, and passes it through the masks."""
