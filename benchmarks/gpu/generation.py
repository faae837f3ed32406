"""transformers' `generate` on a small model with random weights, with and without the kernel."""

from time import perf_counter_ns
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from benchmarks.gpu.documents import ReplayedDocument
from benchmarks.report import Table, duration
from maskwire import MaskwireError, Vocabulary
from maskwire.jsontools import jsontext
from maskwire.transformers import GrammarLogitsProcessor
from maskwire.validator import Validator

SCHEMAS, SPARE_TOKENS = 4, 48
MODES = {
    "Greedy, batch of 1": (1, {}),
    "4 beams, batch of 8": (8, {"num_beams": 4}),
    "Sampling, batch of 32": (32, {"do_sample": True}),
    "Sampling, batch of 256": (256, {"do_sample": True}),
}


def _generate(model, documents: list[ReplayedDocument], rows: int, options: dict) -> tuple[list[str], float]:
    """Returns the texts, which are all valid, and the mean time of a step."""
    torch.manual_seed(0)
    texts, elapsed, steps = [], 0, 0
    for document in documents:
        budget = document.ours.matcher().distance + SPARE_TOKENS
        processor, validator = GrammarLogitsProcessor(document.ours, budget), Validator(document.schema)
        prompts = torch.randint(1000, (rows, 8), device="cuda")
        start = perf_counter_ns()
        output = model.generate(
            prompts, attention_mask=prompts >= 0, logits_processor=[processor], max_new_tokens=budget, **options
        ).cpu()
        elapsed, steps = elapsed + perf_counter_ns() - start, steps + output.shape[1] - prompts.shape[1]
        for text in processor.decode(output):
            if not validator.is_valid(jsontext.loads(text)):
                raise MaskwireError(f"generate wrote an invalid document: {text}")
            texts.append(text)
    return texts, elapsed / steps


def generation_table(documents: list[ReplayedDocument], vocabulary: Vocabulary) -> Table:
    ends = {"eos_token_id": list(vocabulary.eos_ids), "pad_token_id": vocabulary.eos_ids[0]}
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = Qwen2Config(vocab_size=len(vocabulary) + 128, num_hidden_layers=2, **sizes, **ends)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").to("cuda", torch.bfloat16).eval()
    documents = documents[:: max(1, len(documents) // SCHEMAS)][:SCHEMAS]
    table = Table("generate", ["Decoding", "Valid documents", "A step with the kernel", "Without"])
    for name, (rows, options) in MODES.items():
        results = []
        for unused_path in ("_copy_whole_masks", "gpu_masker"):
            with patch(f"maskwire.engines.tensors.{unused_path}", lambda *_: None):
                _generate(model, documents[:1], rows, options)
                results.append(_generate(model, documents, rows, options))
        (texts, fast), (same, slow) = results
        if texts != same:
            raise MaskwireError(f"{name}: the kernel changed what generate wrote")
        table.rows.append([name, f"{len(texts):,} of {rows * len(documents):,}", duration(fast), duration(slow)])
    return table
