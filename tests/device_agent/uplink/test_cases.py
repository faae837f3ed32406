"""What a reported case shows of its private values, and when it stays on the device."""

import random
import re
from datetime import datetime

import pytest

from device_agent import CorrectionError, FieldResult
from device_agent.conversion import find_mentions
from device_agent.generation.document import write_document
from device_agent.uplink.corrections import CorrectionReporter
from device_agent.uplink.interface import RegisteredSchema
from device_agent.uplink.private_search import long_codes
from device_agent.uplink.stand_ins import StandIns
from maskwire.jsontools.pointers import leaves
from maskwire.labels.examples import Example
from maskwire.settings import Privacy, Settings
from maskwire.validator import Validator
from tests.support.scripted import CaseRecorder, Scripted, fill, grammar_of, sure, turn_of

PHONE = {"type": "string", "pattern": r"^1[3-9]\d{9}$"}
ORDER = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "phone": PHONE,
        "address": {"type": "string"},
        "email": {"type": "string", "format": "email"},
        "salary": {"type": "integer", "minimum": 1000, "maximum": 9999},
        "born": {"type": "string", "format": "date"},
        "illness": {"enum": ["diabetes", "flu"]},
        "code": {"type": "string", "pattern": r"^VIP-\d{4}$"},
        "item": {"type": "string"},
        "count": {"type": "integer"},
        "day": {"type": "string", "format": "date"},
        "order": {"type": "string", "pattern": r"^\d{8,11}$"},
    },
}
PRIVATE = ["/name", "/phone", "/address", "/email", "/salary", "/born", "/illness", "/code"]
NOTHING = dict.fromkeys(ORDER["properties"])
DOUBTFUL = FieldResult("空调", None, 0.4, True, "uncertain", "is it 13800138000?")


@pytest.fixture(scope="module")
def order():
    return grammar_of(ORDER, upload_cases=True, privacy={"private": PRIVATE})


@pytest.fixture(scope="module")
def by_form():
    """A schema whose private values can all be told by their form."""
    return grammar_of(ORDER, upload_cases=True, privacy={"private": ["/phone", "/email", "/code"]})


def correct(grammar, text, found=None, *, key=b"key", whole=True, time=None, **values):
    """Returns the case and its document, or the reason why it stays."""
    outside = CaseRecorder(key)
    reporter = CorrectionReporter(grammar, RegisteredSchema("order", "1.0.0", outside))
    example = Example(text, NOTHING | values if whole else values, time)
    receipt = reporter.report(example, found or {}, share_text=True)
    assert receipt.leaves_device == bool(outside.cases)
    return outside.cases[0] if outside.cases else receipt.message


def flag(grammar, text, **found):
    outside = CaseRecorder()
    found = {"/item": DOUBTFUL} | {f"/{name}": value for name, value in found.items()}
    step = fill(grammar, found, None, outside, text=text, share_text=True).steps[-1]
    assert step.action == "report" and (step.outcome == "done") == bool(outside.cases)
    return outside.cases[0] if outside.cases else step.detail


def digits(text):
    """Every digit of a text in any spelling. It shares no code with the product."""
    words = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    text = re.sub(rf"\b({'|'.join(words)})\b", lambda found: str(words.index(found[0])), text.replace("oh", "zero"))
    table = str.maketrans("０１２３４５６７８９零幺一二三四五六七八九", "012345678901123456789")
    return "".join(re.findall("[0-9]", text.translate(table)))


def spanned(case, pointer):
    return case.text[slice(*case.fields[pointer].span)]


def is_valid(document):
    return Validator(ORDER).is_valid({name: value for name, value in document.items() if value is not None})


@pytest.mark.parametrize(
    ("spelled", "shape"),
    [
        ("13800138000", r"\d{11}"),
        ("138 0013 8000", r"\d{3} \d{4} \d{4}"),
        ("138-0013-8000", r"\d{3}-\d{4}-\d{4}"),
        ("１３８００１３８０００", "[０-９]{11}"),
        ("幺三八零零幺三八零零零", "[幺零一二三四五六七八九]{11}"),
        ("one three eight oh oh one three eight oh oh oh", "[a-z]+( [a-z]+){10}"),
    ],
)
def test_a_private_number_gets_one_stand_in_in_each_spelling(order, spelled, shape):
    text = f"电话 {spelled} ，再说一遍：13800138000，尾号8000，要空调"
    case, document = correct(order, text, phone="13800138000", item="空调")
    stand_in = document["phone"]
    assert is_valid(document) and all(stand_in[at : at + 4] != "13800138000"[at : at + 4] for at in range(8))
    first, second, ending = re.fullmatch("电话 (.+) ，再说一遍：(.+)，尾号(.+)，要空调", case.text).groups()
    assert re.fullmatch(shape, first) and digits(first) == second == stand_in and ending == stand_in[-4:]
    assert digits(spanned(case, "/phone")) == stand_in and spanned(case, "/item") == document["item"] == "空调"


