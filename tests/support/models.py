"""Real models for tests. The `q4_model`, `granite` and `small_gguf` fixtures hand them out."""

import pytest


def q4_model():
    """SmolLM2-135M-Instruct in Q4_0, fetched and converted once into the user's cache folder."""
    return _from_hub(lambda models: models.smollm2("135M", print))


def granite():
    """Granite 4.0 350M in Q4_K_M, fetched and converted once into the user's cache folder."""
    return _from_hub(lambda models: models.granite(print))


def whisper(size="base"):
    """Whisper with 8-bit weights, fetched and converted once into the user's cache folder."""
    pytest.importorskip("pywhispercpp", reason="needs the speech extra")
    from maskwire_cli.hub.speech import speech_model

    return _from_hub(lambda _models: speech_model(f"openai/whisper-{size}", print))


def _from_hub(fetch):
    pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")
    from maskwire_cli.hub import models

    try:
        return fetch(models)
    except models.ModelUnavailableError as error:
        pytest.skip(f"needs a model from the Hugging Face hub: {error}")


def small_vocabulary_gguf(path, extra_words=()):
    """Write a vocabulary-only GGUF of about 300 tokens. `extra_words` make it a different vocabulary."""
    from maskwire_cli.dev.demo.small_vocabulary import WORDS, write_small_vocabulary

    return write_small_vocabulary(path, (*WORDS, *extra_words))


def install(directory, model, vocabulary, schemas):
    """Make `directory` the store of a device that has synced `schemas`, which maps a name to (version, schema)."""
    from compiler_worker import compile_schema
    from device_agent.store.records import STORE_FORMAT, DeviceIdentity, InstalledArtifact, Manifest, ManifestEntry
    from device_agent.store.writer import StoreWriter
    from maskwire.protocol.messages import Blob

    def stored(data):
        writer.add_blob(Blob.of(data), data)
        return Blob.of(data)

    directory.mkdir(exist_ok=True)
    with StoreWriter(directory) as writer:
        entries = {
            name: ManifestEntry(InstalledArtifact(version, stored(compile_schema(schema, vocabulary).data), "whole", 0))
            for name, (version, schema) in schemas.items()
        }
        known = {"model": str(model), "vocabulary": vocabulary.fingerprint}
        writer.save(Manifest(STORE_FORMAT, stored(bytes(vocabulary.data)), entries, **known))
        writer.save(DeviceIdentity(STORE_FORMAT, "0" * 32, "test", registry="", broker="", **known))
    return directory
