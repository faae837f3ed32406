"""`maskwire agent serve` with a real Q4 model, through the official client."""

import json
import re
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path

import httpx
import jsonschema_rs
import openai
import pydantic
import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent.server.service import listen
from device_agent.store.spool import read_batch, sum_usage
from maskwire import MaskwireError, Vocabulary
from tests.support.models import install
from tests.support.servers.processes import Process, wait_until
from tests.support.servers.stack import MASKWIRE, clean_environment

pytestmark = pytest.mark.slow

KEY = "test-key"
AIR = json.loads((Path(__file__).parents[3] / "examples" / "air-conditioner.json").read_bytes())
CITY = {"type": "object", "properties": {"city": {"enum": ["Paris", "Rome", "北京"]}}, "required": ["city"]}
LIGHT = {
    "type": "object",
    "properties": {"room": {"enum": ["kitchen", "bedroom"]}, "on": {"type": "boolean"}},
    "required": ["room", "on"],
}
WRITTEN = {"x-maskwire": {"source": "written"}}
SCHEMAS = {
    "air": ("1.2.0", AIR | WRITTEN),
    "空调": (
        "2.0.0",
        {"properties": {"模式": {"enum": ["制冷", "制热"]}}, "required": ["模式"], "type": "object"} | WRITTEN,
    ),
    "refused": ("1.0.0", CITY | WRITTEN),
    "checked": ("1.0.0", CITY | {"x-maskwire": {"source": "written", "privacy": {"webhook": True}}}),
    "held": ("1.0.0", {"type": "boolean"} | WRITTEN),
    "long": ("1.0.0", {"type": "string", "pattern": "^[0-9]{450}$"} | WRITTEN),
}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "get_weather", "description": "Get a city's weather", "parameters": CITY},
    },
    {"type": "function", "function": {"name": "set_light", "description": "Switch a light", "parameters": LIGHT}},
]
RULES = """
import time
from pathlib import Path
from device_agent import Violation

def refuse(document):
    return [Violation("/city", "closed", "nobody is there")]

def hold(document):
    Path("holding").touch()
    while not Path("released").exists():
        time.sleep(0.01)

def note(document):
    Path("finished").touch()
"""
TEXTS = {"en": "What is the weather in Paris?", "zh": "北京的天气怎么样？"}
DIGITS = "温度[0-9]{2}度"
CHOICES = ["晴天", "rain"]


def is_city(text):
    return jsonschema_rs.is_valid(CITY, json.loads(text))


def is_air(text):
    return jsonschema_rs.is_valid(AIR, json.loads(text))


def is_object(text):
    return isinstance(json.loads(text), dict)


