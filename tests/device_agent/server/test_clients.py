"""What real clients need from `maskwire agent serve`: a tiny model for the wire, and a real one for whole loops."""

import json
import math
import re
from contextlib import contextmanager

import httpx
import openai
import pydantic
import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent.server.content.whitespace import Respacer
from maskwire import Vocabulary
from tests.support.models import install
from tests.support.servers.processes import Process
from tests.support.servers.stack import MASKWIRE, clean_environment
from tests.support.tiny_models import write_tiny_model

pytestmark = pytest.mark.slow


def record(**members):
    return {"type": "object", "properties": members, "required": list(members), "additionalProperties": False}


def tool(name, description, parameters=None):
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


PAIR = record(a={"enum": ['x, "y": z']}, b={"type": "array", "items": {"const": None}, "minItems": 2, "maxItems": 2})
WEATHER = tool("get_weather", "Get the weather in a city.", record(city={"type": "string"}))
ACTION = {"enum": ["lock", "unlock"], "x-maskwire": {"sensitive": {"open-doors": ["unlock"]}}}
DOOR = record(door={"type": "string", "x-maskwire": {"bind": "doors"}}, action=ACTION)
QUESTION = "What is the weather in Paris?"
ENDLESS = {"257": -100}  # the tiny model's end token


@contextmanager
def serving(folder, *options):
    command = [*MASKWIRE, "agent", "serve", "--port", 0, "--threads", 1, "--context", 1024, *options]
    process = Process(command, folder / "serve.log", cwd=folder, env=clean_environment())
    try:
        process.wait_for_log("/v1")
        yield openai.OpenAI(base_url=re.search(r"http\S+", process.log)[0], api_key="-", max_retries=0, timeout=300)
    finally:
        status = process.stop()
    assert (status, "Traceback" in process.log) == (0, False), process.log


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """A hybrid model, served with no enrolment."""
    folder = tmp_path_factory.mktemp("tiny")
    with serving(folder, "--model", write_tiny_model(folder / "tiny.gguf", "lfm2")) as client:
        yield client


@pytest.fixture(scope="module")
def client(tmp_path_factory, granite):
    folder = tmp_path_factory.mktemp("granite")
    install(folder / "device", granite, Vocabulary.from_gguf(granite), {"set_door": ("1.0.0", DOOR)})
    (folder / "lists.json").write_text('{"doors": ["front", "garage"]}')
    with serving(folder, "--dir", "device", "--bind", "lists.json") as client:
        yield client


def ask(client, text="Hello", model="tiny", **parameters):
    return client.chat.completions.create(model=model, messages=[{"role": "user", "content": text}], **parameters)


def test_a_model_is_served_with_no_enrolment(tiny):
    assert [each.id for each in tiny.models.list()] == ["tiny"]
    assert httpx.get(str(tiny.base_url).replace("v1/", "metrics")).status_code == 200


def test_free_text_runs_to_the_end_of_the_context(tiny):
    reply = ask(tiny, logit_bias=ENDLESS)
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (1024, "length")


def test_a_hybrid_model_reuses_a_prompt(tiny):
    counts = [ask(tiny, f"{'word ' * 60}{n}", max_tokens=2).usage.prompt_tokens_details.cached_tokens for n in range(3)]
    assert counts[0] < 10 < 300 < counts[2]


def test_home_assistants_probe_gets_text(client):
    reply = ask(client, "Hello", tools=[WEATHER], max_tokens=3)
    assert (reply.choices[0].finish_reason, reply.choices[0].message.tool_calls) == ("length", None)
    assert reply.choices[0].message.content


@pytest.mark.parametrize("constraint", [{"max_tokens": 9}, {"extra_body": {"guided_json": PAIR}}])
def test_logprobs_spell_the_answer_and_are_the_models_own(tiny, constraint):
    choice = ask(tiny, logprobs=True, top_logprobs=3, **constraint).choices[0]
    entries = choice.logprobs.content
    spelt = bytes(byte for each in entries for byte in each.bytes).decode(errors="replace")
    assert spelt.rstrip("\ufffd") == choice.message.content.rstrip("\ufffd")
    for each in entries:
        tops = [top.logprob for top in each.top_logprobs]
        assert (len(tops), tops) == (3, sorted(tops, reverse=True))
        assert each.logprob <= tops[0] < math.log(0.9)  # a random model is never sure, even of a forced token
    chunks = ask(tiny, logprobs=True, stream=True, **constraint)
    streamed = [each for chunk in chunks if chunk.choices[0].logprobs for each in chunk.choices[0].logprobs.content]
    assert [each.logprob for each in streamed] == pytest.approx([each.logprob for each in entries], abs=0.02)
    assert ask(tiny, **constraint).choices[0].logprobs is None


def test_a_whitespace_pattern_shapes_the_document(tiny):
    def content(pattern, stream=False):
        reply = ask(
            tiny, stream=stream, extra_body={"structured_outputs": {"json": PAIR, "whitespace_pattern": pattern}}
        )
        return "".join(c.choices[0].delta.content or "" for c in reply) if stream else reply.choices[0].message.content

    assert content("") == content("", stream=True) == r'{"a":"x, \"y\": z","b":[null,null]}'
    assert content(r"[\n\t ]*") == r'{"a": "x, \"y\": z", "b": [null, null]}'
    assert "".join(map(Respacer(" ", ""), r'{"a\\":[]}')) == r'{ "a\\" : [ ] }'
    for pattern in ("x", "(", "a)(b"):
        with pytest.raises(openai.BadRequestError, match="whitespace_pattern"):
            content(pattern)


