"""Scores the saved runs. Validity is judged by jsonschema-rs, which shares nothing with Maskwire."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

import jsonschema_rs
import numpy as np

from benchmarks.generation.measure import BASELINES, SETTINGS
from benchmarks.generation.suites import SUITES
from benchmarks.report import Table, duration, figure, share, size
from maskwire.labels.measures import leaves, same_value

NAMES = {
    "free": "No constraint",
    "json": "JSON mode",
    "gbnf": "llama.cpp's grammar",
    "maskwire": "Maskwire",
    "fixed": "Maskwire, fixed whitespace",
}
VARIANTS = {
    "maskwire": "Defaults",
    "floor 0.3": "`temperature_floor` 0.3",
    "bias 1": "`structural_bias` 1",
    "bias 3": "`structural_bias` 3",
    "doubt": "`min_probability` 0.3",
}
RESAMPLES = 10_000

_FENCE = re.compile(r"```(?:json)?(.*?)```", re.DOTALL)


@dataclass
class Scores:
    """For one method, a Counter for each case."""

    cases: list[Counter]

    def __getitem__(self, name: str) -> Any:
        return sum(case[name] for case in self.cases)

    def rate(self, part: str, whole: str) -> str:
        return f"{self[part]}/{self[whole]} ({self[part] / self[whole]:.1%})" if self[whole] else "none"

    def column(self, name: str) -> np.ndarray:
        return np.array([case[name] for case in self.cases])


def _scores(records: list[dict[str, Any]], method: str) -> Scores:
    labels = {}
    for suite in SUITES:
        validator = jsonschema_rs.validator_for(suite.schema, validate_formats=True)
        labels |= {case.id: (case.document, validator) for case in suite.cases}
    cases = []
    for record in records:
        (expected, validator), run = labels[record["id"]], record["runs"][method]
        try:
            document = json.loads(fenced[1] if (fenced := _FENCE.search(run["text"])) else run["text"])
        except ValueError:
            document = None
        valid, found = document is not None and validator.is_valid(document), dict(leaves(document))
        fields = [same_value(label, found.get(pointer)) for pointer, label in leaves(expected)]
        cases.append(
            Counter(
                {name: run.get(name, 0) for name in ("tokens", "forced_tokens", "cpu", "seconds", "mask_seconds")},
                cases=1,
                prompt_cpu=record["prompt_cpu"],
                valid=valid,
                valid_if_tight=valid and run["tokens"] <= record["tight_budget"],
                fields=len(fields),
                right=sum(fields) if document is not None else 0,
                troubled=bool(run.get("steps")),
                recovered=bool(run.get("steps")) and valid,
                closed=run.get("closed_by_budget", False),
            )
        )
    return Scores(cases)


def _interval(parts: np.ndarray, wholes: np.ndarray) -> tuple[float, float, float]:
    """A ratio of sums, and its 95% interval from resampling the cases."""
    picks = np.random.default_rng(0).integers(len(parts), size=(RESAMPLES, len(parts)))
    low, high = np.percentile(parts[picks].sum(axis=1) / wholes[picks].sum(axis=1), [2.5, 97.5])
    return parts.sum() / wholes.sum(), low, high


def _gain(ours: Scores, theirs: Scores) -> str:
    gain, low, high = _interval(100 * (ours.column("right") - theirs.column("right")), ours.column("fields"))
    return f"{gain:+.1f} points ({low:+.1f} to {high:+.1f})"


def tables(records: list[dict[str, Any]], peaks: dict[str, int]) -> list[Table]:
    scores = {method: _scores(records, method) for method in (*NAMES, *SETTINGS, "tight")}
    times = {method: _scores([each for each in records if each["timed"]], method) for method in (*NAMES, "replay")}
    quality = Table("quality", ("", "Valid", "Valid, tight budget", "Recovered"))
    cost = Table("cost", ("", "Tokens", "Time per token", "Masking", "Time per case", "With the prompt", "Peak memory"))
    for method, name in NAMES.items():
        each, count = scores[method], len(records)
        tight = {"maskwire": scores["tight"]["valid"]}.get(method, each["valid_if_tight"])
        quality.rows.append(
            (
                name,
                share(each["valid"], count),
                "not run" if method == "fixed" else share(tight, count),
                "has no recovery" if method in BASELINES else each.rate("recovered", "troubled"),
            )
        )
        each, count = times[method], times[method]["cases"]
        cost.rows.append(
            (
                name,
                figure(each["tokens"] / count),
                duration(1e9 * each["cpu"] / each["tokens"]),
                f"{each['mask_seconds'] / each['seconds']:.2%}",
                duration(1e9 * each["cpu"] / count),
                duration(1e9 * (each["cpu"] + each["prompt_cpu"]) / count),
                size(peaks[method]),
            )
        )
    return [_targets(scores, times), quality, cost, _settings(scores)]


def _targets(scores: dict[str, Scores], times: dict[str, Scores]) -> Table:
    ours, fixed, replay = scores["maskwire"], times["fixed"], times["replay"]
    valid, count = sum(scores[method]["valid"] for method in ("maskwire", "fixed", "tight")), 3 * ours["cases"]
    masking = max(each["mask_seconds"] / each["seconds"] for each in (times["maskwire"], fixed))
    rows = [
        ("100% valid: defaults, fixed whitespace and tight budgets", share(valid, count), valid == count),
        (
            "Accuracy no lower than llama.cpp's grammar",
            _gain(ours, scores["gbnf"]),
            ours["right"] >= scores["gbnf"]["right"],
        ),
        ("Masking under 1% of the time per token", f"{masking:.2%}", masking < 0.01),
    ]
    for name, prompt in (("Time", 0), ("The same, with the time to read the prompt", fixed.column("prompt_cpu"))):
        ratio, low, high = _interval(fixed.column("cpu") + prompt, replay.column("cpu") + prompt)
        target = "Time at most 0.9 of unconstrained decoding of the same text" if name == "Time" else name
        rows.append((target, f"{ratio:.2f} ({low:.2f} to {high:.2f})", ratio <= 0.9))
    note = f"With fixed whitespace, {fixed['forced_tokens'] / fixed['tokens']:.0%} of the tokens are jumped over."
    return Table(
        "targets", ("Target", "Measured", "Met"), [(*row[:2], "yes" if row[2] else "**no**") for row in rows], note
    )


def _settings(scores: dict[str, Scores]) -> Table:
    header = ("", "Valid", "Accuracy against the defaults", "Closed by the budget", "Recovered")
    table = Table("settings", header)
    for method, name in VARIANTS.items():
        each = scores[method]
        table.rows.append(
            (
                name,
                each["valid"],
                "" if method == "maskwire" else _gain(each, scores["maskwire"]),
                each["closed"],
                each.rate("recovered", "troubled"),
            )
        )
    return table
