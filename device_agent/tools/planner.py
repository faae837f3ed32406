"""Decides which calls a reply makes, if any. "No call" is scored against each function, and is a real choice."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache

from device_agent.llama.chat_template import common_start
from device_agent.tools.conversation import Conversation, ConversationMessage, calls_since_user
from device_agent.tools.evidence import Evidence, TextSpan
from device_agent.tools.functions import Function
from device_agent.tools.intent import Intent, intent_of, is_action
from device_agent.tools.review import CallReviewer, ReviewedCall
from device_agent.tools.writing.arguments import ArgumentWriter
from device_agent.tools.writing.prompts import ToolFormat, ToolPrompt
from device_agent.tools.writing.scoring import ReplyScorer
from device_agent.tools.writing.syntax import CallSyntax

MAX_CALLS = 16
MAX_DRAFTED_FUNCTIONS = 3  # for one call
MIN_FUNCTION_SHARE = 0.1
NAME_WEIGHT = 10.0  # how much likelier a function is if the user says all the words of its name
MIN_PROBABILITY_IF_UNNAMED = 0.7
MIN_PROBABILITY_FOR_REMARK = 0.98
MIN_CALL_PROBABILITY = 0.5  # below this, no call is even drafted
MIN_NEXT_PROBABILITY = 0.01  # small models stop after one call, so the bar for a further one is lower

_NO_REQUEST = "..."
# "How can I help?" asks for nothing that a call lacks.
_ASKS = re.compile(
    r"(?is)\A(?!.*(?:\b(?:help|assist|anything else)\b|可以帮|能帮|还有什么))"
    r".*(?:[?？]|please (?:provide|specify|tell)|请(?:提供|告诉)|choices are|可选的有|imum is|最[大小]为)"
)


@dataclass(frozen=True)
class CallRequest:
    """A conversation, and the functions that the reply may call."""

    conversation: Conversation
    functions: Sequence[Function]
    must_call: bool = False
    several: bool = True
    guidance: str = ""  # about the answer, for the system message
    answers_in_json: bool = False
    harmless: Collection[str] = ()  # the functions that need no confirmation
    reference_time: datetime | None = None

    def prompt(self, tool_format: ToolFormat) -> ToolPrompt:
        may_decline = not (self.must_call or self.answers_in_json)
        return tool_format.prompt(self.conversation, self.functions, self.guidance, may_decline=may_decline)


@dataclass
class CallPlan:
    """The calls of a reply. With none, the model answers in text."""

    calls: list[ReviewedCall] = field(default_factory=list)
    text: str = ""  # the reply as the model wrote it
    is_cut: bool = False  # the budget, or the limit on calls, ended the reply


class CallPlanner:
    """Plans the reply to one request. `scorer` follows the request's prompt."""

    def __init__(self, request: CallRequest, tool_format: ToolFormat, scorer: ReplyScorer) -> None:
        self._request, self._format, self._scorer, self._syntax = request, tool_format, scorer, tool_format.syntax
        self._writer = ArgumentWriter(scorer, self._syntax, tool_format.special_tokens)
        conversation, time = request.conversation, request.reference_time
        self._said = Evidence("\n".join(each.text for each in conversation if each.role == "user"), time)
        self._intent = Intent.REQUEST if request.must_call else _latest_intent(conversation)
        others = [each.text for each in conversation if each.role != "user"]
        others += [str(dict(call.arguments)) for each in conversation for call in each.calls]
        self._reviewer = CallReviewer(
            scorer,
            cache(self._blind_scorer),
            self._writer,
            self._syntax,
            self._said,
            Evidence("\n".join(others), time),
            request.must_call,
        )

    def plan(self, *, has_begun: bool = False) -> CallPlan:
        """Returns the calls. With `has_begun`, the model has already opened a call by itself."""
        syntax, request, plan = self._syntax, self._request, CallPlan()
        if self._intent == Intent.NONE:
            return plan
        probability = 1.0 if request.must_call or has_begun else self._call_probability()
        made = [(each.name, each.arguments) for each in calls_since_user(request.conversation)]
        lead = syntax.first
        while probability >= (MIN_NEXT_PROBABILITY if plan.calls else MIN_CALL_PROBABILITY):
            is_forced = request.must_call and not plan.calls
            if len(plan.calls) == MAX_CALLS or not (is_forced or self._has_room(plan.text + lead)):
                plan.is_cut = bool(plan.calls) and probability >= 0.5
                break
            call, share = self._best_call(plan.text + lead)
            if not call or (call.draft.is_cut and not is_forced):
                plan.is_cut = bool(call) and probability >= 0.5
                break
            is_repeat = (call.function.name, call.arguments) in made
            if not is_forced and (is_repeat or not self._is_wanted(call, probability, share, plan.calls)):
                break
            made.append((call.function.name, call.arguments))
            plan.calls.append(call)
            plan.text += lead + syntax.call(call.function.name, self._scorer.chat.escape(call.arguments))
            plan.is_cut = call.draft.is_cut
            if plan.is_cut or call.reasons or not request.several or (following := syntax.following) is None:
                break
            probability, lead = self._scorer.choose(plan.text, {following: True, syntax.end: False})[True], following
        return plan

    def _has_room(self, before: str) -> bool:
        """Returns whether the budget has room for every function. If not, it would choose among them."""
        return self._scorer.turn.tokens_left >= tokens_needed(
            self._request.functions, self._syntax, before, self._scorer.tokens
        )

    def _call_probability(self) -> float:
        first, chat = self._syntax.first, self._scorer.chat
        # A template's whitespace before a call may not be what the model writes.
        options = {first: True, first.lstrip(): True, first.removesuffix(first.lstrip()): False, "": False}
        options[chat.answer_opening] = False
        if self._request.answers_in_json:
            options[chat.answer_opening + '{"'] = False
        elif common_start(first, first[:1]) in ("[", "{"):
            options[first[:1]] = True
        return self._scorer.choose("", options)[True]

    def _best_call(self, before: str) -> tuple[ReviewedCall | None, float]:
        """Drafts the likeliest functions. Returns the best supported call, and its function's share."""
        syntax, functions = self._syntax, self._request.functions
        options = {
            each.name + sequel: at
            for at, each in enumerate(functions)
            for sequel in (syntax.key(each.name, "", first=True), syntax.closing(each.name, ()))
        }
        shares = self._scorer.choose(before, options)
        # The model favours the first function in its list, so the words of each name get a say.
        weights = {
            at: share * NAME_WEIGHT ** self._said.of_words(functions[at].name).share for at, share in shares.items()
        }
        total = sum(weights.values())
        best, best_share, best_score = None, 0.0, 0.0
        for rank, at in enumerate(sorted(weights, key=lambda each: -weights[each])[:MAX_DRAFTED_FUNCTIONS]):
            share = weights[at] / total
            if rank and (share < max(MIN_FUNCTION_SHARE, best_score) or (best and "not_allowed" in best.reasons)):
                break
            if self._intent < Intent.REQUEST and is_action(functions[at].name):
                continue
            call = self._reviewer.review(self._writer.write(before, functions[at]))
            score = share * _least_probability(call) * (0.1 if "not_stated" in call.reasons else 1)
            if not rank or (score > best_score and self._named(call.function)):
                best, best_share, best_score = call, share, score
        return best, best_share

    def _named(self, function: Function) -> set[TextSpan]:
        """Returns where the user uses the words that say what `function` does."""
        return set(self._said.of_terms(function.terms).spans)

    def _is_wanted(self, call: ReviewedCall, probability: float, share: float, earlier: Sequence[ReviewedCall]) -> bool:
        """Weighs the model's wish to make `call` with the evidence that the user asked for it."""
        named = self._named(call.function)
        if not earlier:
            if self._intent == Intent.REMARK:
                return probability * share >= MIN_PROBABILITY_FOR_REMARK and not call.reasons
            return bool(named) or probability * (1 if _places(call) else share) >= MIN_PROBABILITY_IF_UNNAMED
        used = {span for each in earlier for span in _places(each)}
        used |= {span for each in earlier for span in self._named(each.function)}
        if any(each.function is call.function for each in earlier):
            is_fresh = bool(_places(call) - used)
        else:
            is_fresh = bool(named - used)
        if call.reasons:
            return is_fresh and probability >= 0.5
        return probability >= (MIN_NEXT_PROBABILITY if is_fresh else 0.5)

    def _blind_scorer(self) -> ReplyScorer:
        request = self._request
        system = [each for each in request.conversation if each.role == "system"]
        blind = [*system, ConversationMessage.of("user", _NO_REQUEST)]
        prompt = CallRequest(**vars(request) | {"conversation": blind}).prompt(self._format)
        return self._scorer.after(self._scorer.chat.tokens(prompt.messages, tools=prompt.tools))


def tokens_needed(
    functions: Sequence[Function], syntax: CallSyntax, before: str, tokenize: Callable[[str], list[int]]
) -> int:
    """Returns the budget in which a call to any of the functions can follow the reply `before`."""
    openings = ((before + each.name + syntax.key(each.name, "", first=True), each) for each in functions)
    return max(len(tokenize(text)) + each.matcher().distance for text, each in openings)


def _latest_intent(conversation: Conversation) -> Intent:
    """An answer to the assistant's question, such as "OK" or "the kitchen", goes on with an earlier request."""
    last = max((at for at, each in enumerate(conversation) if each.role == "user"), default=None)
    if last is None or any(each.role == "assistant" and _ASKS.search(each.text) for each in conversation[:last][-1:]):
        return Intent.REQUEST
    return intent_of(conversation[last].trusted_text)


def _places(call: ReviewedCall) -> set[TextSpan]:
    return {span for spans in call.places.values() for span in spans}


def _least_probability(call: ReviewedCall) -> float:
    """Returns the probability of the required argument that the model is least sure of."""
    required = (each for key, each in call.draft.arguments.items() if call.function.tree.child(key).required)
    return min((each.probability for each in required), default=1.0)
