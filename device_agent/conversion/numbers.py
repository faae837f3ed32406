"""Finds the numbers in a folded text."""

import re
from collections.abc import Iterator
from fractions import Fraction

from device_agent.conversion.days import CALENDAR_DATES
from device_agent.conversion.mentions import Mention, ends_with, pattern
from device_agent.conversion.numerals import (
    BELOW_100,
    CHINESE_DIGIT,
    ENGLISH,
    MAX_NUMERAL_LENGTH,
    ONES,
    ORDINAL,
    read_numeral,
)

_MEASURE = (
    "(?:[个位名人口只条张件本台部辆架艘支枝根把块元圆角毛分秒天日号周月年岁次遍回趟份杯瓶罐碗盘盒箱包袋桶套双对副间层楼栋"
    "户家篇页章节首集季期届级档星颗粒片朵棵头匹斤两克吨磅米里升度倍折成点笔单项种类款组批排桌晚夜顿餐场轮门封卷串袋枚床"
    "盏座站路班队室厅卫寸尺亩瓦伏股手册幅扇管板听扎提捆束壶锅笼勺滴段句行列步票局盆筐车房餐道例字孩等式平]|小时|公[斤里分升顷]"
    "|千[克米瓦卡]|[毫厘][米升克]|[美欧港英][元金币镑寸里尺]|摄氏|立方|加仑|刻钟|[大小中][杯份碗瓶包盒箱袋人孩]|[a-z%℃°])"
)
_UNIT_WORD = "(?:hundred|thousand|[mb]illion|dozen|point|and a half|hour|day|week|month|year|star|ticket|item|left)"
# Words that contain a numeral, and state no number.
_IDIOM = (
    r"零下|一(?:下(?![午单])|点[点儿]|块儿|路(?![车公])|度(?![电])|等(?!奖)|行人|口气|部分|方面"
    r"|系列|辈子|次性|家人|段时间|个劲|模一样|五一十|清二楚)"
    r"|(?<![打给评得了是满负分差点])十分(?![钟之\d一二三四五六七八九])(?=[一-鿿])|十足|十字|三亚|三明治|三文鱼|三星(?=[手电平公])|三角"
    r"|四川|四处|五花|五金|五官|六安|七夕|八卦|八达岭|九江|九龙|九寨沟|二维码|二手|二胡|零[件钱食售花散]|乱七八糟|七上八下|三心二意"
    r"|十全十美|四面八方|独一无二|万一|双十[一二]|千万(?=[别不要记注小])|半[导岛径夜途]|(?<=[点时])半|(?:星期|礼拜)[一二三四五六]"
    rf"|(?<!\d)周[一二三四五六](?![次天个遍回节百千]|小时|十(?![一二]?点))|(?:[统唯单专]一|张三|李四|王五|赵六)(?![十百千万]|{_MEASURE})"
    r"|(?<=[有快慢早晚多少大小高低好差这那])一点(?![半钟\d一二三四五六七八九十零])"
    r"|\b(?:no|any|some|every|this|that|which|the|another|each|other|new|old|same|last|next|right|wrong|only) one\b"
    rf"(?![-\s]{_UNIT_WORD})"
    r"|\bone(?= (?:another|of (?:the|my|our|your|his|her|their|these|those|them|us))\b)|\bat first\b"
    r"|\bfirst(?= (?:of all|name|aid)\b)|(?:(?<=\ba\s)|(?<=\bper\s)|(?<=\bone\s)|(?<=\d\s))second\b"
)
_UNIT = "(?:[十拾百佰仟万亿]|千(?![克瓦卡]))"
_EACH = rf"(?<=[百千万])一(?![块元毛]){_MEASURE}"  # 三百一晚 is 300 a night more often than 310 nights.
_CHINESE_PART = (
    rf"(?!{_EACH}|(?<=[百千万][二三四五六七八九])一{_MEASURE})"
    rf"(?:[零〇一二三四五六七八九壹贰叁肆伍陆柒捌玖幺廿卅]|两(?={_UNIT})|(?<=[零万])两|{_UNIT})"
)
_DIGITS = r"(?:\d++(?:[.,]\d++|，\d{3}(?!\d))*+|(?<![\w.一-鿿])\.\d++)"
_CHINESE = (
    rf"(?:\d{{1,12}}(?:,\d{{3}}){{0,4}}(?:\.\d{{1,12}})?\s?(?!千米|百分)(?=[百千万亿]){_UNIT}|一?两|{_CHINESE_PART})"
    rf"(?:{_CHINESE_PART}|(?<=[百千万亿零])(?:\s?\d{{1,4}}\s?(?=[百千万])|\d{{1,8}}(?![\d.])))*+"
    rf"(?:点(?!零.分){CHINESE_DIGIT}++(?![十刻]){_UNIT}*+)?"
)
_NUMERAL = rf"(?:{_CHINESE}|{_DIGITS})"
_ONE_DIGIT = rf"(?:\d|{CHINESE_DIGIT})"
_PARTS = {"half": 2, "halves": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "tenth": 10}
_LARGE = "(?:dozen|hundred|thousand|[mb]illion)"
_VAGUE = (
    rf"好?几[百千万亿]++|[上数][百千万亿]++(?![度分])(?={_MEASURE})"
    rf"|\b(?:(?:a )?few|several|many)(?: {_LARGE}){{1,2}}\b|\b(?:tens of )?{_LARGE}s(?: of {_LARGE}s)?\b"
)
_NUMBER = pattern(
    rf"(?P<idiom>{_IDIOM})|(?P<vague>{_VAGUE})"
    rf"|(?P<percent>[百千万]分之)(?P<share>{_NUMERAL}|百)"
    rf"|(?P<slashed>(?<![\d/])(?:(?P<whole>\d{{1,9}})[-\s])?(?P<over>\d{{1,2}})/(?P<under>[1-9]\d?)(?![\d/]))"
    rf"|(?P<glyph>(?:(?P<glyph_whole>\d{{1,9}})\s?)?[½¼¾])"
    rf"|\b(?!{ORDINAL})(?P<count>a|{BELOW_100})[-\s](?P<part>{'|'.join(_PARTS)})s?\b(?<!a\sthird)"
    rf"|(?P<half>一?半|\bhalf\b(?! past)(?: a(?= (?:dozen|million|billion)))?)"
    rf"|(?P<word>[俩仨]|\b(?:once(?= (?:a|per|every|daily)\b)|twice"
    rf"|a couple(?: of(?= {_LARGE}\b))?|a(?= (?:dozen|grand)\b)|(?=dozen\b))\b)"
    rf"|(?P<ordinal>\d{{1,9}}(?:st|nd|rd|th)\b|\b(?:{ENGLISH} (?:and )?(?<=d\s))?{ORDINAL})"
    r"|(?P<spaced>(?<![\d.,])[1-9]\d{0,2}(?:\x20\d{3}){0,3}\x200\d\d(?:\x20\d{3}){0,3}(?!\x20?\d))"
    rf"|(?P<exponent>\d{{1,9}}(?:\.\d{{1,20}})?e[-+]?\d{{1,2}}\b)"
    rf"|(?P<numeral>{_NUMERAL}|{ENGLISH})"
)
_WORDS = {"俩": 2, "仨": 3, "once": 1, "twice": 2, "a couple": 2, "a couple of": 2, "a": 1, "": 1}
_SCALES = {"hundred": 100, "thousand": 1000, "k": 1000, "grand": 1000, "dozen": 12, "打": 12, "w": 10**4, "万": 10**4}
_SCALES |= {"million": 10**6, "mn": 10**6, "m": 10**6, "billion": 10**9, "bn": 10**9, "b": 10**9, "trillion": 10**12}
_SCALES |= {"亿": 10**8}
_SCALE = pattern(
    r"(?:-|~)(hundred|thousand|grand|dozen|[mb]illion|trillion|bn|mn)\b|([kwmb])\b|(打)(?![开印电折算车扫包字球给到])|[多个]([万亿])"
)
_AND_A_HALF = pattern(r" and a half\b|[个斤天年岁米块倍吨周杯]半")
_FRACTION_OF = pattern(rf"分之({_NUMERAL})")
_NO_MORE = rf"(?![\d十百千万]|{CHINESE_DIGIT}|(?!左右){_MEASURE}|[共起直定般样些下])"
# Tenths and hundredths that follow a unit: 三块五, 三元五角二分, 一米七五, 三十六度五.
_SMALL_CHANGE = pattern(
    rf"[块元圆]零?(?:(?P<tenths>{_ONE_DIGIT}|[壹贰叁肆伍陆柒捌玖])[毛角]|(?=.分))"
    rf"(?:(?P<hundredths>{_ONE_DIGIT}|[壹贰叁肆伍陆柒捌玖])(?:分(?!钟)|{_NO_MORE}))?"
    rf"|[块元米度](?P<decimals>{_ONE_DIGIT}{{1,2}}?)(?:(?=钱|一{_MEASURE})|{_NO_MORE})"
    rf"|~(?:dollars?|euros?|bucks) (?:and )?(?P<cents>\d\d?|{BELOW_100}) cents?\b"
)
_PERCENT = pattern(r"~%")
_MINUS = pattern(r"(?:零下|(?<![欺胜正担])负|\b(?:minus|negative) |(?<![\w%°℃)/-])(?P<dash>-)[$€£¥]?)~\Z")
_BELOW_ZERO = pattern(r"(?: degrees?)? below zero\b")
_RANGE_START = pattern(r"\d(?:\s|[一-鿿]{1,2})\Z")
_SHARED_SCALE = pattern(r"~(?:-|\x7e|到|至|to|or)~[$€£¥]?\Z")
_CURRENCY = pattern(r"(?:[$€£¥]|usd|eur|gbp|rmb|cny)~\Z")
_APPROXIMATE = pattern(r"[多余几]|来[个块斤人天]|\+(?!\d)|-?ish\b|-something\b")
_STANDS_ALONE = pattern(rf"~{_MEASURE}|[^一-鿿]|\Z|[到至或和比加减乘除的吧了呢啊吗就左以]")
_HAS_CUE = pattern(r"[第到至为是成打给选按负下]\Z")

