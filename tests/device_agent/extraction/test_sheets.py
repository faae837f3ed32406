"""Workbooks and CSV through the command, with a model whose findings are scripted."""

import csv
import json
import random
from datetime import datetime
from pathlib import Path

import pytest
from click.testing import CliRunner
from openpyxl import Workbook, load_workbook
from openpyxl.styles import Font
from openpyxl.worksheet.table import Table

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent import InputError, Model, Pinned, Result, extract
from device_agent.results import FieldResult
from maskwire.jsontools.pointers import leaves
from maskwire.labels.example_files import read_example_file
from maskwire.labels.examples import ExamplesError, stated
from maskwire_cli.commands._shared import generating
from maskwire_cli.commands.extract import command
from tests.support.grammars import grammar_of

STRING = {"type": "string"}
ITEM = {"type": "object", "properties": {"name": STRING, "count": {"type": "integer"}}}
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "description": "客户的姓名"},
        "card": STRING,
        "due": {"type": "string", "format": "date"},
        "status": {"enum": ["open", "closed"]},
        "urgent": {"type": "boolean"},
        "tags": {"type": "array", "items": STRING},
        "items": {"type": "array", "items": ITEM},
    },
}
FOUND = {
    "我是张伟，卡号007，明天还款": {"name": "张伟", "card": "007", "due": "2026-03-02", "urgent": True},
    "李娜让王芳挂失6222020200112233445": {"name": "李娜", "card": "6222020200112233445", "status": "open"},
    "=1+1 要两支笔和纸": {"name": "=1+1", "tags": ["笔", "纸"], "items": [{"name": "笔", "count": 2}, {"name": "纸"}]},
}
FIRST, FLAGGED, THIRD = FOUND


class ScriptedModel(Model):
    def __init__(self):
        self.found, self.calls, self.stop_at = dict(FOUND), [], None

    def __exit__(self, *_exception):
        pass

    def generate(self, grammar, text, **options):
        if text == self.stop_at:
            raise KeyboardInterrupt
        self.calls.append(options)
        if options.get("on_progress"):
            options["on_progress"]("reading", 1, len(text))
        document = self.found.get(text, {})
        fields = {pointer: FieldResult(value, (2, 4), 0.9, False) for pointer, value in leaves(document)}
        if text == FLAGGED:
            fields["/name"] = fields["/name"].flagged("uncertain", "it may be 王芳")
        status, document = ("needs_review", None) if text == FLAGGED else ("valid", document)
        costs = ("prompt_tokens", "cached_tokens", "tokens", "forced_tokens", "seconds", "prompt_seconds")
        costs = dict.fromkeys((*costs, "mask_seconds", "closed_by_budget"), 0)
        return Result(status=status, text="", document=document, fields=fields, **costs)


@pytest.fixture(scope="module")
def grammar():
    return grammar_of(SCHEMA)


