"""Shows what an artifact does with a text, and why. It needs only the artifact, which carries its schema."""

from maskwire.debugger.examples import Examples, examples
from maskwire.debugger.explanation import Explanation, explain
from maskwire.debugger.graph import Graph, state_graph

__all__ = ["Examples", "Explanation", "Graph", "examples", "explain", "state_graph"]
