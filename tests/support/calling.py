"""A scripted model with a chat template of each family, which answers requests through the server's own code."""

import json
import threading
import zlib
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace

import numpy as np

from compiler_worker import compile_schema
from compiler_worker.inline import DEFAULTS
from device_agent.generation.decoding.token_codec import TokenCodec
from device_agent.generation.decoding.turn import Turn
from device_agent.llama.chat_template import ChatTemplate
from device_agent.llama.tokenizer import SpecialToken
from device_agent.server.answering import answer
from device_agent.server.constraints import tool_constraints
from device_agent.server.preparation import PreparedRequest
from device_agent.server.reply import ReplyBuilder
from device_agent.server.request import parse_request
from device_agent.tools.functions import Function
from maskwire import Grammar, Vocabulary

WORDS = ['{"', '":', ' "', '",', '"}', '"}}', "}}", '="', '")', "</", "null", "true", "True", "false", "温度"]
SPECIALS = ["<|turn|>", "<|end|>", "<call>", "</call>", "<|q|>"]
PIECES = [*(bytes([byte]) for byte in range(256)), *(word.encode() for word in WORDS), *[b""] * len(SPECIALS)]
NAMES = {name: len(PIECES) - len(SPECIALS) + at for at, name in enumerate(SPECIALS)}
SPELLINGS = [*PIECES[: -len(SPECIALS)], *map(str.encode, SPECIALS)]
VOCABULARY = Vocabulary.from_tokens(PIECES, eos_ids=[NAMES["<|end|>"]])
CODEC = TokenCodec(PIECES, [NAMES["<|end|>"]], lambda text: [])

_FRAME = """{% if tools %}<|turn|>tools {{ tools | tojson }}<|end|>{% endif %}
{%- for m in messages %}<|turn|>{{ m.role }}:{{ m.content }}{% if m.tool_calls %}CALLS{% endif %}<|end|>{% endfor %}
{%- if add_generation_prompt %}<|turn|>assistant:{% endif %}"""
_EACH, _PAIRS = "{% for t in m.tool_calls %}{% set c = t.function %}", "{% for k, v in c.arguments.items() %}"
_COMMA = "{{ SEPARATOR if not loop.last }}{% endfor %}"
_CALLS = {
    "tagged": _EACH + "<call>{{ c | tojson }}</call>{% endfor %}",
    "list": "<call>[" + _EACH + "{{ c | tojson }}" + _COMMA.replace("SEPARATOR", "', '") + "]",
    "single": "{{ raise_exception('one') if m.tool_calls[1:] }}" + _EACH + "{{ c | tojson }}{% endfor %}",
    "python": f"<call>[{_EACH}{{{{ c.name }}}}({_PAIRS}{{{{ k }}}}={{{{ v | pprint }}}}{_COMMA}){_COMMA}]".replace(
        "SEPARATOR", "', '"
    ),
    "xml": _EACH + "<call><f={{ c.name }}>" + _PAIRS + "<p={{ k }}>{{ v if v is string else v | tojson }}</p>"
    "{% endfor %}</f></call>{% endfor %}",
    "markers": _EACH + "<call>{{ c.name }}{{ '{' }}" + _PAIRS + "{{ k }}:"
    """{{ '<|q|>' + v + '<|q|>' if v is string else v | tojson(separators=(',', ':')) | replace('"', '<|q|>') }}"""
    + _COMMA.replace("SEPARATOR", "','")
    + "}</call>{% endfor %}",
}
TEMPLATES = {name: _FRAME.replace("CALLS", calls) for name, calls in _CALLS.items()}
TEMPLATES["no tools"] = _FRAME.replace("CALLS", "").replace("if tools", "if false")


def chat_of(template):
    tokenizer = SimpleNamespace(bos=None, eos=None, tokenize=lambda text: CODEC.tokenize(text.encode()))
    return ChatTemplate(tokenizer, template, [SpecialToken(token, name) for name, token in NAMES.items()])


class ScriptedModel:
    """`script` maps a text to the replies that the model prefers, in order, when its prompt has that text."""

    context, codec, special_tokens = 8192, CODEC, NAMES

    def __init__(self, script, template=TEMPLATES["tagged"], seed=0):
        self.chat, self.engine, self.name = chat_of(template), self, "scripted"
        self.tokenizer, self.script, self.seed, self.prompts = self.chat._tokenizer, script, seed, []

    @contextmanager
    def turn(self, messages, sampler, needed, options, tools=None):
        self.opening = self.chat.tokens(messages, tools=tools)
        yield Turn(self, CODEC, self.opening, sampler, needed=needed, max_tokens=options["max_tokens"])

    def cached(self, tokens):
        return 0

    def logits_after(self, tokens, between=None):
        prompt, _, text = b"".join(SPELLINGS[token] for token in tokens).rpartition(b"<|turn|>assistant:")
        self.prompts += [prompt.decode()] * (prompt.decode() not in self.prompts)
        logits = np.random.default_rng([self.seed, zlib.crc32(text)]).normal(size=len(PIECES)).astype(np.float32)
        logits[CODEC.structural] += 1.5
        wishes = next((wishes for cue, wishes in self.script.items() if cue.encode() in prompt), [])
        for rank, wish in reversed(list(enumerate(f"{each}<|end|>".encode() for each in wishes))):
            if wish.startswith(text) and wish != text:
                fitting = [token for token, piece in enumerate(SPELLINGS) if wish.startswith(piece, len(text))]
                logits[fitting] = 22 - 2 * rank
                logits[max(fitting, key=lambda token: len(SPELLINGS[token]))] = 30 - 2 * rank
        return logits


@cache
def grammar_of(text):
    return Grammar.from_bytes(compile_schema(json.loads(text), VOCABULARY, **DEFAULTS).data, VOCABULARY)


def tool(name, /, *required, description="", **properties):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def tagged(name, /, **arguments):
    return f"<call>{json.dumps({'name': name, 'arguments': arguments}, ensure_ascii=False)}</call>"


def reply_to(model, messages, tools, functions=None, **parameters):
    """Returns the completion. `functions` take the place of the inline ones."""
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    request = parse_request(json.dumps({"messages": messages, "tools": tools, **parameters}).encode())
    offered = tool_constraints(request, ())
    functions = functions or [
        Function(each.name, each.description or "", grammar_of(constraint.target.text))
        for each, constraint in offered.offered
    ]
    prepared = PreparedRequest(
        request, model, None, {each.name: each for each in functions}, offered.required, offered.several
    )
    deltas = []
    summary = answer(prepared, deltas.append, threading.Event())
    return ReplyBuilder(prepared).whole(deltas, summary)


def calls_in(reply):
    functions = (call["function"] for call in reply["choices"][0]["message"].get("tool_calls", ()))
    return [(each["name"], json.loads(each["arguments"])) for each in functions]


def text_in(reply):
    return reply["choices"][0]["message"]["content"]
