"""Splits an English or Chinese clause into words, and gives each its part in the grammar of a request."""

import re

_CLASSES = {
    "verb": """activate add adjust arm ask book boost brew brighten bring buy calculate call cancel change check
        clear close compute convert cool create cut deactivate decrease delete determine dim disable disarm download
        draw drop enable estimate execute feed fetch find fire flip generate get give go grab heat help identify
        increase keep kill launch let list locate lock look lower louder make move mute open order pause pay play
        predict print provide pull purchase put raise read reboot reduce remember remind remove reserve reset
        restart resume retrieve ring run save schedule search sell send set show shut silence skip sort start stop
        switch text toggle transfer translate try turn unlock unmute update use vacuum wake warm water wire withdraw
        analyse analyze append apply assign attach browse build classify commit compare configure connect copy count
        delay deliver deploy display edit email erase evaluate export extract filter forward import insert install
        invite join load log measure merge modify notify organise organize paste perform pick ping plot post prepare
        push recommend record refund register rename renew rent repeat replace reply reschedule revoke scan select
        share simulate solve submit suggest sum summarise summarize sync take track trigger uninstall upload verify
        开 关 锁 调 设 放 查 看 转 发 订 买 找 拉 换 停 播 搜 算 读 念 删 加 降 升 撤 付 交 叫 切 改 弄 打开 关闭
        关掉 开启 启动 重启 解除 解锁 取消 设置 播放 暂停 停止 查询 提醒 显示 预约 计算 翻译 定 扫 让 给 列""",
    "speak": """chat define describe explain guess imagine pretend say sing talk teach tell write story joke poem
        riddle 讲 写 编 聊 唱 夸 猜 故事 笑话 诗 谜语 告诉 解释 介绍""",
    "want": """want wanna need wish prefer looking trying searching planning hoping interested must mood feel_like
        'd_like would_like 'd_love 'll_have 想 要 需要 打算 该""",
    "please": """please pls kindly you_mind how_about what_about possible_to any_chance don't_forget time_to 别忘了
        请 帮 帮忙 麻烦 给我 替我 一下 一点 吧 呗 赶紧 快 记得""",
    "modal": "can could would will shall may should 'd 'll 能 可以 能不能 可不可以",
    "be": "is are was were am isn aren wasn 's 're 'm been seems looks sounds feels 是 在 像",
    "do": "do does did has have had 've doesn didn",
    "wh": """who whose what when where which why how 什么 啥 怎么 怎样 如何 多少 哪 谁 几 多久 是不是 有没有 是否
        为什么 为啥""",
    "ask": "? 吗 么 呢 没",
    "i": "i we 我 我们 咱们",
    "you": "you u 你 您",
    "other": """he she they someone somebody everyone nobody people
        anyone mum mom dad grandma grandpa uncle aunt brother sister son
        daughter neighbour neighbor friend wife
        husband kids 他 她 邻居 隔壁 朋友 同事 同学 别人 大家 有人 人家 孩子 爸 妈 爷爷
        奶奶 外婆 外公 老婆 老公 儿子 女儿
        师傅 公司 单位""",
    "it": "it that this these those there 这 那",
    "the": "the a an my our your his her their some all every",
    "object": "把 将",
    "state": "on off up down",
    "past": """yesterday earlier ago last already once finally always usually often never sometimes used myself went
        got took left lost forgot bought sent paid gave broke rang woke said told made came saw heard thought kept
        had_to tried_to managed_to meant_to was_able were_able 不得不 只好
        刚 刚才 已经 昨 前天 上周 去年 终于 从来 以前 曾经 老是 总 经常 平时 一直 有时 最近 小时候 自己 听说 过 又
        着""",
    "done": "了",
    "feeling": """love like hate think hope glad nice lovely great good funny beautiful pretty cool so too very
        really such quite bad awful stupid new old 喜欢 讨厌 觉得 真 很 挺 太 好 不错 特别 越来越 死 烦 贵 吵 坏 啊
        呀 啦 其实""",
    "greeting": """hi hello hey never_mind thanks thank cheers bye goodbye morning evening night sorry ok okay oh
        wow 你好 您好 谢 再见 晚安 早安 嗨 哈 嗯 哦 对不起 抱歉""",
    # These only look like verbs.
    "noun": "开心 开会 开车 开始 开关 开玩笑 关于 关系 关心 关键 空调 门锁 好看 好像 发现 放心 放假 算了",
}
_CLASS_OF = {word.replace("_", " "): name for name, words in reversed(_CLASSES.items()) for word in words.split()}
_HAN = "\u3400-\u9fff"
_LONG = sorted((word for word in _CLASS_OF if " " in word or not word.isascii()), key=len, reverse=True)
_WORD = re.compile(rf"(?:{'|'.join(_LONG)})(?!(?<=[a-z])[a-z])|[{_HAN}]|'?[^\W\d_{_HAN}]+|\d+|\?")
_KANA = re.compile("[\u3040-\u30ff]")
_SHAPES = re.compile(rf"(?P<number>\d+)|(?P<han>[{_HAN}])|[a-z']+?(?:(?P<ed>ed)|(?P<ing>ing)|(?P<s>s)|(?P<word>))")


def classified(folded: str) -> list[tuple[str, str]]:
    """Returns each word with its class. A word that is not listed is known only by its script and its ending."""
    return [(word, _CLASS_OF.get(word) or _shape(word)) for word in _WORD.findall(folded.replace("’", "'"))]


def is_foreign(folded: str) -> bool:
    """Returns whether a text of several words seems to be neither English nor Chinese."""
    words = classified(folded)
    # One short word, such as "an", may be of any language.
    is_known = sum(len(word.encode()) for word, part in words if part == "han" or word in _CLASS_OF) > 2
    return len(words) > (2 if folded.isascii() else 1) and (not is_known or bool(_KANA.search(folded)))


def words_of(part: str) -> list[str]:
    return _CLASSES[part].split()


def _shape(word: str) -> str:
    return str(match.lastgroup) if (match := _SHAPES.fullmatch(word)) else "foreign"
