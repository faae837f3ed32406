"""Compatibility verdicts: on labelled pairs beside other checkers, and on corpus schemas with random edits."""
