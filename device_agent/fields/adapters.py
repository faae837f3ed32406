"""Opens what an adapter has learned, and runs its semantic guard."""

from functools import lru_cache

from device_agent.fields.asking import WINDOW
from device_agent.fields.learning.learned import Learned
from device_agent.fields.learning.word_features import word_states
from device_agent.fields.model_parts import ModelParts
from device_agent.fields.reading.passage import Passage
from device_agent.fields.windows import split_text
from maskwire.adapter_file import AdapterError, AdapterInfo, read_adapter_info, unpack_adapter

_KEPT = 32


@lru_cache(_KEPT)
def info_of(adapter: bytes) -> AdapterInfo:
    """Checks an adapter once, and returns what it was trained for."""
    return read_adapter_info(adapter)


@lru_cache(_KEPT)
def learned_of(adapter: bytes) -> Learned:
    """Returns an adapter's taggers, calibration and guard."""
    learned = Learned.from_bytes(unpack_adapter(adapter)[1])
    if not (learned and learned.tuned and learned.summary):
        raise AdapterError("the adapter holds no tagger, so it cannot read a text")
    return learned


def guard_fires(model: ModelParts, adapter: bytes, text: str) -> bool:
    """Returns whether the adapter is for this model, and has a semantic guard that fires on `text`."""
    if info_of(adapter).base != model.base or not ((learned := learned_of(adapter)).guard and learned.tagger):
        return False
    passages = (Passage(text[each.start : each.end]) for each in split_text(text, model.count_tokens, WINDOW))
    scale, guard = learned.tagger.scale, learned.guard
    return any(guard.fires(each, scale.vectors(each, word_states(model, each))) for each in passages if each.words)
