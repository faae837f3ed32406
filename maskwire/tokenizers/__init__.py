"""Readers that turn a model's tokenizer into the bytes of each token and its end tokens."""
