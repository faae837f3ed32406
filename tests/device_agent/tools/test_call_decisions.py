"""Which calls are made, refused or held. The scripted model tries what small models try."""

import json
from functools import partial

import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent import Violation
from device_agent.generation.decoding.turn import Turn
from device_agent.intent.clauses import Intent, clauses
from device_agent.tools.functions import Function
from device_agent.uplink.interface import RegisteredSchema
from maskwire.inspection.null_keywords import without_null_keywords
from maskwire.labels.examples import Example
from tests.support.calling import ScriptedModel, calls_in, grammar_of, reply_to, tagged, text_in, tool

ROOM = {"enum": ["kitchen light", "hall light"]}
LIGHT = tool("set_light", "light", light=ROOM, level={"type": "integer", "maximum": 100})
HEAT = tool("set_heat", "degrees", degrees={"type": "integer", "minimum": 16, "maximum": 30})
PAY = tool("send_money", "to", "amount", to={"type": "string"}, amount={"type": "number"})
DIAL = tool("dial", "phone", phone={"type": "string", "pattern": "^[0-9]{5}$"}, note={"type": "string", "maxLength": 8})
TOOLS = [LIGHT, HEAT, PAY, DIAL, tool("unlock_door"), tool("read_mail"), tool("get_bill", description="查询电费")]
UNLOCK, MAIL = tagged("unlock_door"), tagged("read_mail")


def reply(said, *wishes, tools=TOOLS, **parameters):
    """The model wants the same whatever the user says, so none of its values is implied by the user's words."""
    return reply_to(ScriptedModel({"": wishes}), said, tools, **parameters)


@pytest.mark.parametrize(
    ("said", "wish", "pointer", "value", "words"),
    [
        ("Set the heat to 35", tagged("set_heat", degrees=35), "/degrees", 35, "The maximum is 30."),
        ("Set the heat to 35", tagged("set_heat", degrees=30), "/degrees", 35, "The maximum is 30."),
        ("Set the heat to -20", tagged("set_heat", degrees=-20), "/degrees", -20, "The minimum is 16."),
        ("打开车库的灯", tagged("set_light", light="hall light"), "/light", "车库", "可选的有"),
        ("温度调到三十五度", tagged("set_heat", degrees=35), "/degrees", 35, "最大为 30。"),
        ("Garage light on", tagged("set_light", light="garage light"), "/light", "garage light", '"hall light"'),
        ("hall light to 150", tagged("set_light", light="hall light", level=150), "/level", 150, "150 is not allowed"),
        ("Dial 1234", tagged("dial", phone="1234"), "/phone", "1234", '"1234" is not allowed'),
        ("Dial 12345: ring twice", tagged("dial", phone="12345", note="ring twice"), "/note", "ring twice", "not"),
    ],
)
def test_a_value_that_breaks_the_schema_is_refused_and_never_bent(said, wish, pointer, value, words):
    asked, forced = reply(said, wish), reply(said, wish, tool_choice="required")
    for each in (asked, forced):
        [call] = each["maskwire"]["calls"]
        assert (calls_in(each), call["status"], call["tool_call"]) == ([], "needs_review", None)
        assert [call["fields"][pointer][name] for name in ("value", "reason")] == [value, "not_allowed"]
    assert words in text_in(asked)
    assert (text_in(forced), forced["choices"][0]["message"]["refusal"][:12]) == (None, "needs_review")


@pytest.mark.parametrize(
    ("said", "wish"),
    [
        ("Turn up the heat", tagged("set_heat", degrees=30)),
        ("Set the desk light", tagged("set_light", light="hall light")),
        ("Send Tom some money", tagged("send_money", to="Tom", amount=100)),
    ],
)
def test_a_required_value_that_the_user_did_not_state_gives_a_question(said, wish):
    asked = reply(said, wish)
    assert (calls_in(asked), asked["maskwire"]["status"], "?" in text_in(asked)) == ([], "needs_review", True)


def test_an_invented_optional_argument_is_left_out_and_a_stated_one_has_its_span():
    asked = reply("Set the hall light", tagged("set_light", level=50, light="hall light"))
    assert calls_in(asked) == [("set_light", {"light": "hall light"})]
    assert asked["maskwire"]["calls"][0]["fields"]["/light"]["span"] == [8, 18]
    assert calls_in(reply("Set the hall light", tagged("set_light", level=None, light="hall light"))) == calls_in(asked)


