"""Fills a schema from speech: the recogniser writes a transcript, and the values are found in that, as in any text."""
