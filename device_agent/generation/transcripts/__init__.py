"""Turns a recording into a checked document of timed segments, and corrects its times later. No language model runs.

`segmenting.py` and `retiming.py` need the `speech` extra.
"""

from device_agent.generation.schema_cache import tree_of
from maskwire import Grammar


def wants_segments(grammar: Grammar) -> bool:
    """Returns whether a schema has timed segments, so that the speech model writes the document itself."""
    from maskwire.number_tokens.places import has_segments

    return grammar.schema is not None and has_segments(tree_of(grammar))