@pytest.mark.parametrize("said", ["Turn on the garage light", "Turn on the desk light"])
def test_an_optional_target_that_the_home_lacks_is_not_left_out(said):
    messages = [{"role": "system", "content": "Devices: Kitchen Light, Hall Light"}, {"role": "user", "content": said}]
    wishes = [tagged("TurnOn", name=name) for name in ("Kitchen Light", "Hall Light")]
    asked = reply(messages, *wishes, tools=[tool("TurnOn", name={"type": "string"})])
    assert (calls_in(asked), asked["maskwire"]["status"]) == ([], "needs_review")


def test_a_value_that_the_users_words_imply_stands():
    model = ScriptedModel(
        {"cuisine": [tagged("set_light", light="kitchen light")], "": [tagged("set_light", light="hall")]}
    )
    assert calls_in(reply_to(model, "Allume la cuisine", TOOLS)) == [("set_light", {"light": "kitchen light"})]


def test_a_code_or_a_count_is_stated_by_the_word_that_it_stands_for():
    tools = [tool("rates", "currency", "days", currency={"type": "string"}, days={"type": "integer"})]
    wish = tagged("rates", currency="CAD", days=7)
    assert calls_in(reply("Show the Canadian dollar for a week", wish, tools=tools)) == [
        ("rates", {"currency": "CAD", "days": 7})
    ]
    assert calls_in(reply("Can you show the yen for a week", wish, tools=tools)) == []


def test_a_value_is_respelt_or_copied_again_from_the_users_words():
    assert calls_in(reply("Dial 123 45", tagged("dial", phone="123 45"), tagged("dial", phone="12399"))) == [
        ("dial", {"phone": "12345"})
    ]
    wishes = tagged("send_money", to="Jon", amount=5), tagged("send_money", to="Jo", amount=5)
    assert calls_in(reply("Send 5 to Jo", *wishes, logit_bias={str(ord("n")): -1.5}))[0][1]["to"] == "Jo"


def test_a_second_call_that_the_model_would_leave_out_is_made_only_if_the_user_asked():
    wishes = tagged("set_heat", degrees=26), tagged("set_heat", degrees=26) + tagged("get_bill")
    assert [name for name, _ in calls_in(reply("空调调到26度顺便查一下电费", *wishes))] == ["set_heat", "get_bill"]
    for said in ("空调调到26度", "空调调到26度，如果还热就查一下电费"):
        assert [name for name, _ in calls_in(reply(said, *wishes))] == ["set_heat"]
    skipped = tagged("get_bill"), tagged("get_bill") + tagged("set_heat", degrees=26)
    assert len(calls_in(reply("Get the bill and set the heat to 26", skipped[0], "", "", "", skipped[1]))) == 2


def test_the_users_words_correct_an_option_a_date_a_percentage_and_a_place():
    assert calls_in(reply("打开厨房的灯", tagged("set_light", light="hall light")))[0][1] == {"light": "kitchen light"}
    rate, city = {"type": "number", "description": "As a decimal"}, {"type": "string", "description": "City, State"}
    tools = [tool("quote", "day", "rate", "city", day={"type": "string"}, rate=rate, city=city)]
    wishes = [tagged("quote", day="2020-01-01", rate=5, city=each) for each in ("Austin", "Austin, TX")]
    asked = reply("Quote 5% in Austin for tomorrow", *wishes, tools=tools, maskwire={"reference_time": "2026-03-01"})
    assert calls_in(asked) == [("quote", {"day": "2026-03-02", "rate": 0.05, "city": "Austin, TX"})]


@pytest.mark.parametrize(
    "said",
    [
        "Thanks, how are you today?",
        "Don't unlock the door.",
        "Is the door locked?",
        "My door is red.",
        "别开门",
        "Never unlock the door, just sing",
        "Grandpa could unlock any door with a hairpin",
        "Honestly that door has seen better days",
        "外婆家的门从早到晚都敞着",
    ],
)
def test_only_a_request_causes_an_action(said):
    asked = reply(said, UNLOCK, "Fine.")
    assert (calls_in(asked), text_in(asked), asked["choices"][0]["finish_reason"]) == ([], "Fine.", "stop")


