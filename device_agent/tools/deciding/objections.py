"""Rules that stop a call whatever its score, because the user's words ask for something else."""

import re
from collections.abc import Iterator

from device_agent.conversion.mentions import fold
from device_agent.intent.clauses import (
    ACTING_VERBS,
    Clause,
    Intent,
    conditions,
    is_decline,
    is_past,
    may_act,
    name_words,
)
from device_agent.tools.evidence import TextSpan, overlap, stems
from device_agent.tools.functions import Function
from device_agent.tools.glossary import places_in
from device_agent.tools.review import ReviewedCall
from device_agent.tools.user_words import UserWords

MIN_ORDER_PROBABILITY = 0.7

# Each side has English verbs, and then a pattern for Chinese.
_OPPOSITE_WORDS = (
    (
        ("unlock|open", "解锁|(?<![离展公分])开(?![关心会车始玩])"),
        (
            "(?<!door )(?<!the )(?<!smart )lock|close|shut",
            "(?<![开相有无])关(?![于系心键])|上锁|反锁|(?<![开解])锁(?=[上好住门车起一了])",
        ),
    ),
    (
        (r"(?:turn|switch|power)s?(?: \w+){0,4}? on|enable|activate|start", "打开|开启|启[动用]|开[灯机]"),
        (r"(?:turn|switch|power|shut)s?(?: \w+){0,4}? off|disable|deactivate|stop", "关[闭掉上了灯机]|[禁停]用|停止"),
    ),
    (("arm", "[布设]防"), ("disarm", "撤防|解除")),
    (("mute", "(?<!取消)(?<!解除)静音"), ("unmute", "(?:取消|解除)静音")),
    (("install", "安装"), ("uninstall", "卸载")),
    (("subscribe", "(?<!取消)订阅"), ("unsubscribe", "退订|取消订阅")),
    (("buy|purchase", "买"), ("sell", "卖")),
    (("deposit", "存[入款钱]"), ("withdraw", "取[出款钱]|提现")),
    (("add|create", "添加|创建|新建"), ("remove|delete", "删|移除")),
    (("book|reserve", "(?<!取消)预[订约]"), ("cancel", "取消")),
    (("approve|grant", "批准"), ("reject|revoke", "驳回|拒绝")),
    (("increase|raise", "调[高大]"), ("decrease|lower", "调[低小]")),
)
_OPPOSITES = [
    [re.compile(rf"(?<![a-z])(?:{verbs})s?(?![a-z])|{chinese}") for verbs, chinese in pair] for pair in _OPPOSITE_WORDS
]
_TAKEN_BACK = re.compile(
    r"[,.;!，。—] ?(?:(?:no|wait|actually|oh|等等|还是)\W{0,4}){0,4}"
    r"(?:never ?mind|forget (?:it|that)|(?:cancel|scratch) that|don['’]?t|算了|不[用要]了)吧?\W*$"
)
_ANOTHER_THING = re.compile(r"(?:\ban? |[个条封张份句])(.+)")
_TAKES_TIME = re.compile(r"(?i)date|time|day|when|hour|minute|delay|schedul|start|due|check.?in|时间|日期|[延定]时")
_TAKES_CONDITION = re.compile(r"(?i)condition|alert|trigger|threshold|automat|rule|remind|条件|提醒|阈值|自动化|规则")
_DESCRIBES_THING = re.compile(r"\b(?:for|of|about|from|by|until)(?: the)? $")
_CONSEQUENCE = re.compile("[就则再]")
_SENTENCE_END = re.compile(r"[.;!?](?!\w)|[。\n]")
_NUMBERS = ("integer", "number")


def forbids(call: ReviewedCall, words: UserWords) -> bool:
    """Returns whether the user speaks of `call` only in "do not ...", or says "no" to an action or takes it back."""
    latest = words.said.latest
    if _acts(call, words) and (is_decline(latest) or _TAKEN_BACK.search(fold(latest))):
        return True
    return {each.intent for each in _near(call, words)} == {Intent.PROHIBITION}


def asks_for_another_action(call: ReviewedCall, words: UserWords) -> bool:
    """Returns whether the user asks for the opposite of an action, or for another thing than it does."""
    if not _acts(call, words):
        return False
    requests = [each for each in _near(call, words) or words.clauses if each.intent == Intent.REQUEST]
    folded = fold(words.said.text)
    copied = [each.span for at, each in call.fields.items() if each.span and not call.function.tree.at(at).options]
    said = " , ".join(
        "".join(" " if overlap([(at, at + 1)], copied) else folded[at] for at in range(*each.span)) for each in requests
    )
    if any(opposite.search(said) and not own.search(said) for own, opposite in _directions(call.function)):
        return True
    # "Bob sent me 50 dollars, send him a note" has all that a payment needs.
    stating = [each for each in words.clauses if overlap([each.span], call.places)]
    if not stating or not all(is_past(folded[slice(*each.span)]) for each in stating):
        return False
    asked = (folded[slice(*each.span)] for each in requests if each not in stating)
    things = [stems(match[1]) for match in map(_ANOTHER_THING.search, asked) if match]
    return bool(things) and not any(each & stems(_meaning(call.function)) for each in things)


