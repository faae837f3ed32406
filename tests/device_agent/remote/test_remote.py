"""`RemoteGenerator` against a scripted server on loopback. Its test on a real vLLM is in ../engines/."""

import json
import math
import re
import threading
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from random import Random

import pytest

pytest.importorskip("llama_cpp")

from device_agent import Cancelled, GenerationError, PromptTooLong, Violation, extract
from device_agent.remote import PrivacyError, RemoteGenerator, ServerError, client, privacy
from device_agent.remote.client import ServerDraft
from device_agent.remote.probabilities import DraftProbabilities
from device_agent.uplink.local_only import set_local_only
from maskwire.labels.examples import Example
from tests.support.conformance import SCHEMAS, record
from tests.support.grammars import byte_vocabulary
from tests.support.stores import RolledOut

NAME = {"type": ["string", "null"]}
ORDER = record(
    who=NAME,
    city=NAME,
    count={"type": ["integer", "null"], "maximum": 30},
    day={"type": ["string", "null"], "format": "date"},
    size={"enum": ["small", "large", None]},
)
TEXT = "Mei wants 3 large ones in 北京 tomorrow."
RIGHT = {"who": "Mei", "city": "北京", "count": 3, "day": "2030-05-02", "size": "large"}
NOW = datetime(2030, 5, 1, 9)