_LEADING_ZERO = "a number would lose the leading zero"
# Where a number starts inside one of these, it gets the doubt.
_DOUBTFUL_PLACES = {
    "these digits are part of a code": pattern(
        r"\b(?!(?:x|usd|eur|gbp|rmb|cny|hkd|jpy)\d+[km]?\b|\d+(?:x\d+){1,2}[a-z]*\b|\d+[a-z]+-\d+[a-z]+\b|\d+e-?\d\d?\b)"
        r"(?<![\w]-)(?=[\w-]{0,40}[a-z][-_]?\d)[\w-]++"
    ),
    "these digits look like a phone number": pattern(
        r"(?<![\d.])(?:(?:\+\d{1,3}[-\s]?)?(?:\(\d{2,4}\)\s?\d{3,4}[-\s]?\d{4}|\d{3,4}(?:[-\s.]\d{3,4}){1,3}[-\s.]\d{4}"
        r"|0\d{2,3}[-\s]\d{7,8}|1[3-9]\d{9}|(?!\d\d0-\d{3}0)\d{3}-\d{4})|\+\d{1,3}(?:[-\s]?\d){7,12})(?!\d)"
        r"|[零〇一二三四五六七八九幺]{7,}"
    ),
    "this is part of a time of day": pattern(r"(?<!\d)\d{1,2}:\d\d(?::\d\d)?(?!\d)"),
    "this is part of a date": CALENDAR_DATES,
    "this may be a part of one longer number": pattern(
        r"(?<![\d.,])\d{1,3}(?:\x20[1-9]\d\d){1,6}(?!\x20?\d)"  # 2 500
        r"|(?<!\d)\d{1,3} (?:thousand|million) (?:and )?\d"  # 4 thousand 500
        rf"|\b{BELOW_100} (?!{ONES}\b)(?:oh )?{BELOW_100}(?![-\s]{_UNIT_WORD})"  # nineteen ninety-nine
    ),
    "this may be a price for each, or one longer number": pattern(f"{CHINESE_DIGIT}{{0,2}}十?[百千万](?={_EACH})"),
    "this may be a pronoun": pattern(rf"\b(?:the|an?|my|your) [a-z]{{2,20}} one\b(?![-\s](?:{_UNIT_WORD}|out of))"),
}