def open_condition(call: ReviewedCall, words: UserWords) -> TextSpan | None:
    """Returns the "if ..." that an action depends on, unless the function takes conditions."""
    near, text = _near(call, words), words.said.text
    if not (near and _acts(call, words)) or _TAKES_CONDITION.search(_meaning(call.function)):
        return None
    offset = len(text) - len(words.said.latest)
    for start, end in ((offset + start, offset + end) for start, end in conditions(words.said.latest)):
        own = next((each.span for each in words.clauses if overlap([each.span], [(start, end)])), None)
        if not own or overlap([(start, end)], call.places):
            continue
        # The clause of the condition may name a value too, so the action is in the last request.
        action = ([each for each in near if each.intent == Intent.REQUEST] or near)[-1].span
        is_before = own[1] <= action[0] and not _SENTENCE_END.search(text[own[0] : action[0]])
        is_after = action[1] <= own[0] and own == words.clauses[-1].span and not text[action[1] : start].strip(",， ")
        if own == action or is_before or (is_after and not _CONSEQUENCE.search(text, *own)):
            return start, own[1]
    return None


def out_of_reach(call: ReviewedCall, words: UserWords) -> TextSpan | None:
    """Returns where the user asks for a later time, or another place, than an action has any argument for."""
    function, said, near = call.function, words.said, _near(call, words)
    if function.tree.kind == "union" or not _acts(call, words):
        return None
    today, folded = words.now.date().isoformat(), fold(said.text)
    later = [*said.mentions("time"), *(each for each in said.mentions("date") if str(each.value) > today)]
    spans = [(each.start, each.end) for each in later]
    if any(not node.options and node.target not in _NUMBERS for node in function.tree.members.values()):
        # A free text may hold the time in other words, and "the order for tomorrow" is no delay.
        is_timed = _TAKES_TIME.search(_arguments(function))
        spans = [] if is_timed else [each for each in spans if _is_adverb(each, folded, words)]
    elif own := places_in(fold(function.purpose)):
        # "Unlock the back door" is no call to a function that unlocks the front door.
        named = {place: span for place, span in places_in(folded).items() if said.is_latest(span)}
        spans += [] if named.keys() & own.keys() else named.values()
    for start, end in (span for span in spans if not overlap([span], call.places)):
        for clause in (each for each in words.clauses if overlap([each.span], [(start, end)])):
            if clause in near or clause.span[1] - clause.span[0] <= end - start + len("at the"):
                return start, end
    return None


def orders_action(function: Function, words: UserWords) -> bool:
    """Returns whether the user plainly orders something to be done to the thing that `function` acts on."""
    verbs = stems(ACTING_VERBS) | {"on"}
    doing, things = (words.said.of_terms(each).spans for each in (verbs, function.terms - verbs))
    orders = (each.span for each in words.clauses if each.request >= MIN_ORDER_PROBABILITY)
    return function.is_action and any(overlap(doing, [each]) and overlap(things, [each]) for each in orders)


def _acts(call: ReviewedCall, words: UserWords) -> bool:
    """A function with an unknown verb, such as `feed_cat` or `weather`, acts unless the user asks it a question."""
    function = call.function
    is_asked = any(each.intent == Intent.QUESTION for each in words.clauses)
    return function.is_action or (may_act(function.name, function.purpose) and not is_asked)


def _near(call: ReviewedCall, words: UserWords) -> list[Clause]:
    used = words.used_by([call])
    return [each for each in words.clauses if overlap([each.span], used)]


def _directions(function: Function) -> Iterator[tuple[re.Pattern[str], re.Pattern[str]]]:
    """Yields the words for what a function does and for the opposite, if no argument chooses between the two."""
    members = function.tree.members.values()
    if any(node.required and isinstance(option, bool) for node in members for option in node.options[:1]):
        return
    name, purpose = " ".join(name_words(function.name)), fold(function.purpose)
    choices = fold(" ".join(str(option) for node in members for option in node.options[:16]))
    for pair in _OPPOSITES:
        sides = [each for each in pair if any(map(each.search, (name, purpose, choices)))]
        if len(sides) == 1 and (sides[0].search(name) or sides[0].match(purpose)):
            yield sides[0], pair[1 - pair.index(sides[0])]


def _is_adverb(span: TextSpan, folded: str, words: UserWords) -> bool:
    """Returns whether a time starts or ends its clause, and describes no noun."""
    for clause in (each.span for each in words.clauses if overlap([each.span], [span])):
        before, after = folded[clause[0] : span[0]], folded[span[1] : clause[1]]
        if not (_DESCRIBES_THING.search(before) or after.startswith(("的", "'s", "’s"))):
            return before.strip() in ("", "at", "on", "请", "你") or after.strip(" ?") in ("", "please")
    return False


def _arguments(function: Function) -> str:
    return " ".join(f"{key} {node.description}" for key, node in function.tree.members.items())


def _meaning(function: Function) -> str:
    return f"{function.name} {function.purpose} {_arguments(function)}"
