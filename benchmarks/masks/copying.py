"""The time of a step with the copy mask, by the length of the text."""

import json
from itertools import product
from pathlib import Path
from time import process_time_ns

import numpy as np

from benchmarks.data import QWEN2, CorpusTokenizer
from benchmarks.masks.steps import REPEATS
from benchmarks.report import PAGE, SPREAD, Table, duration, spread
from compiler_worker import compile_schema
from maskwire import Grammar, Vocabulary

TEXT = {"type": "string"}
DOCUMENT = {"name": "张三", "phone": "13800138000", "email": "ana@example.com", "tags": ["red", "blue"]}
FACTS = " 张三 13800138000 ana@example.com red blue "
EMAILS = {'`"format": "email"`': {"format": "email"}, '`"pattern": "@"`': {"pattern": "@"}}
LENGTHS = (300, 3000, 100_000)
BUDGET = 256


def _schema(email: dict[str, str]) -> dict[str, object]:
    phone = {"type": ["string", "null"], "pattern": r"^1\d{10}$"}
    tags = {"type": "array", "items": TEXT, "uniqueItems": True}
    return {"type": "object", "properties": {"name": TEXT, "phone": phone, "email": TEXT | email, "tags": tags}}


def _times(grammar: Grammar, text: str, tokens: list[int]) -> list[int]:
    """The time to start the matcher, and then that of each step."""
    words, marks = np.zeros(grammar.vocabulary.mask_words, np.uint32), [process_time_ns()]
    matcher = grammar.matcher(BUDGET, copy_from=text)
    marks.append(process_time_ns())
    for token in tokens:
        matcher.fill_mask(words)
        matcher.advance(token)
        marks.append(process_time_ns())
    return np.diff(marks).tolist()


def copying_table(data: Path) -> Table:
    vocabulary = Vocabulary.from_gguf(data / QWEN2)
    tokens = CorpusTokenizer(data / QWEN2)(json.dumps(DOCUMENT, ensure_ascii=False).encode())
    prose = "".join(path.read_text("utf-8") for path in sorted(PAGE.parents[1].rglob("*.md"))).replace("@", "")
    table = Table("copying", ["Email field", "Characters", "Start", *SPREAD, "Whole document"])
    for (name, email), length in product(EMAILS.items(), LENGTHS):
        grammar = Grammar.from_bytes(compile_schema(_schema(email), vocabulary).data, vocabulary)
        text = prose[: length // 2] + FACTS + prose[length // 2 : length - len(FACTS)]
        start, *steps = np.min([_times(grammar, text, tokens) for _ in range(REPEATS)], axis=0)
        table.rows.append([name, len(text), duration(start), *spread(steps, duration), duration(sum(steps))])
    return table