def find_numbers(text: str) -> list[Mention]:
    """The numbers of a text. Those inside a code, a phone number or a date have a doubt."""
    doubts: dict[int, str] = {}
    for doubt, place in _DOUBTFUL_PLACES.items():
        for match in place.finditer(text):
            doubts.update((position, doubt) for position in range(*match.span()) if position not in doubts)
    found: list[Mention] = []
    for start, end, value, reason in _scan(text):
        # The scale of "3到5万" or "2-3 million" belongs to both ends, but that of "500到1万" does not.
        if found and found[-1].value and value and _SHARED_SCALE.match(text, found[-1].end, start):
            scale = next((size for word, size in _SCALES.items() if text.endswith(word, start, end)), 1)
            if scale >= 1000 and 0 < found[-1].value * scale < value:
                found[-1] = found[-1]._replace(value=_as_json(Fraction(str(found[-1].value)) * scale))
        number = None if value is None else _as_json(value)
        if isinstance(number, float) and Fraction(str(number)) != value:
            reason = reason or "a JSON number cannot hold this value exactly"
        found.append(Mention(start, end, number, doubts.get(start) or reason))
    return found


def _as_json(value: Fraction) -> int | float:
    return int(value) if value.denominator == 1 else float(value)


def _scan(text: str) -> Iterator[Mention]:
    position = previous_end = 0
    while match := _NUMBER.search(text, position):
        position = match.end()
        if match["idiom"] or _is_part_of_a_word(match):
            continue
        if len(match[0]) > MAX_NUMERAL_LENGTH:
            yield Mention(*match.span(), None, f"a number may have at most {MAX_NUMERAL_LENGTH} characters")
        elif re.fullmatch(r"[\d.,，]+", match[0]) and not _read_digits(match[0]):
            for item in re.finditer(r"[\d.]+", match[0]):  # A list: 1,2,3. A version such as 1.2.3 is no number.
                if item[0].count(".") < 2:
                    yield Mention(match.start() + item.start(), match.start() + item.end(), read_numeral(item[0]))
        else:
            try:
                mention = _with_sign(text, _with_ending(text, Mention(*match.span(), *_read(match))), previous_end)
            except (ValueError, ZeroDivisionError):
                mention = Mention(*match.span(), None, "the text gives no single, exact number")
            position = previous_end = max(mention.end, match.start() + 1)
            yield mention