def test_responses_give_the_same_text_streamed_or_not(tiny):
    parameters = {"model": "tiny", "input": "Hello", "instructions": "Be brief.", "max_output_tokens": 20}
    whole = tiny.responses.create(
        **parameters, include=["message.output_text.logprobs"], extra_body={"logit_bias": ENDLESS}
    )
    assert (whole.status, whole.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert whole.usage.output_tokens == len(whole.output[0].content[0].logprobs) == 20
    events = list(tiny.responses.create(**parameters, stream=True, extra_body={"logit_bias": ENDLESS}))
    assert [each.sequence_number for each in events] == list(range(len(events)))
    assert "".join(each.delta for each in events if each.type == "response.output_text.delta") == whole.output_text
    for each in events:  # the SDK does not validate by default
        type(each).model_validate(each.to_dict())


def test_responses_parse_a_document(tiny):
    class Answer(pydantic.BaseModel):
        sure: bool

    with tiny.responses.stream(model="any", input="Hello", text_format=Answer) as stream:
        assert isinstance(stream.get_final_response().output_parsed, Answer)


@pytest.mark.parametrize(
    ("parameters", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"tools": [{"type": "web_search"}]}, "tools[0]"),
        ({"tools": [{"type": "function", "name": "f", "x-maskwire": {"sensitive": "g"}}]}, "tools[0]"),
        ({"input": [{"role": "user", "content": [{"type": "input_image"}]}]}, "input[0].content[0]"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input[0].content[0].type"),
        ({"input": "word " * 400}, "input"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"text": {"format": {"type": "json_schema", "name": "x", "schema": {"type": "nothing"}}}}, "text.format"),
    ],
)
def test_responses_name_the_parameter_at_fault(tiny, parameters, param):
    with pytest.raises(openai.BadRequestError) as raised:
        tiny.responses.create(**{"model": "tiny", "input": "Hello"} | parameters)
    assert raised.value.param == param


def test_a_sensitive_answer_is_forbidden(tiny):
    schema = PAIR | {"x-maskwire": {"sensitive": "pair"}}
    with pytest.raises(openai.PermissionDeniedError, match="'pair'"):
        ask(tiny, extra_body={"guided_json": schema})
    reply = ask(tiny, extra_body={"guided_json": schema, "maskwire": {"grant": ["pair", "other"]}})
    assert (reply.maskwire["status"], len(reply.maskwire["warnings"])) == ("valid", 1)


def test_a_call_needs_its_grant_and_one_of_the_devices_values(client):
    def call(text, **own):
        tools = [tool("set_door", "Lock or unlock a door.")]
        reply = ask(client, text, tools=tools, extra_body={"maskwire": own})
        calls = [json.loads(each.function.arguments) for each in reply.choices[0].message.tool_calls or ()]
        return calls or [field["reason"] for each in reply.maskwire["calls"] for field in each["fields"].values()]

    assert "not_granted" in call("Unlock the garage door.")
    assert call("Unlock the garage door.", grant=["open-doors"]) == [{"door": "garage", "action": "unlock"}]
    assert call("Lock the cellar door.", bind={"doors": ["cellar"]}) == [{"door": "cellar", "action": "lock"}]
    with pytest.raises(openai.BadRequestError, match="doors"):
        call("Lock the door.", bind={"doors": [5]})


def test_a_text_for_an_ungranted_value_is_refused(client):
    reply = ask(client, "Unlock the garage door.", model="set_door", logprobs=True)
    assert (reply.choices[0].message.content, reply.maskwire["fields"]["/action"]["reason"]) == (None, "not_granted")


@pytest.fixture
def weather():
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        get_weather.cities.append(city)
        return "Sunny, 23 degrees"

    get_weather.cities = []
    return get_weather


def test_a_full_loop_with_the_openai_sdk(client, weather):
    messages = [{"role": "user", "content": QUESTION}]
    message = client.chat.completions.create(model="any", messages=messages, tools=[WEATHER]).choices[0].message
    [call] = message.tool_calls
    result = weather(**json.loads(call.function.arguments))
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    choice = client.chat.completions.create(model="any", messages=messages, tools=[WEATHER]).choices[0]
    assert (weather.cities, choice.finish_reason, "23" in choice.message.content) == (["Paris"], "stop", True)


def test_a_full_loop_with_streamed_responses(client, weather):
    def respond(items):
        with client.responses.stream(
            model="any", input=items, tools=[WEATHER["function"] | {"type": "function"}]
        ) as stream:
            return stream.get_final_response()

    items = [{"role": "user", "content": QUESTION}]
    [call] = respond(items).output
    result = {"type": "function_call_output", "call_id": call.call_id, "output": weather(**json.loads(call.arguments))}
    assert "23" in respond([*items, call, result]).output_text
    assert weather.cities == ["Paris"]


def test_a_full_loop_with_langchain(client, weather):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    agent = create_agent(ChatOpenAI(model="any", base_url=str(client.base_url), api_key="-"), [weather])
    assert "23" in agent.invoke({"messages": [QUESTION]})["messages"][-1].content
    assert weather.cities == ["Paris"]


def test_a_full_loop_with_pydantic_ai(client, weather, monkeypatch):
    from pydantic_ai import Agent

    monkeypatch.setenv("OPENAI_BASE_URL", str(client.base_url))
    monkeypatch.setenv("OPENAI_API_KEY", "-")
    agent = Agent("openai:any", tools=[weather])
    assert type(agent.model).__name__ == "OpenAIResponsesModel"
    assert "23" in agent.run_sync(QUESTION).output
    assert "23" in agent.run_stream_sync(QUESTION).get_output()
    assert weather.cities == ["Paris"] * 2
