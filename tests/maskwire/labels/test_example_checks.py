"""Reading examples as users save them, and checking them against a schema."""

import random
from datetime import datetime

import jsonschema_rs
import pytest

from maskwire import SchemaError
from maskwire.labels.example_checks import check_examples
from maskwire.labels.examples import Example, ExamplesError, dump_examples, merge_examples, parse_examples
from maskwire.settings import Settings
from maskwire.versioning.submission import SubmittedSchema

LINE = '{"id": 1, "text": "请把退款转到我的账户\u2028谢谢", "document": {"reason": "退款"}}'
TRANSFER = {
    "properties": {
        "kind": {"const": "transfer"},
        "amount": {"type": "integer", "maximum": 99},
        "to": {"type": "string"},
    }
}
FREEZE = {"properties": {"kind": {"const": "freeze"}, "card": {"type": "string", "maxLength": 4}}}
SCHEMA = {
    "type": "object",
    "properties": {
        "action": {
            "oneOf": [each | {"type": "object", "required": [*each["properties"]]} for each in (TRANSFER, FREEZE)]
        },
        "required": {"type": "array", "items": {"type": "string"}, "minItems": 2, "uniqueItems": True},
        "summary": {"type": "string", "x-maskwire": {"source": "written"}},
    },
    "required": ["action", "required"],
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
@pytest.mark.parametrize("layout", ["{0}\n{0}\n", "{0}\r\n\r\n{0}", "[\n{0},\n{0}\n]"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, layout):
    found = parse_examples(layout.format(LINE).encode(encoding))
    assert found == [Example("请把退款转到我的账户\u2028谢谢", {"reason": "退款"})] * 2
    assert parse_examples(dump_examples(found)) == found


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"text": "a"}', 'has no "document"'),
        ('{"text": 5, "document": {}}', '"text" must be a string'),
        ('{"text": "a", "document": {}, "reference_time": "today"}', '"reference_time" must be a time'),
        ('{"text": "a", "document": {},}', "not valid JSON"),
        ("{", "put each example on one line"),
    ],
)
def test_a_bad_line_is_named(line, words):
    with pytest.raises(ExamplesError, match=f"a.jsonl, line 3: .*{words}"):
        parse_examples(f"{LINE}\n\n{line}", "a.jsonl")


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"action": {"kind": "transfer", "amount": 100}}, r"greater than 99 \(at /action/amount\)"),
        ({"action": {"kind": "close"}}, r"\(at /action"),
        ({"action": {"Amount": 1}}, r"\(at /action/Amount\): did you mean 'amount'"),
        ({"action": {"kind": "freeze", "card": "not in the text"}}, r"too long \(at /action/card\)"),
        ({"required": ["a", "a"]}, r"\(at /required\)"),
        (None, "write {} if"),
    ],
)
def test_a_fault_is_named_with_its_pointer(document, words):
    with pytest.raises(ExamplesError, match=f"example 2: .*{words}"):
        check_examples([Example("a", {}), Example("b", document)], SCHEMA)


def test_leaving_values_out_of_a_valid_document_is_never_a_fault():
    def thinned(value):
        if isinstance(value, dict):
            return {
                key: thinned(each) if rng.random() < 0.7 else None for key, each in value.items() if rng.random() < 0.8
            }
        return value[: rng.randrange(3)] if isinstance(value, list) else value

    rng = random.Random(0)
    for action in ({"kind": "transfer", "amount": 5, "to": "Li"}, {"kind": "freeze", "card": "1234"}):
        whole = {"action": action, "required": ["a", "b"], "summary": "written freely"}
        assert jsonschema_rs.is_valid(SCHEMA, whole)
        assert check_examples([Example(f"Li 1234 a b {n}", thinned(whole)) for n in range(60)], SCHEMA) == []


def test_examples_that_teach_less_are_accepted_with_a_warning():
    documents = [{"action": {"kind": "transfer", "to": "Li"}}, {"action": {"kind": "freeze", "card": "12345"}}]
    not_copied, too_long, repeated = check_examples([Example("card 12345", each) for each in documents], SCHEMA)
    assert "example 1: 'Li' is not in the text" in not_copied and "(at /action/to)" in not_copied
    assert "too long (at /action/card)" in too_long
    assert "example 1 has the same text with another document" in repeated


def test_a_code_that_its_text_spells_otherwise_gets_no_warning():
    schema = {"type": "object", "properties": {"phone": {"type": "string", "pattern": "^[0-9]{7}$"}}}
    texts = ["电话138 0013", "１３８００１３", "幺三八零零一三", "电话138 0014"]
    (warning,) = check_examples([Example(text, {"phone": "1380013"}) for text in texts], schema)
    assert warning.startswith("example 4: '1380013' is not in the text")


def test_a_correction_replaces_its_text_unless_it_was_written_at_another_time():
    monday, friday = (Example("tomorrow", {"day": day + 1}, datetime(2026, 3, day)) for day in (2, 6))
    fixed = Example("tomorrow", {}, monday.reference_time)
    assert merge_examples([monday], [friday]) == [monday, friday]
    assert merge_examples([monday, friday], [fixed]) == [fixed, friday]


def test_instructions_and_precision_are_checked_and_long_instructions_can_be_published():
    schema = {"x-maskwire": {"instructions": "金额以元为单位。" * 1000, "precision": 0.9}}
    assert Settings.of(schema) == Settings(instructions="金额以元为单位。" * 1000, precision=0.9)
    assert SubmittedSchema.of("bank", schema).settings == {"precision": 0.9}
    for name, value in (("instructions", ["a"]), ("instructions", "a" * 8001), ("precision", 95)):
        with pytest.raises(SchemaError, match=f"{name} must be .*at /x-maskwire/{name}"):
            Settings.of({"x-maskwire": {name: value}})