def _is_part_of_a_word(match: re.Match[str]) -> bool:
    """Whether Chinese numeral characters are surely used for their other meanings, as in 一直, 百度 or 大陆."""
    text, numeral = match.string, match["numeral"] or ""
    if numeral.startswith(tuple("百千万亿佰仟")):
        return True
    if numeral in tuple("壹贰叁肆伍陆柒捌玖拾幺"):
        return not text.startswith(("元", "圆", "角", "份", "个"), match.end())
    if numeral != "一" or text.endswith("第", 0, match.start()) or _SCALE.match(text, match.end()):
        return False
    return not _STANDS_ALONE.match(text, match.end())


def _read(match: re.Match[str]) -> tuple[Fraction, str | None]:
    if match["vague"]:
        raise ValueError("几百 and a few hundred have no single value")
    if match["percent"]:
        share = read_numeral("一百" if match["share"] == "百" else match["share"])
        return share, None if match["percent"][0] == "百" else "this share is not a percentage"
    if match["slashed"]:
        over, under = int(match["over"]), int(match["under"])
        if under in (5, 10) and not match["whole"]:
            return Fraction(over), "this may be a score, a fraction or a date"
        is_plain = over < under and under in (2, 4, 8)
        return int(match["whole"] or 0) + Fraction(over, under), None if is_plain else "this may not be a fraction"
    if match["glyph"]:
        return int(match["glyph_whole"] or 0) + Fraction("¼½¾".index(match[0][-1]) + 1, 4), None
    if match["part"]:
        return read_numeral(match["count"]) / _PARTS[match["part"]], None
    if match["spaced"]:
        return Fraction(match[0].replace(" ", "")), None
    if match["half"]:
        return Fraction(1, 2), None
    if match["word"] is not None:
        return Fraction(_WORDS[" ".join(match[0].split())]), None
    numeral, text = match[0], match.string
    if digits := _read_digits(numeral):
        if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", numeral) and (
            numeral.endswith("00") or ends_with(_CURRENCY, text, match.start())
        ):
            return digits[0], "the point may be a decimal point, or may group thousands"
        return digits
    if re.fullmatch(f"{CHINESE_DIGIT}{{2}}", numeral):
        raise ValueError("三四 means three or four")
    if re.fullmatch(f"[零〇]{CHINESE_DIGIT}+", numeral):
        return read_numeral(numeral), _LEADING_ZERO
    if len(numeral) == 1 and not _STANDS_ALONE.match(text, match.end()) and not _SCALE.match(text, match.end()):
        return read_numeral(numeral), None if ends_with(_HAS_CUE, text, match.start()) else "this may be part of a word"
    return read_numeral(numeral), None


