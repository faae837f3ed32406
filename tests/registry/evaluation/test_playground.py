"""The playground's requests and its editor, without a browser."""

import json

import pytest

from maskwire.extraction_tasks import ExtractedField, Extraction
from maskwire.inspection.field_tree import field_tree
from registry.db.tables.evaluation import PlaygroundRequest
from registry.errors import ConflictError
from registry.evaluation import playground
from registry.ui.forms import FormFields
from registry.ui.playground_editor import PlaygroundEditor
from tests.support.fleet.model_worker import RuleWorker, order
from tests.support.fleet.registry import shared_rig

LINE = {"type": "object", "properties": {"item": {"type": "string"}, "price": {"type": "number"}}}
SCHEMA = {
    "type": "object",
    "properties": {
        "a/b": {"type": "string"},
        "paid": {"type": "boolean"},
        "lines": {"type": "array", "items": LINE},
        "next": {"$ref": "#"},
    },
}


def editor_of(text, **mentions):
    fields = {"/a~1b": "007", "/paid": True, "/lines/0/item": "pen", "/lines/0/price": 2}
    found = {pointer: ExtractedField(json.dumps(value), None, 0.5) for pointer, value in fields.items()}
    return PlaygroundEditor(field_tree(SCHEMA), text, Extraction(found, mentions=mentions))


def retype(editor, changes):
    rows = enumerate(editor.rows())
    editor.apply_typed(FormFields({f"value-{number}": changes.get(row.pointer, row.shown) for number, row in rows}))


def test_the_text_and_its_values_never_reach_the_disk(tmp_path):
    with shared_rig(tmp_path / "db", tmp_path) as rig:
        rig.publish_version("order", order())
        request = rig.database, rig.client.version("order").id, "3 pens for Zebulon", None
        with pytest.raises(ConflictError, match="no worker with a model"):
            rig.call(playground.submit(*request))
        worker, ticket = RuleWorker(rig), rig.call(playground.submit(*request))
        assert rig.call(playground.wait(rig.database, ticket, 0)) == (None, "waiting for the worker")
        assert rig.call(worker.service.answer_next())
        with pytest.raises(ConflictError, match="try again"):
            rig.call(playground.wait(rig.database, ticket.partition(".")[0] + ".", 0))
        assert rig.call(playground.wait(rig.database, ticket, 0)).extraction.fields["/name"].value == '"Zebulon"'
        stored = b"".join(path.read_bytes() for path in tmp_path.glob("db*"))
        assert b"rules.gguf" in stored and b"Zebulon" not in stored and rig.count(PlaygroundRequest) == 0


def test_untouched_values_keep_their_type_and_confidence():
    retype(editor := editor_of("a pen"), {})
    assert editor.document() == {"a/b": "007", "paid": True, "lines": [{"item": "pen", "price": 2}]}
    assert {field.confidence for field in editor.extraction.fields.values()} == {0.5}


def test_values_items_and_nested_objects_can_be_added_and_removed():
    editor = editor_of("a pen, and ink for 三块", number=[(19, 21, "3")])
    for row in editor.rows():
        if row.adds:
            editor.add(row.adds)
    emptied = {"/lines/0/item": "", "/lines/0/price": " ", "/paid": "false", "/a~1b": "12"}
    retype(editor, emptied | {"/lines/1/item": "ink", "/lines/1/price": "三块", "/next/a~1b": "null"})
    assert editor.document() == {
        "a/b": "12",
        "paid": False,
        "lines": [{"item": "ink", "price": 3}],
        "next": {"a/b": "null"},
    }
    retype(editor, {"/lines/1/price": "１.５"})
    assert editor.document()["lines"][0]["price"] == 1.5


def test_overlapping_spans_mark_the_text_once():
    editor = editor_of(text := "😀退款 blue pen 👨‍👩‍👧")
    editor.apply_selection(0, 3, 13)
    editor.apply_selection(2, 9, 12)
    marked = [(piece.text, [row.pointer for row in piece.covering]) for piece in editor.pieces()]
    assert marked[1:3] == [("blue ", ["/a~1b"]), ("pen", ["/a~1b", "/lines/0/item"])]
    assert "".join(piece for piece, _ in marked) == text
