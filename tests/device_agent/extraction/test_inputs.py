import csv
import io
import json
import random

import pytest

from device_agent.extraction.inputs import FileRows
from maskwire import MaskwireError
from maskwire.tables.field_names import TEXT_FIELDS
from maskwire.tables.lines import InputError, open_lines
from maskwire.tables.records import RecordFile

TEXTS = ["我叫张伟，耳机坏了，要退款。", 'He said "no", twice; 𠮷\u2028é']


@pytest.fixture
def read(tmp_path):
    def read(name, content, encoding=None, text_field=None, id_field=None, quotes=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        with open_lines(tmp_path / name, encoding, "--encoding") as lines:
            file = RecordFile(lines, None, (text_field,) if text_field else TEXT_FIELDS, quotes, id_field)
            return [(row.id, row.error or row.text) for row in FileRows(file, text_field, id_field)]

    return read


def as_csv(rows, **dialect):
    csv.writer(buffer := io.StringIO(), **dialect).writerows(rows)
    return buffer.getvalue()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030"])
def test_every_format_in_every_encoding(read, encoding):
    lines = "".join(
        json.dumps({"id": i, "text": t}, ensure_ascii=False) + "\r\n" for i, t in zip("ab", TEXTS, strict=True)
    )
    for name, content in [("a.jsonl", lines), ("a.csv", as_csv([("id", "text"), *zip("ab", TEXTS, strict=True)]))]:
        assert read(name, content.encode(encoding)) == [("a", TEXTS[0]), ("b", TEXTS[1])]
    assert read("a.txt", "\n\n".join(TEXTS[::-1]).encode(encoding)) == [(1, TEXTS[1]), (2, TEXTS[0])]


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_csv_module_writes_is_read_back(read, seed):
    rng = random.Random(seed)
    rows = [(f"r{n}", "a" + "".join(rng.choices(',;\t|"\n 空x', k=rng.randrange(9))) + "z") for n in range(8)]
    content = as_csv([("id", "text"), *rows], delimiter=rng.choice(",;\t|"), quoting=rng.choice([0, 1]))
    assert read("a.csv", content) == rows


@pytest.mark.parametrize(
    "content",
    [
        "sep=;\r\nID;Text\r\n007;a, b\r\n;\r\n",
        'Tickets, March\n\n id , text ,,\n007, "a, b",,\nid,text,,\n',
        '编号,内容\r007,"a, b\0\0"\r\x1a',
    ],
)
def test_spreadsheets_forms(read, content):
    assert read("a.csv", content) == [("007", "a, b")]


def test_other_forms(read):
    assert read("a.csv", "text\na, b; c\n") == [(1, "a, b; c")]
    assert read("a.csv", "no,body,text\n7,a,b\n", text_field="Body", id_field="no") == [("7", "a")]
    assert read("a.json", '[\n{"id": 4.0, "prompt": "a"},\n{"prompt": "b"}\n]') == [(4, "a"), (None, "b")]
    assert read("a.jsonl", '"a"\n"b"') == [(1, "a"), (2, "b")]
    assert read("a.txt", "José\n".encode("cp1252"), encoding="cp1252") == [(1, "José")]


BARE = ['"Lamp is broken, the caller said', "The fan is noisy", 'I need a tube of 18"', "All is well"]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("seed", range(20))
def test_quotes_in_plain_tsv_are_text(read, seed, ending):
    rng = random.Random(seed)
    texts = rng.choices([*BARE, '"Hi" she said', '"', 'a "b" c'], k=6) if seed else BARE
    columns = rng.choice([("id", "text"), ("text", "id"), ("id", "text", "tag"), ("tag", "text")]) if seed else None
    rows = [{"id": str(n), "text": text, "tag": "x"} for n, text in enumerate(texts, 1)]
    lines = [names := columns or ("id", "text"), *([row[name] for name in names] for row in rows)]
    content = "".join("\t".join(line) + ending for line in lines)
    found = read("a.tsv", content)
    assert [(str(id), text) for id, text in found] == [(row["id"], row["text"]) for row in rows]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("delimiter", ",\t")
def test_quoted_cells_may_hold_lines(read, caplog, delimiter, ending):
    rows = [("1", "Hello,\nit broke.\n\nThanks, Ann"), ("2", '"Hi" she said'), ("3", "a\n\tb"), ("4", '18"')]
    content = as_csv([("id", "text"), *rows], delimiter=delimiter, lineterminator=ending)
    assert read("a.csv", content, quotes="cells") == rows
    if (delimiter, ending) == ("\t", "\n"):  # a tab in a cell of several lines needs the option
        content, rows[2] = content.replace("a\n\tb", "a\n b"), ("3", "a\n b")
    assert read("a.csv", content) == rows
    assert "joins lines 2 to 5 into one row (rows like this: 2)" in caplog.text


def test_rows_between_bare_quotes_may_be_incomplete(read):
    found = read("a.tsv", 'id\ttext\ttag\r\nT-8\t"Lamp\tx\nT-9\n\tFan\n\nT-10\t18"\n', quotes="text")
    assert [id for id, _ in found] == ["T-8", "T-9", None, "T-10"]


@pytest.mark.parametrize(
    ("content", "as_text", "as_cells"),
    [
        ('text\tlabel\n"Great phone\tgood\nsecond complaint\nthe screen is 6"\tbad\nfourth\tgood\n', 4, 2),
        ('id\ttext\n1\t"Order:\napples\n3\tpears"\n', 3, 1),
    ],
)
def test_a_quoted_tsv_cell_with_lines_and_tabs_needs_a_choice(read, content, as_text, as_cells):
    with pytest.raises(InputError, match=r"opens on line 2 and closes on line 4.*--quotes"):
        read("a.tsv", content)
    assert [len(read("a.tsv", content, quotes=quotes)) for quotes in ("text", "cells")] == [as_text, as_cells]


def test_plain_tsv_with_mixed_line_ends_is_read_as_rows(read):
    content = 'id\ttext\n1\t"Great phone\n2\tsecond\r\n3\tthe screen is 6"\r\n4\tx\n'
    assert read("a.tsv", content) == [("1", '"Great phone'), ("2", "second"), ("3", 'the screen is 6"'), ("4", "x")]


def test_a_quote_in_csv_that_may_swallow_rows_needs_a_choice(read):
    content = 'id,text\n1,"Lamp\n2,Fan\n3,18"\n4,Well\n'
    with pytest.raises(InputError, match=r"opens on line 2 and closes on line 4.*--quotes"):
        read("a.csv", content)
    assert read("a.csv", content, quotes="text") == [("1", '"Lamp'), ("2", "Fan"), ("3", '18"'), ("4", "Well")]
    one_cell = [("1", "Lamp\n2,Fan\n3,18"), ("4", "Well")]
    assert read("a.csv", content, quotes="cells") == one_cell == read("a.csv", as_csv([("id", "text"), *one_cell]))


@pytest.mark.parametrize("indent", [None, 1])
def test_an_array_is_read_item_by_item(read, monkeypatch, indent):
    monkeypatch.setattr("maskwire.tables.records._CHUNK_SIZE", 7)
    items = [{"id": n * 1234567, "text": '],"' * n + "a"} for n in range(30)]
    assert read("a.json", json.dumps(items, indent=indent)) == [(item["id"], item["text"]) for item in items]


def test_a_bad_row_fails_alone(read):
    content = (
        b'id,text\n1,"open\n2,fine\n3,"quoted"\n4,a,b\n5\n6,\xff\n7, \n8,' + b"x" * 200_000 + "\n9,好的好的".encode()
    )
    assert [(id, text[:27]) for id, text in read("a.csv", content, "utf-8")] == [
        (None, "its quotes do not pair up: "),
        ("2", "fine"),
        ("3", "quoted"),
        ("4", "it has 3 cells but the head"),
        ("5", "the row has no string in 't"),
        ("6", "the row holds bytes that ar"),
        ("7", "the row's 'text' is empty"),
        ("8", "x" * 27),
        ("9", "好的好的"),
    ]
    content = (
        b'{"text": "a"}\n{"text": \n{"text": 5}\n{"text": "\xff"}\n{"text": "\\ud800"}\n{"input": "c"}\n{"text": "b"}'
    )
    assert [text[:19] for _, text in read("a.jsonl", content, "utf-8")] == [
        *("a", "not valid JSON: the", "the row has no stri", "the row holds bytes"),
        *("a string holds a lo", "the row has no stri", "b"),
    ]
    for encoding, damage in [("gb18030", b"\xff"), ("utf-16-le", b"\x00\xd8")]:
        content = f"1 {TEXTS[0]}\n".encode(encoding) + damage + f"x\n{TEXTS[0]}".encode(encoding)
        assert [text[:19] for _, text in read("a.txt", content, encoding)] == [
            f"1 {TEXTS[0]}",
            "the row holds bytes",
            TEXTS[0],
        ]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "", {}, "has no rows"),
        ("a.csv", "id,text\n", {}, "has no rows"),
        ("a.csv", "id,body,channel\n1,hi,text\n2,ho,mail\n", {}, "no header with a column 'text'.*'body'"),
        ("a.csv", "text,text\na,b\n", {}, "two columns are named 'text'"),
        ("a.csv", b"PK\x03\x04...", {}, "is a workbook"),
        ("a.jsonl", '{"body": "a"}', {}, "the first has 'body': name the field that has the text with --text-field"),
        ("a.jsonl", '{"text": "a"}', {"id_field": "no"}, r"set id_field \(--id-field\)"),
        ("a.json", '[\n{"text": "a"},\n', {}, "nor one JSON array: .* ends too early"),
        ("a.txt", "Hélène Müller\nJosé\n".encode("cp1252"), {}, "cannot tell the encoding.* --encoding"),
        ("a.txt", "a", {"encoding": "base64"}, "not the name of a text encoding"),
        ("a.dat", "a", {}, r"set format \(--format\)"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(read, name, content, options, message):
    with pytest.raises(MaskwireError, match=message):
        read(name, content, **options)
