"""The words that a command may have besides its values, in English and Chinese."""

from device_agent.conversion.mentions import fold
from device_agent.intent.clauses import name_words
from device_agent.intent.word_classes import words_of

ORDERING = ("bring", "brew", "get", "give", "make", "order", "pour", "prepare")  # these say only "I want this"

_POLITE = """please pls kindly can could would will may i we me us you id ill im want wanna need like love have take do
    get give make a an the and with of to for um uh er hmm oh well just ok okay hi hello hey thanks thank"""
_LINKING = "in at on into my our your this that it some now right set put turn switch change start go ahead"
_LIGHT = {*_POLITE.split(), *"的啊呀嗯吧个来请帮我你您给把一下麻烦谢想要"}
_IDLE = {*ORDERING, *_LINKING.split(), *"将在里到为成调设置点杯份"}
# A verb that undoes something, or moves a value by an amount, is never just another word for an option.
_TURNING = "cancel delete remove drop undo skip increase decrease reduce boost 取消 删 加 降 升 撤"
_ACTIONS = {*words_of("verb"), *_TURNING.split(), "添加", "增加", "移除"}
_VERBS = set(words_of("verb")) - set(_TURNING.split())


def is_light(word: str) -> bool:
    """Returns whether a word, such as "please", cannot change what is asked for."""
    return _plain(word) in _LIGHT


def is_idle(word: str) -> bool:
    """Returns whether a word is light, or only links values, as "set" and "in" do."""
    return is_light(word) or _plain(word) in _IDLE


def is_verb(word: str) -> bool:
    """Returns whether a word may say an option in another way, as "shut" says "close"."""
    return _plain(word) in _VERBS or _plain(word) == "off"


def starts_with_verb(option: str) -> bool:
    """Returns whether an option, such as "add_item" or 取消, names an action."""
    starts = name_words(option)[:1] if option.isascii() else [option[:1], option[:2]]
    return not _ACTIONS.isdisjoint(starts)


def _plain(word: str) -> str:
    return fold(word).replace("'", "")
