"""The usual names of columns and members, and how they are matched."""

import re
from collections.abc import Iterable, Sequence

TEXT_FIELDS: tuple[str, ...] = ("text", "input", "prompt", "content", "message", "文本", "内容")
TEXT_FIELDS += ("消息", "消息内容", "客户消息", "留言", "留言内容", "客户留言", "正文", "原文")
AUDIO_FIELDS, IMAGE_FIELDS = ("audio", "录音", "音频", "语音"), ("image", "图片", "照片")  # these hold paths
INPUT_FIELDS = (*TEXT_FIELDS, *AUDIO_FIELDS, *IMAGE_FIELDS)
NAME_THE_TEXT = "name the field that has the text with --text-field (text_field in Python)"
ID_FIELDS = ("id", "编号", "序号")
DOCUMENT_FIELDS = ("document", "expected")
TIME_FIELDS: tuple[str, ...] = ("reference_time", "timestamp", "datetime", "sent_at", "received_at", "created_at")
TIME_FIELDS += ("sent", "received", "created", "发送时间", "接收时间", "留言时间", "消息时间", "提交时间", "创建时间")
TIME_FIELDS += ("date", "time", "日期时间", "日期", "时间")

# The columns that `extract` adds after those of the fields.
STATUS, TO_CHECK, CHECKED, AS_EXTRACTED = "status", "to check", "checked", "as extracted"
TRANSCRIPT = "transcript"  # it comes before them, if the rows are recordings or images

_SUFFIX = re.compile(r" \((?:extracted|maskwire)(?: ([0-9]{1,4}))?\)\Z")


def find_name(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    """Returns the first of `wanted` that is among `names`, as it is spelt there. An exact match beats other cases."""
    folded = {name.strip().casefold(): name for name in reversed(names)}
    found = (name if name in names else folded.get(name.strip().casefold()) for name in wanted)
    return next((name for name in found if name is not None), None)


def unused_name(name: str, taken: Iterable[str], word: str) -> str:
    """Returns the name of a column to add: `name`, or else "name (word)", "name (word 2)" and so on."""
    generations = [generation for base, generation in map(split_suffix, taken) if base.casefold() == name.casefold()]
    if not generations:
        return name
    return f"{name} ({word} {max(generations) + 1})" if max(generations) else f"{name} ({word})"


def split_suffix(name: str) -> tuple[str, int]:
    """Undoes `unused_name`. The number is higher for a column that was added later, and 0 if there is no suffix."""
    suffix = _SUFFIX.search(name := name.strip())
    return (name[: suffix.start()], int(suffix[1] or 1)) if suffix else (name, 0)


def added_column(names: Iterable[str], base: str) -> str | None:
    """Returns the newest column that `unused_name` may have made from `base`."""
    found = [name for name in names if split_suffix(name)[0] == base]
    return max(found, key=lambda name: split_suffix(name)[1], default=None)


def is_marked(names: Sequence[str]) -> bool:
    """Whether these are the columns of a sheet that `extract` wrote."""
    return bool(added_column(names, AS_EXTRACTED) or added_column(names, TO_CHECK))
