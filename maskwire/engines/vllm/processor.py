"""The logits processor that vLLM's workers load. vLLM has two model runners, and each has its own interface."""

from typing import Any

import torch
from vllm.v1.sample import logits_processor as first
from vllm.v1.sample.logits_processor.builtin import process_dict_updates
from vllm.v1.worker.gpu.sample import logits_processor as second

from maskwire.engines.vllm.admission import check_unnamed
from maskwire.engines.vllm.admitted import served_vocabulary
from maskwire.engines.vllm.rows import ListedBatch, SlottedBatch
from maskwire.errors import MaskwireError


class MaskwireLogitsProcessor(first.LogitsProcessor, second.LogitsProcessor):  # type: ignore[misc]
    """Masks the rows of the requests that were admitted, and leaves the others alone."""

    def __init__(self, vllm_config: Any, place: Any, _is_pin_memory: bool = False) -> None:
        """`place` is the device in the first runner, and the state of the requests in the second."""
        vocabulary = served_vocabulary(vllm_config.model_config)
        self._listed, self._slotted = ListedBatch(vocabulary), SlottedBatch(vocabulary, place)

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        """vLLM calls this for every request, after `admit` has taken the options out of one that names a schema."""
        try:
            check_unnamed(sampling_params)
        except MaskwireError as error:
            raise ValueError(str(error)) from None

    def is_argmax_invariant(self) -> bool:
        return False

    def update_state(self, batch_update: Any) -> None:
        process_dict_updates(self._listed.rows, batch_update, self._listed.new_row)

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        return self._slotted.add(req_idx, sampling_params)

    def apply(self, logits: torch.Tensor, ctx: Any = None) -> torch.Tensor:
        if ctx is None:
            self._listed.apply(logits)
        else:
            self._slotted.apply(logits, ctx)
        return logits
