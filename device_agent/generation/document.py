"""Writes one document: decodes it under the masks, checks and repairs it, and builds the result."""

import codecs
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from device_agent.generation.decoding.draft import DocumentDraft, FinishedDraft
from device_agent.generation.decoding.turn import Turn
from device_agent.generation.flags import Fields, fields_of_draft, flag_unasked, flag_violations, without
from device_agent.generation.guards import flag_stopped, for_drafts
from device_agent.generation.prompt import Prompt
from device_agent.generation.schema_cache import tree_of
from device_agent.llama.lanes import lent_seconds
from device_agent.results import NO_COMMAND, GenerationOptions, Result, Step
from device_agent.uplink.gate import PrivacyGate
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar
from maskwire.settings import Settings

if TYPE_CHECKING:
    from device_agent.generation.recovery.ladder import RecoveryLadder
    from device_agent.generation.spoken.heard import Heard
    from maskwire.validator import Violation


def may_be_revised(grammar: Grammar, options: GenerationOptions) -> bool:
    """Returns whether checks run after the masks. If so, recovery may change text that was already written."""
    settings = options.get("settings") or Settings.of(grammar.schema)
    return bool(
        grammar.deferred
        or grammar.withheld
        or options.get("rules")
        or options.get("into")
        or settings.recovery.min_probability
        or settings.privacy.webhook
    )


def write_document(
    turn: Turn,
    grammar: Grammar,
    options: GenerationOptions,
    origin: RegisteredSchema | None = None,
    *,
    prompt: Prompt = (),
    on_change: Callable[[bytes], None] | None = None,
    heard: "Heard | None" = None,
) -> Result:
    """Writes a document in `turn`. `on_change` receives every draft, even one that recovery later replaces.

    Rules get the user's part of `prompt`. For a text, the author must have asked for written values.
    `heard` is the transcript, if the user spoke.
    """
    settings = options.get("settings") or Settings.of(grammar.schema)
    said = [prompt] if isinstance(prompt, str) else [each["content"] for each in prompt if each["role"] == "user"]
    is_stopped = bool(said) and turn.is_stopped(origin, said[-1])
    checked = may_be_revised(grammar, options) and not (is_stopped or (heard and heard.objection))
    flags_written = isinstance(prompt, str) and grammar.schema is not None and tree_of(grammar).source != "written"
    send = _text_emitter(options.get("on_text"))

    def changed(text: bytes) -> None:
        if on_change and not (grammar.withheld or is_stopped):
            on_change(text)
        if not (checked or flags_written or is_stopped or heard):  # text that was sent cannot be taken back
            send(text)

    jump = options.get("jump", True)
    draft = DocumentDraft(turn, for_drafts(grammar), settings, jump=jump, revisable=checked, on_change=changed)
    draft.finish()
    gate, ladder = PrivacyGate(grammar, settings, options, origin), None
    if checked:
        # Imported here, because it loads the validator, which most conversations do not need.
        from device_agent.generation.recovery.written_ladder import WrittenLadder

        (ladder := WrittenLadder(draft, "\n\n".join(said), settings, options, gate, grammar)).run()
    fields = flag_unasked(fields_of_draft(draft), grammar) if flags_written else fields_of_draft(draft)
    fields = heard.amend(fields, has_more=True) if heard else fields
    fields = flag_stopped(fields) if is_stopped else fields
    measures = {
        "reasoning": turn.reasoning,
        "prompt_tokens": turn.prompt_tokens,
        "cached_tokens": turn.cached_tokens,
        "tokens": len(turn.tokens) + len(draft.pieces) - turn.prompt_tokens,
        "forced_tokens": sum(piece.forced for piece in draft.pieces),
        "prompt_seconds": turn.prompt_seconds,
        "mask_seconds": turn.mask_seconds,
    } | (heard.measures if heard else {})
    result = conclude(draft, fields, ladder, options, gate, measures, turn.started)
    turn.tokens += draft.tokens
    if result.status == "valid":
        send(draft.text)
    return result if is_overheard(fields) else gate.with_report(result, "\n\n".join(said))


def is_overheard(fields: Fields) -> bool:
    """Returns whether the fields are of talk that was no command. That is neither reported nor counted."""
    return any(field.reason == NO_COMMAND for field in fields.values())


def conclude(
    draft: FinishedDraft,
    fields: Fields,
    ladder: "RecoveryLadder[Any] | None",
    options: GenerationOptions,
    gate: PrivacyGate,
    measures: dict[str, Any],
    started: float,
) -> Result:
    """Builds the result of a draft that has been checked, uploads it if it is valid, and counts it."""
    settings, origin = options.get("settings") or Settings.of(draft.grammar.schema), gate.origin
    flagged = flag_violations(fields, ladder.reasons if ladder else {})
    steps, verdict = ladder.steps if ladder else [], dict[str, Any]()
    if any(field.review for field in flagged.values()):
        verdict = _review(draft, fields, flagged, ladder, steps)
    else:
        verdict = {"status": "valid", "text": draft.text.decode(), "document": draft.document()}
        verdict["parsed"] = options["into"].model_validate_json(draft.text) if options.get("into") else None
        if settings.privacy.upload:
            steps.append(gate.upload(verdict["document"]))
    result = Result(
        **verdict,
        **measures,
        fields=flagged,
        steps=tuple(steps),
        name=origin.name if origin else None,
        version=origin.version if origin else None,
        closed_by_budget=any(field.reason == "budget" for field in flagged.values()),
        seconds=max(0.0, time.perf_counter() - started - lent_seconds()) + measures.get("speech_seconds", 0.0),
    )
    if origin and origin.on_result and not is_overheard(fields):
        origin.on_result(result, draft.pieces, options.get("share", False))
    return result


def _review(
    draft: FinishedDraft, fields: Fields, flagged: Fields, ladder: "RecoveryLadder[Any] | None", steps: list[Step]
) -> dict[str, Any]:
    """Returns the members of a result that needs review. `fields` has the flags from before the checks."""
    from maskwire.validator import Violation

    reasons, failing = (ladder.reasons, ladder.failing_pointers()) if ladder else ({}, [])
    # A value that is flagged for one reason is not listed again for what follows from it.
    violations = [each for each, reason in reasons.items() if reason == "rule" or _agrees(flagged, each, reason)]
    listed = {each.pointer for each in violations}
    own = [pointer for pointer, field in fields.items() if field.review]
    violations += (Violation(at, fields[at].reason or "", fields[at].message) for at in own if at not in listed)
    partial = without(draft.document(), {*failing, *own}, ladder.relaxed_values() if ladder else {})
    steps.append(Step("review", tuple(dict.fromkeys([*failing, *own])), "done"))
    verdict = {"status": "needs_review", "text": "", "document": None, "violations": tuple(violations)}
    return verdict | {"partial": partial, "best_guess": draft.document()}


def _agrees(flagged: Fields, violation: "Violation", reason: str) -> bool:
    return violation.pointer not in flagged or flagged[violation.pointer].reason == reason


def _text_emitter(on_text: Callable[[str], None] | None) -> Callable[[bytes], None]:
    """Returns a function that takes the text so far, and sends its new whole characters to `on_text`."""
    utf8, sent = codecs.getincrementaldecoder("utf-8")(), 0

    def send(text: bytes) -> None:
        nonlocal sent
        if on_text:
            new, sent = utf8.decode(text[sent:]), len(text)
            if new:
                on_text(new)

    return send
