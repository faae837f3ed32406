"""Real models for tests. The `q4_model` and `small_gguf` fixtures hand them out."""

import pytest


def q4_model():
    """SmolLM2-135M-Instruct in Q4_0, fetched and converted once into the user's cache folder."""
    pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")
    from maskwire_cli.demo.models import ModelUnavailable, smollm2

    try:
        return smollm2("135M", print)
    except ModelUnavailable as error:
        pytest.skip(f"needs SmolLM2 from the Hugging Face hub: {error}")


def small_vocabulary_gguf(path, extra_words=()):
    """Write a vocabulary-only GGUF of about 300 tokens. `extra_words` make it a different vocabulary."""
    from maskwire_cli.demo.small_vocabulary import WORDS, write_small_vocabulary

    return write_small_vocabulary(path, (*WORDS, *extra_words))
