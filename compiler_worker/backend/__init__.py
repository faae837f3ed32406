"""From a term to the automaton's nodes, their masks, and the artifact's bytes."""
