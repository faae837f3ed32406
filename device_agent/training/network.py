"""The base model in PyTorch, with a LoRA. It gives each word's states exactly as `word_states` does on a device."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import peft
import torch
import transformers
from numpy.typing import NDArray

from device_agent.errors import TrainingError
from device_agent.fields import ModelParts
from device_agent.fields.learning.word_features import state_layers, token_runs
from device_agent.fields.reading.passage import Passage

MAX_RANK, MAX_LORA_BYTES = 16, 3_200_000

# llama.cpp reorders the rows of Q and K for some architectures, and splits some models' gate and up. It stores these
# three as they are, so their LoRA needs no conversion.
_TUNED = (gguf.MODEL_TENSOR.ATTN_V, gguf.MODEL_TENSOR.ATTN_OUT, gguf.MODEL_TENSOR.FFN_DOWN)


class LoraNetwork:
    """Only the layers up to the last one that a tagger reads are kept."""

    def __init__(self, base: Path, model: ModelParts) -> None:
        self._model, layers = model, model.engine.hidden_states.layers
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        transformers.logging.disable_progress_bar()
        try:
            network: Any = transformers.AutoModel.from_pretrained(base, dtype=torch.float32, use_safetensors=True)
        except (OSError, ValueError, KeyError, RuntimeError) as error:
            raise TrainingError(f"transformers cannot load {base}: {str(error).partition(chr(10))[0]}") from None
        self._read, self._outputs = state_layers(layers), dict[int, torch.Tensor]()
        if len(getattr(network, "layers", ())) != layers:
            raise TrainingError(f"the base is not the model of the GGUF file, which has {layers} layers")
        network.layers = network.layers[: self._read[-1] + 1]
        self._names = _gguf_names(network)
        sizes = [network.get_submodule(name).weight.shape for name in self._names]
        rank = max(1, min(MAX_RANK, MAX_LORA_BYTES // (2 * sum(map(sum, sizes)))))
        self.alpha = 2 * rank
        settings = peft.LoraConfig(r=rank, lora_alpha=self.alpha, target_modules=list(self._names))
        self._network: Any = peft.inject_adapter_in_model(settings, network).to(self.device).eval()
        self.parameters = {name: each for name, each in self._network.named_parameters() if each.requires_grad}
        for layer in set(self._read):
            network.layers[layer].register_forward_hook(partial(self._keep, layer))

    def reset(self) -> None:
        """Makes the LoRA change nothing."""
        chance = torch.Generator().manual_seed(0)
        for name, each in self.parameters.items():
            bound = 1 / math.sqrt(each.shape[1]) if "lora_A" in name else 0.0
            each.data.copy_((torch.rand(each.shape, generator=chance) * 2 - 1) * bound)

    def word_states(self, passages: Sequence[Passage]) -> list[torch.Tensor]:
        """Returns a row for each word of each passage. Padding comes last, so no real token sees it."""
        layouts = [token_runs(self._model, passage) for passage in passages]
        rows = [torch.tensor(run.tokens) for runs, _ in layouts for run in runs]
        tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self.device)
        self._network(input_ids=tokens, use_cache=False)
        outputs, found = zip(*(self._outputs[layer] for layer in self._read), strict=True), []
        for runs, words in layouts:
            parts = zip(runs, outputs, strict=False)
            states = torch.cat([torch.cat([first[run.first], second[run.second]], 1) for run, (first, second) in parts])
            means = torch.zeros(len(words), len(states))
            for row, word in enumerate(words):
                means[row, word.start : word.stop] = 1 / len(word)
            found.append((means.to(self.device) @ states).cpu())
        return found

    def lora(self) -> dict[str, NDArray[np.float16]]:
        """Returns the LoRA's tensors under llama.cpp's names."""
        return {
            f"{target}.weight.lora_{half.lower()}": self._array(f"{name}.lora_{half}.default.weight")
            for name, target in self._names.items()
            for half in "AB"
        }

    def _array(self, name: str) -> NDArray[np.float16]:
        return np.asarray(self.parameters[name].detach().cpu().numpy(), np.float16)

    def _keep(self, layer: int, _module: object, _inputs: object, output: Any) -> None:
        self._outputs[layer] = output[0] if isinstance(output, tuple) else output


def _gguf_names(network: Any) -> dict[str, str]:
    """Returns llama.cpp's name for each matrix that is tuned."""
    known, names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, len(network.layers)), {}
    for name, module in network.named_modules():
        # Granite without experts calls its MLP a shared one.
        found = known.get_type_and_name(f"model.{name}".replace("shared_mlp.output_linear", "mlp.down_proj"))
        if found and found[0] in _TUNED and isinstance(module, torch.nn.Linear):
            names[name] = found[1]
    if not names:
        raise TrainingError("this kind of model has no attention or MLP layers that Maskwire can tune")
    return names
