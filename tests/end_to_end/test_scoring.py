"""Scores and the playground with a real model, through `maskwire dev --model`."""

import hashlib
import json
import re

import pytest

from tests.support.fleet.visitor import Visitor, text_of
from tests.support.servers.stack import DevStack, error_line, run_maskwire

pytestmark = pytest.mark.slow

SCHEMA = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}


class ModelStack(DevStack):
    def __init__(self, folder, model):
        super().__init__(folder)
        self._model = model

    def start_servers(self, *options):
        super().start_servers(*options, "--model", self._model)

    def spawn(self, name, *arguments):
        own = {"MASKWIRE_WORKER_MODEL_THREADS": "1", "XDG_CACHE_HOME": str(self.folder / "cache")}
        return super().spawn(name, *arguments, env=own)


def test_a_real_model_scores_a_file_and_answers_the_playground(q4_model, tmp_path):
    cases = tmp_path / "cases.jsonl"
    rows = [{"text": f"Please send me {count} blue pencils", "document": {"count": count}} for count in (12, 30)]
    # The second label is wrong on purpose, so that neither a score of 0 nor one of 1 passes.
    rows[1]["document"]["count"] = 31
    cases.write_text("".join(json.dumps(row) + "\n" for row in rows))
    with ModelStack(tmp_path, q4_model) as stack:
        client = stack.client()
        client.wait(client.publish("order", SCHEMA))
        assert stack.json("cases", "add", "order", cases)["total"] == 2
        [report] = stack.json("check", "order", stack.schema_file(SCHEMA | {"title": "Order"}))["evaluation"]["scores"]
        assert report["model"] == hashlib.sha256(q4_model.read_bytes()).hexdigest()
        assert (report["baseline"], report["verdict"]) == ("1.0.0", "same")
        assert report["fields"]["/count"]["score"]["f1"]["value"] == 0.5

        with Visitor(client.url, client.token) as visitor:
            form = {"text": "Please send Zebulon 45 pencils"}
            page = visitor.send_form("playground/order", **form)
            while ticket := re.search(r'name="ticket" value="([^"]+)"', page.text):
                page = visitor.send_form("playground/order", **form, ticket=ticket[1])
            assert 'name="value-0" value="45"' in page.text, text_of(page)
        stack.stop_servers()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"Zebulon" in path.read_bytes()]


def test_a_file_with_no_weights_stops_the_worker_at_once(small_gguf, tmp_path):
    result = run_maskwire("dev", "--dir", tmp_path / "dev", "--port", 0, "--mqtt-port", 0, "--model", small_gguf)
    assert "holds only a vocabulary" in error_line(result)