def named(name, **schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": name, **schema}}}


MODES = {
    "json_object": ({"response_format": {"type": "json_object"}, "max_tokens": 12}, is_object),
    "json_schema": (named("place", schema=CITY, strict=True), is_city),
    "guided_json": ({"extra_body": {"guided_json": CITY}}, is_city),
    "guided_json as text": ({"extra_body": {"guided_json": json.dumps(CITY)}}, is_city),
    "guided_regex": ({"extra_body": {"guided_regex": DIGITS}}, re.compile(DIGITS).fullmatch),
    "guided_regex in Python": ({"extra_body": {"guided_regex": r"\A(?P<n>\d{2})\Z"}}, re.compile(r"\d{2}").fullmatch),
    "guided_choice": ({"extra_body": {"guided_choice": CHOICES}}, CHOICES.__contains__),
    "outputs json": ({"extra_body": {"structured_outputs": {"json": CITY, "regex": None}}}, is_city),
    "outputs regex": ({"extra_body": {"structured_outputs": {"regex": DIGITS}}}, re.compile(DIGITS).fullmatch),
    "outputs choice": ({"extra_body": {"structured_outputs": {"choice": CHOICES}}}, CHOICES.__contains__),
    "outputs object": ({"extra_body": {"structured_outputs": {"json_object": True}}, "max_tokens": 6}, is_object),
    "registered": (named("空调"), lambda text: json.loads(text)["模式"] in ("制冷", "制热")),
}


@pytest.fixture(scope="module")
def vocabulary(q4_model):
    return Vocabulary.from_gguf(q4_model)


@contextmanager
def serving(folder, *options, **environment):
    command = [*MASKWIRE, "agent", "serve", "--dir", "device", "--port", 0, "--threads", 1, "--context", 1024, *options]
    process = Process(command, folder / "serve.log", cwd=folder, env=clean_environment() | environment)
    try:
        process.wait_for_log("/v1")
        yield openai.OpenAI(base_url=re.search(r"http\S+", process.log)[0], api_key=KEY, max_retries=0, timeout=300)
    finally:
        status = process.stop()
    assert (status, "Traceback" in process.log) == (0, False), process.log


@pytest.fixture(scope="module")
def folder(tmp_path_factory, q4_model, vocabulary):
    folder = tmp_path_factory.mktemp("serve")
    install(folder / "device", q4_model, vocabulary, SCHEMAS)
    (folder / "shop.py").write_text(RULES)
    return folder


@pytest.fixture(scope="module")
def client(folder):
    rules = [f"--rule={rule}" for rule in ("refused=shop:refuse", "held=shop:hold", "long=shop:note")]
    with serving(folder, "--queue", 1, *rules, MASKWIRE_API_KEY=KEY) as client:
        yield client


def request(text, **parameters):
    return {"model": "gpt-4o", "messages": [{"role": "user", "content": text}], **parameters}


def ask(client, text="Hello", **parameters):
    return client.chat.completions.create(**request(text, **parameters))


def gather(client, text, **parameters):
    """The message as the client's own accumulator builds it from a stream, and the chunks."""
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    chunks = list(ask(client, text, stream=True, **parameters))
    for chunk in chunks:
        state.handle_chunk(chunk.model_copy(update={"maskwire": None}))
    return state.current_completion_snapshot.choices[0], chunks


def calls(choice):
    return [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls]


@pytest.mark.parametrize("mode", MODES)
def test_every_mode_gives_valid_output_streamed_or_not_in_both_languages(client, mode):
    parameters, is_valid = MODES[mode]
    for text in TEXTS.values():
        whole, (streamed, _) = ask(client, text, **parameters), gather(client, text, **parameters)
        assert is_valid(whole.choices[0].message.content)
        assert is_valid(streamed.message.content)
        is_cut = whole.choices[0].finish_reason == "length"
        assert whole.maskwire["status"] == ("needs_review" if is_cut else "valid")
        assert "max_tokens" in parameters or not is_cut
        assert streamed.finish_reason in ("stop", "length")


def test_a_registered_schema_is_chosen_by_name_and_its_prefix_is_reused(client):
    first = ask(client, "Set AC-101 to 22 degrees", model="air", response_format={"type": "json_object"})
    assert json.loads(first.choices[0].message.content)["device_id"] == "AC-101"
    assert (first.maskwire["name"], first.maskwire["version"], first.system_fingerprint) == (
        "air",
        "1.2.0",
        "air@1.2.0",
    )
    choice, chunks = gather(
        client, "关掉 AC-300", extra_body={"guided_json": "air"}, stream_options={"include_usage": True}
    )
    assert is_air(choice.message.content)
    assert sum(bool(chunk.choices and chunk.choices[0].delta.content) for chunk in chunks) > 10
    assert (chunks[-2].maskwire["version"], chunks[-1].choices) == ("1.2.0", [])
    usage = chunks[-1].usage
    assert usage.prompt_tokens - 30 < usage.prompt_tokens_details.cached_tokens < usage.prompt_tokens

    exact = ask(client, "Set AC-101 to 22 degrees", model="air", max_tokens=first.usage.completion_tokens + 2)
    assert (exact.choices[0].finish_reason, exact.maskwire["closed_by_budget"]) == ("stop", False)
    tight = ask(client, "Set AC-101 to 22 degrees", model="air", max_completion_tokens=22)
    assert is_air(tight.choices[0].message.content)
    assert (tight.choices[0].finish_reason, tight.maskwire["closed_by_budget"]) == ("length", True)
    assert (tight.usage.completion_tokens <= 22, tight.maskwire["status"]) == (True, "needs_review")
    assert tight.maskwire["fields"]["/device_id"]["reason"] == "budget"


def test_the_client_parses_into_a_pydantic_model(client):
    class Person(pydantic.BaseModel):
        name: str = pydantic.Field(max_length=12)
        age: int

    completion = client.chat.completions.parse(**request("Tom is 31 years old.", response_format=Person))
    assert completion.choices[0].message.parsed == Person(name="Tom", age=31)


def test_models_lists_the_model_and_each_schema(client, q4_model):
    assert [model.id for model in client.models.list()] == [q4_model.stem, *sorted(SCHEMAS)]
    assert client.models.retrieve("空调").version == "2.0.0"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("nothing")


def test_free_text_stops_where_it_is_told_to(client, q4_model):
    parameters = {"model": q4_model.stem, "max_tokens": 8}
    whole = ask(client, "Count from 1 to 20.", **parameters)
    text = whole.choices[0].message.content
    assert (whole.choices[0].finish_reason, whole.maskwire) == ("length", {"status": "unconstrained"})
    stop = text[-8:-2]
    choice, _ = gather(client, "Count from 1 to 20.", stop=[stop], **parameters)
    assert (choice.message.content, choice.finish_reason) == (text[: text.index(stop)], "stop")


def test_reasoning_comes_apart_from_the_document_and_within_the_budget(client):
    reply = ask(client, TEXTS["en"], reasoning_effort="high", max_tokens=40, **named("place", schema=CITY))
    assert is_city(reply.choices[0].message.content)
    assert reply.choices[0].message.reasoning_content
    assert 0 < reply.usage.completion_tokens_details.reasoning_tokens < reply.usage.completion_tokens <= 40


@pytest.mark.parametrize(
    "text", ["Turn on the kitchen light, and get Rome's weather.", "打开厨房的灯，再查北京的天气。"]
)
def test_one_utterance_gives_several_calls(client, vocabulary, text):
    # Whether so small a model goes on to a second call is a near tie, so it is steered off ending.
    onward = {str(token): -50 for token, piece in enumerate(vocabulary.pieces()) if piece in (b'"', b"}}", b"}]")}
    parameters = {"tools": TOOLS, "tool_choice": "required", "max_tokens": 56, "logit_bias": onward}
    whole, (streamed, chunks) = ask(client, text, **parameters), gather(client, text, **parameters)
    for choice in (whole.choices[0], streamed):
        schemas = {"get_weather": CITY, "set_light": LIGHT}
        assert [jsonschema_rs.is_valid(schemas[name], arguments) for name, arguments in calls(choice)] == [True, True]
        assert (len({call.id for call in choice.message.tool_calls}), choice.message.content) == (2, None)
    assert (whole.choices[0].finish_reason, whole.usage.completion_tokens <= 56) == ("length", True)
    assert sum(bool(chunk.choices[0].delta.tool_calls) for chunk in chunks) == 2


def test_tool_choice_is_obeyed(client, vocabulary):
    def choice(tool_choice, **parameters):
        return ask(client, TEXTS["en"], tools=TOOLS, tool_choice=tool_choice, **parameters).choices[0]

    light = {"type": "function", "function": {"name": "set_light"}}
    forced = choice(light)
    assert ([name for name, _ in calls(forced)], forced.finish_reason) == (["set_light"], "tool_calls")
    some = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [light]}}
    assert [name for name, _ in calls(choice(some, parallel_tool_calls=False))] == ["set_light"]
    assert choice("none", max_tokens=2).message.tool_calls is None
    eager = {str(vocabulary.pieces().index(b"[")): 100}
    assert len(calls(choice("auto", parallel_tool_calls=False, logit_bias=eager))) == 1
    talkative = {str(vocabulary.pieces().index(b"It")): 100}
    said = choice("auto", parallel_tool_calls=False, logit_bias=talkative, max_tokens=30, stop="ItIt").message
    assert (said.content, said.tool_calls) == ("", None)


