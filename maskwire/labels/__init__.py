"""Labelled texts: the examples that teach a model a schema, and the measures of its results against labels."""
