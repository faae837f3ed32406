"""Tells a request from a remark, a question and a prohibition, by the grammar of its clauses in English or Chinese.

A small model calls `unlock_door` for any sentence with a door in it, and its probabilities hardly show the difference.
So a clause is read by a logistic regression over the classes of its words. Only a prohibition is known by a rule.
"""

import math
import re
from collections.abc import Iterator
from enum import IntEnum
from itertools import groupby, pairwise
from typing import NamedTuple

from device_agent.conversion.mentions import fold
from device_agent.fields.joint import score
from device_agent.intent import CLAUSE_WEIGHTS
from device_agent.intent.word_classes import classified, is_foreign

MIN_REMARK_PROBABILITY = 0.8  # a piece of a list, such as "and Paris", must not pass for a remark
UNREAD_REQUEST = 0.85  # the probability of a request in another language, which leaves the decision to the model
MAX_CLAUSE_CHARS = 400  # the rest of a longer clause is not read


class Intent(IntEnum):
    """What a clause does."""

    PROHIBITION = 0
    REMARK = 1  # also a greeting or thanks
    QUESTION = 2  # also a request for words, such as a joke
    REQUEST = 3


class Clause(NamedTuple):
    """A clause's likeliest intent, its place, and the probabilities that it is a request and a question."""

    intent: Intent
    span: tuple[int, int]
    request: float = 0.0
    question: float = 0.0


_BETWEEN_CLAUSES = re.compile(
    r"[,.;:!](?!\w)|[\n，。、—]|(?<=\?)|\b(?:but|and|then|also)\b"
    r"|(?<!\bis )(?<!\bwas )(?<!\bare )(?<!\bwere )(?<!\bam )(?<!'[sm] )(?<!'re )\bso\b(?! much)"
    r"|顺便|然后|接着|并且|同时|另外|再(?=[把给查帮打开关])"
)
_PROHIBITION = re.compile(
    r"(?:please )?(?:don['’]?t|do not|never) (?!forget|mind)"
    r"|(?:请|你|千万|先|可)*(?:别|不要|不用|不许|不准|不必)(?!忘|的|人|墅)"
)
_HANDS_OVER = re.compile(
    r"\b(?:(?:can|could|would|will) you|please)(?: please| kindly)? "
    r"(?:help|assist|(?:do|fix|handle|arrange|sort|take care of) (?:that|this|it))\b"
    r"|(?:帮我|麻烦你?)(?:处理|办|弄|搞定)"
)
_CONDITION = re.compile(r"(?i)\b(?:if|unless|once|in case|depending|otherwise)\b|如果|要是|假如|若|的话|否则")
# "If you can" is politeness, and "ring once" is a count.
_NO_CONDITION = re.compile(
    r"(?i)\bif (?:at all )?(?:possible|necessary|needed)"
    r"|\bif you (?:can|could|would|will|please|like|don['’]?t mind|have (?:a|the) (?:moment|minute|chance|time))"
    r"|\b(?:wonder\w*|see|check|ask|know|great|nice|appreciate it|grateful|mind) if\b"
    r"|\bat once\b|\bonce(?: more| again|\W*$)"
    r"|(?:如果|要是)?你?(?:可以|方便|有空|不麻烦|可能)的话|(?:如果|要是)你?(?:可以|方便|有空)|若干"
)
_CONSENT = re.compile(
    r"(?:\b(?:yes|yeah|yep|sure|ok|okay|please|do it|go ahead|confirm(?:ed)?)\b"
    r"|可以|确[认定]|[好是对行嗯要][的啊呀吧]?|\W)+"
)
_DECLINE = re.compile(
    r"(?:no|nope|nah|never ?mind|forget it|not now|算了|不[了用要]?了?)"
    r"(?:\b(?:no|thanks?|you|don'?t|cancel|leave|that|it|never ?mind)\b|谢谢|算了|取消|吧|\W)*"
)

ACTING_VERBS = """activate adjust approve arm book buy cancel change close control create deactivate delete deploy
destroy dial dim disable disarm enable erase execute initiate install kill lock make modify mute off open pause pay
play publish purchase reboot reject remove rename reserve reset restart revoke run sell send set shut shutdown
silence start stop submit subscribe switch terminate toggle transfer turn uninstall unlock unmute unsubscribe update
wipe withdraw"""
_ALSO_NOUNS = "book change control lock off open play purchase run start stop switch transfer"  # as in `lock_status`
_FIRST_VERBS = "charge drop grant move order place post refund"  # these are verbs only at the start of a name
_READING = "get list find query check search read calculate compute lookup look fetch retrieve show status info is"
_COMPUTING = """analyse analyze classify compare convert count determine estimate evaluate forecast generate identify
measure perform predict recommend simulate solve suggest summarise summarize translate"""
_LEAD_IN = r"(?:(?:this (?:function|tool)|use (?:this|it)(?: function| tool)? to|(?:allows|lets) \w+ user(?: to)?) )*"
_ACTING_PURPOSE = re.compile(
    rf"(?i){_LEAD_IN}(?:{'|'.join(ACTING_VERBS.split())})s?\b|打开|关闭|[开关锁]门|[开关]灯|设置|调节|解除|解锁|控制"
    r"|[^，。,.查取]{0,8}?(?:转账|付款|支付|删除|发送|下单|购买|预订|重启|执行|创建)(?![记状历信的])|取消"
)
_READING_PURPOSE = re.compile(rf"(?i){_LEAD_IN}(?:{'|'.join(_READING.split())}|report)s?\b|查|获取|读取|搜索|计算")