def test_a_conversation_goes_on_after_a_call(client):
    call = {"id": "call_1", "type": "function", "function": {"name": "locate", "arguments": "{}"}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [{"type": "text", "text": "Which city am I in?"}]},
        {"role": "assistant", "content": None, "tool_calls": [call], "tool_call_id": None},
        {"role": "tool", "tool_call_id": "call_1", "content": "Rome"},
    ]
    reply = ask(client, messages=messages, **named("place", schema=CITY))
    assert json.loads(reply.choices[0].message.content) == {"city": "Rome"}


def test_a_function_with_no_parameters_gets_none_unless_it_is_registered(client):
    def call(**function):
        tools = [{"type": "function", "function": function}]
        reply = ask(client, tools=tools, tool_choice="required", parallel_tool_calls=False)
        return calls(reply.choices[0])[0][1], reply.maskwire["calls"][0]["version"]

    assert call(name="ping", parameters={"type": "object", "properties": {}}) == ({}, None)
    arguments, version = call(name="空调")
    assert (list(arguments), version) == (["模式"], "2.0.0")


def test_a_document_that_needs_review_is_a_refusal_and_none_of_it_is_streamed(client):
    tools = {"tools": [{"type": "function", "function": {"name": "refused"}}], "tool_choice": "required"}
    reply = ask(client, model="refused")
    assert (reply.maskwire["status"], reply.maskwire["partial"]) == ("needs_review", {})
    assert [step["action"] for step in reply.maskwire["steps"]] == ["review"]
    for choice in (reply.choices[0], gather(client, "Hello", model="refused")[0], gather(client, "Hello", **tools)[0]):
        assert (choice.message.content, choice.message.tool_calls) == (None, None)
        assert re.fullmatch(
            r"needs_review.*: nobody is there \(closed, at /city\), best guess .+", choice.message.refusal
        )


