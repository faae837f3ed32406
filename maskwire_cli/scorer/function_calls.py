"""Offers a schema to the model as a function, as the device's server does, and reads the arguments of its call."""

from datetime import datetime

from device_agent.generation.decoding.sampling import TokenSampler
from device_agent.generation.model import Model
from device_agent.results import FieldResult
from device_agent.server.prompts import tool_format_of
from device_agent.tools.conversation import ConversationMessage
from device_agent.tools.functions import Function
from device_agent.tools.planner import CallPlanner, CallRequest
from device_agent.tools.writing.scoring import ReplyScorer


def called_with(model: Model, function: Function, text: str, time: datetime | None) -> dict[str, FieldResult] | None:
    """Returns the arguments that a user's text leads to, or None if the model chooses not to call the function."""
    request = CallRequest([ConversationMessage.of("user", text)], [function], several=False, reference_time=time)
    tool_format = tool_format_of(model)
    messages, tools = request.prompt(tool_format)
    with model.turn(messages, TokenSampler(), 1, {"reference_time": time}, tools) as turn:
        turn.reason(0, model.special_tokens)
        calls = CallPlanner(request, tool_format, ReplyScorer(turn, tool_format.chat)).plan().calls
    return dict(calls[0].fields) if calls else None