def _read_digits(digits: str) -> tuple[Fraction, str | None] | None:
    """The value of digits with points and commas, and a doubt. None if they are not one number."""
    if re.fullmatch(r"0\d+", digits):
        return Fraction(digits), _LEADING_ZERO
    if re.fullmatch(r"(\d*|[1-9]\d{0,2}(,\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d+)?", digits):
        return read_numeral(digits), None
    if re.fullmatch(r"[1-9]\d{0,2}(，\d{3})+(\.\d+)?", digits):
        return read_numeral(digits.replace("，", "")), "the comma may group thousands, or separate two numbers"
    if re.fullmatch(r"[1-9]\d{0,2}((\.\d{3})+,\d+|(\.\d{3}){2})", digits):
        return Fraction(digits.replace(".", "").replace(",", ".")), None
    if re.fullmatch(r"\d+,\d\d?|0,\d+", digits):
        return Fraction(digits.replace(",", ".")), "the comma may be a decimal point, or separate two numbers"
    return None


def _with_ending(text: str, mention: Mention) -> Mention:
    """Extend a numeral by the words after it that change its value."""
    start, end, value, doubt = mention
    if match := _FRACTION_OF.match(text, end):
        return Mention(start, match.end(), read_numeral(match[1]) / value)
    if match := _AND_A_HALF.match(text, end):
        end, value = match.end(), value + Fraction(1, 2)
    if _APPROXIMATE.match(text, end) or (text.endswith(("几", "数"), 0, start) and text[start] == "十"):
        doubt = "the text gives only an approximate number"
    if match := _SCALE.match(text, end):
        word = match[match.lastindex or 0]
        if word == "w":
            doubt = "w may mean 万 (ten thousand) or watts"
        if word not in ("m", "b", "w") or ends_with(_CURRENCY, text, start) or (word == "w" and value < 10):
            end, value = match.end(), value * _SCALES[word]
    if match := _SMALL_CHANGE.match(text, end):
        digits = match["decimals"] or (match["tenths"] or "0") + (match["hundredths"] or "0")
        cents = sum(read_numeral(digit) * worth for digit, worth in zip(digits, (10, 1), strict=False))
        if cents := read_numeral(match["cents"]) if match["cents"] else cents:
            end, value = match.end(), value + cents / 100
    elif text.startswith(("毛", "角"), end) and value < 10:
        value, doubt = value / 10, "the amount is in tenths of a yuan"
    elif match := _PERCENT.match(text, end):
        end = match.end()
    return Mention(start, end, value, doubt)


def _with_sign(text: str, mention: Mention, earliest: int) -> Mention:
    start, end, value, doubt = mention
    if match := _BELOW_ZERO.match(text, end):
        return Mention(start, match.end(), -value, doubt)
    match = _MINUS.search(text, max(earliest, start - 16), start)
    if not match or (match["dash"] and (text[start - 1].isspace() or ends_with(_RANGE_START, text, match.start()))):
        return mention
    before = text[match.start() - 1 : match.start()]
    if match["dash"] and before.isalpha() and before not in "是为到至成温度额了剩有":
        doubt = doubt or "the dash may not be a minus sign"
    return Mention(match.start(), end, -value, doubt)