def test_a_webhook_that_cannot_be_asked_is_a_refusal_too(client):
    for parameters in ({"model": "checked"}, named("x", schema=SCHEMAS["checked"][1])):
        for choice in (ask(client, **parameters).choices[0], gather(client, "Hello", **parameters)[0]):
            assert (choice.message.content, "the webhook was not asked" in choice.message.refusal) == (None, True)


def test_a_pattern_that_would_take_years_ends_in_a_refusal(client):
    slow = {"const": "a" * 60 + "!b", "pattern": r"^(a+)+\1b$", "x-maskwire": {"defer": ["pattern"]}}
    reply = ask(client, **named("x", schema=slow))
    assert (reply.maskwire["status"], reply.choices[0].message.content) == ("needs_review", None)


def test_the_compilers_warnings_come_with_every_reply(client):
    misspelt = CITY | {"requierd": ["city"]}
    tools = [TOOLS[0], {"type": "function", "function": {"name": "other", "parameters": misspelt}}]
    calling = {"tools": tools, "tool_choice": "required", "parallel_tool_calls": False}
    for parameters, param in ((named("x", schema=misspelt), "response_format"), (calling, "tools[1].function.param")):
        for report in (ask(client, **parameters).maskwire, gather(client, "Hello", **parameters)[1][-1].maskwire):
            [warning] = report["warnings"]
            assert warning.startswith(param) and "requierd" in warning
    assert ask(client, response_format={"type": "json_object"}, max_tokens=4).maskwire["warnings"] == []


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]
ERRORS = {
    "an unknown schema": (named("ticket"), 404, "schema_not_found", "response_format", "it has air"),
    "a misspelt schema": ({"model": "aiir"}, 404, "model_not_found", "model", "air"),
    "a bad schema": (named("x", schema={"type": "text"}), 400, "invalid_json_schema", "response_format", "/type"),
    "a bad regex": ({"extra_body": {"guided_regex": "("}}, 400, "invalid_json_schema", "guided_regex", "guided_regex"),
    "two constraints": (
        {"model": "air", "extra_body": {"guided_regex": "a"}},
        400,
        "invalid_value",
        "guided_regex",
        "",
    ),
    "a grammar": ({"extra_body": {"guided_grammar": "x"}}, 400, "unsupported_parameter", "guided_grammar", ""),
    "no messages": ({"messages": []}, 400, "invalid_value", "messages", "length"),
    "no role": ({"messages": [{"content": "x"}]}, 400, "invalid_value", "messages[0].role", "missing"),
    "an image": (
        {"messages": IMAGE, "model": ""},
        400,
        "unsupported_parameter",
        "messages[0].content[0]",
        "into a schema",
    ),
    "several answers": ({"n": 2}, 400, "unsupported_parameter", "n", "one answer"),
    "a temperature": ({"temperature": -1}, 400, "invalid_value", "temperature", ">= 0"),
    "a token": ({"model": "air", "logit_bias": {"999999": 1}}, 400, "invalid_value", "logit_bias", "999999"),
    "no tools": ({"tool_choice": "required"}, 400, "invalid_value", "tool_choice", "no tools"),
    "twin tools": ({"tools": TOOLS * 2}, 400, "invalid_value", "tools[2].function.name", "two tools"),
    "a small budget": ({"model": "air", "max_tokens": 3}, 400, "max_tokens_too_small", "max_tokens", "at least"),
    "a long prompt": ({"model": "air", "text": "很长 " * 900}, 400, "context_length_exceeded", "messages", "1024"),
}


