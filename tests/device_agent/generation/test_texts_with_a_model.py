"""Texts through the Generator, the server and the command, with a real model. No test depends on a confidence."""

import json
from datetime import datetime
from threading import Event

import openai
import pytest
from click.testing import CliRunner

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from litestar.testing import TestClient
from msgspec.structs import replace

from device_agent import Cancelled, GenerationError, Generator
from device_agent.generation import finders
from device_agent.server.app import create_app
from device_agent.server.inline import InlineGrammars
from device_agent.server.queueing import RequestQueue
from device_agent.store.writer import StoreWriter
from maskwire import Vocabulary
from maskwire.labels.examples import Example, ExamplesError, dump_examples
from maskwire.protocol.definitions import EXAMPLES
from maskwire.protocol.messages import Blob
from maskwire_cli.main import cli
from tests.support.models import install

pytestmark = pytest.mark.slow

GUESTS = {"type": "integer", "maximum": 12, "description": "the number of guests"}
DAY = {"type": ["string", "null"], "format": "date", "description": "the day of the visit"}
BOOKING = {"type": "object", "properties": {"guests": GUESTS, "day": DAY}, "required": ["guests", "day"]}
TAUGHT = tuple(Example(f"A table for {n} guests", {"guests": n}) for n in (2, 3, 5, 8))
TOO_MANY = "A table for 40 guests tomorrow, please"
WHEN = "2026-03-04T09:30:00+08:00"


@pytest.fixture(scope="module")
def generator(granite, tmp_path_factory):
    schemas = {"booking": ("1.0.0", BOOKING), "taught": ("1.0.0", BOOKING | {"title": "Booking"})}
    device = install(tmp_path_factory.mktemp("texts") / "device", granite, Vocabulary.from_gguf(granite), schemas)
    with StoreWriter(device) as writer:
        writer.add_blob(blob := Blob.of(dump_examples(TAUGHT)), dump_examples(TAUGHT))
        manifest = writer.manifest()
        entry = manifest.schemas["taught"]
        taught = replace(entry, active=replace(entry.active, files={EXAMPLES: blob}))
        writer.save(replace(manifest, schemas=manifest.schemas | {"taught": taught}))
    with Generator(device, context=2048, threads=1) as generator:
        yield generator


def test_a_relative_date_needs_a_reference_time_and_no_number_is_bent(generator):
    unknown = generator.generate("booking", TOO_MANY)
    assert [(field.value, field.reason) for field in unknown.fields.values()] == [
        (40, "not_allowed"),
        (None, "ambiguous"),
    ]
    assert [TOO_MANY[slice(*field.span)] for field in unknown.fields.values()] == ["40", "tomorrow"]
    stream = generator.stream("booking", TOO_MANY, reference_time=datetime.fromisoformat(WHEN))
    assert (list(stream), stream.result.best_guess) == ([], {"guests": 40, "day": "2026-03-05"})
    with pytest.raises(GenerationError, match="reference_time must be a datetime"):
        generator.generate("booking", TOO_MANY, reference_time=WHEN)
    (cancel := Event()).set()
    with pytest.raises(Cancelled):
        generator.generate("booking", TOO_MANY, cancel=cancel)


def test_the_versions_examples_are_learned_once_unless_the_call_brings_others(generator, monkeypatch):
    made, stages, make = [], [], finders.FieldFinder
    monkeypatch.setattr(finders, "FieldFinder", lambda *a, **k: made.append(tuple(k["examples"])) or make(*a, **k))
    for given in (None, None, [], None):
        stages.append([])
        options = {"examples": given, "on_progress": lambda stage, *_: stages[-1].append(stage)}
        result = generator.generate("taught", "We are 6 guests", **options)
        assert result.fields["/guests"].value == 6
    assert (made, ["learning" in each for each in stages]) == ([TAUGHT, ()], [True, False, False, False])
    assert len(list((generator.store.directory / "learned").glob("*.npz"))) == 1
    with pytest.raises(ExamplesError, match=r"example 1.*/guests"):
        generator.generate("taught", "We are 6", examples=[{"text": "We are a few", "document": {"guests": "few"}}])


def test_the_server_refuses_a_flagged_document_and_shows_its_guesses(generator):
    app = create_app(generator, InlineGrammars(generator, None, allowed=False), RequestQueue(1), {}, None)
    with TestClient(app, base_url="http://127.0.0.1") as http:
        client = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="unused", http_client=http, max_retries=0)

        def ask(text, time=WHEN, system=(), **parameters):
            messages, extra = [*system, {"role": "user", "content": text}], {"maskwire": {"reference_time": time}}
            return client.chat.completions.create(model="booking", messages=messages, extra_body=extra, **parameters)

        reply = ask(TOO_MANY, system=[{"role": "system", "content": "You take bookings."}])
        assert (reply.choices[0].message.content, reply.maskwire["status"]) == (None, "needs_review")
        assert "40 is greater than 12 (maximum, at /guests), best guess 40" in reply.choices[0].message.refusal
        assert reply.maskwire["best_guess"] == {"guests": 40, "day": "2026-03-05"}
        assert reply.maskwire["fields"]["/guests"]["span"] == [12, 14]
        *chunks, last = ask(TOO_MANY, stream=True)
        assert [chunk.choices[0].delta.content for chunk in chunks] == [None, None]
        assert last.maskwire["fields"]["/guests"]["review"] is True
        reply = ask("A table for 4 guests on 2026-05-01, please")
        assert json.loads(reply.choices[0].message.content) == {"guests": 4, "day": "2026-05-01"}
        assert reply.usage.total_tokens > reply.usage.prompt_tokens > 0
        with pytest.raises(openai.BadRequestError, match=r"maskwire\.reference_time: 'soon' is not a date"):
            ask(TOO_MANY, "soon")


def test_the_command_marks_its_guesses_on_standard_error(generator, tmp_path):
    def run(*options):
        arguments = ["generate", "booking", TOO_MANY, "--dir", generator.store.directory, "--threads", 1, *options]
        return CliRunner().invoke(cli, list(map(str, arguments)))

    (examples := tmp_path / "examples.jsonl").write_bytes(dump_examples(TAUGHT[::-1]))
    result = run("--reference-time", "2026/3/4", "--examples", examples)
    assert (result.exit_code, result.stdout) == (3, "")
    assert result.stderr.startswith("Learning from 4 examples")
    assert "\n! /guests: 40  (not_allowed: 40 is greater than 12)\n" in result.stderr
    assert '/day: "2026-03-05"' in result.stderr
    examples.write_text('{"text": "We are a few", "document": {"guests": "few"}}')
    assert "examples.jsonl, line 1" in str((result := run("--examples", examples)).exception) + result.stderr
