"""Reads an image into a result, through the checks, the recovery and the privacy gate that a text goes through."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from device_agent.errors import GenerationError
from device_agent.fields import FieldFinder, FoundFields
from device_agent.generation.assembly.found_draft import FoundDraft
from device_agent.generation.assembly.layout import DocumentLayout
from device_agent.generation.decoding.cancellation import cancellation_check
from device_agent.generation.decoding.sampling import TokenSampler
from device_agent.generation.decoding.turn import Turn, minimum_budget
from device_agent.generation.from_text import TextExtraction
from device_agent.generation.guards import narrowed
from device_agent.generation.images.page_fields import PageFields
from device_agent.generation.prompt import describe_schema
from device_agent.generation.schema_cache import tree_of
from device_agent.llama.multimodal import Projector
from device_agent.media.images import Image
from device_agent.results import FieldResult, GenerationOptions, Result
from device_agent.uplink.interface import RegisteredSchema, counting_errors
from device_agent.vision.reading import Page
from device_agent.vision.viewer import Viewer
from maskwire import Grammar
from maskwire.jsontools.pointers import ancestors

if TYPE_CHECKING:
    from device_agent.generation.model import Model

SURE_OF_WRITTEN = 0.8  # the least probability of an unflagged number or option that the model writes

_LEAST_RANGE = 24  # of 255, between the darkest and the lightest spot of a picture that is not blank

_OnChange = Callable[[bytes], None] | None


def load_projector(model: "Model", path: str | os.PathLike[str]) -> Viewer:
    """Loads a model's projector. The result is valid while the model is open."""
    with model.engine.lanes.enter():
        return Viewer(Projector(model.engine, path), model.chat, model.codec, model.special_tokens)


def read_image(
    model: "Model",
    projector: Viewer,
    grammar: Grammar,
    image: Image,
    text: str,
    options: GenerationOptions,
    origin: RegisteredSchema | None = None,
    *,
    on_change: _OnChange = None,
    check_open: Callable[[], None] | None = None,
) -> Result:
    """Fills a schema from an image. `text` holds the user's words, which guide the values that the model writes."""

    check_cancelled = cancellation_check(options, check_open)

    def open_turn(max_tokens: int) -> Turn:
        request = "\n\n".join(filter(None, [text, describe_schema(grammar)]))
        before, after = projector.around_image(request)
        prompt = projector.show([before, projector.fit(image.pixels)]) + after
        limits: dict[str, Any] = {"needed": needed, "max_tokens": max_tokens, "cancel": options.get("cancel")}
        return Turn(projector.projector, model.codec, prompt, sampler, **limits)

    def is_stopped() -> bool:
        return any(held.is_stopped(origin, each) for each in {text, extraction.text} if each)

    if grammar.schema is None:
        raise GenerationError("an image is read into a JSON Schema, and not into a regex or a list of choices")
    grammar = narrowed(grammar, options.get("grant"), options.get("bind"))
    with counting_errors(origin):
        model.check_vocabulary(grammar)
        sampler = TokenSampler(options.get("temperature", 0.0), options.get("top_p", 1.0), options.get("seed"))
        needed = minimum_budget(grammar)
        # This turn writes nothing. It checks the options, and holds a lane that never gives way to another call.
        with model.turn([{"role": "user", "content": text}], sampler, needed, options) as held:
            projector.check_cancelled = check_cancelled
            extraction = _ImageExtraction(
                grammar, text, options, origin, model.codec, open_turn, check_cancelled, is_stopped
            )
            extraction.is_blank = _is_blank(image)
            found = FoundFields()
            if tree_of(grammar).kind != "written":
                started, decoded = time.perf_counter(), projector.projector.decoded
                fields = PageFields(Page(projector, image.pixels), tree_of(grammar), options.get("reference_time"))
                found.fields, extraction.text = fields.find(), fields.text
                found.prompt_tokens = projector.projector.decoded - decoded
                found.prompt_seconds = time.perf_counter() - started
            return extraction.run(cast(FieldFinder, _Found(found)), on_change=on_change)


@dataclass
class _Found:
    """Stands in for the field finder, with what was found on the page."""

    found: FoundFields
    has_adapter = False

    def find(self, _text: str, **_options: object) -> FoundFields:
        return self.found


class _ImageExtraction(TextExtraction):
    """Its text is what was read from the image. It doubts what the model writes, as nothing can confirm that."""

    is_blank = False

    def _write(self, layout: DocumentLayout, on_change: _OnChange) -> DocumentLayout:
        written, places = super()._write(layout, on_change), set(layout.unwritten)
        own = {at: each for at, each in written.fields.items() if places.intersection(ancestors(at))}
        return written._replace(fields=written.fields | {at: self._judged(at, each) for at, each in own.items()})

    def _measures(self, found: FoundFields, draft: FoundDraft) -> dict[str, Any]:
        is_read = tree_of(self.grammar).kind != "written"
        return super()._measures(found, draft) | {"transcript": self.text if is_read else None}

    def _judged(self, pointer: str, field: FieldResult) -> FieldResult:
        if field.review:
            return field
        if self.is_blank:
            return field.flagged("uncertain", "the image is blank")
        # Free text can be worded in many ways, so its probability says little.
        node = tree_of(self.grammar).at(pointer)
        if field.confidence >= SURE_OF_WRITTEN or (isinstance(field.value, str) and not node.options):
            return field
        return field.flagged("uncertain", f"the model gave this value a probability of {field.confidence:.0%}")


def _is_blank(image: Image) -> bool:
    spots = np.asarray(image.pixels.reduce(max(1, max(image.pixels.size) // 256)))
    return bool(np.ptp(spots, axis=(0, 1)).max() < _LEAST_RANGE)
