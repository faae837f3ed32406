"""Fits the two models that decide whether a call was asked for, and writes their weights.

It reads only the model-written fit_clauses.tsv and fit_cases.jsonl, and never a case that the benchmark scores.

    python -m benchmarks.tools.fit MODEL.gguf
"""

import json
import math
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchmarks.tools.engines import ToolEngines
from benchmarks.tools.hard import request
from device_agent.conversion.mentions import fold
from device_agent.fields.joint import fit_weights, score
from device_agent.fields.learning.calibration import threshold_for
from device_agent.fields.slots import Candidate, Evidence, Slot
from device_agent.intent import CLAUSE_WEIGHTS, CLAUSE_WEIGHTS_FILE
from device_agent.intent.clauses import clause_evidence
from device_agent.tools.deciding import FITTED, WEIGHTS_FILE
from device_agent.tools.deciding.decision import MIN_PROBABILITY
from maskwire.inspection.field_tree import field_tree

PRECISION = 0.93  # of the actions
CLAUSE_STIFFNESS, CALL_STIFFNESS = 0.5, 1.0
MIN_CLAUSES = 3  # that must have a piece of evidence
FOLDS = 5
ASKING = ("request", "question")
# Where the fit starts. It matters for evidence that few cases have.
PRIOR = {"model": 0.5, "share": 0.5, "own_name": 0.3, "asks_for_thing": 1.0, "explained": 1.0, "no_link": -1.0}
PRIOR |= {"action.question": -5.0, "action.remark": -5.0, "other.question": -1.5, "other.remark": -3.0}
PRIOR |= {"lookup.remark": -3.0}

_FOLDER = Path(__file__).parent

_Choice = tuple[Mapping[str, Evidence], str]  # each outcome's evidence, and the right outcome; any other scores 0


def fit(choices: Sequence[_Choice], prior: Mapping[str, float], stiffness: float) -> dict[str, float]:
    node = field_tree({})
    slots = [Slot(node, [Candidate(name, None, evidence=each[name]) for name in each]) for each, _ in choices]
    right = {
        slot: [each for each in slot.candidates if each.value == label] or None
        for slot, (_, label) in zip(slots, choices, strict=True)
    }
    weights = fit_weights([[slot] for slot in slots], right, prior, stiffness)
    return {name: round(weight, 2) for name, weight in sorted(weights.items())}


def fit_clauses() -> dict[str, dict[str, float]]:
    """Returns the weights for a request and for a question, each against a remark."""
    rows = [line.split("\t") for line in (_FOLDER / "fit_clauses.tsv").read_text(encoding="utf-8").splitlines()]
    labelled = [(clause_evidence(fold(text)), label) for label, text in rows]
    counts = Counter(name for evidence, _ in labelled for name in evidence)
    choices = [
        ({kind: {f"{kind}:{name}": 1.0 for name in evidence if counts[name] >= MIN_CLAUSES} for kind in ASKING}, label)
        for evidence, label in labelled
    ]
    weights = fit(choices, {}, CLAUSE_STIFFNESS)
    return {
        kind: {name.partition(":")[2]: weight for name, weight in weights.items() if name.startswith(kind)}
        for kind in ASKING
    }


def drafted_calls(engines: ToolEngines) -> Iterator[_Choice]:
    """Yields each call that the model drafts for a case."""
    for line in (_FOLDER / "fit_cases.jsonl").read_text(encoding="utf-8").splitlines():
        group = json.loads(line)
        for wanted, texts in group["requests"].items():
            for text in texts:
                for name, evidence in engines.drafts(engines.prepare(**request(group, text))):
                    yield {name: evidence}, wanted


def held_out(choices: Sequence[_Choice]) -> list[tuple[float, bool]]:
    """Returns each call's probability under weights that were fitted without it, and whether it was asked for."""
    guesses = {}
    for part in range(FOLDS):
        weights = fit([each for at, each in enumerate(choices) if at % FOLDS != part], PRIOR, CALL_STIFFNESS)
        for at in range(part, len(choices), FOLDS):
            [(name, evidence)] = choices[at][0].items()
            guesses[at] = 1 / (1 + math.exp(-score(evidence, weights))), name == choices[at][1]
    return [guesses[at] for at in sorted(guesses)]


def main(model: Path) -> None:
    CLAUSE_WEIGHTS.update(fit_clauses())  # the calls' evidence depends on them
    CLAUSE_WEIGHTS_FILE.write_text(json.dumps(CLAUSE_WEIGHTS, ensure_ascii=False) + "\n", encoding="utf-8")
    choices = list(drafted_calls(ToolEngines(model)))
    # A call that lacks a value only gives a question.
    sent = [
        (evidence, guess)
        for (each, _), guess in zip(choices, held_out(choices), strict=True)
        for evidence in each.values()
        if not evidence["not_stated"]
    ]
    threshold = threshold_for([guess for evidence, guess in sent if "action" in evidence], PRECISION)
    FITTED.update(calls=fit(choices, PRIOR, CALL_STIFFNESS), threshold=round(threshold, 2))
    WEIGHTS_FILE.write_text(json.dumps(FITTED, ensure_ascii=False) + "\n", encoding="utf-8")
    for kind, least in (("action", threshold), ("lookup", MIN_PROBABILITY), ("other", MIN_PROBABILITY)):
        counts = Counter(
            (is_right, probability >= least) for evidence, (probability, is_right) in sent if kind in evidence
        )
        made = (f"{counts[each, True]} of {counts[each, True] + counts[each, False]}" for each in (True, False))
        print("Held out, {}: made {} calls that were asked for, and {} that were not".format(kind, *made))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
