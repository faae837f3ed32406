"""Runs in vLLM's environment, with no server: `python inside_vllm.py MODEL_FOLDER STORE`."""

import json
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from vllm.config import StructuredOutputsConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import SamplingParams, StructuredOutputsParams
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.sample.logits_processor import build_logitsprocs
from vllm.v1.worker.gpu.sample import logits_processor as second

from device_agent.engines.vllm_plugin import register
from maskwire.engines.vllm.admitted import served_vocabulary

model, store = sys.argv[1:]


def naming():
    return SamplingParams(max_tokens=12, structured_outputs=StructuredOutputsParams(grammar="maskwire/count"))


def configure(**options):
    return EngineArgs(model=model, max_model_len=64, enforce_eager=True, **options).create_engine_config()


def admit(config):
    prompt = {"type": "token", "prompt_token_ids": [1, 5, 6]}
    return InputProcessor(config).process_inputs("id", prompt, naming(), ("generate",)).sampling_params


def without_the_plugin_every_backend_refuses_a_name():
    config = configure().model_config
    assert not config.logits_processors
    for backend in ("auto", "xgrammar", "guidance", "outlines", "lm-format-enforcer"):
        with pytest.raises((VLLMValidationError, ValueError)):
            naming().verify(config, None, StructuredOutputsConfig(backend), cached_tokenizer_from_config(config))


def speculative_decoding_is_refused():
    config = configure(speculative_config={"method": "ngram", "num_speculative_tokens": 2, "prompt_lookup_max": 2})
    with pytest.raises(VLLMValidationError, match="several tokens at a time"):
        admit(config)
    with pytest.raises(ValueError, match="not supported when speculative decoding is enabled"):
        build_logitsprocs(config, torch.device("cpu"), False, False, config.model_config.logits_processors)


def the_second_runner_loads_and_calls_the_processor():
    config = configure()
    vocabulary, params = served_vocabulary(config.model_config), admit(config)
    requests = SimpleNamespace(device=torch.device("cpu"), max_num_reqs=2, vocab_size=len(vocabulary))
    requests.all_token_ids, requests.prompt_len = None, SimpleNamespace(np=np.array([3, 3]))
    requests.prefill_len = requests.total_len = None
    (processor,) = second.build_custom_logits_processors(config, requests, False, config.model_config.logits_processors)
    assert processor.add_request(1, params) and not processor.add_request(0, SamplingParams())
    tokens, slots = [1, 5, 6], torch.tensor([1, 0])
    while tokens[-1] not in vocabulary.eos_ids:
        inputs, positions = torch.tensor([tokens[-1], 9], dtype=torch.int32), torch.tensor([len(tokens) - 1, 2])
        step = second.LogitsContext(slots, slots, slots.numpy(), slots * 0, inputs, positions, positions.numpy() + 1)
        logits = processor.apply(torch.randn(2, len(vocabulary)), step)
        assert logits[1].isfinite().all()
        tokens.append(int(logits[0].argmax()))
    assert 16 <= json.loads(b"".join(map(vocabulary.token_bytes, tokens[3:]))) <= 30


without_the_plugin_every_backend_refuses_a_name()
os.environ["MASKWIRE_AGENT_DIR"] = store
register()
speculative_decoding_is_refused()
the_second_runner_loads_and_calls_the_processor()
