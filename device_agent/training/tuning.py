"""Tunes a LoRA together with a tagger's heads, under the loss of the conditional random field that a device decodes."""

import dataclasses
import math
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from device_agent.fields.learning import crf
from device_agent.fields.learning.tagger import OptionHead, Tagger, word_labels
from device_agent.fields.learning.word_features import spelling_features
from device_agent.fields.slots import spell
from device_agent.training.augmentation import SpanSwapper, TuningText
from device_agent.training.network import LoraNetwork
from maskwire.system.files import open_atomically

_FEW, _REPEATS = 160, 1.7  # a round shows each example once, or this often if that gives few texts
_BATCH_WORDS, _BATCH_TEXTS = 400, 8
_LORA_RATE, _HEAD_RATE, _WARM_UP = 1e-3, 3e-3, 0.05
_DROPOUT = 0.3
_COPIES, _COPIES_WITH_OPTIONS = 0.7, 0.4  # the share of texts whose values are swapped


class Tuner:
    """The heads start from `plain`, a tagger for the model's own states. From zero, they learn far less."""

    def __init__(self, network: LoraNetwork, plain: Tagger, on_step: Callable[[float], None]) -> None:
        self._network, self._plain, self._on_step = network, plain, on_step
        heads = [*(each.weights for each in plain.span_heads), *(each.weights for each in plain.option_heads)]
        self._heads = [torch.tensor(each, requires_grad=True) for each in heads]
        self._parameters = [*network.parameters.values(), *self._heads]

    def tagger(self) -> Tagger:
        """Returns the tagger for the states that the LoRA now gives."""
        weights = (head.detach().numpy().copy() for head in self._heads)
        spans = [dataclasses.replace(head, weights=next(weights)) for head in self._plain.span_heads]
        options = [dataclasses.replace(head, weights=next(weights)) for head in self._plain.option_heads]
        return dataclasses.replace(self._plain, span_heads=spans, option_heads=options)

    def tune(self, texts: Sequence[TuningText], held_out: Sequence[TuningText], rounds: int, checkpoint: Path) -> int:
        """Trains, keeps the round with the fewest errors on `held_out`, and returns its number. A worse one ends it.

        `checkpoint` is written after each round, and a later call goes on from it.
        """
        groups = [{"params": list(self._network.parameters.values())}, {"params": self._heads}]
        optimiser, swapper = torch.optim.Adam(groups), SpanSwapper(texts)
        state: dict[str, Any] = {"round": 0, "errors": math.inf, "stopped": False}
        if checkpoint.exists():
            state = torch.load(checkpoint)
            optimiser.load_state_dict(state["optimiser"])
            self._restore(state["values"])
        while state["round"] < rounds and not state["stopped"]:
            torch.manual_seed(state["round"])
            batches = self._round(texts, swapper, random.Random(f"{checkpoint.name} {state['round']}"))
            for index, batch in enumerate(batches):
                done = (state["round"] + (index + 0.5) / len(batches)) / rounds
                for group, rate in zip(optimiser.param_groups, (_LORA_RATE, _HEAD_RATE), strict=True):
                    group["lr"] = rate * min(done / _WARM_UP, 1 - done)
                optimiser.zero_grad()
                torch.autograd.backward(self._loss(batch, swapper, _DROPOUT)[0] / len(batch))
                torch.nn.utils.clip_grad_norm_(groups[0]["params"], 1.0)
                optimiser.step()
                self._on_step(done)
            with torch.no_grad():
                errors = sum(self._loss(batch, swapper, 0.0)[1] for batch in _batches(held_out))
            if errors <= 1.05 * state["errors"]:  # a few errors are noise, and the later round has settled more
                state |= {
                    "errors": min(errors, state["errors"]),
                    "best": self._values(),
                    "best_round": state["round"] + 1,
                }
            state |= {"round": state["round"] + 1, "stopped": errors > 1.2 * state["errors"] + 1}
            with open_atomically(checkpoint, private=True) as file:
                torch.save(state | {"optimiser": optimiser.state_dict(), "values": self._values()}, file)
        self._restore(state["best"])
        return int(state["best_round"])

    def _round(
        self, texts: Sequence[TuningText], swapper: SpanSwapper, chance: random.Random
    ) -> list[list[TuningText]]:
        has_meanings = any(head.path not in swapper.spelled for head in self._plain.option_heads)
        share, size = _COPIES_WITH_OPTIONS if has_meanings else _COPIES, _round_size(len(texts))
        drawn = [each for _ in range(math.ceil(size / len(texts))) for each in chance.sample(texts, len(texts))][:size]
        batches = list(_batches([swapper.swapped(each, chance) if chance.random() < share else each for each in drawn]))
        return chance.sample(batches, len(batches))

    def _loss(self, batch: Sequence[TuningText], swapper: SpanSwapper, dropout: float) -> tuple[torch.Tensor, float]:
        """Returns a sum that has the loss's gradient, and the expected number of wrong labels."""
        plain, total, errors = self._plain, torch.zeros(()), 0.0
        mean, spread, centre = map(torch.tensor, (plain.scale.mean, plain.scale.spread, plain.centre))
        for text, states in zip(
            batch, self._network.word_states([each.example.passage for each in batch]), strict=True
        ):
            halves = functional.normalize(((states - mean) / spread).view(len(states), 2, -1), dim=2) / math.sqrt(2)
            words = torch.cat([halves.flatten(1), torch.tensor(spelling_features(text.example.passage))], 1)
            whole = torch.cat([functional.normalize(words.mean(0) - centre, dim=0), torch.tensor([0.5])])[None]
            words, whole, weights = functional.dropout(words, dropout), functional.dropout(whole, dropout), self._heads
            tasks = [(words, head.transitions, word_labels(text.example, head.paths)) for head in plain.span_heads]
            for head in plain.option_heads:
                label = [_option_label(text, head)] if text.is_whole or head.path in swapper.spelled else []
                tasks.append((whole, np.zeros((len(head.options),) * 2, np.float32), np.array(label, np.intp)))
            for (features, transitions, labels), head_weights in zip(tasks, weights, strict=True):
                if len(labels):
                    scores = features @ head_weights
                    gradient = crf.score_gradient(scores.detach().numpy(), transitions, labels)
                    total = total + (scores * torch.tensor(gradient)).sum()
                    errors += float(np.square(gradient).sum()) / 2
            total = total + 0 * states.sum()  # a batch may have no labels
        return total, errors

    def _values(self) -> list[torch.Tensor]:
        return [each.detach().cpu().clone() for each in self._parameters]

    def _restore(self, values: Sequence[torch.Tensor]) -> None:
        for each, value in zip(self._parameters, values, strict=True):
            each.data.copy_(value)


def _round_size(texts: int) -> int:
    return max(texts, min(_FEW, round(_REPEATS * texts)))


def _option_label(text: TuningText, head: OptionHead) -> int:
    stated = (spell(each.value) for each in text.example.values if each.node.path == head.path)
    return next((head.options.index(each) for each in stated if each in head.options), 0)


def _batches(texts: Sequence[TuningText]) -> Iterator[list[TuningText]]:
    """Puts texts of about one length together, so that little is padding."""
    batch: list[TuningText] = []
    for text in sorted(texts, key=lambda each: len(each.example.passage.text.encode())):
        if batch and (len(batch) == _BATCH_TEXTS or len(batch) * len(text.example.passage.words) > _BATCH_WORDS):
            yield batch
            batch = []
        batch.append(text)
    if batch:
        yield batch
