"""Plain sheets of labels. Those that `extract` marked are tested with it."""

import io
import zipfile
from datetime import datetime, time

import pytest
from openpyxl import Workbook

from maskwire.inspection.field_tree import field_tree
from maskwire.labels.cell_values import read_cell
from maskwire.labels.example_files import load_examples
from maskwire.labels.examples import Example, ExamplesError

STRING, DATE = {"type": "string"}, {"type": "string", "format": "date"}
STRINGS = {"type": "array", "items": STRING}
SCHEMA = {
    "type": "object",
    "properties": {
        "phone": STRING,
        "due": DATE,
        "urgent": {"type": "boolean"},
        "customer": {"type": "object", "properties": {"name": STRING}},
        "items": {"type": "array", "items": {"type": "object", "properties": {"count": {"type": "integer"}}}},
    },
}


def workbook(*rows):
    book = Workbook()
    book.active.append(["notes"])
    sheet = book.create_sheet("三月")
    for row in rows:
        sheet.append(row)
    book.save(data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(
    ("schema", "cell", "text", "value"),
    [
        (DATE, "2026/12/28", "", "2026-12-28"),
        (DATE, "2026年1月2日", "", "2026-01-02"),
        (DATE, "12/28/2026 0:00", "", "2026-12-28"),
        (DATE, "02.01.2026", "", "2026-01-02"),
        (DATE, "46384", "", "2026-12-28"),
        ({"type": "number"}, "(1.200,5)", "", -1200.5),
        ({"type": "number"}, "\u22121\xa0200,5", "", -1200.5),
        ({"type": "number"}, "-$12.25", "", -12.25),
        (DATE, "28-Dec-26", "", "2026-12-28"),
        ({"type": "string", "format": "time"}, "2:30 PM", "", "14:30:00"),
        (STRING, "2026/12/28", "due 2026-12-28.", "2026-12-28"),
        (STRING, "2026-12-28", "12月28日到期", "12月28日"),
        (STRING, "4-Mar", "a 3/4 inch pipe", "3/4"),
        (STRING, "14:30:00", "at 14:30", "14:30"),
        (STRING, "7", "agent 007", "007"),
        (STRING, "7", "agent 007 in room 7", "7"),
        (STRING, "75583210000", "电话0755 8321 0000", "075583210000"),
        (STRING, "1.38E+10", "电话１３８００１３８０００，尾号1234", "13800138000"),
        (STRING, "13800138000.0", "", "13800138000"),
        (STRING, "6222020200112230000", "卡号6222020200112233445", "6222020200112233445"),
        (STRING, "8613800138000", "call +8613800138000", "8613800138000"),
        (STRING, "1.5", "size 1.50", "1.50"),
        (STRING, "12E3", "part 12E3", "12E3"),
        ({"type": "string", "pattern": "^[0-9]{6}$"}, "518", "", "000518"),
        ({"enum": ["01", "02"]}, "2", "", "02"),
        ({"enum": ["Refund", 1]}, "refund ", "", "Refund"),
        ({"type": "boolean"}, "TRUE", "", True),
        ({"type": "boolean"}, "否", "", False),
        ({"type": "number"}, "¥1,200.50", "", 1200.5),
        ({"type": "number"}, "12,5", "", 12.5),
        ({"type": "integer"}, "1.38E+10", "", 13_800_000_000),
        ({"type": "integer"}, "1.38E+10", "no. 13800138000", 13800138000),
        ({"type": "integer"}, "many", "", "many"),
        (STRINGS, "北京、上海", "去北京、上海", ["北京", "上海"]),
        (STRINGS, "Smith, John", "for Smith, John", ["Smith, John"]),
        (STRINGS, "red, blue", "red and blue", ["red", "blue"]),
        (STRINGS, '["a; b"]', "", ["a; b"]),
        ({"type": "array", "items": {"type": "integer"}}, "1,200; 3", "", [1200, 3]),
    ],
)
def test_a_cell_is_read_as_it_was_before_excel_rewrote_it(schema, cell, text, value):
    found = read_cell(cell, field_tree(schema), text)
    assert (found, type(found)) == (value, type(value))


def test_a_plain_workbook_counts_whole():
    data = workbook(
        ["客服记录"],
        [],
        ["编号", "内容", "日期", "时间", "Phone", "due", "urgent", "customer.name", "items[2].count"],
        [1, "张伟 0755123", datetime(2026, 3, 1), time(9, 30), 755123, datetime(2026, 12, 28), False, "张伟", 2.0],
        [],
        [2, "你好"],
    )
    first, second = load_examples(data, "upload", SCHEMA)
    document = {"phone": "0755123", "due": "2026-12-28", "urgent": False, "customer": {"name": "张伟"}}
    assert first == Example("张伟 0755123", document | {"items": [{"count": 2}]}, datetime(2026, 3, 1, 9, 30))
    assert (second, second.place) == (Example("你好", {}), "upload, row 6")


def test_other_rows_settle_the_order_of_day_and_month():
    examples = load_examples(b"text,due\na,1/2/2026\nb,28/12/2026\n", "a.csv", SCHEMA)
    assert [each.document["due"] for each in examples] == ["2026-02-01", "2026-12-28"]


def zipped():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("content.xml", "")
    return data.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b"text,due\na,1/2/2026\n", "line 2, column 'due': '1/2/2026' may be 2026-01-02 or 2026-02-01"),
        ("a.csv", b"text,phone\n13800138000 or 13800138001,1.38E+10\n", "line 2, column 'phone': .* lost digits"),
        ("a.csv", b"text,colour\na,red\n", "no column for any field"),
        ("a.csv", b"text,due,Due\na,,\n", "'due' and 'Due' are for one field"),
        ("a.csv", b"body,due\na,\n", "no header with a column 'text'.*'body'"),
        ("a.csv", b"text,phone\n,123\n", 'line 2: "text" must be'),
        ("a.xls", b"\xd0\xcf\x11\xe0", "old .xls workbook or has a password"),
        ("a.ods", zipped(), "cannot be read as an .xlsx workbook"),
        ("a.xlsx", b'{"text": "a"}', "cannot be read as an .xlsx workbook"),
    ],
    ids=range(9),
)
def test_a_sheet_that_cannot_be_used_says_why(name, data, message):
    with pytest.raises(ExamplesError, match=message):
        load_examples(data, name, SCHEMA)
