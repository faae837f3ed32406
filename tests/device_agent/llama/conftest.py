import pytest


@pytest.fixture
def decoded(monkeypatch):
    """The size of each batch that llama.cpp was given."""
    from device_agent.llama.bindings import llama

    sizes, decode = [], llama.llama_decode
    monkeypatch.setattr(
        llama, "llama_decode", lambda state, batch: sizes.append(batch.n_tokens) or decode(state, batch)
    )
    return sizes
