"""SmolVLM reads a receipt through each way in: Python, the command, a file of rows and the server."""

import base64
import json
import re
import subprocess
import sys
import threading
from types import SimpleNamespace

import openai
import openpyxl
import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from compiler_worker import compile_choice, compile_schema
from device_agent import Image, Model
from device_agent.errors import Cancelled, GenerationError, ModelError
from device_agent.uplink.interface import RegisteredSchema
from maskwire import Grammar, Vocabulary
from maskwire_cli.hub.vision import SMOLVLM
from tests.support.pictures import RECEIPT, RECEIPT_LINES, RECEIPT_SCHEMA, encoded, page, smolvlm
from tests.support.servers.processes import Process
from tests.support.servers.stack import MASKWIRE, clean_environment, error_line, run_maskwire

pytestmark = pytest.mark.slow

PICTURE = Image(page(RECEIPT_LINES))


@pytest.fixture(scope="module")
def files():
    return smolvlm()


@pytest.fixture(scope="module")
def model(files):
    with Model(files.model, projector=files.projector, threads=1) as model:
        yield model


@pytest.fixture(scope="module")
def grammar_of(files):
    vocabulary = Vocabulary.from_gguf(files.model)
    return lambda schema, make=compile_schema: Grammar.from_bytes(make(schema, vocabulary).data, vocabulary)


@pytest.fixture
def folder(tmp_path, files):
    (tmp_path / "schema.json").write_text(json.dumps(RECEIPT_SCHEMA))
    PICTURE.pixels.save(tmp_path / "receipt.png")
    page([]).save(tmp_path / "blank.png")
    (tmp_path / "cut.png").write_bytes(encoded(PICTURE.pixels)[:200])
    return tmp_path


def test_a_receipt_is_read_counted_and_shared_only_with_consent(model, grammar_of):
    sent, counted = [], []
    origin = RegisteredSchema("r", "1.0.0", SimpleNamespace(upload=sent.append), lambda *each: counted.append(each))
    grammar = grammar_of(RECEIPT_SCHEMA | {"x-maskwire": {"privacy": {"upload": True, "private": ["/store"]}}})
    result = model.generate(grammar, PICTURE, origin=origin)
    assert (result.document, sent, len(counted)) == (RECEIPT, [], 1)
    assert result.transcript[slice(*result.fields["/total"].span)] == "3.46"
    model.generate(grammar, PICTURE, origin=origin, share=True)
    assert sent[0].document["total"] == 3.46 and "Birch" not in repr(sent)


def test_a_value_that_the_schema_refuses_is_flagged_and_not_bent(model, grammar_of):
    properties = RECEIPT_SCHEMA["properties"] | {"total": {"type": "number", "minimum": 10}}
    total = model.generate(grammar_of(RECEIPT_SCHEMA | {"properties": properties}), PICTURE).fields["/total"]
    assert (total.value, total.reason) == (3.46, "not_allowed")


def test_a_blank_picture_has_no_unflagged_value_even_if_the_model_writes_it(model, grammar_of):
    caption = {"type": "string", "maxLength": 12, "x-maskwire": {"source": "written"}}
    schema = RECEIPT_SCHEMA | {"properties": RECEIPT_SCHEMA["properties"] | {"caption": caption}}
    result = model.generate(grammar_of(schema | {"required": ["caption"]}), Image(page([])))
    assert "/caption" in result.fields and all(field.review for field in result.fields.values())


def test_a_list_of_choices_is_refused_as_it_has_no_field_to_flag(model, grammar_of):
    with pytest.raises(GenerationError, match="JSON Schema"):
        model.generate(grammar_of(["red", "blue"], compile_choice), PICTURE)


def test_a_projector_with_no_grid_is_shown_each_line_as_an_image(files, grammar_of):
    with Model(files.model, projector=files.projector, threads=1) as model:
        model.projector.get().projector.grid = None
        grammar = grammar_of({"properties": {"total": {"type": "number"}}, "required": ["total"]})
        assert model.generate(grammar, Image(page(["Total\t3.46"]))).fields["/total"].value == 3.46


def test_reading_can_be_cancelled(model, grammar_of):
    (cancel := threading.Event()).set()
    with pytest.raises(Cancelled):
        model.generate(grammar_of(RECEIPT_SCHEMA), PICTURE, cancel=cancel)


def test_a_file_that_is_no_projector_is_named(files, grammar_of):
    with Model(files.model, projector=files.model, threads=1) as model, pytest.raises(ModelError, match="not an image"):
        model.generate(grammar_of(RECEIPT_SCHEMA), PICTURE)


def test_the_command_takes_a_hub_name(folder):
    command = ["generate", "--schema", folder / "schema.json", "--model", SMOLVLM, "--threads", 1, "--image"]
    assert json.loads(run_maskwire(*command, folder / "receipt.png").stdout) == RECEIPT
    assert "cut.png is damaged" in error_line(run_maskwire(*command, folder / "cut.png"))


def test_a_build_without_the_library_says_how_to_get_it(folder):
    command = [sys.executable, "-m", "maskwire_cli", "generate", "--schema", "schema.json", "--model", SMOLVLM]
    environment = clean_environment() | {"MTMD_CPP_LIB": str(folder)}
    run = subprocess.run(
        [*command, "--image", "blank.png"], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert "IMAGES=1" in error_line(run)


def test_rows_of_images_go_into_a_sheet(folder):
    rows = (json.dumps({"image": f"{name}.png"}) for name in ("cut", "receipt", "blank"))
    (folder / "rows.jsonl").write_text("\n".join(rows))
    options = ["--schema", folder / "schema.json", "--model", SMOLVLM, "--threads", 1, "-o", folder / "out.xlsx"]
    run_maskwire("extract", folder / "rows.jsonl", *options)
    _, cut, receipt, blank = openpyxl.load_workbook(folder / "out.xlsx").active.values
    assert "damaged" in repr(cut) and {"Birch Market", 3.46, "valid"} <= set(receipt) and "needs_review" in blank


def test_the_server_reads_a_data_url_and_no_other(folder):
    command = [*MASKWIRE, "agent", "serve", "--port", 0, "--threads", 1, "--model", SMOLVLM]
    server = Process(command, folder / "serve.log", cwd=folder, env=clean_environment())

    def ask(url):
        parts = [{"type": "text", "text": "Read this."}, {"type": "image_url", "image_url": {"url": url}}]
        form = {"type": "json_schema", "json_schema": {"name": "receipt", "schema": RECEIPT_SCHEMA}}
        return client.chat.completions.create(
            model="m", messages=[{"role": "user", "content": parts}], response_format=form
        )

    try:
        server.wait_for_log("/v1")
        client = openai.OpenAI(base_url=re.search(r"http\S+", server.log)[0], api_key="-", max_retries=0, timeout=300)
        reply = ask(f"data:image/png;base64,{base64.b64encode(encoded(PICTURE.pixels)).decode()}")
        assert json.loads(reply.choices[0].message.content) == RECEIPT
        with pytest.raises(openai.BadRequestError, match="nothing is fetched"):
            ask((folder / "receipt.png").as_uri())
    finally:
        server.stop()
