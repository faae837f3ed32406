"""Lets the model write the values that cannot be found in the text, each in its place in the document."""

from collections.abc import Iterator

from device_agent.generation.assembly.found_draft import spell
from device_agent.generation.assembly.layout import DocumentLayout
from device_agent.generation.decoding.draft import DocumentDraft
from device_agent.generation.flags import fields_of_draft, flag_unasked
from device_agent.generation.recovery.edits import drop_unfinished_value, write_value
from device_agent.results import FieldResult
from maskwire.jsontools.pointers import ancestors, value_at, with_value
from maskwire.jsontools.spans import find_spans


def write_values(layout: DocumentLayout, draft: DocumentDraft) -> DocumentLayout:
    """Returns `layout` with its unwritten values filled in. `draft` must be empty."""
    in_place = set(_write_in_place(layout, draft))
    written, spans, document = draft.document(), draft.spans(), layout.document
    new = {pointer: dict[str, FieldResult]() for pointer in layout.unwritten}
    for pointer, field in fields_of_draft(draft).items():
        for around in new.keys() & ancestors(pointer):
            new[around][pointer] = field
    for pointer in layout.unwritten:
        # After the found values broke off, the model's items need not be the same as those that were found.
        is_in_array = any(isinstance(value_at(document, each), list) for each in ancestors(pointer))
        if pointer in in_place or (pointer in spans and not is_in_array):
            document = with_value(document, pointer, value_at(written, pointer))
            new[pointer] = flag_unasked(new[pointer], draft.grammar)
        elif draft.closed_by_budget:
            new[pointer] = {pointer: unwritten("budget", "the token budget left no room for this value")}
        else:
            new[pointer] = {pointer: unwritten("conflict", "it was not written, as an earlier value is not valid")}
    groups = (new.get(pointer, {pointer: field}) for pointer, field in layout.fields.items())
    return DocumentLayout(document, {pointer: field for group in groups for pointer, field in group.items()}, [])


def unwritten(reason: str, message: str) -> FieldResult:
    """Returns the field of a value that the model could not write."""
    return FieldResult(None, None, 0.0, True, reason, message)


def _write_in_place(layout: DocumentLayout, draft: DocumentDraft) -> Iterator[str]:
    """Yields each value that was written after all the found values before it. It leaves a finished draft.

    If the masks refuse a found value, the model writes the rest. What it writes for found values is never used.
    """
    text, at = spell(layout.document), 0
    spans = find_spans(text, finished=True)
    for pointer in layout.unwritten:
        if not (draft.write(text[at : spans[pointer].lead]) and write_value(draft)):
            break
        at = spans[pointer].end or 0
        yield pointer
    else:
        if draft.write(text[at:]) and draft.is_complete:
            return
    draft.on_change = None  # so that nobody sees its stand-ins for the found values
    drop_unfinished_value(draft)
    draft.finish()
