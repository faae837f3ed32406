"""A home's published schemas with Granite, through the server and the official client."""

import json

import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from maskwire import Vocabulary
from tests.device_agent.server.test_clients import serving
from tests.support.models import install

pytestmark = pytest.mark.slow


def schema(description, **properties):
    members = {"properties": properties, "required": list(properties), "additionalProperties": False}
    return {"description": description, "type": "object", **members}


ROOM = {"description": "房间", "enum": ["living_room", "bedroom", "kitchen"]}
AIR = {"room": ROOM, "temperature": {"description": "目标温度", "type": "integer", "minimum": 16, "maximum": 30}}
ACTIONS = [
    schema("设置空调温度", action={"const": "set_ac"}, **AIR),
    schema("查询电费", action={"const": "query_bill"}),
]
SCHEMAS = {
    "set_ac": schema("设置空调温度", **AIR),
    "query_bill": schema("查询电费"),
    "unlock_door": schema("打开门锁"),
    "home": {"description": "智能家居指令", "type": "object", "oneOf": ACTIONS},
}
TWO_REQUESTS, COOL = "把客厅空调调到26度顺便查一下电费", {"room": "living_room", "temperature": 26}


@pytest.fixture(scope="module")
def ask(tmp_path_factory, granite):
    folder = tmp_path_factory.mktemp("home")
    install(folder / "device", granite, Vocabulary.from_gguf(granite), {n: ("1.0.0", s) for n, s in SCHEMAS.items()})

    def ask(text, names=("set_ac", "query_bill", "unlock_door"), **parameters):
        tools = [{"type": "function", "function": {"name": name}} for name in names]
        messages = [{"role": "user", "content": text}]
        reply = client.chat.completions.create(model="any", messages=messages, tools=tools, **parameters)
        message = reply.choices[0].message
        return [(each.function.name, json.loads(each.function.arguments)) for each in message.tool_calls or ()], reply

    with serving(folder, "--dir", "device") as client:
        yield ask


def test_two_requests_in_one_sentence_give_two_calls(ask):
    assert ask(TWO_REQUESTS)[0] == [("set_ac", COOL), ("query_bill", {})]
    assert ask(TWO_REQUESTS, ["home"])[0] == [
        ("home", {"action": "set_ac", **COOL}),
        ("home", {"action": "query_bill"}),
    ]


@pytest.mark.parametrize(("text", "value"), [("把客厅空调调到35度", 35), ("书房空调调到22度", "书房")])
def test_what_the_home_cannot_do_is_refused(ask, text, value):
    calls, reply = ask(text)
    flagged = [each["value"] for each in reply.maskwire["calls"][0]["fields"].values() if each["review"]]
    assert (calls, flagged, str(value) in reply.choices[0].message.content) == ([], [value], True)


@pytest.mark.parametrize("text", ["Thanks, how are you today?", "我家的门锁最近老是响"])
def test_small_talk_is_answered_in_text(ask, text):
    calls, reply = ask(text, max_tokens=40)
    assert (calls, reply.maskwire["status"], bool(reply.choices[0].message.content)) == ([], "unconstrained", True)
