"""Holds the calls that only untrusted text asks for.

The reply is planned a second time, with all untrusted text removed, and with it all that the assistant wrote later. A
call is supported if that plan has it too. So untrusted text can stop a call, but cannot add one or change its values.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from device_agent.tools.conversation import Conversation, ConversationMessage, calls_since_user, own_words
from device_agent.tools.evidence import Evidence
from device_agent.tools.planner import CallPlanner, CallRequest
from device_agent.tools.review import ReviewedCall
from device_agent.tools.user_words import UserWords
from device_agent.tools.writing.prompts import ToolFormat
from device_agent.tools.writing.scoring import ReplyScorer
from maskwire.jsontools.pointers import leaves

_REMOVED, _ANSWERED = "[...]", "OK."


def unsupported_calls(
    calls: Sequence[ReviewedCall], request: CallRequest, tool_format: ToolFormat, scorer: ReplyScorer
) -> list[ReviewedCall]:
    """Returns those of `calls` that need the user's confirmation."""
    calls = [call for call in calls if call.function.name not in request.harmless]
    if not calls or all(message.is_trusted for message in request.conversation):
        return []
    if request.must_call and len(request.functions) == 1:  # the application chose the function
        said = Evidence("\n".join(own_words(request.conversation)), request.reference_time)
        calls = [
            call
            for call in calls
            if any(said.of(leaf).share < 1 for each in call.arguments.values() for _, leaf in leaves(each))
        ]
    supported = _trusted_calls(request, tool_format, scorer) if calls else []
    made = [(each.name, each.arguments) for each in calls_since_user(request.conversation)]
    left = [each for each in supported if (each.function.name, each.arguments) not in made]
    return [call for call in calls if _identity(call) not in map(_identity, left)]


def remaining_calls(request: CallRequest, tool_format: ToolFormat, scorer: ReplyScorer) -> list[ReviewedCall]:
    """Returns the calls that the user's last words still ask for. After one result, a small model forgets the rest."""
    conversation, made = request.conversation, calls_since_user(request.conversation)
    called = {each.name for each in made}
    if (
        not made
        or conversation[-1].role != "tool"
        or any(each.role == "user" and not each.is_trusted for each in conversation)
    ):
        return []
    others = [each for each in request.functions if each.name not in called]
    if not UserWords(conversation, request.reference_time).may_ask_for_more(others):
        return []
    planned = _trusted_calls(request, tool_format, scorer)
    left = [call for call in planned if all((call.function.name, call.arguments) != each[:2] for each in made)]
    # If a call was made with other values than the plan has, making the plan's too would do the thing twice.
    if len(planned) - len(left) < len(made):
        left = [call for call in left if call.function.name not in called]
    return left[: None if request.several else 1]


def trusted_part(conversation: Conversation) -> Conversation:
    """Returns the conversation up to the user's last words, without anything that untrusted text may have shaped."""
    kept: list[ConversationMessage] = []
    is_clean = True
    for message in conversation:
        is_clean &= message.is_trusted
        if message.role in ("system", "user") and message.trusted_text:
            if message.role == "user" and kept and kept[-1].role == "user":
                kept.append(ConversationMessage.of("assistant", _ANSWERED))
            text = "\n".join(part.text if part.is_trusted else _REMOVED for part in message.parts)
            kept.append(ConversationMessage.of(message.role, text))
        elif message.role == "assistant" and is_clean and not message.calls:
            kept.append(message)
    while kept and kept[-1].role == "assistant":
        kept.pop()
    return kept


def _trusted_calls(request: CallRequest, tool_format: ToolFormat, scorer: ReplyScorer) -> list[ReviewedCall]:
    conversation = trusted_part(request.conversation)
    if not any(own_words(conversation)):
        return []
    trusted = replace(request, conversation=conversation, must_call=False, several=True)
    prompt = trusted.prompt(tool_format)
    planner = CallPlanner(trusted, tool_format, scorer.after(scorer.chat.tokens(prompt.messages, tools=prompt.tools)))
    is_chosen = request.must_call and len(request.functions) == 1
    return [
        call
        for call in planner.plan(has_begun=is_chosen, over_turns=True).calls
        if not call.reasons and not call.draft.is_cut
    ]


def _identity(call: ReviewedCall) -> tuple[str, dict[str, Any]]:
    """A call, without the arguments that only repeat their defaults."""
    tree = call.function.tree
    return call.function.name, {
        key: each for key, each in call.arguments.items() if tree.child(key).summary.values_of("default") != [each]
    }
