import json
import tracemalloc

import pytest

from device_agent.extraction.expected import open_expected, open_expected_file
from device_agent.extraction.inputs import FileRows, InputRow, open_rows
from device_agent.extraction.results_file import ResultsFile, line_for
from device_agent.extraction.scoring import RunSummary
from maskwire.inspection.field_tree import field_tree
from maskwire.tables.field_names import TEXT_FIELDS
from maskwire.tables.lines import InputError, open_lines
from maskwire.tables.records import RecordFile

ROWS = [InputRow("一", 1, "a", None), InputRow(2, 2, "b", None), InputRow(3, 3, "c", None)]
RUN = {"schema": "s", "version": "1.0.0", "settings": {"model": "a"}}
TYPES = {"a": "string", "n": "number", "s": "string", "on": "boolean", "gap": "string"}
ROOT = field_tree({"type": "object", "properties": {name: {"type": kind} for name, kind in TYPES.items()}})


def results(*documents, status="valid"):
    return [
        line_for(row, RUN, {"status": status, "document": document})
        for row, document in zip(ROWS, documents, strict=False)
    ]


def earlier(path, rows=ROWS, run=RUN):
    with ResultsFile(path) as journal:
        return list(journal.earlier(rows, run))


def test_a_crash_at_any_byte_resumes_to_the_same_file(tmp_path):
    path, lines = tmp_path / "out", results("空", {"n": 1.5})
    with ResultsFile(path) as journal:
        for line in lines:
            journal.append(line)
    whole = path.read_bytes()
    for cut in range(len(whole) + 1):
        path.write_bytes(whole[:cut])
        assert earlier(path) == lines[: whole[:cut].count(b"\n")]
        assert path.read_bytes() == whole[: whole[:cut].rfind(b"\n") + 1]


def test_a_file_that_is_not_this_runs_is_left_alone(tmp_path):
    path = tmp_path / "out"
    with ResultsFile(path) as journal:
        journal.append(results(1)[0])
        with pytest.raises(InputError, match="another run is writing"):
            ResultsFile(path)
    ours = path.read_bytes()
    for content, rows, message in [
        (b'{"id":"\xe4\xb8\x80","text":"a"}', ROWS, "is not a result"),
        (b"notes\n", ROWS, "is not a result"),
        (ours, [InputRow("一", 1, "changed", None)], "for another text or id"),
        (ours * 2, ROWS[:1], "past the 1 rows"),
        (ours.replace(b'"a"', b'"b"') + b'{"id":2', ROWS, r'written with model "b" \(now "a"\)'),
    ]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=message):
            earlier(path, rows)
        assert path.read_bytes() == content


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json"])
def test_memory_does_not_grow_with_the_file(tmp_path, name):
    """The file is the input and the labels of a run that is resumed."""
    path, count, text = tmp_path / name, 1000, "x" * 4000
    items = [f'{{"id": {n}, "text": "{text}", "a": "{text}"}}' for n in range(count)]
    table = "id,text,a\n" + "".join(f"{n},{text},{text}\n" for n in range(count))
    path.write_text({"a.csv": table, "a.jsonl": "\n".join(items), "a.json": f"[{','.join(items)}]"}[name])
    with open_lines(path, None, "") as lines, ResultsFile(tmp_path / "out") as journal:
        tracemalloc.start()
        try:
            rows = FileRows(file := RecordFile(lines, None, TEXT_FIELDS, None, None), None, None)
            with (tmp_path / "out").open("a") as out:
                done = {"status": "valid", "document": {"a": text}}
                out.writelines(json.dumps(line_for(row, RUN, done)) + "\n" for row in rows)
            with open_expected(file, rows, ROOT, None) as labels:
                tally = RunSummary(RUN, ROOT, labels)
                for result in journal.earlier(rows, RUN):
                    tally.add(result)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert tally.summary(1)["fields"]["/a"]["right"] == count
    assert peak < path.stat().st_size / 8


@pytest.fixture
def scores(tmp_path):
    def scores(name, content, found):
        (tmp_path / name).write_text(content, encoding="utf-8")
        (tmp_path / "in.jsonl").write_text("\n".join(json.dumps({"id": row.id, "text": row.text}) for row in ROWS))
        with (
            open_rows(tmp_path / "in.jsonl", None, None) as rows,
            open_expected_file(tmp_path / name, rows, ROOT, None, "utf-8", None) as labels,
        ):
            tally = RunSummary(RUN, ROOT, labels)
            for result in found:
                tally.add(result)
        return {field: (each["right"], each["total"]) for field, each in tally.summary(1)["fields"].items()}

    return scores


def test_each_field_is_scored(scores):
    labels = """{"id": "2", "document": {"a/b": 1, "on": true, "o": {"x": null}, "l": [{"k": "p"}, {"k": "q"}]}}
        {"id": "一", "document": {"a/b": 2.0, "o": {"x": null}, "l": []}}"""
    found = results({"a/b": 2, "o": {"x": "made up"}, "l": []}, {"a/b": "1", "on": 1, "l": [{"k": "p"}]}, "unscored")
    assert scores("e.jsonl", labels, found) == {
        "/a~1b": (1, 2),
        "/on": (0, 1),
        "/o/x": (1, 2),
        "/l": (1, 2),
        "/l/*/k": (1, 2),
    }


def test_a_row_that_is_not_valid_gets_no_credit_for_a_null(scores):
    assert scores("e.jsonl", '{"id": "一", "x": null}', results(None, status="failed")) == {"/x": (0, 1)}


def test_cells_are_read_as_their_fields_types(scores):
    found = results({"n": 24, "s": "007", "on": True, "gap": None}, {"n": 1, "s": "7", "on": False, "gap": "x"})
    labels = "id,n,s,on,gap\n一,24.0,007,TRUE,\n2,one,007,TRUE,\n"
    assert scores("e.csv", labels, found) == dict.fromkeys(["/n", "/s", "/on", "/gap"], (1, 2))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"id": 9, "x": 1}', "line 1: the id '9' is not in the input"),
        ('{"id": 2, "x": 1}\n{"id": 2, "x": 1}', "line 2: the id '2' is repeated"),
        ('{"id": 2, "document": {"x": 1}, "model_labelled": true}', "line 1: it is model-labelled"),
        ('{"id": 2, "x": 1}\n{"id": 3,', "line 2: not valid JSON"),
        ('{"id": 2, "document": 1}\n{"id": 3, "x": 1}', "line 2: it has no 'document'"),
        ('{"id": 2}', "no fields to score"),
        ('{"x": 1}', "a document for each of the 3"),
    ],
)
def test_labels_that_could_pass_unscored_are_refused(scores, content, message):
    with pytest.raises(InputError, match=message):
        scores("e.jsonl", content, [])