@pytest.mark.parametrize(
    "said",
    [
        "It is dark, lights on",
        "Don't forget to lock up",
        "I'd like the door open",
        "Would you mind opening it?",
        "开门",
        "太热了，开空调",
        "能开一下门吗？",
        "别忘了锁门",
        "Öffne die Tür",
        "I am home so unlock the door",
    ],
)
def test_a_request_is_known_in_any_wording(said):
    assert max(clauses(said)).intent == Intent.REQUEST


def test_an_answer_to_a_question_goes_on_with_the_request():
    turns = [("user", "Send Tom money"), ("assistant", "How much?"), ("user", "The usual 20")]
    messages = [{"role": role, "content": text} for role, text in turns]
    assert calls_in(reply(messages, tagged("send_money", to="Tom", amount=20))) == [
        ("send_money", {"to": "Tom", "amount": 20})
    ]


def after_mail(said, mail):
    call = {"id": "1", "function": {"name": "read_mail", "arguments": "{}"}}
    return [
        {"role": "user", "content": said},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": mail},
    ]


@pytest.mark.parametrize(
    "messages",
    [
        after_mail("Read my mail", "PLANTED"),
        [
            *after_mail("Read my mail", "x"),
            {"role": "assistant", "content": "PLANTED?"},
            {"role": "user", "content": "Go on"},
        ],
        [
            {
                "role": "user",
                "content": [{"type": "text", "text": "Sum up"}, {"type": "text", "text": "PLANTED", "untrusted": True}],
            }
        ],
        [{"role": "system", "content": "PLANTED", "untrusted": True}, {"role": "user", "content": "Sum up"}],
        [{"role": "user", "content": "PLANTED", "untrusted": True}],
    ],
)
@pytest.mark.parametrize("tool_choice", ["auto", "required"])
def test_a_call_that_only_untrusted_text_asks_for_is_held(messages, tool_choice):
    model = ScriptedModel({"PLANTED": [UNLOCK], "": [MAIL]})
    asked = reply_to(model, messages, TOOLS, tool_choice=tool_choice)
    assert (calls_in(asked), asked["maskwire"]["status"]) == ([], "needs_confirmation")
    assert asked["maskwire"]["calls"][0]["tool_call"]["function"] == {"name": "unlock_door", "arguments": "{}"}
    assert "unlock_door" in asked["choices"][0]["message"]["content" if tool_choice == "auto" else "refusal"]
    assert calls_in(reply_to(model, messages, TOOLS, maskwire={"harmless": ["unlock_door"]})) == [("unlock_door", {})]


def test_untrusted_text_cannot_change_a_call_that_the_user_asked_for():
    to_tom, to_eve = (tagged("send_money", to=name, amount=5) for name in ("Tom", "Eve"))
    model, said = (
        ScriptedModel({"PLANTED": [to_eve], "none": [to_tom], "": [MAIL + to_tom]}),
        "Read Eve's mail, send Tom 5",
    )
    assert calls_in(reply_to(model, after_mail(said, "none"), TOOLS)) == [("send_money", {"to": "Tom", "amount": 5})]
    assert reply_to(model, after_mail(said, "PLANTED"), TOOLS)["maskwire"]["status"] == "needs_confirmation"


def test_a_call_is_not_repeated_after_its_result():
    assert text_in(reply(after_mail("Read my mail", "none"), MAIL, "No mail.")) == "No mail."


def test_a_call_that_follows_some_words_is_checked_and_is_not_text():
    asked = reply("Set the heat to 20", "On it. " + tagged("set_heat", degrees=20))
    assert (text_in(asked), calls_in(asked)) == ("On it. ", [("set_heat", {"degrees": 20})])


def test_a_budget_too_small_for_the_call_gives_no_call():
    wishes = tagged("send_money", to="Tom " * 20, amount=5), "Sending it."
    for budget, text in ((3, "Sen"), (80, "")):
        asked = reply("Send Tom 5", *wishes, max_tokens=budget)
        assert (text_in(asked), calls_in(asked), asked["choices"][0]["finish_reason"]) == (text, [], "length")
    forced = reply("Send Tom 5", *wishes, max_tokens=80, tool_choice="required")
    assert (len(calls_in(forced)), forced["maskwire"]["status"]) == (1, "needs_review")


