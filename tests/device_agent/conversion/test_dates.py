"""Dates, times and durations, as people write them in Chinese and English."""

import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from cn2an import an2cn
from num2words import num2words

from device_agent.conversion import find_mentions, matches

WEDNESDAY = datetime(2026, 3, 4, 10, tzinfo=ZoneInfo("Asia/Shanghai"))

# fmt: off
WHOLE_SPANS = {
    "date": {
        "明天": "2026-03-05", "大后天": "2026-03-07", "前天": "2026-03-02", "下周五": "2026-03-13",
        "下下週一": "2026-03-16", "这周日": "2026-03-08", "上个月3号": "2026-02-03", "3月5号": "2026-03-05",
        "月底": "2026-03-31", "二〇二六年十二月二十八日": "2026-12-28", "去年十二月三十一号": "2025-12-31",
        "１２月２８日": "2026-12-28", "3月5日（周四）": "2026-03-05", "三天后": "2026-03-07",
        "今年国庆节": "2026-10-01", "2026/12/28": "2026-12-28", "20261228": "2026-12-28", "31.12.2026": "2026-12-31",
        "12/28/26": "2026-12-28", "28-Dec-26": "2026-12-28", "next Friday": "2026-03-13", "this Friday": "2026-03-06",
        "Monday": "2026-03-09", "last Friday": "2026-02-27", "Dec 28": "2026-12-28", "the 5th": "2026-03-05",
        "the first of May": "2026-05-01", "in two weeks": "2026-03-18", "3 days ago": "2026-03-01",
        "Monday, Dec 28, 2026": "2026-12-28", "the day after tomorrow": "2026-03-06",
        "a week from Friday": "2026-03-13", "the 2nd of next month": "2026-04-02", "July 4, 1976": "1976-07-04",
        "去年双十一": "2025-11-11",
    },
    "time": {
        "下午三点半": "15:30:00+08:00", "今晚8点": "20:00:00+08:00", "凌晨十二点": "00:00:00+08:00",
        "noon": "12:00:00+08:00", "晚上八点十分": "20:10:00+08:00", "下午差五分三点": "14:55:00+08:00",
        "１５：３０": "15:30:00+08:00", "12am": "00:00:00+08:00", "9.30am": "09:30:00+08:00",
        "quarter to six pm": "17:45:00+08:00", "half past three in the afternoon": "15:30:00+08:00",
        "3pm EST": "15:00:00-05:00", "半小时后": "10:30:00+08:00",
    },
    "date-time": {
        "明天早上七点一刻": "2026-03-05T07:15:00+08:00", "今晚8点": "2026-03-04T20:00:00+08:00",
        "今天晚上12点": "2026-03-05T00:00:00+08:00", "下周三上午十点": "2026-03-11T10:00:00+08:00",
        "tomorrow at 3pm": "2026-03-05T15:00:00+08:00", "3 p.m. on Friday": "2026-03-06T15:00:00+08:00",
        "Friday evening at 7": "2026-03-06T19:00:00+08:00", "7:30 tomorrow morning": "2026-03-05T07:30:00+08:00",
        "tonight at 1am": "2026-03-05T01:00:00+08:00", "in 20 minutes": "2026-03-04T10:20:00+08:00",
        "2026-12-28T10:00:00Z": "2026-12-28T10:00:00+00:00", "July 4 at 3pm PT": "2026-07-04T15:00:00-07:00",
        "2026-03-05 09:15:30.25-03:30": "2026-03-05T09:15:30.250000-03:30",
    },
    "duration": {
        "半小时": "PT30M", "一个半小时": "PT1H30M", "两个小时二十分钟": "PT2H20M", "一刻钟": "PT15M", "半年": "P6M",
        "两周": "P2W", "90 minutes": "PT90M", "an hour and a half": "PT1H30M", "1h30m": "PT1H30M",
        "1.5 hours": "PT1H30M", "three quarters of an hour": "PT45M", "1 week and 2 days": "P9D",
        "1 hour 5 seconds": "PT1H0M5S", "PT5M": "PT5M",
    },
}
DOUBTFUL = {
    "date": {
        "Feb 30": None, "2026-13-01": None, "2027年2月29日": None, "next week": None, "农历八月十五": None,
        "in 99999999 years": None, "03/04/2026": "2026-03-04", "Tuesday, Dec 28, 2026": "2026-12-28",
        "every Monday": "2026-03-09", "the 2nd": "2026-04-02", "周一": "2026-03-09", "三个工作日内": "2026-03-07",
        "年底": None, "前几天": None, "the other day": None, "Easter": None, "Black Friday": None,
    },
    "time": {"half past three": "15:30:00+08:00", "九点": "09:00:00+08:00", "25:00": None, "3pm CST": "15:00:00+08:00"},
    "date-time": {"明天": "2026-03-05T00:00:00+08:00", "8am": "2026-03-05T08:00:00+08:00", "Feb 30 at 3pm": None},
    "duration": {"三四天": None, "a few hours": None, "半个月": "P15D", "0.5 seconds": None},
}
# fmt: on


def stated(text, target, reference=WEDNESDAY):
    return [(text[start:end], value, doubt) for start, end, value, doubt in find_mentions(text, target, reference)]


@pytest.mark.parametrize("target", WHOLE_SPANS)
def test_each_spelling_gives_its_value(target):
    cases = WHOLE_SPANS[target]
    assert {text: stated(text, target) for text in cases} == {text: [(text, cases[text], None)] for text in cases}


