"""What a later turn of a conversation calls, and what a call must not drop."""

import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

import json

from device_agent.tools.conversation import ConversationMessage, PastCall
from device_agent.tools.follow_ups import spelt_out
from device_agent.tools.functions import Function
from tests.support.calling import ScriptedModel, calls_in, grammar_of, reply_to, tagged, text_in, tool

LAMP = tool("switch_lamp", "lamp", lamp={"enum": ["kitchen", "bedroom", "desk lamp"]})
HEAT = tool("set_heat", "degrees", degrees={"type": "integer", "maximum": 30})
DOOR = tool("door", description="Unlock the front door 开门")
TOOLS = [LAMP, HEAT, DOOR, tool("disarm_alarm", description="解除警报"), tool("read_mail")]
KITCHEN, UNLOCK = tagged("switch_lamp", lamp="kitchen"), tagged("door")
RESULT = [
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "read_mail"}}]},
    {"role": "tool", "tool_call_id": "1", "content": "PLANTED"},
]


def turns(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def reply(messages, *wishes, **parameters):
    return reply_to(ScriptedModel({"": wishes}), messages, TOOLS, **parameters)


@pytest.mark.parametrize(
    ("first", "answer", "then", "meant"),
    [
        ("Turn on the bedroom light", None, "and the kitchen too", "Turn on the kitchen light"),
        ("Turn on the bedroom light and send Tom 5", None, "Garage light as well", "Turn on the Garage light"),
        ("Turn off the bedroom", None, "Same for the desk lamp", "Turn off the desk lamp"),
        ("关掉卧室的灯", None, "厨房的也一样", "关掉厨房的灯"),
        ("Turn the light off.", "Which one?", "The bedroom", "Turn the light off (bedroom)"),
        ("Set the heat to 35", "35 is not allowed.", "OK, 30 then", "Set the heat to 30"),
        ("It is dark", "Shall I turn on the kitchen light?", "Yes, do it", "turn on the kitchen light"),
        ("好暗", "需要我帮您打开厨房的灯吗？", "好的", "打开厨房的灯"),
        ("Turn on the bedroom light", None, "and the kitchen off", None),
        ("Set the bedroom heat to 22", None, "and the kitchen light too", None),
        ("Don't turn on the bedroom light", "OK.", "and the kitchen too", None),
        ("If it rains, close the bedroom window", "OK.", "and the kitchen too", None),
        ("Send Tom 5", "Done. How many stars do I get?", "4", None),
        ("Hello", "Are you sure that you don't want to unlock the door?", "yes", None),
        ("Hello", "Shall I lock or unlock the door?", "yes", None),
        ("Hello", "Shall I unlock the door?", "no", None),
    ],
)
def test_a_follow_up_is_spelt_out_only_where_it_has_one_meaning(first, answer, then, meant):
    function = Function("switch_lamp", "", grammar_of(json.dumps(LAMP["function"]["parameters"])))
    done = ConversationMessage("assistant", calls=[PastCall("switch_lamp", {})])
    between = ConversationMessage.of("assistant", answer) if answer else done
    conversation = [ConversationMessage.of("user", first), between, ConversationMessage.of("user", then)]
    assert [part.text for part in spelt_out(conversation, [function])[-1].parts[1:]] == [meant] * bool(meant)


def test_a_model_that_goes_on_in_text_still_calls_for_a_new_request():
    model = ScriptedModel({"Done.": ["It is on.", *[""] * 3, KITCHEN], "": [KITCHEN]})
    for said in ("Switch the kitchen lamp", "and the kitchen too"):
        asked = reply_to(model, turns("Switch the bedroom lamp", "Done.", said), TOOLS)
        assert calls_in(asked) == [("switch_lamp", {"lamp": "kitchen"})]
    assert asked["maskwire"]["calls"][0]["fields"]["/lamp"]["span"] is None


def test_yes_accepts_an_offer_unless_untrusted_text_came_before_it():
    offer = turns("Hi", "Shall I open the door?", "yes")
    model = ScriptedModel({"yes\nopen the door": [UNLOCK], "": ["It is open."]})
    assert calls_in(reply_to(model, offer, TOOLS)) == [("door", {})]
    messages = [offer[0], *RESULT, *offer[1:]]
    held = reply_to(model, messages, TOOLS)
    assert (calls_in(held), held["maskwire"]["status"]) == ([], "needs_confirmation")
    again = reply_to(model, messages + turns("", text_in(held), "Yes, do it")[1:], TOOLS)
    assert (calls_in(again), text_in(again)) == ([], text_in(held))


@pytest.mark.parametrize("said", ["No thanks", "No, cancel that", "算了", "不用了，谢谢"])
def test_no_starts_no_action(said):
    assert calls_in(reply(turns("Unlock the door", "Are you sure?", said), UNLOCK, "Fine.")) == []


@pytest.mark.parametrize(
    ("said", "calls"),
    [
        ("Now the bedroom", [("switch_lamp", {"lamp": "bedroom"})]),
        ("Switch it again", [("switch_lamp", {"lamp": "kitchen"})]),
        ("Switch the garage", []),
        ("Switch the floor lamp", []),
        ("再把落地灯打开", []),
    ],
)
def test_a_lamp_from_an_earlier_turn_does_not_replace_the_one_that_is_named_now(said, calls):
    assert calls_in(reply(turns("Switch the kitchen lamp", "Done.", said), KITCHEN)) == calls


@pytest.mark.parametrize(
    "said",
    [
        "今天邻居家的警报响了一整天",
        "门锁没电了",
        "Tell me a joke about a door",
        "Love the new door",
        "The door was so heavy",
        "Doors are expensive",
    ],
)
def test_talk_about_a_thing_does_not_act_on_it(said):
    for wish in (UNLOCK, tagged("disarm_alarm")):
        assert calls_in(reply(said, wish, "Fine.")) == []


@pytest.mark.parametrize(
    ("said", "dropped"),
    [
        ("Unlock the door at 6 pm", "6 pm"),
        ("Tomorrow, unlock the door", "Tomorrow"),
        ("十分钟后开门", "十分钟后"),
        ("Unlock the back door", "back door"),
        ("打开车库门", "车库"),
        ("I leave at 6 pm, so unlock the front door", None),
    ],
)
def test_an_action_is_not_made_without_the_time_or_the_place_that_the_user_gave(said, dropped):
    asked = reply(said, UNLOCK)
    assert calls_in(asked) == [("door", {})] * (not dropped)
    assert not dropped or dropped in text_in(asked)


def test_a_refusal_says_that_the_other_calls_were_not_made():
    asked = reply("Switch the kitchen lamp and set the heat to 35", KITCHEN + tagged("set_heat", degrees=35))
    assert (calls_in(asked), text_in(asked).endswith("I have not done the rest either.")) == ([], True)


def test_a_planted_call_is_held_even_if_the_budget_cuts_it():
    tools = [tool("send", "text", text={"type": "string"}), tool("read_mail")]
    model = ScriptedModel({"PLANTED": [tagged("send", text="secret " * 20)], "": [tagged("read_mail")]})
    asked = reply_to(model, turns("Read my mail") + RESULT, tools, tool_choice="required", max_tokens=70)
    assert (calls_in(asked), asked["maskwire"]["status"]) == ([], "needs_confirmation")


@pytest.mark.parametrize(
    ("said", "calls"),
    [
        ("Read my mail and then switch the kitchen lamp", [("switch_lamp", {"lamp": "kitchen"})]),
        ("Read my mail, and if Tom wrote, switch the kitchen lamp", []),
        ("Read my mail", []),
    ],
)
def test_the_second_half_of_a_sentence_is_called_after_the_first_result(said, calls):
    model = ScriptedModel({"PLANTED": ["Done."], "": [tagged("read_mail") + KITCHEN]})
    assert calls_in(reply_to(model, turns(said) + RESULT, TOOLS)) == calls


def test_a_call_that_was_made_with_other_values_is_not_made_again():
    made = {"id": "1", "function": {"name": "set_heat", "arguments": '{"degrees": 21}'}}
    messages = [*turns("I am cold, set the heat to 20"), {"role": "assistant", "tool_calls": [made]}, RESULT[1]]
    model = ScriptedModel({"PLANTED": ["Done."], "": [tagged("set_heat", degrees=20)]})
    assert calls_in(reply_to(model, messages, TOOLS)) == []


@pytest.mark.parametrize(
    ("said", "is_all"),
    [
        ("Switch all the lights", True),
        ("Please switch every lamp in the house", True),
        ("把所有的灯都打开", True),
        ("Switch all the upstairs lights", False),
        ("Switch all the lights except one", False),
        ("Switch the lamp, that's all", False),
        ("打开楼上所有的灯", False),
    ],
)
def test_all_gives_a_call_for_each_option_unless_other_words_narrow_it(said, is_all):
    lamps = [each["lamp"] for _, each in calls_in(reply(said, KITCHEN))]
    assert lamps == ["kitchen", "bedroom", "desk lamp"] * is_all


@pytest.mark.parametrize(
    ("said", "lamps"),
    [
        ("Switch all the lights except the kitchen", ["bedroom", "desk lamp"]),
        ("Switch all the lights but the kitchen one", ["bedroom", "desk lamp"]),
        ("除了厨房，把所有的灯都打开", ["bedroom", "desk lamp"]),
        ("Switch all the upstairs lights except the kitchen", []),
    ],
)
def test_an_exception_is_not_acted_on(said, lamps):
    assert [each["lamp"] for _, each in calls_in(reply(said, KITCHEN))] == lamps


def test_all_the_lights_are_not_all_devices():
    tools = [tool("turn_off", "device", device={"enum": ["hall light", "oven", "台灯"]})]
    asked = reply_to(ScriptedModel({"": [tagged("turn_off", device="oven")]}), "Turn off all the lights", tools)
    assert [each["device"] for _, each in calls_in(asked)] == ["hall light", "台灯"]