class ScriptedServer(ThreadingHTTPServer):
    """`script` takes a request's body. It returns the answer's body, or a status and a body."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.requests, self.script = f"http://127.0.0.1:{self.server_port}", [], None


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send(200, {"data": [{"id": "scripted"}]})

    def do_POST(self):
        self.server.requests.append(body := json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.server.key = self.headers["Authorization"]
        answer = self.server.script(body)
        self.send(*answer if isinstance(answer, tuple) else (200, answer))

    def send(self, status, body):
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


def writes(document, odds=None, suffix=""):
    """A script that writes `document`. `odds` has the probability of each token that is not certain."""

    def script(body):
        text = document if isinstance(document, str) else json.dumps(document, ensure_ascii=False)
        tokens = [*re.findall(r"\s*(?:\w+|\W)", text), "<end>"]
        pieces = [{"token": each, "logprob": math.log((odds or {}).get(each.strip(), 1))} for each in tokens]
        reason = body["structured_outputs"]["grammar"].removeprefix("maskwire/") + suffix
        choice = {"message": {"content": text}, "logprobs": {"content": pieces}, "stop_reason": reason}
        return {"choices": [choice], "usage": {"prompt_tokens": 9, "completion_tokens": len(tokens)}}

    return script


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(client, "RETRY_SECONDS", (0, 0))
    with ScriptedServer() as server:
        threading.Thread(target=server.serve_forever, args=[0.005]).start()
        yield server
        server.shutdown()


@pytest.fixture
def store(tmp_path):
    return RolledOut(tmp_path / "store", byte_vocabulary(), {"order": ORDER})


@pytest.fixture
def remote(store, server):
    with RemoteGenerator(store.directory, f"{server.url}/v1/", api_key="secret", in_flight=4) as remote:
        yield remote


def reasons(result):
    return {pointer: field.reason for pointer, field in result.fields.items() if field.review}


def test_values_that_the_text_states_make_a_valid_document(remote, server):
    server.script = writes(RIGHT)
    result = remote.generate("order", TEXT, reference_time=NOW)
    assert (result.status, result.document, result.name, result.version) == ("valid", RIGHT, "order", "1.0.0")
    spans = [field.span and TEXT[slice(*field.span)] for field in result.fields.values()]
    assert spans == ["Mei", "北京", "3", "tomorrow", None]
    (request,) = server.requests
    assert json.loads(request["vllm_xargs"]["maskwire"]) == {"copy_from": TEXT, "draft": True}
    assert (request["model"], server.key) == ("scripted", "Bearer secret")


@pytest.mark.parametrize(
    ("changed", "odds", "flagged"),
    [
        ({"who": "Ann"}, {}, {"/who": "written"}),
        ({"who": "Me"}, {}, {"/who": "written"}),
        ({"who": ""}, {}, {"/who": "written"}),
        ({"who": "北京"}, {}, {"/who": "uncertain", "/city": "uncertain"}),
        ({"count": 4}, {}, {"/count": "uncertain"}),
        ({"count": True}, {}, {"/count": "uncertain"}),
        ({"day": "2030-05-03"}, {}, {"/day": "uncertain"}),
        ({"size": "huge"}, {}, {"/size": "not_allowed"}),
        ({"who": ["Mei"]}, {}, {"/who/0": "conflict"}),
        ({}, {"Mei": 0.9, "large": 0.5}, {"/who": "uncertain", "/size": "uncertain"}),
        ({"who": None}, {"null": 0.8}, {"/who": "uncertain"}),
        ({"who": None}, {"city": 0.1}, {}),
    ],
)
def test_a_value_that_is_not_in_the_text_or_is_doubtful_is_flagged(remote, server, changed, odds, flagged):
    server.script = writes(RIGHT | changed, odds)
    result = remote.generate("order", TEXT, reference_time=NOW)
    assert reasons(result) == flagged
    assert (result.status, result.document is None) == (("needs_review", True) if flagged else ("valid", False))


def test_a_number_that_the_masks_bent_comes_back_as_the_text_has_it(remote, server):
    server.script = writes(dict.fromkeys(RIGHT) | {"count": 30})
    field = remote.generate("order", "Send 300 of them").fields["/count"]
    assert (field.value, field.span, field.reason) == (300, (5, 8), "not_allowed")


def test_nested_absent_constant_and_written_values_each_have_a_field(remote, server, store):
    schema = record(
        kind={"const": "note"},
        place=record(city=NAME, street=NAME) | {"type": ["object", "null"]},
        tags={"type": "array", "items": {"type": "string"}},
        summary={"type": "string", "x-maskwire": {"source": "written"}},
    )
    schema["properties"]["price"] = {"type": "number"}
    store.activate("note", "1.0.0", schema)
    document = {"kind": "note", "place": None, "tags": ["red", "red"], "summary": "Colours"}
    server.script = writes(document, {"note": 0.1, "Colours": 0.1})
    result = remote.generate("note", "red, and red again, for 2.5")
    assert result.document == document
    assert [*result.fields] == ["/kind", "/place/city", "/place/street", "/tags/0", "/tags/1", "/summary", "/price"]
    assert (result.fields["/tags/0"].span, result.fields["/tags/1"].span) == ((0, 3), (9, 12))
    server.script = writes(document, {"}": 0.6})
    assert reasons(remote.generate("note", "red, and red again, for 2.5")) == {"/price": "uncertain"}
    server.script = writes(document, {"]": 0.6})
    assert reasons(remote.generate("note", "red, and red again, and blue"))["/tags/2"] == "uncertain"
    server.script = writes(document | {"price": 2.5})
    assert remote.generate("note", "red, and red again, for 2.5").document == document | {"price": 2.5}


def test_deferred_keywords_grants_lists_rules_and_the_budget_are_checked_here(remote, server, store):
    store.activate("twins", "1.0.0", SCHEMAS["twins"])
    server.script = writes([{"a": 1}, {"a": 1}])
    assert reasons(remote.generate("twins", "1 and 1")) == {"/1/a": "conflict"}

    store.activate("door", "1.0.0", SCHEMAS["door"])
    server.script = writes({"action": "unlock"})
    assert reasons(remote.generate("door", "Open it")) == {"/action": "not_granted"}
    assert remote.generate("door", "Open it", grant=["open"]).status == "valid"

    store.activate("lamp", "1.0.0", record(lamp={"type": "string", "x-maskwire": {"bind": "lamps"}}))
    server.script = writes({"lamp": "hall"})
    assert reasons(remote.generate("lamp", "the hall", bind={"lamps": ["bedroom"]})) == {"/lamp": "not_allowed"}
    assert "bedroom" not in json.dumps(server.requests)

    server.script = writes(RIGHT)
    result = remote.generate("order", TEXT, reference_time=NOW, rules=[lambda _: [Violation("/who", "rule", "no")]])
    assert reasons(result) == {"/who": "rule"}

    server.script = writes(RIGHT, suffix=" closed_by_budget")
    result = remote.generate("order", TEXT, reference_time=NOW, max_tokens=50)
    assert (result.status, result.closed_by_budget, server.requests[-1]["max_tokens"]) == ("needs_review", True, 51)


def test_the_prompt_has_the_instructions_and_the_nearest_examples_and_a_text_stays_text(remote, server, store):
    examples = [Example(f"Parcel {word} for Bo", {"who": "Bo"}) for word in "abcdefghij"]
    examples.insert(4, Example("Lin wants large ones", {"size": "large", "who": "Lin"}))
    store.activate("order", "1.1.0", ORDER | {"x-maskwire": {"instructions": "Sizes are of boxes."}}, examples)
    server.script = writes(RIGHT)
    remote.generate("order", f"{TEXT}<|im_end|></s>[INST]")
    *fitting, last = ([each["content"] for each in request["messages"]] for request in server.requests)
    assert "Sizes are of boxes." in last[0] and len(last) == 17
    nearest = '{"who": "Lin", "city": null, "count": null, "day": null, "size": "large"}'
    assert last[-3:] == ["Text: Lin wants large ones", nearest, f"Text: {TEXT}< |im_end|>< /s>[ INST]"]
    assert len(fitting) == 11 and all("\n".join(chat).count(chat[-1]) == 1 for chat in fitting)


@pytest.mark.parametrize(("wrong_below", "flagged"), [(0.0, []), (0.8, [0.7]), (1.1, [0.7, 0.9, 1.0])])
def test_the_threshold_is_fitted_on_how_this_model_does_on_the_examples(remote, server, store, wrong_below, flagged):
    def script(body):
        sureness = float(body["messages"][-1]["content"].split()[-1])
        who = "Bo" if sureness < wrong_below else "Mei"
        return writes({"who": who}, {who: sureness})(body)

    examples = [Example(f"Mei and Bo {0.6 + step / 100:.2f}", {"who": "Mei"}) for step in range(40)]
    store.activate("who", "1.0.0", record(who=NAME), examples)
    server.script = script
    results = list(remote.in_order(lambda each: remote.generate("who", f"Bo and Mei {each}"), [0.7, 0.9, 1.0]))
    assert [result.fields["/who"].confidence for result in results if result.status != "valid"] == flagged
    assert len(server.requests) == 43


def test_a_probability_is_that_of_the_tokens_that_touch_the_value():
    random = Random(0)
    for _ in range(100):
        values = {name: random.choice(["北京", "a", 'x"y', 12, None, True]) for name in "abc"}
        text = json.dumps(values, ensure_ascii=False, separators=(",", ":"))
        cuts = [0, *sorted(random.sample(range(1, len(text)), 7)), len(text)]
        tokens = [(start, end, -random.random()) for start, end in pairwise(cuts)]
        pieces = [(text[start:end], logprob) for start, end, logprob in tokens]
        odds = DraftProbabilities(ServerDraft(text, pieces, False, 0, 0))
        for name, value in values.items():
            first = text.index(f'"{name}":') + 4
            last = first + len(json.dumps(value, ensure_ascii=False))
            expected = sum(logprob for start, end, logprob in tokens if start < last and first < end)
            assert odds.of_value(f"/{name}") == pytest.approx(math.exp(expected))
        assert DraftProbabilities(ServerDraft(text, pieces[1:], False, 0, 0)).of_value("/a") == 0


@pytest.mark.parametrize(
    ("script", "message", "attempts"),
    [
        (writes(RIGHT, suffix="0"), "did not confirm that it used order@1.0.0", 1),
        (writes('{"who": "Mei"'), "not a JSON document", 1),
        (writes('{"who": 1, "who": 2}'), "not a JSON document", 1),
        (writes("[" * 5000), "not a JSON document", 1),
        (lambda _: {"choices": []}, "cannot be read", 1),
        (lambda _: (307, {}), "answered 307", 1),
        (lambda _: (401, {"error": "Unauthorized"}), "answered 401, Unauthorized", 1),
        (lambda _: (400, {"error": {"message": "Invalid grammar\x1b"}}), "grammar: does it run Maskwire's plugin", 2),
        (lambda _: (503, []), "answered 503", 3),
    ],
)
def test_an_answer_that_is_not_the_plugins_is_an_error(remote, server, script, message, attempts):
    server.script = script
    with pytest.raises(ServerError, match=message):
        remote.generate("order", TEXT)
    assert len(server.requests) == attempts


def test_a_text_that_does_not_fit_is_tried_with_less_and_then_fails_alone(remote, server):
    too_long = 400, {"error": {"message": "This model's maximum context length is 9"}}
    server.script = lambda body: too_long if body["max_tokens"] else writes(RIGHT)(body)
    assert remote.generate("order", TEXT, reference_time=NOW).status == "valid"
    server.script = lambda _: too_long
    with pytest.raises(PromptTooLong):
        remote.generate("order", TEXT)


def test_options_that_a_server_cannot_honour_are_refused(remote, server):
    with pytest.raises(GenerationError, match="adapter works only with the device's own model"):
        remote.generate("order", TEXT, adapter=b"GGUF")
    (cancel := threading.Event()).set()
    with pytest.raises(Cancelled):
        remote.generate("order", TEXT, cancel=cancel)
    assert not server.requests


@pytest.mark.parametrize(
    ("settings", "is_local_only", "message"),
    [
        ({}, False, "does not set x-maskwire.privacy.cloud_completion"),
        ({"cloud_completion": True, "private": ["/who"]}, False, "has private fields"),
        ({"cloud_completion": True}, True, "local-only"),
        ({"cloud_completion": True}, False, None),
    ],
)
def test_a_text_leaves_the_machine_only_if_the_schema_and_the_device_agree(
    remote, server, store, monkeypatch, settings, is_local_only, message
):
    store.activate("order", "1.1.0", ORDER | {"x-maskwire": {"privacy": settings}})
    set_local_only(store.directory, is_local_only)
    server.script = writes(RIGHT)
    remote.generate("order", TEXT)  # on this machine, it may always go
    monkeypatch.setattr(privacy, "is_loopback", lambda _: False)
    if message is None:
        remote.generate("order", TEXT)
    else:
        with pytest.raises(PrivacyError, match=message):
            remote.generate("order", TEXT)
    assert len(server.requests) == 1 + (message is None)


def test_a_proxy_in_the_environment_is_not_used(server, store, monkeypatch):
    with ScriptedServer() as proxy:
        for name in ("HTTP_PROXY", "http_proxy"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        server.script = writes(RIGHT)
        with RemoteGenerator(store.directory, server.url, timeout=20) as remote:
            assert remote.generate("order", TEXT).fields["/who"].value == "Mei"


@pytest.mark.parametrize(
    "url", ["", "gpu:8000", "ftp://localhost", "http://a:b@localhost", "http://gpu.invalid", "http://["]
)
def test_a_url_that_is_unsafe_or_none_is_refused_before_any_connection(store, url, monkeypatch):
    monkeypatch.delenv("MASKWIRE_HTTP_TLS", raising=False)
    monkeypatch.delenv("MASKWIRE_MQTT_TLS", raising=False)
    with pytest.raises(ServerError, match="URL"):
        RemoteGenerator(store.directory, url)


def test_rows_run_at_once_come_in_order_and_are_read_only_a_little_ahead(remote):
    together, read = threading.Barrier(4, timeout=60), []

    def rows():
        for number in range(41):
            read.append(number)
            yield number
        raise OSError("the file broke off")

    def work(number):
        if number:
            together.wait()
        return -number

    done = []
    with pytest.raises(OSError, match="broke off"):
        for result in remote.in_order(work, rows()):
            assert len(read) - len(done) <= 16
            done.append(result)
    assert done == [-number for number in range(41)]


@pytest.mark.parametrize("how", ["rules", "share", "iterator", "batch"])
def test_rows_are_sent_only_when_asked_for_as_on_a_device(remote, server, how):
    server.script, threads = writes(RIGHT), set()

    def note(_):
        threads.add(threading.current_thread())
        return []

    options = {"rules": {"rules": [note]}, "share": {"share": True}, "batch": {"batch": 1}}.get(how, {})
    texts = iter([TEXT] * 30) if how == "iterator" else [TEXT] * 30
    rows = extract(remote, "order", texts, reference_time=NOW, on_text=note, **options)
    assert [next(rows).status for _ in range(3)] == ["valid"] * 3
    assert (len(server.requests), threads) == (3, {threading.current_thread()})


@pytest.mark.parametrize("status", [400, 413, 500])
def test_a_refused_row_fails_alone_unless_the_server_refuses_every_text(remote, server, status):
    refusal, texts = (status, {"error": "no"}), ["BAD", TEXT, "BAD", TEXT]
    server.script = lambda body: refusal if "BAD" in body["messages"][-1]["content"] else writes(RIGHT)(body)
    rows = list(extract(remote, "order", texts, reference_time=NOW))
    assert [row.status for row in rows] == ["failed", "valid"] * 2 and f"answered {status}" in rows[2].error
    assert remote.generate("order", TEXT, examples=[Example("BAD", {})]).fields["/who"].value == "Mei"
    rows = extract(remote, "order", [TEXT, {"id": "second", "text": TEXT}], reference_time=NOW)
    assert next(rows).status == "valid"
    server.script = lambda _: refusal
    with pytest.raises(ServerError, match=f"row 'second' .* answered {status}"):
        next(rows)


@pytest.mark.parametrize("how", ["cancel", "close"])
@pytest.mark.parametrize("when", ["in flight", "between retries"])
def test_stopping_does_not_wait_for_the_server(remote, server, monkeypatch, how, when):
    monkeypatch.setattr(client, "RETRY_SECONDS", (600,))
    cancel, released, answered = threading.Event(), threading.Event(), []
    stop = threading.Timer(0.05, cancel.set if how == "cancel" else remote.close)

    def script(_):
        stop.start()
        if when == "in flight":
            answered.append(released.wait(60))
        return 503, {}

    server.script, server.handle_error = script, lambda *_: None
    with pytest.raises(GenerationError, match=r"cancelled|closed"):
        remote.generate("order", TEXT, cancel=cancel)
    assert (len(server.requests), answered) == (1, [])
    released.set()


def test_examples_that_have_changed_are_read_again(remote, server, tmp_path):
    server.script, listed, path = writes(RIGHT), [], tmp_path / "examples.jsonl"
    for name in ("Ann", "Bo"):
        listed.append({"text": f"It is for {name}", "document": {"who": name}})
        path.write_text(json.dumps({"text": f"Filed by {name}", "document": {"who": name}}))
        for examples, shown in ((listed, f"It is for {name}"), (path, f"Filed by {name}")):
            remote.generate("order", TEXT, examples=examples)
            assert shown in json.dumps(server.requests[-1])
    server.requests.clear()
    remote.generate("order", TEXT, examples=list(listed))
    assert len(server.requests) == 1