def test_the_parts_of_a_chinese_name_and_address_are_replaced_too(order):
    text = "我是王小明，叫我小明或者王先生，送到杭州市西湖区文三路138号，要两台空调"
    case, document = correct(order, text, name="王小明", address="杭州市西湖区文三路138号", item="空调", count=2)
    name, address = document["name"], document["address"]
    assert case.text == f"我是{name}，叫我{name[1:]}或者{name[0]}先生，送到{address}，要两台空调"
    assert len(name) == 3 and not set(name) & set("王小明") and document["count"] == 2
    assert re.fullmatch(r"..市..区..路\d{3}号", address) and not re.search("杭州|西湖|文三|138", address)
    assert [spanned(case, at) for at in ("/name", "/address", "/count")] == [name, address, "两"]


def test_an_english_name_is_replaced_in_any_case_but_not_inside_another_word(order):
    text = "This is Ann Müller (ann.muller@corp.com). Planning a party, says MS MÜLLER."
    case, document = correct(order, text, name="Ann Müller", email="ann.muller@corp.com", item="party")
    first, last = document["name"].split()
    assert case.text == f"This is {first} {last} ({document['email']}). Planning a party, says MS {last.upper()}."
    assert document["email"].startswith(f"{first}.{last}@".lower()) and is_valid(document)
    assert re.fullmatch("[A-Z][a-z]{2} [A-Z][a-z]{5}", document["name"]) and not re.search("Ann |ller|corp", case.text)


def test_an_amount_and_a_birthday_are_written_anew(order):
    text = "我1990年3月5日出生，月薪三千五，也就是3,500元，2026-03-01要3台"
    case, document = correct(order, text, salary=3500, born="1990-03-05", day="2026-03-01", count=3)
    assert is_valid(document) and document["salary"] != 3500 and document["salary"] % 100 == 0
    assert (document["day"], document["count"]) == ("2026-03-01", 3) and document["born"] != "1990-03-05"
    assert [each.value for each in find_mentions(case.text, "number")].count(document["salary"]) == 2
    assert [each.value for each in find_mentions(case.text, "date")] == [document["born"], "2026-03-01"]
    assert re.fullmatch(".千.百", spanned(case, "/salary")) and spanned(case, "/day") == "2026-03-01"


def test_a_public_value_that_quotes_a_private_one_follows_the_text(order):
    case, document = correct(order, "给李雷订一个李雷同款书包", name="李雷", item="李雷同款书包")
    assert document["item"] == f"{document['name']}同款书包" == spanned(case, "/item") and "李雷" not in case.text


def test_what_the_model_took_for_private_is_replaced_unless_the_correction_makes_it_public(order):
    found = {"/name": sure("韩梅梅", (0, 3)), "/address": sure("空调", (8, 10)), "/item": sure("李雷", (4, 6))}
    case, document = correct(order, "韩梅梅替李雷来买空调", found, name="李雷", item="空调")
    assert re.fullmatch(f"...替{document['name']}来买空调", case.text) and document["item"] == "空调"
    assert not re.search("梅梅|李雷", repr(case))


def test_a_long_number_that_no_one_named_is_replaced_unless_it_is_public(order):
    case, document = correct(order, "订单20260311，备用电话 0571-8888 1234，2026-03-01 15:30送", order="20260311")
    assert re.fullmatch(r"订单20260311，备用电话 \d{4}-\d{4} \d{4}，2026-03-01 15:30送", case.text)
    assert "8888" not in case.text and document["order"] == "20260311"


@pytest.mark.parametrize(
    ("text", "values", "reason"),
    [
        ("我血糖一直很高", {"illness": "diabetes"}, "does not spell out the private value of /illness"),
        ("Bob here", {"name": "Robert"}, "does not spell out the private value of /name"),
        (
            "王小明要空调",
            {"whole": False, "item": "空调"},
            "/name may be anywhere in the text: give its value, or null",
        ),
        ("空调" * 10_001, {}, "over the limit of 20,000 characters"),
    ],
    ids=["implied", "other words", "left out", "long"],
)
def test_a_correction_stays_if_its_private_values_cannot_be_found(order, text, values, reason):
    assert reason in correct(order, text, **values)


