"""Learns from a schema's examples: a span tagger, the weights of the evidence, and the threshold for flags."""
