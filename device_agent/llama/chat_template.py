"""Turns messages into tokens with the model's own chat template.

Only the template may write a special token such as `<|im_end|>`. If a message contains such a name, a separator is put
inside it before rendering, and the two halves are tokenized separately. All other text is tokenized as llama.cpp does.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from device_agent.errors import ModelError
from device_agent.llama.tokenizer import LlamaTokenizer, SpecialToken

ChatMessage = Mapping[str, Any]

PROBE_QUESTION = "ProbeQuestion"

_SEPARATOR = "\ud800"  # a lone surrogate, which no valid text holds
_WHITESPACE = " \t\n\v\f\r"
_QUESTION, _ANSWER, _THOUGHT = {"role": "user", "content": PROBE_QUESTION}, "ProbeAnswer", "ProbeThought"
_UNIT = re.compile(r"<[^<>\s]*>|\[[A-Z_/]+\]|.", re.DOTALL)  # a marker, or one character
_APRIEL_ANSWER = "[BEGIN FINAL RESPONSE]"  # its template asks for reasoning in words, and has no switch for it
# For a base model, which has no template.
_PLAIN_TEMPLATE = "{% for message in messages %}{{ message.content }}\n\n{% endfor %}"


class TemplateText(str):
    """A message's content in which special tokens stand by name. Users' text in it must have been escaped."""

    __slots__ = ()


class ChatTemplate:
    """Renders and tokenizes prompts for one model."""

    def __init__(self, tokenizer: LlamaTokenizer, template: str | None, special_tokens: Sequence[SpecialToken]) -> None:
        self._tokenizer = tokenizer
        self._special_tokens = {special.name: special for special in special_tokens}
        names = "|".join(map(re.escape, sorted(self._special_tokens, key=len, reverse=True))) or "(?!)"
        self._special_pattern = re.compile(f"({names})(?!{_SEPARATOR})")
        # The template comes with the model file, so it runs in a sandbox. The settings are those it was written for.
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        # These tags only mark the assistant's words for training.
        source = re.sub(r"(\{%-?\s*)(end)?generation(?=\s*-?%\})", r"\1\2with", template or _PLAIN_TEMPLATE)
        try:
            self._template = environment.from_string(source)
        except (TemplateError, RecursionError) as error:
            raise ModelError(f"the model's chat template is not valid Jinja: {error}") from None
        self.has_system_role = self._keeps_a_system_message()
        self._question = self.try_render([_QUESTION])
        self._reasoning_end = self._find_reasoning_end()
        self.answer_opening = self._find_answer_opening()

    def tokens(
        self, messages: Sequence[ChatMessage], *, thinking: bool = False, tools: Sequence[Any] | None = None
    ) -> list[int]:
        """Returns the prompt that asks for the assistant's next turn. The messages must be valid Unicode.

        With `tools`, the turn may be a call, so the caller adds `answer_opening` if it is not.
        """
        rendered = self._render(self.escape(messages), thinking=thinking, tools=self.escape(tools))
        if not (thinking and rendered.rstrip().endswith("<think>")):
            rendered += self._reasoning_end * (not rendered.endswith(self._reasoning_end))
            rendered += self.answer_opening * (tools is None)
        tokens = self.encode(rendered, self._tokenizer.tokenize)
        bos = self._tokenizer.bos
        if bos and self._tokenizer.adds_bos and tokens[:1] != [bos.token]:
            tokens.insert(0, bos.token)
        if not tokens:
            raise ModelError("the model's chat template gave an empty prompt")
        return tokens

    def encode(self, rendered: str, tokenize: Callable[[str], list[int]]) -> list[int]:
        """Tokenizes text in which special tokens stand by name, and in which users' text went through `escape`."""
        parts = self._special_pattern.split(rendered)
        special_tokens = [None, *(self._special_tokens[name] for name in parts[1::2]), None]
        tokens: list[int] = []
        for before, text, after in zip(special_tokens, parts[::2], special_tokens[1:], strict=False):
            text = text.lstrip(_WHITESPACE) if before and before.strips_right else text
            text = text.rstrip(_WHITESPACE) if after and after.strips_left else text
            tokens += (token for run in text.split(_SEPARATOR) if run for token in tokenize(run))
            tokens += [after.token] if after else []
        return tokens

    def escape(self, value: Any) -> Any:
        """Splits the names of special tokens in every string of a JSON value, so that they stay text."""
        if isinstance(value, Mapping):
            return {self.escape(name): self.escape(member) for name, member in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.escape, value))
        if not isinstance(value, str) or isinstance(value, TemplateText):
            return float(value) if isinstance(value, Decimal) else value
        runs, start = [], 0
        while match := self._special_pattern.search(value, start):
            runs.append(value[start : match.start() + 1])
            start = match.start() + 1
        return _SEPARATOR.join([*runs, value[start:]])

    def try_render(
        self, messages: Sequence[ChatMessage], tools: Sequence[Any] | None = None, *, prompts: bool = True
    ) -> str:
        """Renders a probe of the template. Returns "" if the template refuses it."""
        try:
            return self._render(messages, tools=tools, prompts=prompts)
        except ModelError:
            return ""

    def reply_in(self, conversation: str) -> str:
        """Returns what the model would write of a rendered probe that starts with `PROBE_QUESTION`."""
        asked, answered = (text.rpartition(PROBE_QUESTION)[2] for text in (self._question, conversation))
        reply = answered[len(common_start(asked + self._reasoning_end, answered)) :]
        return reply.rpartition("</think>")[2]

    def _find_answer_opening(self) -> str:
        """Returns what the template writes between the prompt and an answer in text, such as the name of a channel."""
        answered, asked_twice = (
            self.try_render([_QUESTION, {"role": role, "content": _ANSWER}], prompts=False)
            for role in ("assistant", "user")
        )
        if PROBE_QUESTION not in answered or answered == asked_twice:
            return ""
        # The answer must go on from the prompt. It may lack only markers, such as those of empty reasoning.
        asked, after = (text.rpartition(PROBE_QUESTION)[2] for text in (self._question, answered))
        if any(len(unit.strip()) == 1 for unit in _UNIT.findall(asked.removeprefix(common_start(asked, after)))):
            return ""
        opening, found, _ = self.reply_in(answered).partition(_ANSWER)
        return opening if found and opening.strip() else ""

    def _find_reasoning_end(self) -> str:
        """Returns the text that closes the reasoning, if the prompt opens it even when thinking is turned off."""
        if _APRIEL_ANSWER in self._question:
            return f"\n{_APRIEL_ANSWER}\n"
        last = _UNIT.findall(self._question.rstrip())[-1:]
        if last == ["<think>"]:
            return "\n</think>\n\n"
        thinker = {"role": "assistant", "content": _ANSWER, "reasoning_content": _THOUGHT, "thinking": _THOUGHT}
        before, found, after = self.try_render([_QUESTION, thinker], prompts=False).partition(_THOUGHT)
        if not (found and before.rstrip().endswith(self._question.rpartition(PROBE_QUESTION)[2].rstrip())):
            return ""
        closing = after.partition(_ANSWER)[0]
        plain = self.try_render([_QUESTION, {"role": "assistant", "content": _ANSWER}], prompts=False)
        opening = plain[len(common_start(self._question, plain)) :].partition(_ANSWER)[0]
        return closing.removesuffix(opening) or closing

    def _render(
        self,
        messages: Sequence[ChatMessage],
        *,
        thinking: bool = False,
        tools: Sequence[Any] | None = None,
        prompts: bool = True,
    ) -> str:
        bos, eos = self._tokenizer.bos, self._tokenizer.eos
        try:
            return self._template.render(
                messages=messages,
                add_generation_prompt=prompts,
                enable_thinking=thinking,
                bos_token=bos.name if bos else "",
                eos_token=eos.name if eos else "",
                **({"tools": tools, "xml_tools": tools} if tools else {}),  # the second is SmolLM3's name
            )
        except Exception as error:  # a template is a program, and can fail in any way
            raise ModelError(f"the model's chat template failed: {error}") from None

    def _keeps_a_system_message(self) -> bool:
        return "probe" in self.try_render([{"role": "system", "content": "probe"}, {"role": "user", "content": "."}])


def common_start(one: str, other: str) -> str:
    """Returns the longest start that two rendered texts share, without cutting a marker such as `<|end|>`."""
    units = _UNIT.findall(one)
    return "".join(units[: shared_length(units, _UNIT.findall(other))])


def shared_length(*sequences: Sequence[object]) -> int:
    """Returns the length of the start that all `sequences` have in common."""
    columns = enumerate(zip(*sequences, strict=False))
    return next((at for at, column in columns if len(set(column)) > 1), min(map(len, sequences)))


def _to_json(value: object, **options: Any) -> str:
    return json.dumps(value, **{**options, "ensure_ascii": False})


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
