import csv
import io
import json
import random

import pytest

from maskwire_cli.extraction.inputs import TEXT_FIELDS, rows_of
from maskwire_cli.extraction.records import read_records
from maskwire_cli.extraction.text_files import InputError

TEXTS = ["我叫张伟，耳机坏了，要退款。", 'He said "no", twice; 𠮷\u2028é']


@pytest.fixture
def read(tmp_path):
    def read(name, content, encoding=None, text_field=None, id_field=None):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        file = read_records(tmp_path / name, None, encoding, (text_field,) if text_field else TEXT_FIELDS)
        return [(row.id, row.fault or row.text) for row in rows_of(file, text_field, id_field)]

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


def test_a_bad_row_fails_alone(read):
    content = (
        b'id,text\n1,"open\n2,fine\n3,"quoted"\n4,a,b\n5\n6,\xff\n7, \n8,' + b"x" * 200_000 + "\n9,好的好的".encode()
    )
    assert [(id, text[:22]) for id, text in read("a.csv", content)] == [
        (None, "its quotes do not pair"),
        ("2", "fine"),
        ("3", "quoted"),
        ("4", "it has 3 cells and the"),
        ("5", "it has no string in 't"),
        ("6", "it holds bytes that ar"),
        ("7", "its 'text' is empty"),
        ("8", "x" * 22),
        ("9", "好的好的"),
    ]
    content = (
        b'{"text": "a"}\n{"text": \n{"text": 5}\n{"text": "\xff"}\n{"text": "\\ud800"}\n{"input": "c"}\n{"text": "b"}'
    )
    assert [text[:14] for _, text in read("a.jsonl", content)] == [
        *("a", "not valid JSON", "it has no stri", "it holds bytes", "a string holds", "it has no stri", "b")
    ]
    for encoding, damage in [("gb18030", b"\xff"), ("utf-16-le", b"\x00\xd8")]:
        content = f"1 {TEXTS[0]}\n".encode(encoding) + damage + f"x\n{TEXTS[0]}".encode(encoding)
        assert [text[:4] for _, text in read("a.txt", content)] == ["1 我叫", "it h", "我叫张伟"]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "", {}, "has no rows"),
        ("a.csv", "id,text\n", {}, "has no rows"),
        ("a.csv", "id,body,channel\n1,hi,text\n2,ho,mail\n", {}, "no header with a column 'text'.*'body'"),
        ("a.csv", "text,text\na,b\n", {}, "two columns are named 'text'"),
        ("a.csv", b"PK\x03\x04...", {}, "is a workbook"),
        ("a.jsonl", '{"body": "a"}', {}, "the first has 'body': see --text-field"),
        ("a.jsonl", '{"text": "a"}', {"id_field": "no"}, "see --id-field"),
        ("a.json", '[\n{"text": "a"},\n', {}, "nor one array: .* ends too early"),
        ("a.txt", "Hélène Müller\nJosé\n".encode("cp1252"), {}, "line 1: .* --encoding"),
        ("a.txt", "a", {"encoding": "base64"}, "not the name of a text encoding"),
        ("a.dat", "a", {}, "give --format"),
    ],
)
def test_a_file_that_cannot_be_used_says_why(read, name, content, options, message):
    with pytest.raises(InputError, match=message):
        read(name, content, **options)
