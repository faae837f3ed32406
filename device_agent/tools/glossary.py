"""The words of a home, in Chinese and English.

Schemas are often in English where users speak Chinese, and a small model reads 卧室 as `living_room` with great
confidence. Outside this list, only the model, a schema's descriptions and its examples link the two languages.
"""

import re
from collections.abc import Iterator

_ROOMS = {
    "living room": "客厅 大厅 起居室 lounge livingroom",
    "bedroom": "卧室 卧房 睡房",
    "master bedroom": "主卧",
    "guest room": "客房 次卧 客卧",
    "kids room": "儿童房 nursery",
    "kitchen": "厨房",
    "dining room": "饭厅 餐厅",
    "bathroom": "卫生间 洗手间 浴室 厕所 toilet restroom",
    "study": "书房",
    "office": "办公室",
    "hallway": "走廊 过道 玄关 hall corridor",
    "balcony": "阳台",
    "porch": "门廊",
    "garage": "车库",
    "garden": "花园 院子 yard backyard",
    "basement": "地下室 cellar",
    "attic": "阁楼",
    "laundry": "洗衣房",
    "patio": "露台",
}
_OTHERS = {
    "light lamp": "灯",
    "ac air conditioner temperature thermostat climate": "空调",
    "temperature": "温度",
    "fan": "风扇 电扇",
    "heat heater heating": "暖气 制热",
    "cool": "制冷",
    "dry": "除湿",
    "auto": "自动",
    "curtain blind cover": "窗帘",
    "window": "窗户",
    "tv television": "电视",
    "door": "门",
    "front door": "前门 大门",
    "back door": "后门",
    "unlock": "开锁 解锁",
    "lock": "锁上 上锁",
    "on open": "开 打开",
    "off close": "关 关闭 关掉",
    "set": "调到 调成 设为 设成 设置",
    "brightness": "亮度",
    "volume": "音量",
    "electricity power bill": "电费",
    "water bill": "水费",
    "gas bill": "燃气费 煤气费",
    "query check": "查",
    "weather": "天气",
    "music song play": "音乐 播放",
    "timer": "计时",
    "alarm": "闹钟",
    "": "开始 开心 开车 开会 开关 关于 关系 关心 相关 专门 部门 热门 出门 检查",  # which only look like the above
}
_MEANINGS = {word: meaning for meaning, words in (_ROOMS | _OTHERS).items() for word in words.split()}
_MEANINGS |= {room: room for room in _ROOMS}
_WORDS = re.compile(
    "|".join(
        rf"(?<![a-z]){word.replace(' ', '[ _-]')}(?![a-z])" if word.isascii() else word
        for word in sorted(_MEANINGS, key=len, reverse=True)
    )
)
_DEVICE_NAME = re.compile(
    r"\b(?!(?:the|that|this|these|those|my|our|a|same|on|off|of|turn|lock|unlock|open|close)\b)"
    r"([a-z]+) (?:light|lamp|fan|door|window|curtain|blind)s?\b"
    r"|([^\W把开关掉闭上个那这盏些将下的和锁])的?(?:灯|门|风扇|窗)"
)


def glosses(folded: str) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yields the English for each listed word of a text in lower case, with the word's span."""
    for match in _WORDS.finditer(folded):
        yield _MEANINGS[re.sub("[_-]", " ", match[0])], match.span()


def places_in(folded: str) -> dict[str, tuple[int, int]]:
    """Returns the rooms and the doors that a text names, each with its last span."""
    found = {meaning: span for meaning, span in glosses(folded) if is_room(meaning) or meaning.endswith(" door")}
    return found | {match[0]: match.span() for match in re.finditer(r"\b(?:front|back|side) door", folded)}


def device_names(folded: str) -> Iterator[tuple[int, int]]:
    """Yields the spans that say which lamp or door is meant, such as "floor" in "the floor lamp"."""
    return (match.span(match.lastindex or 0) for match in _DEVICE_NAME.finditer(folded))


def is_room(meaning: str) -> bool:
    return meaning in _ROOMS
