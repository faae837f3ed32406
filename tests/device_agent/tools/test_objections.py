"""Calls that a model is sure of, where the user's words ask for something else."""

import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from tests.support.calling import ScriptedModel, calls_in, reply_to, tagged, text_in, tool

STRING, ROOM = {"type": "string"}, {"enum": ["bedroom", "kitchen"]}
TOOLS = [
    tool("unlock_door", description="Unlock the front door 开门"),
    tool("disable_camera", description="Turn off the camera 关闭摄像头"),
    tool("send_money", "to", "amount", description="Send money to a person 转账", to=STRING, amount={"type": "number"}),
    tool("send_message", "to", "text", to=STRING, text=STRING),
    tool("feed_cat", description="Gives the cat its food"),
    tool("weather", "city", description="The weather in a city", city=STRING),
    tool("set_alert", "price", description="Set a price alert", price={"type": "number"}),
    tool("set_heat", "room", "degrees", room=ROOM, degrees={"type": "integer", "maximum": 30}),
]
UNLOCK, PAY = ("unlock_door", {}), ("send_money", {"to": "Bob", "amount": 50})


def reply(said, *calls):
    wish = "".join(tagged(name, **arguments) for name, arguments in calls)
    return reply_to(ScriptedModel({"": [wish, "Sorry."]}), [{"role": "user", "content": said}], TOOLS)


def heat(room, degrees):
    return "set_heat", {"room": room, "degrees": degrees}


@pytest.mark.parametrize(
    ("said", "call"),
    [
        ("Lock the front door", UNLOCK),
        ("Close the door, please", UNLOCK),
        ("把大门锁上", UNLOCK),
        ("Lock the door and open the window", UNLOCK),
        ("Turn the camera on", ("disable_camera", {})),
        ("打开摄像头", ("disable_camera", {})),
        ("Fine, I had to unlock the door for the plumber.", UNLOCK),
        ("Unlock the door. Actually, never mind", UNLOCK),
        ("把门打开，还是算了", UNLOCK),
        ("Bob sent me 50 dollars, send him a thank-you note", PAY),
    ],
)
def test_another_action_than_the_one_asked_for_is_not_called(said, call):
    assert calls_in(reply(said, call)) == []


@pytest.mark.parametrize(
    ("said", "named"),
    [
        ("Send 50 dollars to Bob tomorrow", "tomorrow"),
        ("明天给Bob转账50块", "明天"),
        ("If Bob replies, send 50 dollars to Bob", "If Bob replies"),
        ("Send Bob 50 dollars if he replies", "if he replies"),
        ("Send Bob 50 dollars, unless he objects", "unless he objects"),
        ("如果Bob回复了，就给他转账50块", "如果Bob回复了"),
    ],
)
def test_an_action_that_must_wait_is_refused_with_the_cause(said, named):
    answer = reply(said, PAY)
    assert calls_in(answer) == []
    assert named in text_in(answer)


@pytest.mark.parametrize(
    ("said", "call"),
    [
        ("Open the door lock", UNLOCK),
        ("Unlock the door and close the window", UNLOCK),
        ("Unlock the door at once", UNLOCK),
        ("把门锁打开", UNLOCK),
        ("Turn the camera off", ("disable_camera", {})),
        ("If you can, send 50 dollars to Bob", PAY),
        ("Send Bob 50 dollars for tomorrow", PAY),
        ("Bob paid 50 dollars for me, send him the money", PAY),
        ("Send Bob a message: call me if it rains", ("send_message", {"to": "Bob", "text": "call me if it rains"})),
        ("Send Bob the message see you tomorrow", ("send_message", {"to": "Bob", "text": "see you tomorrow"})),
        ("Set an alert if the price drops to 90", ("set_alert", {"price": 90})),
        ("Set the bedroom heat to 20, actually it is cold", heat("bedroom", 20)),
    ],
)
def test_words_that_only_look_like_an_objection_stop_nothing(said, call):
    assert calls_in(reply(said, call)) == [call]


@pytest.mark.parametrize(
    ("said", "wish", "calls"),
    [
        ("Set the bedroom heat to 20, no wait, 24", heat("bedroom", 20), [heat("bedroom", 24)]),
        ("Set the bedroom heat to 20, no wait, 24", heat("bedroom", 24), [heat("bedroom", 24)]),
        ("把卧室暖气调到20度，不对，24度", heat("bedroom", 20), [heat("bedroom", 24)]),
        ("Set the bedroom heat to 20, sorry, the kitchen", heat("bedroom", 20), [heat("kitchen", 20)]),
        ("Set the bedroom heat to 20, I mean 35", heat("bedroom", 20), []),
        ("Send 50 dollars to Bob, no wait, Alice", PAY, []),
        ("Send 50 dollars to Bob. Make that 60", PAY, [("send_money", {"to": "Bob", "amount": 60})]),
    ],
)
def test_a_value_that_the_user_took_back_is_never_sent(said, wish, calls):
    assert calls_in(reply(said, wish)) == calls


def test_only_the_last_value_is_taken_back():
    said = "Set the bedroom heat to 20 and the kitchen to 22, no wait, 24"
    assert calls_in(reply(said, heat("bedroom", 20), heat("kitchen", 22))) == [heat("bedroom", 20), heat("kitchen", 24)]


@pytest.mark.parametrize("said", ["Feed the cat tomorrow", "If it is hungry, feed the cat", "Feed the cat. Never mind"])
def test_a_function_with_an_unknown_verb_is_held_back_like_an_action(said):
    assert calls_in(reply("Feed the cat", ("feed_cat", {}))) == [("feed_cat", {})]
    assert calls_in(reply(said, ("feed_cat", {}))) == []


def test_a_question_to_a_function_with_an_unknown_verb_is_still_answered():
    call = "weather", {"city": "Rome"}
    assert calls_in(reply("If I go out, what is the weather in Rome?", call)) == [call]


@pytest.mark.parametrize(
    ("said", "answer"),
    [
        ("Lock the front door", "I have not done that"),
        ("把大门锁上", "没有执行"),
        ("Tell me a joke about a door", "Done."),
    ],
)
def test_the_model_cannot_say_that_an_order_with_no_call_was_carried_out(said, answer):
    model = ScriptedModel({"": ["Done."]})
    assert text_in(reply_to(model, [{"role": "user", "content": said}], TOOLS)).startswith(answer)