def test_a_key_that_the_user_wrote_in_a_private_place_keeps_the_case_on_the_device():
    schema = {"type": "object", "properties": {"debts": {"type": "object", "additionalProperties": {"type": "string"}}}}
    grammar = grammar_of(schema, upload_cases=True, privacy={"private": ["/debts"]})
    assert "a key that the schema does not name" in correct(
        grammar, "Bob owes lunch", whole=False, debts={"Bob": "lunch"}
    )


@pytest.mark.parametrize("name", [None, sure("王小", (0, 2)), sure("王小明", (0, 3)), sure("13800138000", (6, 17))])
def test_the_model_is_not_trusted_to_find_a_name(order, name):
    assert "/name may be anywhere in the text" in flag(order, "王小明要空调13800138000", name=name)


@pytest.mark.parametrize(
    "found",
    [{}, {"phone": FieldResult("0013", (6, 10), 0.2, True, "not_allowed")}, {"order": sure("13800138000", (2, 15))}],
    ids=["missed", "cut", "in a public field"],
)
def test_a_flagged_case_hides_values_by_their_form_whatever_the_model_found(by_form, found):
    case, document = flag(by_form, "电话138 0013 8000，卡号 vip 2048，邮箱 lilei@qq.com，要空调", **found)
    assert re.fullmatch(r"电话\d{3} \d{4} \d{4}，卡号 vip \d{4}，邮箱 [a-z]{5}@[a-z]{2}.com，要空调", case.text)
    assert not re.search("0013|8000|2048|lilei", repr((case, document))) and case.kind == "flagged"
    assert document.get("order") in (None, digits(case.text)[:11]) and case.confidence <= 0.4
    assert (case.fields["/item"].reason, spanned(case, "/item")) == ("uncertain", "空调")


@pytest.mark.parametrize(
    ("key", "leaves"), [("contactPhone", True), ("手机号", True), ("hotel", False), ("mail", False)]
)
def test_a_plain_string_is_searched_by_form_if_its_name_says_that_it_is_a_long_number(key, leaves):
    schema = {"type": "object", "properties": {key: {"type": "string"}, "item": {"type": "string"}}}
    reported = flag(grammar_of(schema, upload_cases=True, privacy={"private": [f"/{key}"]}), "空调，138，0013，8000")
    assert isinstance(reported, tuple) == leaves and "0013" not in repr(reported)


def test_every_amount_is_replaced_if_one_is_private_and_no_person_said_which():
    grammar = grammar_of(ORDER, upload_cases=True, privacy={"private": ["/salary"]})
    case, document = flag(grammar, "月薪三千五，要12台空调", count=sure(12, (7, 9)))
    amount, count = (each.value for each in find_mentions(case.text, "number"))
    assert amount != 3500 and count == document["count"] != 12
    assert "in unclear words" in flag(grammar, "月薪三四千，要空调")


def test_stand_ins_repeat_for_one_device_and_text_only(order):
    texts = [correct(order, "我是王小明", key=key, name="王小明")[0] for key in (b"a", b"a", b"b")]
    assert texts[0] == texts[1] and texts[0].text != texts[2].text and texts[0].source != texts[2].source


def test_many_stand_ins_of_one_value_do_not_give_it_away_by_what_they_lack():
    drawn = []
    for seed in range(300):
        (stand_ins := StandIns(random.Random(seed))).add("Li 13800138000")
        stand_ins.add("7")
        drawn.append(stand_ins.values["li13800138000"])
        assert len(stand_ins.edits("Li 13800138000")) == 13
        assert stand_ins.values["7"] != "7" and not drawn[-1].startswith("li") and not drawn[-1].endswith("8000")
    assert [len(set(column)) for column in zip(*drawn, strict=True)] == [21, 5, *[10] * 11]


