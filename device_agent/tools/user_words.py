"""What the user's words say about the functions: which ones they name, and which clauses no call has answered."""

import math
import re
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any

from device_agent.conversion import find_mentions
from device_agent.intent.clauses import Intent, clauses, hands_over, has_condition, is_past
from device_agent.tools.conversation import Conversation
from device_agent.tools.evidence import Evidence, TextSpan, overlap, stems
from device_agent.tools.functions import Function
from device_agent.tools.review import ReviewedCall
from device_agent.tools.review.corrections import comparable_options
from device_agent.tools.review.every_option import says_all
from device_agent.tools.review.reviewed_call import support_for

NAME_WEIGHT = 10.0  # how much likelier a function is for each word of its name that only it has
PURPOSE_WEIGHT = 2.0  # the same, for a word of its description
OPTION_WEIGHT = 4.0  # the same, for an option of one of its arguments
MAX_WEIGHED_WORDS = 2

_TODAY = re.compile(r"(?i)(?:today is|date is|date:|time is|今天是|现在是|当前日期|当前时间)(.{6,60})")
_ASKS = re.compile(r"(?i)[?？]|please (?:provide|specify|tell)|请(?:提供|告诉)|choices are|可选的有|imum is|最[大小]为")
_OFFERS_HELP = re.compile(r"(?i)\b(?:how (?:can|may) i|anything else)\b|可以帮|能帮|还有什么")


class UserWords:
    """The user's side of one conversation."""

    def __init__(self, conversation: Conversation, reference_time: datetime | None) -> None:
        turns = [at for at, each in enumerate(conversation) if each.role == "user"]
        start = "".join(f"{conversation[at].text}\n\n" for at in turns[:-1])
        latest = conversation[turns[-1]].text if turns else ""
        self.now = reference_time or _today(conversation)
        self.said = Evidence(start + latest, self.now, len(start))
        added = [len(part.text) + 1 for at in turns[-1:] for part in conversation[at].parts if part.is_added]
        self.end = len(self.said.text) - sum(added)  # of what the client sent
        self.has_condition = has_condition(latest)
        self.clauses = [
            each._replace(span=(len(start) + each.span[0], len(start) + each.span[1])) for each in clauses(latest)
        ]
        self.intent = max((each.intent for each in self.clauses), default=Intent.REQUEST)
        # An answer to the assistant's question, such as "OK" or "the kitchen", goes on with an earlier request.
        before = conversation[turns[-1] - 1] if turns and turns[-1] else None
        asked = before.text if before and before.role == "assistant" else ""
        self._is_answer = bool(_ASKS.search(asked)) and not _OFFERS_HELP.search(asked)
        if self._is_answer:
            self.intent = Intent.REQUEST
        # With no words of the user's own there is nothing to weigh, and `confirmation` holds every call.
        self._is_silent = bool(turns) and not conversation[turns[-1]].trusted_text

    def asks(self, spans: Collection[TextSpan]) -> tuple[float, float]:
        """Returns the probabilities of a request and of a question, in the clauses at `spans` or else in any."""
        if self._is_answer or self._is_silent or not self.clauses:
            return 1.0, 0.0
        near = [each for each in self.clauses if overlap([each.span], spans)] or self.clauses
        request = max(each.request for each in near)
        return request, min(1 - request, max(each.question for each in near))

    def asks_for_help(self, call: ReviewedCall) -> bool:
        """Returns whether the user gives several values of `call` as present facts, and asks for help with them."""
        stated = {each.span for each in call.fields.values() if each.span and self.said.is_latest(each.span)}
        near = (self.said.text[slice(*each.span)] for each in self.clauses if overlap([each.span], stated))
        return len(stated) > 1 and hands_over(self.said.latest) and not any(map(is_past, near))

    def naming(self, function: Function) -> set[TextSpan]:
        """Returns where the latest message has the words that say what `function` does."""
        return set(filter(self.said.is_latest, self.said.of_terms(function.terms - {"on"}).spans))

    def weights(self, functions: Sequence[Function], earlier: Sequence[ReviewedCall]) -> list[float]:
        """Returns how far the user's words favour each function. Words that `earlier` calls answer do not count."""
        used = self.used_by(earlier)
        said = {
            term
            for term, spans in self.said.places.items()
            if any(self.said.is_latest(each) and each not in used for each in spans)
        }
        names, purposes = [stems(each.name) & said for each in functions], [each.terms & said for each in functions]

        def own(sets: list[set[str]], at: int) -> int:
            return min(MAX_WEIGHED_WORDS, len(sets[at].difference(*sets[:at], *sets[at + 1 :])))

        options = [
            {term for each in _option_terms(function) if each <= said for term in each} for function in functions
        ]
        factors = ((NAME_WEIGHT, names), (PURPOSE_WEIGHT, purposes), (OPTION_WEIGHT, options))
        return [math.prod(weight ** own(sets, at) for weight, sets in factors) for at in range(len(functions))]

    def speaks_of(self, function: Function) -> bool:
        """Returns whether the latest message names a function, or states an option of one of its arguments."""
        return bool(self.naming(function)) or any(each <= stems(self.said.latest) for each in _option_terms(function))

    def used_by(self, calls: Sequence[ReviewedCall]) -> set[TextSpan]:
        """Returns the places that name the calls' functions or state their values."""
        return {span for call in calls for span in call.places | self.naming(call.function)}

    def unanswered(self, calls: Sequence[ReviewedCall]) -> list[TextSpan]:
        """Returns the requests and questions that state no value of `calls`, and do not name one that has none."""
        used = [span for call in calls for span in call.places or self.naming(call.function)]
        return [span for intent, span, *_ in self.clauses if intent >= Intent.QUESTION and not overlap([span], used)]

    def may_ask_for_more(self, others: Sequence[Function]) -> bool:
        """Returns whether the latest message may hold a second request, such as one for any of `others`."""
        is_several = len(self.clauses) > 1 or any(map(self.naming, others)) or says_all(self.said.latest)
        return is_several and not self.has_condition

    def option_in(self, spans: Sequence[TextSpan], function: Function, calls: Sequence[ReviewedCall]) -> dict[str, Any]:
        """Returns a required argument for which `spans` state an option that none of `calls` has, such as an action."""
        for key, node in function.tree.members.items() if spans else ():
            for option in comparable_options(node) if node.required else ():
                share, places = support_for(function, self.said, node, option)
                is_new = all(call.arguments.get(key) != option for call in calls)
                if isinstance(option, str) and share == 1 and is_new and overlap(places, spans):
                    return {key: option}
        return {}


def _option_terms(function: Function) -> list[set[str]]:
    options = (each for node in function.tree.members.values() for each in comparable_options(node))
    return [terms for each in options if isinstance(each, str) and not each.isdigit() and (terms := stems(each))]


def _today(conversation: Conversation) -> datetime:
    """Returns the date that the conversation gives as today's, or else the time now."""
    for message in (each for each in conversation if each.role in ("system", "user")):
        for match in _TODAY.finditer(message.trusted_text):
            if date := next((each.value for each in find_mentions(match[1], "date") if each.value), None):
                return datetime.fromisoformat(date)
    return datetime.now()