def clauses(message: str) -> Iterator[Clause]:
    """Yields what each clause of a message does."""
    folded, start = fold(message), 0
    is_unread = is_foreign(folded[:MAX_CLAUSE_CHARS])
    for end, following in [*(each.span() for each in _BETWEEN_CLAUSES.finditer(folded)), (len(folded), 0)]:
        if text := folded[start:end].strip(' \t"“”')[:MAX_CLAUSE_CHARS]:
            yield Clause(Intent.REQUEST, (start, end), UNREAD_REQUEST) if is_unread else _read(text, (start, end))
        start = following


def clause_evidence(folded: str) -> dict[str, float]:
    """Returns a clause's word classes, alone and in pairs, and how it starts and ends."""
    words = classified(folded)
    parts = ["^", *(part.upper() for part, _ in groupby(part for _, part in words)), "$"]
    runs = map(" ".join, [*pairwise(parts), parts[:3], parts[:4], parts[-3:]])
    ends = [*(f"^ {word}" for word, _ in words[:1]), *(f"{word} $" for word, _ in words[-1:])]
    return dict.fromkeys([*parts, *runs, *ends], 1.0)


def _read(folded: str, span: tuple[int, int]) -> Clause:
    if _PROHIBITION.match(folded):
        return Clause(Intent.PROHIBITION, span)
    evidence = clause_evidence(folded)
    request, question = (math.exp(score(evidence, CLAUSE_WEIGHTS[each])) for each in ("request", "question"))
    remark = 1 / (1 + request + question)
    asking = Intent.REQUEST if request >= question else Intent.QUESTION
    return Clause(
        Intent.REMARK if remark >= MIN_REMARK_PROBABILITY else asking, span, request * remark, question * remark
    )


def hands_over(message: str) -> bool:
    """Returns whether a message asks for what its other clauses describe, as with "can you take care of that?"."""
    return bool(_HANDS_OVER.search(fold(message)))


def is_past(clause: str) -> bool:
    return any(part in ("past", "ed", "done") for _, part in classified(fold(clause[:MAX_CLAUSE_CHARS])))


def has_condition(message: str) -> bool:
    return bool(conditions(message))


def conditions(message: str) -> list[tuple[int, int]]:
    """Returns the places of the words that make a request depend on something, such as "if"."""
    idioms = [range(*match.span()) for match in _NO_CONDITION.finditer(message)]
    return [match.span() for match in _CONDITION.finditer(message) if not any(match.start() in each for each in idioms)]


def is_consent(message: str) -> bool:
    """Returns whether a message says only "yes"."""
    return any(map(str.isalpha, message)) and bool(_CONSENT.fullmatch(fold(message)[:MAX_CLAUSE_CHARS]))


def is_decline(message: str) -> bool:
    """Returns whether a message says only "no"."""
    return bool(_DECLINE.fullmatch(fold(message).strip()[:MAX_CLAUSE_CHARS]))


def is_action(name: str, purpose: str = "") -> bool:
    """Returns whether a function changes something: by its name, as with `HassTurnOn`, or by its purpose's verb."""
    words, acting = name_words(name), set(ACTING_VERBS.split())
    if words and words[0] in acting.difference(_ALSO_NOUNS.split()):
        return True
    is_acting = acting.intersection(words) or (
        words and words[0] in _FIRST_VERBS.split() and not is_lookup(name, purpose)
    )
    return bool(is_acting or _ACTING_PURPOSE.match(purpose)) and not set(words) & set(_READING.split())


def is_lookup(name: str, purpose: str) -> bool:
    """Returns whether a function only finds something out, by its name or by its purpose's verb."""
    return bool(set(name_words(name)) & set(_READING.split()) or _READING_PURPOSE.match(purpose))


def may_act(name: str, purpose: str) -> bool:
    """Returns whether a function may change something. One whose verb is not known is taken to."""
    verbs = {*name_words(name), *(word.removesuffix("s") for word in purpose.lower().split()[:1])}
    return is_action(name, purpose) or not (is_lookup(name, purpose) or verbs.intersection(_COMPUTING.split()))


def name_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