def test_random_cases_keep_their_shape_and_lose_their_secrets(order):
    rng = random.Random(18)
    spellings = [
        str,
        lambda n: f"{n[:3]} {n[3:7]} {n[7:]}",
        lambda n: "".join("零一二三四五六七八九"[int(d)] for d in n),
    ]
    for _ in range(25):
        phone = f"1{rng.randrange(3, 10)}{rng.randrange(10**9):09}"
        name = rng.choice(["欧阳娜", "张三丰", "Zoë O'Neil", "Иван Петров", "김민수", "Li Wu"])
        parts = [
            f"我是{name}",
            f"电话{rng.choice(spellings)(phone)}",
            "要😀空调",
            f"回电{rng.choice(spellings)(phone)}",
        ]
        rng.shuffle(parts)
        case, document = correct(order, "；".join(parts), name=name, phone=phone, item="😀空调")
        assert phone not in digits(case.text) and digits(case.text).count(document["phone"]) == 2
        assert not any(word in case.text for word in name.split()) and is_valid(document)
        for pointer, value in ((at, value) for at, value in leaves(document) if value):
            assert value in (spanned(case, pointer), digits(spanned(case, pointer)))


@pytest.mark.parametrize(
    ("settings", "options", "detail"),
    [
        ({}, {"share": True, "share_text": True}, None),
        ({"privacy": {"upload": True}}, {"share": True, "share_text": True}, None),
        ({"upload_cases": True, "privacy": {"upload": True}}, {"share": True}, "did not pass share_text=True"),
        ({}, {"share_text": True, "settings": Settings(upload_cases=True)}, "does not set x-maskwire.upload_cases"),
        (
            {"upload_cases": True, "privacy": {"private": ["/name"]}},
            {"share_text": True, "settings": Settings(privacy=Privacy(), upload_cases=True)},
            "/name may be anywhere",
        ),
    ],
)
def test_the_switches_for_documents_do_not_let_a_text_leave(settings, options, detail):
    outside = CaseRecorder()
    result = fill(grammar_of(ORDER, **settings), {"/item": DOUBTFUL}, None, outside, text="要空调", **options)
    details = [step.detail for step in result.steps if step.action == "report"]
    assert not outside.cases and not outside.uploaded and (detail in details[0] if detail else not details)


def test_a_stopped_conversation_reports_only_the_users_words():
    action = {"enum": ["lock", "unlock"], "x-maskwire": {"sensitive": {"door": ["unlock"]}}}
    grammar = grammar_of(
        {"type": "object", "properties": {"action": action}, "required": ["action"]}, upload_cases=True
    )
    prompt = [{"role": "system", "content": "The code is 4711."}, {"role": "user", "content": "Open up"}]
    origin = RegisteredSchema("door", "1.0.0", outside := CaseRecorder())
    write_document(turn_of(Scripted('{"action": "unlock"}')), grammar, {"share_text": True}, origin, prompt=prompt)
    [(case, document)] = outside.cases
    assert (case.kind, case.text, document) == ("stopped", "Open up", {"action": "unlock"})


def test_a_correction_shows_what_the_model_had():
    grammar, time = grammar_of(ORDER, upload_cases=True), datetime(2026, 3, 1, 9)
    found = {"/item": sure("空调", (5, 7)), "/count": FieldResult(3, None, 0.5, False)}
    case, _ = correct(grammar, "明天要两台空调", found, time=time, item="空调", count=2, day="2026-03-02")
    assert (case.text, case.confidence, case.reference_time) == ("明天要两台空调", 0.5, time)
    assert (case.fields["/count"].guess, case.fields["/count"].confidence, spanned(case, "/day")) == ("3", None, "明天")
    assert case.fields["/item"].confidence == 0.99 and (3, 4, "2") in case.mentions["integer"]


@pytest.mark.parametrize(
    ("text", "document", "message"),
    [
        ("a", {"phone": "123", "item": "a"}, r"\(at /phone\)"),
        ("a", {"itme": "a"}, "did you mean 'item'"),
        ("a", {"phone": None}, "give the whole document"),
        ("a", {"item": float("nan")}, "valid Unicode and JSON"),
        ("\ud800", {"item": None}, "valid Unicode and JSON"),
        (" ", {"item": None}, "needs the text"),
    ],
)
def test_a_correction_must_fit_its_schema(text, document, message):
    reporter = CorrectionReporter(grammar_of(ORDER | {"required": ["item"]}), RegisteredSchema("order", "1.0.0"))
    with pytest.raises(CorrectionError, match=message):
        reporter.check(text, document)
    assert reporter.check("a", {"item": None}) == []


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("two boxes @ 5 each", []),
        ("3 pens@1.50, thanks", []),
        ("mail li@163.com now", ["li@163.com"]),
        ("mail ann @ corp now", ["ann @ corp"]),
    ],
)
def test_a_price_is_no_email_address(text, found):
    assert [text[start:end] for start, end in long_codes(text)] == found
