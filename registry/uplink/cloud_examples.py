"""Asks the cloud endpoint to write more examples, or to label texts. It needs no database, so `train` uses it locally.

The schema is always sent. A text is sent only if the schema's `privacy.cloud_completion` is true and it has no private
fields. An answer is untrusted: what has any fault or warning as an example is left out.
"""

import asyncio
import math
import random
import re
import unicodedata
from collections import Counter
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from maskwire.extraction_tasks import ProgressCallback
from maskwire.inspection.field_tree import field_tree
from maskwire.inspection.private_fields import FieldPrivacy
from maskwire.jsontools import jsontext
from maskwire.labels.example_checks import ExampleChecker
from maskwire.labels.examples import Example, ExamplesError, example_from_json, text_key
from maskwire.protocol.definitions import one_line
from maskwire.settings import Settings
from maskwire.system.backoff import backoff_seconds
from registry.errors import ConflictError, UpstreamError
from registry.settings import settings
from registry.uplink.endpoints import Endpoints

WRITTEN_AT_ONCE = 10
SHOWN_EXAMPLES = 5
PARALLEL_REQUESTS = 4
ATTEMPTS = 3
RETRY_SECONDS = 1.0
ANSWER_SECONDS = 180.0
MAX_ANSWER_TOKENS = 4096

_RULES = (
    "A document holds only what its text states: leave out every other field, even a required one. "
    "Copy each string from the text exactly, unless the schema fixes its options or its format. "
    "Answer in JSON alone."
)


def require_endpoint() -> None:
    """Raises unless the environment names a cloud endpoint and its model."""
    if settings.cloud_url is None:
        raise ConflictError("no cloud endpoint is configured: set MASKWIRE_CLOUD_URL and MASKWIRE_CLOUD_MODEL")
    settings.check("cloud_")


def require_labelling_allowed(schema: Any, references: Mapping[str, Any]) -> None:
    """Raises unless the schema lets unlabelled texts go to the cloud."""
    if reason := why_texts_stay(schema, references):
        raise ConflictError(f"no text may go to the cloud to be labelled, because {reason}")


def why_texts_stay(schema: Any, references: Mapping[str, Any]) -> str | None:
    """Returns the reason why this schema's texts must not be sent, or None if they may be."""
    if not (own := Settings.of(schema)).privacy.cloud_completion:
        return "the schema's x-maskwire.privacy.cloud_completion is not true"
    # Even a labelled text can hold a private value that its label lacks.
    if (root := FieldPrivacy.of(schema, references, own)).next_steps or root.has_marks or root.is_private:
        return "the schema has private fields, whose values may be in any text"
    return None


def most_requests(write: int, texts: int) -> int:
    """Returns how many questions the cloud may be asked, to write `write` examples and to label `texts` texts."""
    return 2 * math.ceil(write / WRITTEN_AT_ONCE) + texts


