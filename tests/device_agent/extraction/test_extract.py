"""The public call, with a real model."""

import itertools
import re

import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from compiler_worker import compile_schema
from device_agent import Generator, InputError, Model, UnknownSchema, Violation, extract
from maskwire import Grammar, Vocabulary
from tests.support.fleet.rig import Rig


@pytest.fixture(scope="module")
def model(q4_model):
    with Model(q4_model, context=512, threads=1) as model:
        yield model


@pytest.fixture(scope="module")
def grammar(q4_model):
    vocabulary = Vocabulary.from_gguf(q4_model)
    schema = {"const": "Tokyo", "x-maskwire": {"source": "written"}}  # so that a text can be too long for the model
    return Grammar.from_bytes(compile_schema(schema, vocabulary).data, vocabulary)


def test_a_bad_row_fails_alone(model, grammar):
    rows = [{"ID": "a", "Text": "hi"}, {"ID": "b", "Text": " "}, {"input": "hi"}, None, "\ud800", "word " * 999, "hi"]
    found = [
        (row.id, row.status, row.document or re.sub(r" [0-9].*", "", row.error))
        for row in extract(model, grammar, rows)
    ]
    assert found == [
        ("a", "valid", "Tokyo"),
        ("b", "failed", "the row's 'Text' is empty"),
        (None, "failed", "the row has no string in 'Text'"),
        (4, "failed", "the row has no string in 'Text'"),
        (5, "failed", "the row holds bytes that are not text"),
        (6, "failed", "the prompt takes"),
        (7, "valid", "Tokyo"),
    ]


def test_a_first_mapping_with_no_text_fails_alone(model, grammar):
    first, second = extract(model, grammar, [{"id": "a", "body": "hi"}, {"id": "b", "text": "hi"}])
    assert (first.id, first.status, second.id, second.document) == ("a", "failed", "b", "Tokyo")
    assert first.error == "the row has no field 'text': give one of ['id', 'body'] as text_field"


def test_rows_are_read_only_as_results_are_asked_for(model, grammar):
    numbers = itertools.count()
    results = extract(model, grammar, map(str, numbers), rules=[lambda city: [Violation("", "closed", "no office")]])
    assert next(numbers) == 0
    row = next(results)
    assert (row.text, row.status, row.document, next(numbers)) == ("1", "needs_review", None, 2)
    assert row.result.violations[0].keyword == "closed"


def test_a_file_with_its_own_names(model, grammar, tmp_path):
    (path := tmp_path / "mail.dat").write_text("no,body\n7,你好\n", encoding="gbk")
    (row,) = extract(model, grammar, str(path), text_field="body", id_field="no", format="csv", encoding="gbk")
    assert (row.id, row.line, row.text, row.document) == ("7", 2, "你好", "Tokyo")


def test_wrong_arguments_are_named(model, grammar):
    with pytest.raises(InputError, match=r"no file 'Cancel my order'; a string is read as a path"):
        next(extract(model, grammar, "Cancel my order"))
    with pytest.raises(InputError, match="a string is read as a path"):
        next(extract(model, grammar, "longer than a file's name " * 99))
    with pytest.raises(InputError, match=r"no field 'no'.* as id_field"):
        next(extract(model, grammar, [{"text": "hi"}], id_field="no"))
    with pytest.raises(TypeError, match="not one dict"):
        extract(model, grammar, {"text": "hi"})
    with pytest.raises(TypeError, match="a Model and a Grammar"):
        extract(model, "ticket", ["hi"])


def test_a_generator_keeps_the_version_that_was_active_at_the_call(q4_model, tmp_path, monkeypatch):
    with Rig(tmp_path / "registry.db", tmp_path, monkeypatch) as rig:
        rig.add_vocabulary(q4_model)
        device = rig.add_device(q4_model)
        rig.deploy("word", {"const": {"a": 1, "b": 2}})
        with Generator(device.store.directory, threads=1) as generator:
            with pytest.raises(UnknownSchema):
                extract(generator, "absent", [])
            results = extract(generator, "word", ["a"])
            rig.deploy("word", {"const": {"b": 2, "a": 1}}, "1.1.0")
            assert [(row.result.version, *row.document) for row in results] == [("1.0.0", "a", "b")]
