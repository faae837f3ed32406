"""The conversation that the model reads for a job. Calls are a JSON list, which needs no support from the template."""

from collections.abc import Iterator, Mapping

from device_agent.prompt import fields_of
from device_agent.server.job import Job, Target
from device_agent.server.request import ChatRequest
from maskwire import jsontext

END_OF_CALLS = "}]"

_CALLING = 'To call functions, answer only with a JSON list: [{"name": "...", "arguments": {...}}].'
_SEVERAL = "Make one call for each thing that is asked."
_OPTIONAL = "If no function is needed, answer without one."


def call_opening(name: str, *, first: bool) -> str:
    return ("[" if first else "}, ") + f'{{"name": {jsontext.dumps(name)}, "arguments": '


def messages_for(job: Job) -> list[dict[str, str]]:
    messages, answer = list(_plain(job.request)), None if job.must_call else job.answer
    if answer and answer.origin and not job.tools and [message["role"] for message in messages] == ["user"]:
        return job.model.messages(answer.grammar, messages[0]["content"])  # as `maskwire generate` has it
    guidance = [_functions(job.tools)] if job.tools else []
    if job.tools:
        guidance.append(" ".join([_CALLING, *[_SEVERAL] * job.several_calls, *[_OPTIONAL] * (not job.must_call)]))
    if answer and answer.description:
        guidance.append(answer.description)
    return job.model.messages(answer.grammar if answer else None, messages, "\n\n".join(guidance))


def _functions(tools: Mapping[str, Target]) -> str:
    entries = (
        "\n".join(filter(None, [f"{name}: {tool.description}".rstrip(": "), fields_of(tool.grammar)]))
        for name, tool in tools.items()
    )
    return "\n\n".join(["You can call these functions.", *entries])


def _plain(request: ChatRequest) -> Iterator[dict[str, str]]:
    called: dict[str, str] = {}
    for message in request.messages:
        text = message.text
        if calls := message.tool_calls:
            called |= {call.id: call.function.name for call in calls}
            listed = (
                call_opening(each.function.name, first=not n) + each.function.arguments for n, each in enumerate(calls)
            )
            text = f"{text}\n{''.join(listed)}{END_OF_CALLS}".lstrip()
        if message.role == "tool":
            yield {"role": "user", "content": f"Result of {called.get(message.tool_call_id, 'the call')}: {text}"}
        else:
            yield {"role": "system" if message.role == "developer" else message.role, "content": text}
