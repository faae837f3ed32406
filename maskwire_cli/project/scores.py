"""Keeps the text of labelled cases, which can come from devices, out of what is posted on a forge."""

from msgspec.structs import replace

from maskwire.resources.evaluation import Evaluation

_FAILED = "scoring failed; 'maskwire check' says why"


def without_case_text(evaluation: Evaluation) -> Evaluation:
    """Drops the notes and the reason for a failure, which can quote a case."""
    scores = [
        replace(each, notes=[], summary=_FAILED if each.state == "failed" else each.summary)
        for each in evaluation.scores
    ]
    return replace(evaluation, scores=scores)
