"""Clips that must give no action, and Chinese commands. All are model-written, and synthesised when they are used."""

from collections.abc import Iterator

import numpy as np

from device_agent import Audio
from device_agent.media.audio import RATE
from tests.support.speech import noise, say, with_noise

UNRELATED = """It looks like rain this afternoon.
Did you watch the game last night?
My sister is moving to Denver in the spring.
Could you pass me that newspaper?
Turn left at the next traffic light.
The meeting has been moved to Thursday at ten.
Thank you very much, see you tomorrow.
What time does the train leave?
Call the dentist and cancel my appointment.
And now the weather for the northern coast.
Give me a minute, I am on the phone.
Can I get a ticket to the airport?
Hello, is anybody there?
I want to go home.
Make sure that the window is closed."""
ABOUT_COFFEE = """I spilled coffee on my shirt this morning.
She had a large latte yesterday.
We are out of milk again.
Is there any sugar in the cupboard?
My doctor says that espresso is bad for me.
Do not make me a cappuccino.
That was a small mistake.
Put the cream back in the fridge.
How much is a medium mocha?
He always drinks his americano with brown sugar.
Please clean the coffee machine.
I like iced coffee in the summer.
The dark roast tasted awful.
Buy some almond milk on your way home.
Give me a large pizza."""
OFF_THE_MENU = """Can I get a latte with oat milk?
Give me a ten ounce chai latte with honey.
I'd like a large decaf with rice milk.
Make me a small macchiato.
Get me a quadruple shot matcha with coconut milk.
I want a thirteen ounce cocoa with a lot of syrup.
Brew a blonde roast coffee with goat milk.
Give me a sixty ounce lager.
Can I have a mocha with no sugar?
I'd like an extra large cappuccino."""

ROOMS, DEVICES = ("客厅", "卧室", "厨房", "书房"), ("灯", "空调", "窗帘", "风扇")
CHINESE_SCHEMA = {
    "type": "object",
    "properties": {
        "动作": {"enum": ["打开", "关闭"]},
        "房间": {"enum": [*ROOMS, None]},
        "设备": {"enum": list(DEVICES)},
    },
    "required": ["动作", "房间", "设备"],
}
_FORMS = ("{动作}{房间}的{设备}", "请{动作}{房间}的{设备}", "帮我把{房间}的{设备}{动作}")
CHINESE_TALK = ("今天天气不错", "客厅的灯昨天坏了", "你吃饭了吗", "不要打开空调", "我们明天去北京")


def spoken(lines: str) -> Iterator[tuple[str, Audio]]:
    """Yields each line with its clip. The two voices take turns, and every third clip has noise."""
    for at, text in enumerate(lines.splitlines()):
        clip = say(text, ("ljspeech", "john")[at % 2], 0.8)
        yield text, with_noise(clip, 15, at) if at % 3 == 2 else clip


def without_speech() -> Iterator[tuple[str, Audio]]:
    """Yields 20 clips: silence, noise, tones, clicks, chords, and speech that is played backwards."""
    time, random = np.arange(4 * RATE) / RATE, np.random.default_rng(0)
    for seconds in (0.1, 3, 20):
        yield "silence", Audio.from_samples(np.zeros(round(seconds * RATE)))
    for seed, (level, slope) in enumerate((level, slope) for level in (0.001, 0.02, 0.2) for slope in (0, 1, 2)):
        yield "noise", noise(4, level, seed, slope)
    yield "a hum", Audio.from_samples(0.3 * np.sign(np.sin(2 * np.pi * 50 * time)))
    yield "a siren", Audio.from_samples(0.3 * np.sin(2 * np.pi * (700 * time + 60 * np.sin(4 * time))))
    yield "clicks", Audio.from_samples((random.random(len(time)) < 0.0005) * 0.9)
    for root in (130, 220):
        notes = np.repeat(root * 2 ** (random.integers(0, 12, 16) / 12), RATE // 4)
        chord = sum(np.sin(2 * np.pi * notes * ratio * time) for ratio in (1, 1.26, 1.5, 2))
        yield "music", Audio.from_samples(0.15 * chord * np.exp(-6 * (time % 0.25)))
    talk = [clip.samples for _, clip in spoken(UNRELATED)]
    for clip in talk[:2]:
        yield "speech backwards", Audio.from_samples(clip[::-1])
    yield (
        "babble",
        Audio.from_samples(sum(np.resize(np.roll(each, 7000 * at), 5 * RATE) for at, each in enumerate(talk)) / 5),
    )


def chinese_commands() -> tuple[list[dict], list[dict]]:
    """Returns 60 examples, and 20 other commands."""
    documents = [
        {"动作": act, "房间": room, "设备": thing} for act in ("打开", "关闭") for room in ROOMS for thing in DEVICES
    ]
    rows = [{"text": form.format(**each), "document": each} for each in documents for form in _FORMS]
    shuffled = [rows[at] for at in np.random.default_rng(0).permutation(len(rows))]
    return shuffled[:60], shuffled[60:80]