class CloudTeacher:
    """Collects model-labelled examples in `found`. `notes` says what was left out, and why.

    With `may_show` false, none of the `known` examples is sent, whatever the schema allows.
    """

    def __init__(
        self, schema: Any, references: Mapping[str, Any], known: Sequence[Example], *, may_show: bool = True
    ) -> None:
        self.found, self.notes = list[Example](), list[str]()
        self._schema, self._references, self._known = schema, references, known
        self._checker, self._seen = ExampleChecker(schema, references), {text_key(each.text) for each in known}
        # An application that reported a case for review did not agree to the cloud, and any example may be one.
        may_show = may_show and not (why_texts_stay(schema, references) or Settings.of(schema).upload_cases)
        given = [each for each in known if not each.model_labelled] if may_show else []
        self._shown = random.Random(0).sample(given, min(len(given), SHOWN_EXAMPLES))
        self._faults = list[str]()

    async def teach(self, write: int, texts: Sequence[Example], progress: ProgressCallback) -> None:
        """Labels `texts`, whose documents are ignored, and writes `write` examples. Raises if it gets none."""
        require_endpoint()
        if texts:
            require_labelling_allowed(self._schema, self._references)
        new = list({text_key(each.text): each for each in texts if text_key(each.text) not in self._seen}.values())
        if len(new) < len(texts):
            self.notes.append(f"{len(texts) - len(new):,} of the texts to label are repeats, or are already examples")
        total, endpoints = len(new) + write, Endpoints()
        try:
            for start in range(0, len(new), PARALLEL_REQUESTS):
                progress("asking the cloud", start, total)
                await _all(self._label(endpoints, each) for each in new[start : start + PARALLEL_REQUESTS])
            goal, asked = len(self.found) + write, 0
            while (lacking := goal - len(self.found)) > 0 and (left := most_requests(write, 0) - asked) > 0:
                progress("asking the cloud", total - lacking, total)
                count = min(math.ceil(lacking / WRITTEN_AT_ONCE), PARALLEL_REQUESTS, left)
                await _all(self._write(endpoints, asked + each, goal) for each in range(count))
                asked += count
        except UpstreamError as error:
            if not self.found:
                raise
            self.notes.append(f"the cloud model stopped early: {error}")
        finally:
            await endpoints.close()
        if self._faults:
            count, first = len(self._faults), one_line(self._faults[0])
            self.notes.append(f"{count:,} of the cloud model's answers are left out, such as: {first}")
        if total and not self.found:
            raise UpstreamError("; ".join(["the cloud model gave no usable example", *self.notes]))

    async def _label(self, endpoints: Endpoints, text: Example) -> None:
        question = f"Write the document for the last text. {_RULES}\n{_describe_time(text.reference_time)}"
        answer = await self._ask(endpoints, f"{question}\nText: {jsontext.dumps(text.text)}", temperature=0)
        try:
            self._keep(replace(text, document=_parse(answer)))
        except ExamplesError as error:
            self._faults.append(str(error))

    async def _write(self, endpoints: Endpoints, number: int, goal: int) -> None:
        """Each request stresses other fields, because a model that is asked the same writes the same."""
        fields, time = list(field_tree(self._schema, self._references).members), datetime.now().astimezone()
        time = time.replace(second=0, microsecond=0)
        stressed = random.Random(number).sample(fields, (len(fields) + 1) // 2)
        question = (
            f"Write {WRITTEN_AT_ONCE} new texts, as real people would write them, each with its document. "
            "Vary their length, tone, word order and values, and let each leave some fields unstated. "
            f"Make up every name and number. Most should state these fields: {jsontext.dumps(stressed)}. "
            f"{_describe_script(self._known)}{_RULES}\n{_describe_time(time)}\n"
            'The form of the answer: [{"text": "...", "document": {...}}, ...]'
        )
        answer = await self._ask(endpoints, question, temperature=1)
        try:
            items = _parse(answer)
        except ExamplesError as error:
            self._faults.append(str(error))
            return
        for item in items if isinstance(items, list) else [items]:
            try:
                if len(self.found) < goal:
                    self._keep(replace(example_from_json(item, "an answer"), reference_time=time))
            except ExamplesError as error:
                self._faults.append(str(error))

    def _keep(self, example: Example) -> None:
        faults, warnings = self._checker.check(example)
        if faults or warnings:
            raise ExamplesError([*faults, *warnings][0])
        if text_key(example.text) in self._seen:
            raise ExamplesError("it repeats the text of another example")
        self._seen.add(text_key(example.text))
        self.found.append(replace(example, place="a model-labelled example", model_labelled=True))

    async def _ask(self, endpoints: Endpoints, question: str, temperature: float) -> str:
        parts = ["You make labelled data for a program that extracts JSON documents from texts."]
        parts.append(f"The JSON Schema of a document: {jsontext.dumps(self._schema)}")
        parts += [f"The schema {uri}: {jsontext.dumps(each)}" for uri, each in self._references.items()]
        parts += [f"An example: {jsontext.dumps(each.to_json())}" for each in self._shown]
        messages = [{"role": "system", "content": "\n".join(parts)}, {"role": "user", "content": question}]
        body = {"messages": messages, "temperature": temperature, "max_tokens": MAX_ANSWER_TOKENS}
        for failures in range(ATTEMPTS - 1):
            try:
                return (await endpoints.chat(body, ANSWER_SECONDS)).message.content or ""
            except UpstreamError:
                await asyncio.sleep(backoff_seconds(RETRY_SECONDS, 60, failures))
        return (await endpoints.chat(body, ANSWER_SECONDS)).message.content or ""


async def _all(requests: Iterable[Awaitable[None]]) -> None:
    """Lets every request end before it raises the first failure, so that no answer is lost."""
    for outcome in await asyncio.gather(*requests, return_exceptions=True):
        if outcome is not None:
            raise outcome


def _parse(answer: str) -> Any:
    """Reads the JSON in an answer, which may have a model's reasoning before it and a code fence around it."""
    answer = answer.rpartition("</think>")[2]
    fenced = re.search(r"```[a-z]*\n(.*)```", answer, re.DOTALL)
    try:
        return jsontext.loads(fenced[1] if fenced else answer)
    except jsontext.JSONTextError as error:
        raise ExamplesError(f"an answer is not JSON: {error}") from None


def _describe_time(time: datetime | None) -> str:
    if time is None:
        return "The time of writing is unknown, so leave out a date such as 'tomorrow'."
    return f"The time of writing is {time:%A}, {time.isoformat()}."


def _describe_script(examples: Sequence[Example]) -> str:
    """Names the examples' main script, which says something of their language and nothing of their content."""
    letters = (letter for each in examples[:200] for letter in each.text[:200] if letter.isalpha())
    scripts = Counter(unicodedata.name(letter, "").partition(" ")[0] for letter in letters)
    if scripts["CJK"] * 4 > scripts.total() and not scripts["HIRAGANA"]:
        return "Write the texts in Chinese. "
    return "".join(f"Write the texts in the {script.title()} script. " for script, _ in scripts.most_common(1))
