"""Fills a schema from a text: finds the leaves, lets the model write the rest, and checks the whole.

A result is valid only if the automaton has accepted its text, every check has passed, and no field is flagged.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from device_agent.errors import PromptTooLong
from device_agent.fields import FieldFinder, FoundFields
from device_agent.generation.assembly.found_draft import FoundDraft, spell
from device_agent.generation.assembly.layout import DocumentLayout, lay_out
from device_agent.generation.assembly.written_values import unwritten, write_values
from device_agent.generation.decoding.draft import DocumentDraft
from device_agent.generation.decoding.token_codec import TokenCodec
from device_agent.generation.decoding.turn import DEFAULT_MAX_TOKENS, Turn, minimum_budget
from device_agent.generation.document import conclude, is_overheard
from device_agent.generation.guards import flag_stopped, for_drafts
from device_agent.generation.recovery.found_ladder import FoundLadder
from device_agent.generation.schema_cache import tree_of
from device_agent.results import FieldResult, GenerationOptions, Result
from device_agent.uplink.gate import PrivacyGate
from device_agent.uplink.interface import RegisteredSchema
from maskwire import BudgetError, Grammar
from maskwire.settings import Settings

if TYPE_CHECKING:
    from device_agent.generation.spoken.heard import Heard

_OnChange = Callable[[bytes], None] | None


@dataclass
class TextExtraction:
    """One text and one schema. `open_turn` takes a token budget, and prompts the model with the text."""

    grammar: Grammar
    text: str
    options: GenerationOptions
    origin: RegisteredSchema | None
    codec: TokenCodec
    open_turn: Callable[[int], Turn]
    check_cancelled: Callable[[], None]
    is_stopped: Callable[[], bool]  # runs the semantic guard
    heard: "Heard | None" = None  # if the text is a transcript of speech

    def __post_init__(self) -> None:
        self._settings = self.options.get("settings") or Settings.of(self.grammar.schema)
        self._started = time.perf_counter()
        self._turn: Turn | None = None

    def run(self, finder: FieldFinder, instructions: str = "", on_change: _OnChange = None) -> Result:
        """Returns the result. `on_change` gets the text so far while the model writes a value."""
        grammar, options = self.grammar, self.options
        if (max_tokens := options.get("max_tokens")) is not None and max_tokens < (needed := minimum_budget(grammar)):
            raise BudgetError(max_tokens, needed)
        self.check_cancelled()
        named = self.heard.named_values(tree_of(grammar)) if self.heard else None
        found = (
            FoundFields(named)
            if named
            else finder.find(
                self.text,
                reference_time=options.get("reference_time"),
                instructions=instructions,
                progress=self._progress,
                check_cancelled=self.check_cancelled,
            )
        )
        if named or not finder.has_adapter:  # a call's own examples replace the version's adapter, but not its guard
            found.is_stopped = self.is_stopped()
        layout = _stopped(self._lay_out(found)) if found.is_stopped else self._write(self._lay_out(found), on_change)
        if self.heard:
            layout = layout._replace(fields=self.heard.amend(layout.fields, has_more=self._turn is not None))
        draft = FoundDraft(grammar, self.codec, layout.document, layout.fields)
        gate, ladder = PrivacyGate(grammar, self._settings, options, self.origin), None
        is_ignored = is_overheard(layout.fields)
        if not (found.is_stopped or is_ignored):  # no default and no answer from the cloud may lift these flags
            (ladder := FoundLadder(draft, self.text, self._settings, options, gate, self.check_cancelled)).run()
        self.check_cancelled()
        result = conclude(draft, draft.fields, ladder, options, gate, self._measures(found, draft), self._started)
        if result.status == "valid" and (on_text := options.get("on_text")):
            on_text(result.text)
        return result if is_ignored else gate.with_report(result, self.text)

    def _progress(self, stage: str, done: int, total: int) -> None:
        if stage == "learning":  # it happens once for a version, so it must not count as this document's latency
            self._started = time.perf_counter()
        if report := self.options.get("on_progress"):
            report(stage, done, total)

    def _lay_out(self, found: FoundFields) -> DocumentLayout:
        """Prefers null for an optional key. Where that breaks a keyword such as `oneOf`, it leaves the key out."""

        def faults(layout: DocumentLayout) -> int:
            return len(FoundDraft(self.grammar, self.codec, layout.document, layout.fields).faults)

        full, lean = (lay_out(tree_of(self.grammar), found.fields, optional_nulls=each) for each in (True, False))
        return lean if lean.document != full.document and 0 < faults(full) > faults(lean) else full

    def _write(self, layout: DocumentLayout, on_change: _OnChange) -> DocumentLayout:
        if not layout.unwritten:
            return layout
        fixed = max(len(self.codec.tokenize(spell(layout.document))), minimum_budget(self.grammar))
        budget = fixed + DEFAULT_MAX_TOKENS + self.options.get("reasoning_tokens", 0)
        try:
            self._turn = self.open_turn(self.options.get("max_tokens") or budget)
        except PromptTooLong:
            cut = unwritten("budget", "the text does not fit the model's context, so this value could not be written")
            return layout._replace(fields=layout.fields | dict.fromkeys(layout.unwritten, cut))
        jump = self.options.get("jump", True)
        shown = None if self.grammar.withheld else on_change
        draft = DocumentDraft(self._turn, for_drafts(self.grammar), self._settings, jump=jump, on_change=shown)
        return write_values(layout, draft)

    def _measures(self, found: FoundFields, draft: FoundDraft) -> dict[str, Any]:
        turn = self._turn
        return {
            "reasoning": turn.reasoning if turn else "",
            "prompt_tokens": found.prompt_tokens + (turn.prompt_tokens if turn else 0),
            "cached_tokens": found.cached_tokens + (turn.cached_tokens if turn else 0),
            "tokens": len(draft.pieces) + (turn.reasoning_tokens if turn else 0),
            "forced_tokens": 0,
            "prompt_seconds": found.prompt_seconds + (turn.prompt_seconds if turn else 0),
            "mask_seconds": draft.mask_seconds + (turn.mask_seconds if turn else 0),
        } | (self.heard.measures if self.heard else {})


def _stopped(layout: DocumentLayout) -> DocumentLayout:
    """Takes back a document on which the semantic guard fired: nothing is written, and every value is flagged."""
    empty = dict.fromkeys(layout.unwritten, FieldResult(None, None, 0.0, True))
    return layout._replace(fields=flag_stopped(layout.fields | empty))