@pytest.mark.parametrize("target", DOUBTFUL)
def test_what_is_ambiguous_or_impossible_has_a_doubt(target):
    found = {text: [(value, bool(doubt)) for _, value, doubt in stated(text, target)] for text in DOUBTFUL[target]}
    assert found == {text: [(value, True)] for text, value in DOUBTFUL[target].items()}


@pytest.mark.parametrize(
    ("target", "text", "expected"),
    [
        ("date", "3月5号到8号", ["2026-03-05", "2026-03-08"]),
        ("date", "下周一到周五", ["2026-03-09", "2026-03-13"]),
        ("date", "March 5-8, 2027", ["2027-03-05", "2027-03-08"]),
        ("date", "Dec 28 - Jan 3, 2027", ["2026-12-28", "2027-01-03"]),
        ("date", "Move it from March 9 to March 6", ["2026-03-09", "2026-03-06"]),
        ("date", "I ordered it on Monday", ["2026-03-02"]),
        ("date", "I ordered a cake for Monday", ["2026-03-09"]),
        ("date", "我12月28号在你们店买的", ["2025-12-28"]),
        ("date", "地铁5号线，中山路5号，每周三次，之前天气不错，如今天冷", []),
        ("date", "You may first check the 5th floor, where I sat down", []),
        ("time", "下午两点到四点开会", ["14:00:00+08:00", "16:00:00+08:00"]),
        ("time", "open 11-2pm", ["11:00:00+08:00", "14:00:00+08:00"]),
        ("time", "快一点，有三点建议，一点五万, at 5 Main Street", []),
        ("date-time", "from 3 to 5pm tomorrow", ["2026-03-05T15:00:00+08:00", "2026-03-05T17:00:00+08:00"]),
        ("date-time", "3pm Monday, 4pm Tuesday", ["2026-03-09T15:00:00+08:00", "2026-03-10T16:00:00+08:00"]),
        ("date-time", "Friday 10pm-2am", ["2026-03-06T22:00:00+08:00", "2026-03-07T02:00:00+08:00"]),
        ("time", "10:00-11:00", ["10:00:00+08:00", "11:00:00+08:00"]),
        (
            "date",
            "元月五日，这个月最后一天; Mar 6, '27; Friday 13th",
            ["2026-01-05", "2026-03-31", "2027-03-06", "2026-03-13"],
        ),
        ("duration", "2026年3月5日3点20分，周一天气，twice a day, a second opinion", []),
    ],
)
def test_sentences(target, text, expected):
    assert [(value, doubt) for _, value, doubt in stated(text, target)] == [(value, None) for value in expected]


@pytest.mark.parametrize("text", ["明天", "下周五", "3月5号", "next Friday", "Dec 28", "the 5th", "in two weeks"])
def test_a_relative_date_needs_a_reference_time(text):
    for target in ("date", "date-time"):
        [(span, value, doubt)] = stated(text, target, None)
        assert (span, value) == (text, None)
        assert "reference_time" in doubt


def test_a_full_date_needs_no_reference_time_and_takes_the_zone_of_the_device():
    [(_, value, doubt)] = stated("2026年12月28日下午3点", "date-time", None)
    assert (value, doubt) == (datetime(2026, 12, 28, 15).astimezone().isoformat(), None)


def test_offsets_follow_summer_time():
    saturday = datetime(2026, 3, 7, 12, tzinfo=ZoneInfo("America/New_York"))
    assert stated("tomorrow at noon", "date-time", saturday)[0][1:] == ("2026-03-08T12:00:00-04:00", None)
    assert stated("in 24 hours", "date-time", saturday)[0][1:] == ("2026-03-08T13:00:00-04:00", None)
    assert "clocks change" in stated("tomorrow at 2:30am", "date-time", saturday)[0][2]


def test_written_moments_are_read_back():
    rng = random.Random(15)
    for _ in range(100):
        now = datetime(2020, 1, 1, tzinfo=UTC) + timedelta(minutes=rng.randrange(10**7))
        days, minutes, weekday = rng.randint(1, 400), rng.randint(1, 999), rng.randrange(7)
        then = now + timedelta(days=days)
        year, week, _ = (now + timedelta(weeks=1)).isocalendar()
        next_week = date.fromisocalendar(year, week, weekday + 1)
        month, day, count = (an2cn(number) for number in (then.month, then.day, days))
        cases = [
            ("date", f"in {num2words(days)} days", then.date()),
            ("date", f"{count}天前", now.date() - timedelta(days)),
            ("date", f"{then.year}年{month}月{day}日", then.date()),
            ("date", f"{then:%B} {num2words(then.day, to='ordinal')}, {then.year}", then.date()),
            ("date", f"next {next_week:%A}", next_week),
            ("date", f"下周{'一二三四五六日'[weekday]}", next_week),
            ("date-time", f"{then:%a, %d %b %Y at %I:%M %p}", then),
            ("date-time", then.isoformat(), then),
            ("date-time", f"{minutes}分钟后", now + timedelta(minutes=minutes)),
        ]
        for target, words, expected in cases:
            assert stated(f"OK: {words}。", target, now) == [(words, expected.isoformat(), None)]
        [(_, duration, _)] = stated(f"{minutes // 60} hours and {num2words(minutes % 60)} minutes", "duration")
        assert matches(duration, f"PT{minutes}M", "duration")