@pytest.mark.parametrize("case", ERRORS)
def test_errors_have_openais_shape_even_for_a_stream(client, case):
    parameters, status, code, param, words = ERRORS[case]
    for stream in (False, True):
        with pytest.raises(openai.APIStatusError, match=words or param) as caught:
            ask(client, stream=stream, **parameters)
        error = caught.value
        assert (error.status_code, error.type, error.code, error.param) == (
            status,
            "invalid_request_error",
            code,
            param,
        )


def test_what_the_client_would_never_send_gets_the_same_shape(client):
    def code(path="chat/completions", content_type="application/json", **options):
        headers = {"Authorization": f"Bearer {KEY}", "Content-Type": content_type}
        reply = httpx.post(f"{client.base_url}{path}", headers=headers, trust_env=False, **options)
        return reply.status_code, reply.json()["error"]["code"]

    for body in (b"", b"[]", b"\xff", b'{"messages": "\\ud800"}', b"[" * 9999):
        assert code(content=body) == (400, "invalid_json")
    assert code(content=b" " * (4 << 20) + b"{}") == (413, "request_too_large")
    assert code(content_type="text/plain", content=b"{}") == (415, "unsupported_media_type")
    assert (code("embeddings"), code("models")) == ((404, "unknown_url"), (405, "method_not_allowed"))
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="another").models.list()


def test_a_full_queue_turns_requests_away_and_then_recovers(client, folder):
    with ThreadPoolExecutor(3) as pool:
        running = pool.submit(ask, client, model="held")
        wait_until((folder / "holding").exists, "the first request holds the model")
        others = [pool.submit(ask, client, model="held") for _ in range(2)]
        try:
            error = next(as_completed(others, 120)).exception()
        finally:
            (folder / "released").touch()
    assert (type(error), error.code, error.response.headers["Retry-After"]) == (
        openai.RateLimitError,
        "queue_full",
        "1",
    )
    assert [each.exception() for each in (running, *others)].count(None) == 2


def test_generation_stops_when_the_client_leaves(client, folder):
    with ask(client, model="long", stream=True) as stream:
        assert next(stream).choices[0].delta.role == "assistant"
    with pytest.raises(openai.APITimeoutError):
        ask(client.with_options(max_retries=0), model="long", timeout=0.3)
    assert ask(client.with_options(max_retries=9), model="空调").maskwire["status"] == "valid"
    assert not (folder / "finished").exists()


def test_with_no_key_and_no_inline_schemas_it_follows_swaps_and_leaves_counters(tmp_path, q4_model, vocabulary):
    device = install(tmp_path / "device", q4_model, vocabulary, {"word": ("1.0.0", {"const": "old"})})
    with serving(tmp_path, "--no-inline") as client:
        assert ask(client, model="word").choices[0].message.content == '"old"'
        install(device, q4_model, vocabulary, {"word": ("2.0.0", {"const": "new"})})
        reply = ask(client, model="word")
        assert (reply.choices[0].message.content, reply.maskwire["version"]) == ('"new"', "2.0.0")
        with pytest.raises(openai.BadRequestError, match="no inline schemas"):
            ask(client, tools=TOOLS)
        with pytest.raises(openai.PermissionDeniedError, match="Host"):
            ask(client, model="word", extra_headers={"Host": "shop.example"})
    counted = sum_usage([], [usage for path in (device / "spool").iterdir() for usage in read_batch(path)])
    assert sorted((usage.version, usage.counters["generations"]) for usage in counted) == [("1.0.0", 1), ("2.0.0", 1)]


def test_it_will_not_listen_in_the_open_or_on_a_taken_port(client, monkeypatch):
    with pytest.raises(MaskwireError, match=r"port \d+ on 127.0.0.1, for the server \(--port\), is already in use"):
        listen("127.0.0.1", client.base_url.port, None)
    monkeypatch.setattr("socket.create_server", lambda *_, **__: pytest.fail("it tried to listen"))
    with pytest.raises(MaskwireError, match="needs an API key"):
        listen("0.0.0.0", 0, None)
