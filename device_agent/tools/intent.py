"""Tells a request from a remark, a question and a prohibition, by the grammar of its clauses in English or Chinese.

A small model calls `unlock_door` for any sentence with a door in it, and its probabilities do not show the difference.
A clause that no rule knows counts as a request, so other languages are left to the model.
"""

import re
from collections.abc import Iterator
from enum import IntEnum

from device_agent.conversion.mentions import fold

MAX_CLAUSE_CHARS = 400  # the rest of a longer clause is not read


class Intent(IntEnum):
    """What a message does. A message has the highest intent among its clauses."""

    NONE = 0  # a greeting, thanks or a prohibition
    REMARK = 1
    QUESTION = 2
    REQUEST = 3


_BETWEEN_CLAUSES = re.compile(
    r"[,.;:!](?!\w)|[\n，。、—]|(?<=\?)|\b(?:but|and|then|also)\b"
    r"|(?<!\bis )(?<!\bwas )(?<!\bare )(?<!\bwere )(?<!\bam )(?<!'[sm] )(?<!'re )\bso\b(?! much)"
    r"|顺便|然后|接着|并且|同时|另外|再(?=[把给查帮打开关])"
)
_RULES = {
    Intent.NONE: r"""
        (?:(?:hi|hey|hello)(?:\ there)?|ok|okay|well|oh|hmm+|lol|no|sorry|great|nice|cool|wow|please|(?:good)?bye
          |(?:no\ )?thanks?(?:\ you)?(?:\ a\ lot|\ so\ much)?|good\ (?:morning|afternoon|evening|night)|see\ you.*
          |(?:how|who)\ are\ you.*)\??$
        |(?:please\ )?(?:don'?t|do\ not|never)\ (?!forget)
        |(?:你好|您好|谢谢你?|多谢|再见|晚安|早安|(?:早上|中午|下午|晚上)好|好的|嗯+|哈+|不好意思|明天见|你是谁)[啊呀啦了]?\??$
        |(?:请|你|千万|先|可)*(?:别|不要|不用|不许|不准|不必)(?!忘|的|人|墅)
    """,
    Intent.REQUEST: r"""
        .*\b(?:please|pls|wants?|wanna|needs?|wish|(?:'d|would)\ (?:like|love|prefer)
          |(?:can|could|would|will|shall)\ (?:you|u|we|i)|why\ (?:don't|not)
          |(?:how|what)\ about|mind|possible|should|must|ha(?:ve|s)\ to|let'?s|help|looking|trying|planning
          |going\ to|hoping|interested|wonder\w*|curious|decided|(?:i|we)'ll)\b
        |.*(?:请|帮|麻烦|给我|替我|我们?(?:想|要|需要|打算)|需要|能不能|能否|可不可以|可以.*[吗么]|能.*[吗么]|好吗|行吗|一下|吧$)
    """,
    Intent.QUESTION: r"""
        (?:who|whose|what|when|where|which|why|how|is|isn't|are|was|were|does|did|has)\b(?!\ an?\ .*[^?]$)
        |(?:do|have|am)\ (?:i|you|we|they)\b
        |.*(?:[吗呢]\??$|什么|为啥|怎么|怎样|多少|哪|是不是|有没有|是否|了没有?\??$)
    """,
    Intent.REMARK: r"""
        (?:i|we|he|she|they|it|you're|my|our|his|her|their|your|the|that|this|these|those|there|what\ an?
          |someone|somebody|everyone|nobody|yesterday|earlier|last)\b
        |[^把]*(?:刚才|刚刚|已经|昨天|昨晚|前天|上周|去年|终于|从来|以前|老是|总是|经常|喜欢|讨厌|觉得)
        |(?:nice|lovely|great|funny|love|hate)\b
        |(?!play\b)[a-z']+\ (?:is|are|was|were|isn't|seems?|keeps)\b
        |[^把]*(?:[响坏丢忘没来走睡醒累饿]了|没电|没有?[开关锁])(?!.*[就再把开关锁调解停放])
        |[^把]*(?:真[^把]{1,4}|很[^把]{1,4}|不错|[好太挺][^把]{1,3}[啊呀了的])$
    """,
}
# A request for words is a question, however politely it is put.
_FOR_WORDS = r"""
    (?:please\ |(?:can|could|would|will)\ you\ )*(?:tell\ (?:me|us)|explain|describe|teach\ me)\b
    |(?:请|你|能|可以|给我|跟我)*(?:讲|说说|解释|介绍|告诉我)
"""
_PATTERNS = [
    (intent, re.compile(rule, re.VERBOSE)) for intent, rule in [(Intent.QUESTION, _FOR_WORDS), *_RULES.items()]
]
_CONDITION = re.compile(r"(?i)\b(?:if|unless|once|in case|depending|otherwise)\b|如果|要是|假如|若|的话|否则")
_CONSENT = re.compile(
    r"(?:\b(?:yes|yeah|yep|sure|ok|okay|please|do it|go ahead|confirm(?:ed)?)\b"
    r"|可以|确[认定]|[好是对行嗯要][的啊呀吧]?|\W)+"
)
_DECLINE = re.compile(
    r"(?:no|nope|nah|never ?mind|forget it|not now|算了|不[了用要]?了?)"
    r"(?:\b(?:no|thanks?|you|don'?t|cancel|leave|that|it|never ?mind)\b|谢谢|算了|取消|吧|\W)*"
)

_ACTING = """activate arm book buy cancel close delete disable disarm enable execute lock open pause pay play purchase
reboot remove reserve restart sell send set shut start stop switch toggle transfer turn unlock withdraw"""
_READING = "get list find query check search read calculate compute lookup look fetch retrieve show status info is"
_ACTING_PURPOSE = re.compile(
    rf"(?i)(?:{'|'.join(_ACTING.split())})s?\b|打开|关闭|[开关锁]门|[开关]灯|设置|调节|解除|解锁|控制"
)


def clauses(message: str) -> Iterator[tuple[Intent, int, int]]:
    """Yields what each clause of a message does, with its start and end."""
    folded, start = fold(message), 0
    for end, following in [*(each.span() for each in _BETWEEN_CLAUSES.finditer(folded)), (len(folded), 0)]:
        if clause := folded[start:end].strip(' \t"“”')[:MAX_CLAUSE_CHARS]:
            yield next((intent for intent, rule in _PATTERNS if rule.match(clause)), Intent.REQUEST), start, end
        start = following


def has_condition(message: str) -> bool:
    return bool(_CONDITION.search(message))


def is_consent(message: str) -> bool:
    """Returns whether a message says only "yes"."""
    return any(map(str.isalpha, message)) and bool(_CONSENT.fullmatch(fold(message)[:MAX_CLAUSE_CHARS]))


def is_decline(message: str) -> bool:
    """Returns whether a message says only "no"."""
    return bool(_DECLINE.fullmatch(fold(message).strip()[:MAX_CLAUSE_CHARS]))


def is_action(name: str, purpose: str = "") -> bool:
    """Returns whether a function changes something: by its name, as with `HassTurnOn`, or by its purpose's verb."""
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
    is_acting = words & set(_ACTING.split()) or _ACTING_PURPOSE.match(purpose)
    return bool(is_acting) and not words & set(_READING.split())
