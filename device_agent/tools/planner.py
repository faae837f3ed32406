"""Decides which calls a reply makes, if any. "No call" is scored against each function, and is a real choice."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from typing import Any

from device_agent.intent.clauses import Intent
from device_agent.llama.chat_template import common_start
from device_agent.tools.conversation import Conversation, ConversationMessage, calls_since_user
from device_agent.tools.deciding import objections
from device_agent.tools.deciding.decision import Wish, call_evidence, is_asked_for
from device_agent.tools.evidence import Evidence, TextSpan, overlap
from device_agent.tools.functions import Function
from device_agent.tools.review import CallReviewer, ReviewedCall
from device_agent.tools.review.every_option import excepted, for_every_option, says_all
from device_agent.tools.user_words import UserWords
from device_agent.tools.writing.arguments import ArgumentWriter
from device_agent.tools.writing.prompts import ToolFormat, ToolPrompt
from device_agent.tools.writing.scoring import ReplyScorer
from device_agent.tools.writing.syntax import CallSyntax

MAX_CALLS = 16
MAX_DRAFTED_FUNCTIONS = 3  # for one call
MIN_FUNCTION_SHARE = 0.1
# The least probability that the model must give to a call:
MIN_DRAFT_PROBABILITY = 0.02  # for the user's words to be weighed with it
MIN_CALL_PROBABILITY = 0.5  # otherwise, as after a result
MIN_PROBABILITY_IF_UNNAMED = 0.7  # if it follows another, and the user's words add nothing to it
MIN_NEXT_PROBABILITY = 0.01  # if it follows another, and has values of its own; small models stop too early

_NO_REQUEST = "..."

_Judge = Callable[[Function, dict[str, float]], bool]
_Candidate = tuple[Function, dict[str, Any]]  # with the arguments that the user's words already give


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
    """Plans the reply to one request. `scorer` follows the request's prompt. `accepts` weighs a call's evidence."""

    def __init__(
        self, request: CallRequest, tool_format: ToolFormat, scorer: ReplyScorer, accepts: _Judge = is_asked_for
    ) -> None:
        self._request, self._format, self._scorer, self._syntax = request, tool_format, scorer, tool_format.syntax
        conversation, self._accepts = request.conversation, accepts
        others = [each.text for each in conversation if each.role != "user"]
        known = Evidence("\n".join([*others, *(str(call.arguments) for each in conversation for call in each.calls)]))
        self._words = UserWords(conversation, request.reference_time)
        self._intent = Intent.REQUEST if request.must_call else self._words.intent
        self._lacks_results = True
        self._writer = writer = ArgumentWriter(scorer, self._syntax, tool_format.special_tokens)
        blind = cache(lambda: self._scorer_for(ConversationMessage.of("user", _NO_REQUEST)))
        self._reviewer = CallReviewer(scorer, blind, writer, self._syntax, self._words.said, known, request.must_call)

    def plan(self, *, has_begun: bool = False, over_turns: bool = False) -> CallPlan:
        """Returns the calls. With `has_begun`, the model has already opened a call by itself.

        With `over_turns`, the plan also has the calls that must wait for a later turn.
        """
        syntax, request, plan = self._syntax, self._request, CallPlan()
        if self._intent == Intent.PROHIBITION:
            return plan
        probability = 1.0 if request.must_call or has_begun else self._call_probability(self._scorer)
        if probability < MIN_PROBABILITY_IF_UNNAMED and self._is_new_request():
            latest = [each for each in request.conversation if each.role == "user"][-1]
            probability = max(probability, self._call_probability(self._scorer_for(latest)))
        made = [(each.name, each.arguments) for each in calls_since_user(request.conversation)]
        before, self._lacks_results = syntax.first, not (made or over_turns)
        while candidates := self._candidates(probability, plan.calls, over_turns):
            is_forced = request.must_call and not plan.calls
            if len(plan.calls) == MAX_CALLS or not (is_forced or self._has_room(before)):
                plan.is_cut = bool(plan.calls) and probability >= MIN_CALL_PROBABILITY
                break
            call, share = self._best_call(before, candidates, plan.calls, probability)
            if not call or (call.draft.is_cut and not is_forced):
                plan.is_cut = bool(call) and probability >= MIN_CALL_PROBABILITY
                break
            every = for_every_option(call, self._writer)
            calls = every if 0 < len(every) <= MAX_CALLS - len(plan.calls) else [call]
            new = [each for each in calls if (each.function.name, each.arguments) not in made]
            if not is_forced and not (new and self._is_wanted(new[0], probability, share, plan.calls)):
                break
            for call in (new or calls)[: None if request.several else 1]:
                self._settle(call)
                made.append((call.function.name, call.arguments))
                plan.calls.insert(self._place_for(call, plan.calls, probability), call)
            # The model goes on from what it wrote, because it would leave out in the next call what is left out here.
            written = self._scorer.chat.escape(call.draft.values | call.arguments)
            plan.text, plan.is_cut = before + syntax.call(call.function.name, written), call.draft.is_cut
            if plan.is_cut or call.reasons or not request.several or not (syntax.following or over_turns):
                break
            probability = 0.0
            if syntax.following:
                probability = self._scorer.choose(plan.text, {syntax.following: True, syntax.end: False})[True]
                before = plan.text + syntax.following
        return plan

    def _settle(self, call: ReviewedCall) -> None:
        """Flags a call that would drop a condition, a time, a place or an exception. Removes spans of added text."""
        words = self._words
        span = self._open_condition(call) or objections.out_of_reach(call, words)
        if span and not (self._request.must_call or call.reasons):
            call.refuse("", words.said.text[slice(*span)], span, "the function has no argument for this")
        exceptions = excepted(words.said) if call.function.is_action and says_all(words.said.latest) else []
        for pointer, each in call.fields.items():
            if (
                each.span
                and not each.review
                and overlap([each.span], exceptions)
                and call.function.tree.at(pointer).options
            ):
                call.fields[pointer] = each.flagged("not_stated", "the user made an exception of this value")
            elif each.span and each.span[1] > words.end:
                call.fields[pointer] = replace(each, span=None)

    def _open_condition(self, call: ReviewedCall) -> TextSpan | None:
        """Returns a condition of `call` that no result can have settled yet."""
        return objections.open_condition(call, self._words) if self._lacks_results else None

    def _candidates(self, probability: float, earlier: Sequence[ReviewedCall], over_turns: bool) -> list[_Candidate]:
        """Returns what the next call may be, given the model's wish to make one."""
        functions, words = self._request.functions, self._words
        if probability >= MIN_CALL_PROBABILITY or not earlier:
            least = MIN_CALL_PROBABILITY if calls_since_user(self._request.conversation) else MIN_DRAFT_PROBABILITY
            return [(each, {}) for each in functions if probability >= least]
        called, used = (
            [each for each in functions if any(each is call.function for call in earlier)],
            words.used_by(earlier),
        )
        # "If it rains, close the window" must wait for the weather.
        unanswered = words.unanswered(earlier) if over_turns or not words.has_condition else []
        if named := [
            each for each in functions if each not in called and overlap(words.naming(each) - used, unanswered)
        ]:
            return [(each, {}) for each in named]
        options = [(each, given) for each in called if (given := words.option_in(unanswered, each, earlier))]
        return options or [(each, {}) for each in called if probability >= MIN_NEXT_PROBABILITY]

    def _place_for(self, call: ReviewedCall, earlier: Sequence[ReviewedCall], probability: float) -> int:
        """A call that the model skipped goes where the user asked for it."""
        start, *others = (min(self._words.used_by([each]), default=(0, 0)) for each in (call, *earlier))
        later = (at for at, other in enumerate(others) if probability < MIN_CALL_PROBABILITY and other > start)
        return next(later, len(earlier))

    def _has_room(self, before: str) -> bool:
        """Returns whether the budget has room for every function. If not, it would choose among them."""
        return self._scorer.turn.tokens_left >= tokens_needed(
            self._request.functions, self._syntax, before, self._scorer.tokens
        )

    def _is_new_request(self) -> bool:
        """Once a small model has answered in text, it goes on so. Then a request is also scored with no history."""
        roles = [each.role for each in self._request.conversation if each.role != "system"]
        is_named = any(map(self._words.naming, self._request.functions))
        return len(roles) > 1 and roles[-1] == "user" and self._intent >= Intent.QUESTION and is_named

    def _call_probability(self, scorer: ReplyScorer) -> float:
        first, chat = self._syntax.first, scorer.chat
        # A template's whitespace before a call may not be what the model writes.
        options = {first: True, first.lstrip(): True, first.removesuffix(first.lstrip()): False, "": False}
        options[chat.answer_opening] = False
        if self._request.answers_in_json:
            options[chat.answer_opening + '{"'] = False
        elif common_start(first, first[:1]) in ("[", "{"):
            options[first[:1]] = True
        call = scorer.choose("", options)[True]
        # Text has many openings and a call has one, so the call is compared with the likeliest of them.
        rival = scorer.best_other([option for option, is_call in options.items() if is_call])
        return call / (call + min(1 - call, rival) or 1.0)

    def _best_call(
        self, before: str, candidates: Sequence[_Candidate], earlier: Sequence[ReviewedCall], probability: float
    ) -> tuple[ReviewedCall | None, float]:
        """Drafts the likeliest functions. Returns the best supported call, and its function's share."""
        syntax, functions = self._syntax, [function for function, _ in candidates]
        options = {
            each.name + sequel: at
            for at, each in enumerate(functions)
            for sequel in (syntax.key(each.name, "", first=True), syntax.closing(each.name, ()))
        }
        shares = self._scorer.choose(before, options)
        weights = [shares[at] * weight for at, weight in enumerate(self._words.weights(functions, earlier))]
        ranked = sorted(zip(candidates, weights, strict=True), key=lambda each: -each[1])[:MAX_DRAFTED_FUNCTIONS]
        best, best_share, best_score = None, 0.0, 0.0
        for rank, ((function, given), weight) in enumerate(ranked):
            share = weight / (sum(weights) or 1.0)
            if rank and (share < max(MIN_FUNCTION_SHARE, best_score) or (best and "not_allowed" in best.reasons)):
                break
            if rank and not self._words.speaks_of(function):
                continue
            call = self._reviewer.call(before, function, given)
            if not self._is_asked_for(call, probability, share, earlier):
                continue
            is_stuck = "not_stated" in call.reasons or self._open_condition(call)
            score = share * call.least_probability * (0.1 if is_stuck else 1)
            if not best or score > best_score:
                best, best_share, best_score = call, share, score
        return best, best_share

    def _is_asked_for(
        self, call: ReviewedCall, probability: float, share: float, earlier: Sequence[ReviewedCall]
    ) -> bool:
        """Scores a call against "no call". Of the later calls, only a new action is scored, by the user's words."""
        function, first = call.function, self._syntax.first
        if self._request.must_call:
            return True
        if objections.asks_for_another_action(call, self._words):
            return False
        if any(each.function is function for each in earlier):
            return True
        if earlier:
            return not function.is_action or self._accepts(function, call_evidence(call, self._words, Wish()))
        name = self._scorer.probability(first, function.name, given=b".")  # some models end a name at a dot
        return self._accepts(function, call_evidence(call, self._words, Wish(probability, share, name)))

    def _is_wanted(self, call: ReviewedCall, probability: float, share: float, earlier: Sequence[ReviewedCall]) -> bool:
        """Returns whether `call` is not forbidden, and whether it adds to the `earlier` calls."""
        named, used = self._words.naming(call.function), self._words.used_by(earlier)
        if objections.forbids(call, self._words):
            return False
        if not earlier:
            return True
        is_again = any(each.function is call.function for each in earlier)
        is_fresh = bool((call.places | named) - used)
        unanswered = self._words.unanswered(earlier)
        if probability >= MIN_CALL_PROBABILITY:
            if is_again:
                return is_fresh or (not call.reasons and call.adds_to(earlier))
            if not unanswered:
                return is_fresh and "not_stated" not in call.reasons
            return is_fresh or (not call.reasons and probability * share >= MIN_PROBABILITY_IF_UNNAMED)
        if call.reasons - {"not_allowed"} or not is_fresh:
            return False
        # The model did not mean to make this call, so the user's words must bear it out by themselves.
        is_named = self._words.said.of_words(call.function.name).share >= 0.5 or len(named - used) > 1
        return is_again or (
            overlap(call.places, unanswered) if call.places else is_named or probability >= MIN_NEXT_PROBABILITY
        )

    def _scorer_for(self, message: ConversationMessage) -> ReplyScorer:
        """Returns a scorer for a conversation that has only the system messages and `message`."""
        request = self._request
        system = [each for each in request.conversation if each.role == "system"]
        prompt = replace(request, conversation=[*system, message]).prompt(self._format)
        return self._scorer.after(self._scorer.chat.tokens(prompt.messages, tools=prompt.tools))


def tokens_needed(
    functions: Sequence[Function], syntax: CallSyntax, before: str, tokenize: Callable[[str], list[int]]
) -> int:
    """Returns the budget in which a call to any of the functions can follow the reply `before`."""
    openings = ((before + each.name + syntax.key(each.name, "", first=True), each) for each in functions)
    return max(len(tokenize(text)) + each.matcher().distance for text, each in openings)
