"""From a JSON Schema to a term."""
