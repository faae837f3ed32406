"""A worker's model service with rules in place of a model, so that a test knows every score beforehand."""

import json
import re
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

from sqlalchemy import update

from maskwire.extraction_tasks import ExtractedField, Extraction
from maskwire.labels.examples import Example
from maskwire.tasks import TaskError
from registry.db.tables.base import now
from registry.db.tables.evaluation import ModelWorker
from registry.evaluation.service import ModelService

PATTERNS = {"name": r"(?<=for )\w+", "count": r"\d+", "city": r"(?<=in )\w+"}


def order(habit="", **more):
    """A schema. Its description tells the rules how to behave: careless, cautious, blind or broken."""
    properties = {"name": {"type": "string"}, "count": {"type": "integer"}, **more}
    return {"type": "object", "description": habit, "properties": properties, "additionalProperties": False}


def order_cases(total=24, first=0):
    numbers = range(first, first + total)
    return [
        Example(f"{n} pens for 客户{chr(65 + n)} in Rome", {"name": f"客户{chr(65 + n)}", "count": n}) for n in numbers
    ]


def set_lifetimes(rig, lifetime):
    rig.write(lambda session: session.execute(update(ModelWorker).values(live_until=now() + lifetime)))


class RuleWorker:
    """It takes the place of any earlier worker. `texts` has every text that it was asked about.

    With `habits`, it fetches registered models, and each behaves as its habit says. A mute one calls no function.
    """

    def __init__(self, rig, model="a" * 64, habits=None):
        self.rig, self.texts = rig, []
        own = (model, "rules.gguf", self._extract, self._extract) if model else ("", "", None, None)
        runner = SimpleNamespace(run=lambda row, *task: self._extract(*task, habits[row.name]), close=AsyncMock())
        self.service = ModelService(rig.database, *own, None if habits is None else (runner, runner))
        set_lifetimes(rig, timedelta(0))
        rig.call(self.service.start())
        set_lifetimes(rig, timedelta(days=1))

    def work(self):
        while self.rig.call(self.service.score_next()):
            pass

    async def _extract(self, task, on_progress, habit=""):
        schema, _ = task.version.schema.load()
        habit = habit or schema["description"]
        if habit == "mute" and task.function:
            return Extraction(error="the model did not call the function")
        if habit == "broken":
            raise TaskError("the job ran past its time cap")
        self.texts.append(task.text)
        fields = {}
        for name in schema["properties"]:
            found = re.search(PATTERNS[name], task.text) if name in PATTERNS else None
            if not found or (habit == "blind" and name == "name"):
                fields[f"/{name}"] = ExtractedField("null", None, 0.9)
                continue
            is_wrong = habit in ("careless", "cautious") and name == "name"
            value = int(found[0]) if name == "count" else found[0] + "?" * is_wrong
            review = is_wrong and habit == "cautious"
            confidence, message = (0.41, "the model is not sure") if review else (0.97, "")
            fields[f"/{name}"] = ExtractedField(json.dumps(value), found.span(), confidence, review, message)
        dozens = [(*each.span(), "12") for each in re.finditer("一打", task.text)]
        return Extraction(fields, mentions={"integer": dozens})