@pytest.fixture
def model(grammar, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(generating, "pin_from_file", lambda *_: Pinned("desk", "1", grammar))
    monkeypatch.setattr(generating, "open_generator", lambda *_: model)
    monkeypatch.setattr("device_agent.extraction.settings.model_sha256", lambda _: "model")
    book = Workbook()
    book.active.append(["说明", "=1+2"])
    sheet = book.create_sheet("三月")
    for row in [["客服记录"], ["编号", "内容", "日期", "name"], ["01", FIRST, datetime(2026, 3, 1, 9, 30), "柜员"]]:
        sheet.append(row)
    for row in [[], ["02", FLAGGED, "2026/3/5"], ["03", THIRD], ["04"]]:
        sheet.append(row)
    sheet["B6"].data_type, sheet["A1"].font = "s", Font(italic=True)
    sheet.merge_cells("A1:D1")
    sheet.add_table(Table(displayName="Messages", ref="A2:D7"))
    sheet.column_dimensions.group("C", "Z", outline_level=0)
    book.save("in.xlsx")
    return (model := ScriptedModel())


def run(*arguments):
    return CliRunner().invoke(command, ["--schema", "desk.json", "--model", "model.gguf", *arguments])


def cells(book, line):
    return {header.value: cell for header, cell in zip(book["三月"][2], book["三月"][line], strict=True)}


def correct(path, changes):
    book = load_workbook(path)
    for (line, name), value in changes.items():
        cells(book, line)[name].value = value
    book.save(path)


def documents(path):
    return [each.document for each in read_example_file(path, SCHEMA)]


def read_csv(path, delimiter=","):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


def write_csv(path, rows):
    with Path(path).open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows(rows)


def test_a_workbook_keeps_its_content_and_gains_marked_columns(model):
    done = run("in.xlsx", "-o", "out.xlsx")
    assert done.exit_code == 3, done.exception
    assert "tokens (row 1 of 4)" in done.stderr
    assert [call["reference_time"] for call in model.calls] == [datetime(2026, 3, 1, 9, 30), datetime(2026, 3, 5), None]
    book = load_workbook("out.xlsx")
    first, flagged, third, failed = (cells(book, line) for line in (3, 5, 6, 7))
    assert (book["Sheet"]["B1"].value, book["三月"]["A1"].font.italic) == ("=1+2", True)
    assert {name: cell.value for name, cell in first.items() if cell.value and name != "as extracted"} == {
        "编号": "01",
        "内容": FIRST,
        "日期": datetime(2026, 3, 1, 9, 30),
        "name": "柜员",
        "card": "007",
        "name (extracted)": "张伟",
        "due": "2026-03-02",
        "urgent": True,
        "status (maskwire)": "valid",
    }
    assert [name for name, cell in flagged.items() if cell.fill.fill_type] == ["name (extracted)", "status (maskwire)"]
    assert (flagged["name (extracted)"].value, flagged["name (extracted)"].comment.text) == ("李娜", "it may be 王芳")
    assert flagged["to check"].value == "name (extracted): it may be 王芳"
    assert (flagged["card"].value, third["card"].number_format) == ("6222020200112233445", "@")
    assert [third[name].value for name in ("tags", "items[1].count", "items[2].name")] == ["笔; 纸", 2, "纸"]
    assert (third["name (extracted)"].data_type, third["内容"].data_type) == ("s", "s")
    assert failed["to check"].value == "the row's '内容' is empty"
    table = book["三月"].tables["Messages"]
    assert (table.ref, table.column_names) == ("A2:R7", list(first))
    assert book["三月"].column_dimensions["C"].max == 4
    assert (book["三月"].column_dimensions["B"].width, first["内容"].alignment.wrap_text) == (60, True)
    assert not first["as extracted"].alignment.wrap_text


def test_a_row_is_tall_enough_for_its_text(model):
    model.found[long := FIRST * 4] = FOUND[FIRST]
    correct("in.xlsx", {(3, "内容"): long})
    run("in.xlsx", "-o", "out.xlsx")
    rows = load_workbook("out.xlsx")["三月"].row_dimensions
    assert (rows[3].height, rows[5].height) == (30, None)


def test_only_rows_that_were_edited_or_ticked_are_examples(model, caplog):
    run("in.xlsx", "-o", "out.xlsx")
    with pytest.raises(ExamplesError, match="nobody has edited or ticked a row"):
        documents("out.xlsx")
    correct("out.xlsx", {(3, "card"): "8", (6, "checked"): "是"})
    assert documents("out.xlsx") == [FOUND[FIRST] | {"card": "8"}, FOUND[THIRD]]
    assert "took 2 of 4 rows (1 edited, 1 ticked). To take more" in caplog.text
    assert read_example_file("out.xlsx", SCHEMA)[0].reference_time == datetime(2026, 3, 1, 9, 30)
    correct("out.xlsx", {(3, "checked"): "no", (6, "checked"): None, (5, "urgent"): False})
    assert documents("out.xlsx") == [FOUND[FLAGGED] | {"urgent": False}]
    assert "a flagged cell is unchanged" in caplog.text


def test_saving_and_sorting_a_csv_in_excel_is_not_an_edit(model):
    run("in.xlsx", "-o", "out.csv")
    assert Path("out.csv").read_bytes().startswith("\ufeff客服记录\r\n".encode())
    rewritten = {"007": "7", "2026-03-02": "3/2/2026", "6222020200112233445": "6.22202E+18"}
    _, header, *rows = [[rewritten.get(cell, cell) for cell in row] for row in read_csv("out.csv")]
    write_csv("saved.csv", [header, *rows[::-1]])
    with pytest.raises(ExamplesError, match="nobody has edited"):
        documents("saved.csv")
    write_csv("saved.csv", [header, *([*row[:-2], "x", row[-1]] for row in rows[:3])])
    assert documents("saved.csv") == list(FOUND.values())
    book = Workbook()
    for row in read_csv("out.csv"):
        book.active.append(row)
    book.save("saved.xlsx")
    with pytest.raises(ExamplesError, match="nobody has edited"):
        documents("saved.xlsx")
    write_csv("saved.csv", [row[:-1] for row in [header, rows[1], rows[2]]])  # without the record of the guesses
    assert documents("saved.csv") == [FOUND[THIRD]]


@pytest.mark.parametrize("output", ["out.xlsx", "out.csv", "out.tsv"])
def test_any_text_stays_text_and_reads_back(model, grammar, output):
    rng, pieces = random.Random(5), [*"=+-@'\"\t\n;,\x01\x0b 0𠮷[", "#N/A", "TRUE", "1E5", "_x0041_", "\uffff"]
    texts = ["".join(rng.choices(pieces, k=rng.randint(1, 4))).strip() or "a" for _ in range(120)]
    model.found = {text: {"name": text, "tags": [text, "b"]} for text in texts}
    extract(model, grammar, [{"body": text, "n": float("nan")} for text in texts], text_field="body", output=output)
    if output == "out.xlsx":
        sheet = (book := load_workbook(output)).active
        assert {cell.data_type for row in sheet for cell in row if cell.value is not None} == {"s"}
        for row in list(sheet)[1:]:
            row[-2].value = "yes"
        book.save(ticked := "ticked.xlsx")
    else:
        header, *rows = read_csv(output, "," if output == "out.csv" else "\t")
        assert {cell for row in rows for cell in row if cell.startswith(tuple("=+-@\t"))} <= {"-0", "-00"}
        write_csv(ticked := "ticked.csv", [header, *([*row[:-2], "yes", row[-1]] for row in rows)])
    found = [(each.text, each.document) for each in read_example_file(ticked, SCHEMA)]
    assert found == [(text, stated(model.found[text])) for text in texts]
    with pytest.raises(InputError, match="exists already"):
        extract(model, grammar, ["a"], output=output)


def test_csv_keeps_odd_rows_and_a_long_text_is_cut_in_a_workbook(model):
    Path("in.csv").write_text(f'March\nid;text;;a;a\n1;{"𠮷" * 20_000};x;y;z\n2;b;;;;extra\n3;"open\n')
    run("in.csv", "-o", "out.csv")
    assert [row[:6] for row in read_csv("out.csv", ";")] == [
        *(["March"], ["id", "text", "", "a", "a", ""], ["1", "𠮷" * 20_000, "x", "y", "z", ""]),
        *(["2", "b", "", "", "", "extra"], ["3", '"open', "", "", "", ""]),
    ]
    run("in.csv", "-o", "out.xlsx")
    row = (book := load_workbook("out.xlsx")).active[3]
    assert (row[1].value, row[-3].value[:19]) == ("𠮷" * 16_380 + " [cut]", "a text was too long")
    row[-2].value = "yes"
    book.save("out.xlsx")
    with pytest.raises(ExamplesError, match="row 3: the text was too long"):
        documents("out.xlsx")


def test_a_run_resumes_and_never_replaces_a_corrected_sheet(model):
    arguments, model.stop_at = ("in.xlsx", "-o", "out.xlsx"), THIRD
    assert "Aborted" in run(*arguments).stderr
    model.stop_at = None
    assert "Resuming: 2 of 4" in run(*arguments).stderr
    correct("out.xlsx", {(5, "name (extracted)"): "王芳"})
    corrected = Path("out.xlsx").read_bytes()
    assert "is left as it is" in run(*arguments).stderr
    assert 'with examples null (now "' in str(run(*arguments, "--examples", "out.xlsx").exception)
    assert "with reference_time" in str(run(*arguments, "--reference-time", "2026/3/9").exception)
    Path("out.xlsx.jsonl").rename("kept")
    assert "has been changed since it was written" in str(run(*arguments).exception)
    assert (Path("out.xlsx").read_bytes(), len(model.calls)) == (corrected, 3)

    Path("kept").rename("out.xlsx.jsonl")
    Path("out.xlsx").rename("corrected.xlsx")
    assert (run(*arguments).exit_code, Path("out.xlsx").exists(), len(model.calls)) == (3, True, 3)
    Path("out.xlsx").unlink()
    assert run(*arguments, "--examples", "corrected.xlsx").exit_code == 3
    assert [each.document["name"] for each in model.calls[5]["examples"]] == ["王芳"]


def test_a_formula_that_was_never_calculated_is_named(model):
    correct("in.xlsx", {(3, "内容"): "=A3"})
    assert "line 3: the row's text is a formula with no value" in run("in.xlsx").stderr


def test_a_span_in_json_counts_the_spaces_before_the_text(model):
    Path("in.jsonl").write_text(json.dumps({"text": f"\n {FIRST}"}))
    assert json.loads(run("in.jsonl").stdout)["fields"]["/name"]["span"] == [4, 6]


def test_results_without_fields_still_resume_and_score(model):
    run("in.xlsx", "-o", "out.jsonl")
    first, *_, failed = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert list(failed["fields"]) == [f"/{name}" for name in SCHEMA["properties"]]
    del first["fields"], first["reference_time"]
    Path("out.jsonl").write_text(json.dumps(first) + "\n")
    Path("labels.jsonl").write_text('{"id": "01", "due": "2026/3/2"}')
    summary = json.loads(run("in.xlsx", "-o", "out.jsonl", "--expected", "labels.jsonl", "--json").stdout)
    assert (summary["rows"], summary["other_settings"], summary["measures"]["f1"]["value"]) == (4, 1, 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o out.xls", "cannot write a .xls file"),
        ("-o ./in.xlsx", "would overwrite the input"),
        ("-o theirs.csv", "exists already"),
        ("-o absent/out.csv", "there is no folder"),
        ("--sheet 四月", "has no sheet '四月'; its sheets are 'Sheet', '三月'"),
        ("--time-field 时间", "no row has a field '时间'"),
        ("--reference-time 1/2/2026", "may be 2026-01-02 or 2026-02-01"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(model, arguments, message):
    Path("theirs.csv").write_text("a")
    assert message in str(run("in.xlsx", *arguments.split()).exception)
    assert (sorted(path.name for path in Path().iterdir()), model.calls) == (["in.xlsx", "theirs.csv"], [])


def test_flagged_guesses_are_scored_against_labels_that_excel_rewrote(model):
    Path("labels.csv").write_text("id,name,card,due,urgent\n1,张伟,7,2026/3/2,TRUE\n2,李娜,,,\n")
    scored = run("in.xlsx", "--expected", "labels.csv", "--json")
    summary = json.loads(scored.stdout)
    assert (scored.exit_code, summary["below_threshold"], summary["fields"]["/name"]["accuracy"]) == (1, ["/card"], 1)
    names = ("f1", "unflagged_right", "coverage", "invented")
    assert [summary["measures"][name]["value"] for name in names] == [10 / 11, 4 / 5, 4 / 5, 1 / 3]
    assert summary["fields"]["/name"]["coverage"] == {"value": 0.5, "low": 0, "high": 1}
    assert "0.91 (0.67-1.00)" in run("in.xlsx", "--expected", "labels.csv").stderr


def test_a_corrected_sheet_with_no_ids_is_matched_by_its_texts(model):
    Path("in.txt").write_text("\n".join(FOUND))
    run("in.txt", "-o", "out.csv")
    header, _, flagged, third = read_csv("out.csv")
    flagged[1], third[-2] = "王芳", "yes"
    write_csv("out.csv", [header, third, flagged])
    summary = json.loads(run("in.txt", "-o", "out.csv", "--expected", "out.csv", "--json").stdout)
    assert (summary["measures"]["cases"], summary["below_threshold"]) == (2, ["/name"])
