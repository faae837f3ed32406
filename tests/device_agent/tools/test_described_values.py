"""What descriptions and options add to the user's words. The scripted model makes the mistakes of a small one."""

import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent.intent.clauses import is_action
from tests.device_agent.tools.test_call_decisions import reply
from tests.support.calling import calls_in, tagged, tool


@pytest.mark.parametrize(
    ("layout", "wished", "made"),
    [
        ("MM/DD/YYYY", "2023-04-05", "04/05/2023"),
        ("MM/DD/YYYY", "05/04/2023", "04/05/2023"),
        ("dd.mm.yyyy", "05.04.2023", "05.04.2023"),
        ("YYYYMMDD", "2021-01-01", "20230405"),
        ("YYYY-MM-DD, and not MM/DD/YYYY", "2023-04-05", "2023-04-05"),
    ],
)
def test_a_date_has_the_layout_that_its_description_asks_for(layout, wished, made):
    tools = [tool("book_table", "day", day={"type": "string", "description": f"The day, as {layout}."})]
    asked = reply("Book a table for 5 April 2023", tagged("book_table", day=wished), tools=tools)
    assert calls_in(asked) == [("book_table", {"day": made})]
    assert asked["maskwire"]["calls"][0]["fields"]["/day"]["span"] == [17, 29]


def test_a_date_that_the_user_did_not_state_is_asked_for_in_any_layout():
    tools = [tool("book_table", "day", day={"type": "string", "description": "As MM/DD/YYYY"})]
    asked = reply("Book a table", tagged("book_table", day="2023-04-05"), tools=tools)
    assert (calls_in(asked), asked["maskwire"]["status"]) == ([], "needs_review")


def test_a_description_says_what_each_option_means():
    service = {"enum": [1, 2], "description": "The service: 1 represents cleaning, and 2 represents ironing."}
    tools = [tool("book_service", "service", service=service)]
    for wished, calls in ((2, [("book_service", {"service": 2})]), (1, [])):
        assert calls_in(reply("Book some ironing", tagged("book_service", service=wished), tools=tools)) == calls


@pytest.mark.parametrize(
    ("said", "made"),
    [("Find a home with a garage", "True"), ("Find a home without a garage", "False"), ("Find a home", "any")],
)
def test_a_switch_with_a_third_position_follows_the_users_words(said, made):
    tools = [tool("find_home", has_garage={"enum": ["True", "False", "any"], "default": "any"})]
    asked = reply(said, tagged("find_home", has_garage="any"), tools=tools)
    assert calls_in(asked) == [("find_home", {"has_garage": made})]


def test_a_guessed_option_does_not_stand_for_a_word_of_the_users():
    tools = [tool("find_film", genre={"enum": ["Western", "Horror"]})]
    wishes = [tagged("find_film", genre=each) for each in ("Western", "Horror", "spooky")]
    asked = reply("Find a spooky film", *wishes, tools=tools, logit_bias={str(ord("H")): 1.9, str(ord("s")): 3.1})
    assert calls_in(asked) == [("find_film", {})]


@pytest.mark.parametrize(
    ("said", "is_made"),
    [
        ("The rent is 50 and my landlord is Tom. Can you take care of that?", True),
        ("The rent is 50 and my landlord is Tom. Can you believe that?", False),
        ("I sent Tom 50 by mistake. Can you fix that?", False),
    ],
)
def test_facts_and_a_plea_for_help_are_a_request(said, is_made):
    assert len(calls_in(reply(said, tagged("send_money", to="Tom", amount=50), "Fine."))) == is_made


def test_a_stated_option_speaks_for_its_function():
    amount, source = {"type": "number"}, {"enum": ["debit card", "balance"]}
    tools = [tool("money_in", "amount", amount=amount), tool("money_out", "amount", amount=amount, source=source)]
    wishes = tagged("money_in", amount=5), tagged("money_out", amount=5, source="debit card")
    assert [name for name, _ in calls_in(reply("Move 5 from my debit card", *wishes, tools=tools))] == ["money_out"]
    assert [name for name, _ in calls_in(reply("Move 5", *wishes, tools=tools))] == ["money_in"]


@pytest.mark.parametrize(
    ("name", "purpose", "acts"),
    [
        ("MakePayment", "", True),
        ("wire", "Allows a user to send money", True),
        ("door", "This function unlocks a door", True),
        ("loan_payment", "This function calculates a payment", False),
        ("get_update", "", False),
        ("create_order", "", True),
        ("run_command", "", True),
        ("delete_list", "", True),
        ("set_status", "", True),
        ("place_order", "", True),
        ("zhuanzhang", "给某人转账", True),
        ("order_status", "", False),
        ("lock_status", "", False),
        ("history", "查询转账记录", False),
    ],
)
def test_an_action_is_known_by_its_name_or_its_purpose(name, purpose, acts):
    assert is_action(name, purpose) == acts
