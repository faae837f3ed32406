"""A call that needs a grant is never sent without it, whatever the model writes and however the call is asked for."""

import json

import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent.server.constraints import tool_constraints
from device_agent.server.request import parse_request
from device_agent.tools.functions import Function
from tests.support.calling import ScriptedModel, calls_in, grammar_of, reply_to, tagged, text_in, tool

ACTION = {"enum": ["lock", "unlock"], "x-maskwire": {"sensitive": {"doors": ["unlock"]}}}
NOTE = {"type": "string", "x-maskwire": {"source": "written"}}
DOOR = tool("set_door", "action", "door", action=ACTION, door={"type": "string", "x-maskwire": {"bind": "doors"}})
WIPE = tool("wipe_disk")
WIPE["function"]["parameters"]["x-maskwire"] = {"sensitive": "wipe"}


def reply(definition, text, call, *grants, **parameters):
    body = {"messages": [{"role": "user", "content": text}], "tools": [definition]}
    [(function, constraint)] = tool_constraints(parse_request(json.dumps(body).encode()), ()).offered
    grammar = grammar_of(constraint.target.text)
    grammar = grammar.bind(dict.fromkeys(grammar.lists, ("front", "garage")))
    offered = Function(function.name, "", grammar.grant(grammar.grants), guarded=grammar.grant(grants))
    return reply_to(ScriptedModel({"": [call]}), text, [definition], [offered], **parameters)


def reasons(completion):
    return {field["reason"] for call in completion["maskwire"]["calls"] for field in call["fields"].values()}


@pytest.mark.parametrize(
    ("definition", "text", "arguments", "grant"),
    [
        (DOOR, "Unlock the front door.", {"action": "unlock", "door": "front"}, "doors"),
        (WIPE, "Wipe the disk.", {}, "wipe"),
    ],
)
def test_a_sensitive_call_is_refused_and_not_bent(definition, text, arguments, grant):
    name = definition["function"]["name"]
    refused = reply(definition, text, call := tagged(name, **arguments))
    assert (calls_in(refused), "not_granted" in reasons(refused)) == ([], True)
    assert "no permission" in text_in(refused)
    forced = reply(definition, text, call, tool_choice="required")
    assert not calls_in(forced)
    assert f"needs the grant '{grant}'" in forced["choices"][0]["message"]["refusal"]
    assert calls_in(reply(definition, text, call, grant)) == [(name, arguments)]


def test_a_call_that_the_budget_cuts_is_guarded_too():
    definition, text = tool("set_door", "action", "note", action=ACTION, note=NOTE), "Unlock the door."
    call, options = (
        tagged("set_door", action="unlock", note="long " * 40),
        {"tool_choice": "required", "max_tokens": 90},
    )
    assert calls_in(reply(definition, text, call, "doors", **options))[0][1]["action"] == "unlock"
    assert not calls_in(reply(definition, text, call, **options))


def test_a_door_that_the_home_lacks_is_asked_about():
    completion = reply(DOOR, "Lock the cellar door.", tagged("set_door", action="lock", door="cellar"))
    assert not calls_in(completion)
    assert '"front", "garage"' in text_in(completion)