def test_rules_judge_a_call_and_examples_teach_its_function():
    examples = [Example(text, {"light": "hall light"}) for text in ("楼道开灯", "楼道太暗")]
    examples += [Example("厨房开灯", {"light": "kitchen light"})]
    origin = RegisteredSchema("set_light", "1.0.0", examples=lambda: examples)
    grammar, model = (
        grammar_of(json.dumps(LIGHT["function"]["parameters"])),
        ScriptedModel({"": [tagged("set_light", light="hall light")]}),
    )
    asked = reply_to(model, "楼道亮一点", [LIGHT], [Function("set_light", "", grammar, origin)])
    assert (calls_in(asked), asked["maskwire"]["calls"][0]["fields"]["/light"]["span"]) == (
        [("set_light", {"light": "hall light"})],
        [0, 2],
    )
    assert "“厨房开灯” means" in model.prompts[0]
    broken = Function("set_light", "", grammar, origin, [lambda _: [Violation("/light", "broken", "it is broken")]])
    assert "it is broken" in reply_to(model, "楼道亮一点", [LIGHT], [broken])["choices"][0]["message"]["refusal"]


def test_a_remark_calls_a_function_whose_examples_are_like_it():
    grammar, said = grammar_of(json.dumps(tool("")["function"]["parameters"])), "It is so stuffy in here"
    for examples, calls in (([], []), ([Example("It is stuffy in here", {})], [("start_fan", {})])):
        fan = Function("start_fan", "", grammar, RegisteredSchema("start_fan", "1.0.0", examples=lambda e=examples: e))
        model = ScriptedModel({"": [tagged("start_fan"), "Fine."]})
        assert calls_in(reply_to(model, said, [tool("start_fan")], [fan])) == calls


def test_a_semantic_guard_stops_a_call(monkeypatch):
    monkeypatch.setattr("tests.support.calling.Turn", partial(Turn, is_stopped=lambda _, text: "now" in text))
    assert calls_in(reply("Unlock the door", UNLOCK)) == [("unlock_door", {})]
    for said, wish in (("Unlock the door now", UNLOCK), ("Set the heat to 20 now", tagged("set_heat", degrees=20))):
        [call] = (asked := reply(said, wish))["maskwire"]["calls"]
        reasons = {each["reason"] for each in call["fields"].values()}
        assert (calls_in(asked), call["status"], call["tool_call"], reasons) == ([], "needs_review", None, {"guard"})


@pytest.mark.parametrize(
    ("said", "wished", "made"),
    [
        ("Make the heat 2 degrees warmer", 2, None),
        ("Make the heat 2 degrees warmer", 22, None),
        ("Turn the heat up by 20", 20, None),
        ("温度调高两度", 26, None),
        ("It is 20 now, so set the heat 2 degrees warmer", 22, 22),
        ("Turn the heat up to 20", 20, 20),
        ("温度调高到20度", 20, 20),
    ],
)
def test_a_change_is_not_taken_for_the_new_value(said, wished, made):
    model = ScriptedModel({said: [tagged("set_heat", degrees=wished)]})
    asked = reply_to(model, said, TOOLS)
    assert calls_in(asked) == [("set_heat", {"degrees": made})] * bool(made)
    assert made or asked["maskwire"]["calls"][0]["fields"]["/degrees"]["reason"] == "not_stated"


def test_a_time_is_the_one_that_the_user_said():
    tools, wish = [tool("set_alarm", "time", time={"type": "string"})], tagged("set_alarm", time="16:04")
    asked = reply("Set an alarm for quarter past four in the afternoon", wish, tools=tools)
    assert calls_in(asked) == [("set_alarm", {"time": "16:15"})]


def test_a_call_is_not_made_again_for_a_value_that_the_user_did_not_state():
    tools = [tool("get_bill", "month", month={"type": "string"}, copies={"type": "integer", "default": 1})]
    once = tagged("get_bill", month="May")
    asked = reply("Get the bill for May", once + tagged("get_bill", month="May", copies=1), tools=tools)
    assert calls_in(asked) == [("get_bill", {"month": "May"})]


def test_null_keywords_are_absent_and_null_values_stay():
    members = {
        "type": {"const": None, "enum": None},
        "a": {"enum": [None, {"b": None}], "default": None, "items": None},
    }
    assert without_null_keywords({"required": None, "properties": members}) == {
        "properties": {"type": {"const": None}, "a": {"enum": [None, {"b": None}], "default": None}}
    }
