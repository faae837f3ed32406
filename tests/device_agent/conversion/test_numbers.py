"""Numbers, as people write them in Chinese and English."""

import random
from decimal import Decimal

import pytest
from num2words import num2words

from device_agent.conversion import find_mentions

# fmt: off
WHOLE_SPANS = {
    "三千五": 3500, "两百": 200, "兩萬": 20000, "1.5万": 15000, "3万2": 32000, "1 万 2 千": 12000,
    "一亿五": 150_000_000, "一点五万": 15000, "壹仟贰佰": 1200, "參佰": 300, "壹佰贰拾元伍角陆分": 120.56,
    "一百二十块五": 120.5, "一米七五": 1.75, "零下五": -5, "负三点二": -3.2, "百分之三十": 30, "百分之百": 100,
    "四分之三": 0.75, "半": 0.5, "三斤半": 3.5, "一打": 12, "two hundred": 200, "Twenty-Five": 25, "a dozen": 12,
    "half a million": 500_000, "two and a half": 2.5, "a hundred and twenty": 120, "one point five million": 1_500_000,
    "three trillion": 3 * 10**12, "minus five": -5, "twelve dollars and fifty cents": 12.5, "twenty-third": 23,
    "one hundred and first": 101, "21st": 21, "1.2k": 1200, "2 million": 2_000_000, "1,200.50": 1200.5,
    "1.200,50": 1200.5, "1,20,000": 120_000, "10 000": 10000, "1\u202f200": 1200, "１，２００．５": 1200.5, "-3": -3,
    "−3": -3, "-$45.99": -45.99, "15%": 15, ".5": 0.5, "1 1/2": 1.5, "2½": 2.5, "1.1万": 11000, "1.005k": 1005,
    "1.5e3": 1500, "12345678901234567890": 12345678901234567890,
}
# fmt: on
FINANCIAL = str.maketrans("一二三四五六七八九十百千万亿", "壹貳參肆伍陸柒捌玖拾佰仟萬億")


def stated(text, target="number"):
    return [(text[start:end], value, bool(doubt)) for start, end, value, doubt in find_mentions(text, target)]


def test_each_spelling_gives_its_exact_value_and_type():
    found = {text: stated(text) for text in WHOLE_SPANS}
    assert found == {text: [(text, value, False)] for text, value in WHOLE_SPANS.items()}
    assert [type(mentions[0][1]) for mentions in found.values()] == list(map(type, WHOLE_SPANS.values()))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("我昨天转了三千五百块给他", {"三千五百": 3500}),
        ("😀İ空调调到二十六度", {"二十六": 26}),
        ("买了3，5天后到", {"3": 3, "5": 5}),
        ("苹果十块一斤", {"十": 10, "一": 1}),
        ("三块五一斤，两万五一平，两个亿", {"三块五": 3.5, "两万五": 25000, "一": 1, "两个亿": 200_000_000}),
        ("周五三个人吃饭", {"三": 3}),
        ("给这本书打十分", {"十": 10}),
        ("重5千克", {"5": 5}),
        ("预算3到5万", {"3": 30000, "5万": 50000}),
        ("预算500到1万", {"500": 500, "1万": 10000}),
        ("买two个iPhone壳共$1,200", {"two": 2, "1,200": 1200}),
        ("Please send me 12.", {"12": 12}),
        ("3-5 boxes at 3元-5元", {"3": 3, "5": 5}),
        ("between one hundred and two hundred", {"one hundred": 100, "two hundred": 200}),
        ("sizes 1,2,3", {"1": 1, "2": 2, "3": 3}),
        ("$3.5M for a 5m cable", {"3.5M": 3_500_000, "5": 5}),
        ("rate this one star", {"one": 1}),
        ("a couple of hundred pens", {"a couple of hundred": 200}),
        ("上百度，晚上千万别来", {}),
        ("等一下，一直这样，万一丢了，十分感谢，去三亚，百度一下，大陆，千万别，快一点", {}),
        ("No one saw which one is one of the best. Someone, wait a second: version 1.2.3", {}),
    ],
)
def test_sentences(text, expected):
    assert set(stated(text)) == {(span, value, False) for span, value in expected.items()}


def test_what_may_be_no_amount_or_another_one_has_a_doubt():
    texts = ["SKU-4417", "A12345", "138 0013 8000", "555-123-4567", "13800138000", "幺三八零零一三八", "2026/12/28"]
    texts += [
        "3月5号",
        "Dec 28",
        "10:30",
        "007",
        "零零七",
        "€1.200",
        "12,5",
        "2，300",
        "三四个",
        "二十多个",
        "三百一晚",
        "5w",
        "2 500",
    ]
    texts += ["好几百", "几万块", "上万元", "a few hundred dollars", "several thousand", "hundreds of dollars"]
    texts += ["nineteen ninety", "the blue one", "三分之一", "0.1234567890123456789012", "9" * 5000]
    assert [text for text in texts if {doubt for _, _, doubt in stated(text)} != {True}] == []


def test_an_integer_is_never_rounded():
    assert stated("2.5 boxes", "integer") == [("2.5", 2.5, False)]


def in_chinese(number):
    for size, unit in ((10**8, "亿"), (10**4, "万"), (1000, "千"), (100, "百"), (10, "十")):
        if number >= size:
            count, rest = divmod(number, size)
            return in_chinese(count) + unit + "零" * (0 < rest < size // 10) + (in_chinese(rest) if rest else "")
    return "零一二三四五六七八九"[number]


def test_spelled_out_numbers_are_read_back():
    rng = random.Random(15)
    for _ in range(300):
        number = rng.randrange(10 ** rng.randint(1, 11)) // (step := 10 ** rng.choice([0, 0, 1, 3])) * step
        amount = Decimal(number) / 100
        spellings = {
            ("We need {} boxes.", num2words(number).replace(",", "")): number,
            ("一共{}个", in_chinese(number)): number,
            ("共{}元", in_chinese(number).translate(FINANCIAL)): number,
            ("Total: ${}, thanks", f"{amount:,}"): amount,
        }
        for (sentence, words), value in spellings.items():
            found = [(span, Decimal(str(value)), doubt) for span, value, doubt in stated(sentence.format(words))]
            assert found == [(words, value, False)]
