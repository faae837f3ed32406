import itertools
import subprocess
import sys
import threading

import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from compiler_worker import compile_schema
from device_agent import Cancelled, Model, extract
from device_agent.llama.ahead import run_ahead
from device_agent.llama.bindings import llama
from maskwire import Grammar, Vocabulary


def test_rows_and_callbacks_come_in_order_and_in_the_callers_thread():
    together, seen = threading.Barrier(4, timeout=60), []

    def run(row, options):
        if row:
            together.wait()
        options["on_text"](row)
        return row

    options = {"on_text": lambda row: seen.append((row, threading.current_thread()))}
    assert list(run_ahead(run, range(41), options, 4)) == list(range(41))
    assert seen == [(row, threading.current_thread()) for row in range(41)]


@pytest.mark.parametrize("where", ["row", "input"])
def test_an_error_comes_after_the_rows_before_it(where):
    rows, done = (10 // (5 - each) * 0 + each if where == "input" else each for each in range(9)), []
    with pytest.raises(ZeroDivisionError):
        for row in run_ahead(lambda row, _: 10 // (5 - row) * 0 + row, rows, {}, 4):
            done.append(row)
    assert done == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("how", ["close", "cancel"])
def test_stopping_cancels_the_rows_that_were_begun_and_reads_no_more(how):
    numbers, running, cancel = itertools.count(), set(), threading.Event()

    def run(row, options):
        running.add(row)
        assert row < 2 or options["cancel"].wait(60)
        running.remove(row)

    rows = run_ahead(run, numbers, {"cancel": cancel}, 2)
    assert [next(rows), next(rows)] == [None, None]
    if how == "close":
        rows.close()
    else:
        cancel.set()
        with pytest.raises(Cancelled):
            next(rows)
    assert (running, next(numbers) <= 10) == (set(), True)


def test_no_row_begins_while_the_caller_is_away_and_its_cancel_reaches_those_that_run():
    cancel, go, seen = threading.Event(), threading.Event(), []

    def run(row, options):
        if row > 1:
            go.wait(60)
            seen.append(options["cancel"].is_set())

    rows = run_ahead(run, range(100), {"cancel": cancel}, 4)
    next(rows), next(rows)
    cancel.set()
    go.set()
    for thread in threading.enumerate():
        if thread.name == "maskwire-row":
            thread.join(60)
    assert seen in ([True] * 3, [True] * 4)


def test_the_programs_end_cancels_the_rows_of_an_abandoned_iterator():
    program = """
import time
from device_agent.llama.ahead import run_ahead
def run(row, options):
    if row > 1:
        print(options["cancel"].wait(30), end=" ")
rows = run_ahead(run, range(100), {}, 3)
next(rows), next(rows)
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.count("True") in (2, 3) and "False" not in printed


@pytest.mark.slow
@pytest.mark.parametrize("source", [{}, {"x-maskwire": {"source": "written"}}])
def test_a_batch_gives_each_row_its_own_values_in_fewer_runs_of_the_model(granite, source, monkeypatch):
    properties = {"city": {"type": "string", "maxLength": 20}, "nights": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": list(properties)} | source
    vocabulary, runs, decode = Vocabulary.from_gguf(granite), [], llama.llama_decode
    grammar = Grammar.from_bytes(compile_schema(schema, vocabulary).data, vocabulary)
    documents = [{"city": city, "nights": at + 2} for at, city in enumerate(["Oslo", "Lima", "Cairo", "Rome", "Paris"])]
    texts = ["Book {nights} nights in {city}".format(**each) for each in documents]
    monkeypatch.setattr(llama, "llama_decode", lambda *arguments: runs.append(1) or decode(*arguments))
    with Model(granite, threads=1) as model:
        model.generate(grammar, texts[0])
        counts = []
        for batch in (1, None):
            runs.clear()
            rows = extract(model, grammar, [*texts[:2], " ", *texts[2:]], batch=batch)
            assert [row.document for row in rows] == [*documents[:2], None, *documents[2:]]
            counts.append(len(runs))
        assert counts[1] < counts[0]
        with pytest.raises(ValueError, match="batch must be from 1 to 16"):
            extract(model, grammar, texts, batch=0)
