from random import Random

import numpy as np
import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent.errors import Cancelled, ModelError
from device_agent.llama.bindings import llama
from device_agent.llama.engine import LlamaEngine
from tests.support.tiny_models import WIDTH, write_tiny_model


@pytest.fixture(scope="module", params=["llama", "lfm2", "mamba"])
def path(request, tmp_path_factory):
    return write_tiny_model(tmp_path_factory.mktemp("tiny") / f"{request.param}.gguf", request.param)


@pytest.fixture
def engine(path):
    return LlamaEngine(path, 1024, 1)


@pytest.fixture(scope="module")
def from_scratch(path):
    """The oracle: llama.cpp alone, with nothing cached."""
    other = LlamaEngine(path, 1024, 1)

    def logits(tokens, decode=llama.llama_decode):
        llama.llama_memory_clear(llama.llama_get_memory(other._state), True)
        for start in range(0, len(tokens), 256):
            batch = (llama.llama_token * len(tokens[start : start + 256]))(*tokens[start : start + 256])
            assert not decode(other._state, llama.llama_batch_get_one(batch, len(batch)))
        return pytest.approx(np.array(llama.llama_get_logits_ith(other._state, -1)[: other.size]), abs=0.02)

    return logits


def text(random, length):
    return [random.randrange(256) for _ in range(length)]


@pytest.mark.slow
def test_any_series_of_rewinds_gives_true_logits_and_a_true_count(engine, from_scratch, decoded):
    random, tokens = Random(1), []
    for _ in range(60):
        back = random.choice([0, 0, 0, 1, 2, 9, 70, 900])
        tokens = tokens[: max(len(tokens) - back, 0)][:500] + text(random, random.choice([0, 1, 1, 5, 40, 300])) or [1]
        decoded.clear()
        cached, logits = engine.cached(tokens), engine.logits_after(tokens)
        assert cached + sum(decoded) == len(tokens)
        assert logits == from_scratch(tokens)


def test_a_shared_prefix_and_a_conversation_are_not_decoded_again(engine):
    random = Random(2)
    system = text(random, 200)
    for _ in range(2):
        engine.logits_after(prompt := system + text(random, 30))
    assert engine.cached(system + text(random, 30)) == len(system)
    for length in range(1, 6):
        engine.logits_after(prompt + [7] * length)
    assert engine.cached([*prompt, 8, 8]) == len(prompt)
    assert engine.cached([*prompt[:-2], 300, 8]) >= len(prompt) - 4  # a template may rewrite the end of a prompt


def test_a_cancelled_prompt_leaves_a_true_cache(engine, from_scratch):
    def cancel():
        raise Cancelled("now")

    with pytest.raises(Cancelled):
        engine.logits_after(tokens := text(Random(3), 600), cancel)
    assert engine.cached(tokens) == 256
    assert engine.logits_after(tokens) == from_scratch(tokens)


@pytest.mark.slow
def test_branches_match_whole_prompts_and_leave_the_cache_intact(engine, from_scratch):
    random = Random(4)
    for prompt in (start := text(random, 50), start[:30] + text(random, 20)):
        with engine.branches(prompt) as branches:
            known = [()]
            for _ in range(5):
                stems = (each[: len(each) - random.choice([0, 0, 1])] for each in random.choices(known, k=9))
                known += (batch := [(*stem, *text(random, random.choice([1, 1, 3]))) for stem in stems])
                for each, logits in zip(batch, branches.logits(batch), strict=True):
                    assert logits == from_scratch([*prompt, *each])
        assert engine.cached([*prompt, 5]) == len(prompt)
        assert engine.logits_after([*prompt, 5]) == from_scratch([*prompt, 5])


def test_hidden_states_depend_only_on_the_tokens_before(engine):
    tokens = text(Random(5), 40)
    whole = engine.hidden_states.read(tokens, [1, 2])
    engine.hidden_states.read(tokens[::-1], [1, 2])
    for states, start in zip(whole, engine.hidden_states.read(tokens[:25], [1, 2]), strict=True):
        assert states.shape == (40, WIDTH)
        assert states[:25] == pytest.approx(start, abs=0.02)
    assert whole[1][1:] != pytest.approx(engine.hidden_states.read(tokens[1:], [2])[0], abs=0.02)


def test_gpu_layers_need_a_gpu(path):
    assert LlamaEngine(path, 256, 1, gpu_layers=0).logits_after([1]).any()
    if not llama.llama_supports_gpu_offload():
        with pytest.raises(ModelError, match="finds no GPU"):
            LlamaEngine(path, 256, 1, gpu_layers=2)
