"""What is decided from a page's lines. The readings are given here; test_with_a_model.py has a real reader."""

from types import SimpleNamespace

import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent.generation.images.page_fields import PageFields
from device_agent.vision.reading import ReadLine
from maskwire.inspection.field_tree import field_tree

NUMBER, TEXT, DATE = {"type": "number"}, {"type": "string"}, {"type": "string", "format": "date"}
ITEMS = {"type": "array", "items": {"properties": {"name": TEXT, "quantity": {"type": "integer"}, "price": NUMBER}}}
FLAGGED = "flagged"


def decide(lines, properties, *, again=None, answer="", chance=0.99, required=()):
    """Returns each field's value, or FLAGGED. Unless `again` says otherwise, both readings are the same."""

    def read(text):
        return ReadLine(text, [chance] * (len(text) + 1), True)

    page = SimpleNamespace(
        lines=list(map(read, lines)),
        read_again=lambda starts: {number: read((again or lines)[number]) for number in starts},
        ask=lambda questions, _most: [SimpleNamespace(text=answer, chances=[0.9]) for _ in questions],
        spare_rows=lambda _numbers: 0,
        is_seen_whole=True,
    )
    fields = PageFields(page, field_tree({"type": "object", "properties": properties, "required": [*required]}), None)
    found = fields.find()
    for field in found.values():
        if isinstance(field.value, str) and field.span and not field.review:
            assert fields.text[slice(*field.span)].strip() and "\n" not in fields.text[slice(*field.span)]
    return {pointer[1:]: FLAGGED if field.review else field.value for pointer, field in found.items()}


@pytest.mark.parametrize(
    ("lines", "total", "tax"),
    [
        (["Subtotal 10.00", "VAT 20%\t2.00", "TOTAL\t$12.00", "Cash 20.00", "Change 8.00"], 12, 2),
        (["Amount due: EUR 1,200.50", "Sales tax: 0.50"], 1200.5, 0.5),
        (["Tax: 1.00 Total: 11.00"], 11, 1),
        (["Total savings 3.00", "Total items 4", "Total 9.00"], 9, None),
        (["Tax number: 12345", "Total 9.00"], 9, FLAGGED),
        (["Tax 8%", "Total 9.00"], 9, FLAGGED),
        (["Total 9.00", "Total 11.00", "Tax 1.00"], FLAGGED, 1),
        (["Total cereal 4.00", "Tax 1.00"], FLAGGED, 1),
        (["Total 9.00", "MwSt\t1.00"], 9, FLAGGED),
        (["Total time 25 minutes"], FLAGGED, FLAGGED),
        (["Total 12.50-", "Tax (1.00)"], FLAGGED, FLAGGED),
        (["Total - $12.50", "Tax 1.00 CR"], FLAGGED, FLAGGED),
        (["Total -12.50", "Tax -------- 1.00"], -12.5, 1),
        ([], FLAGGED, FLAGGED),
    ],
)
def test_an_amount_belongs_to_the_field_that_its_label_names(lines, total, tax):
    found = decide(lines, {"total": NUMBER, "tax": NUMBER, "subtotal": NUMBER})
    assert (found["total"], found["tax"]) == (total, tax)


@pytest.mark.parametrize(
    ("name", "schema", "line", "answer", "value"),
    [
        ("date", DATE, "14 Mar 2025 10:02", "March 14, 2025.", "2025-03-14"),
        ("date", DATE, "14 Mar 2025 10:02", "2021-01-01", FLAGGED),
        ("date", DATE, "Date: 03/04/2025", "", FLAGGED),
        ("date", DATE, "Due date: 2025-04-01", "2025-04-01", FLAGGED),
        ("invoiceDate", DATE, "Date: 2025-04-01", "2025-04-01", "2025-04-01"),
        ("date_of_birth", DATE, "Date: 2025-04-01", "2025-04-01", FLAGGED),
        ("date_of_birth", DATE, "DOB: 1990-04-01", "", "1990-04-01"),
        ("name", TEXT, "Name: Anna Lee Room: 4", "Anna Lee.", "Anna Lee"),
        ("name", TEXT, "Name: Anna Lee", "Anna", FLAGGED),
        ("name", TEXT, "Name: Anna Lee\tLondon", "Anna Lee", FLAGGED),
        ("name", TEXT, "Name: N/A", "", None),
        ("last_name", TEXT, "First name: Anna", "Anna", FLAGGED),
        ("merchant", TEXT, "Birch Market", "BIRCH MARKET.", "Birch Market"),
        ("merchant", TEXT, "Sales Receipt", "Sales Receipt", FLAGGED),
        ("patient", TEXT, "Birch Clinic", "Birch Clinic", FLAGGED),
        ("order_id", TEXT | {"pattern": "^A[0-9]{4}$"}, "Order #A1234", "", "A1234"),
        ("order_id", TEXT | {"pattern": "^A[0-9]{4}$"}, "Order no: B12", "", FLAGGED),
        ("guests", {"type": "integer", "maximum": 4}, "Guests: 9", "", FLAGGED),
        ("payment", {"enum": ["cash", "card"]}, "VISA ****1234", "", "card"),
        ("payment", {"enum": ["cash", "card"]}, "Birthday card 3.00", "", FLAGGED),
        ("payment", {"enum": ["cash", "card"]}, "Payment: cash card", "", FLAGGED),
        ("member", {"type": "boolean"}, "Member: No", "", False),
    ],
)
def test_a_value_is_right_or_flagged(name, schema, line, answer, value):
    assert decide([line, "Total: 5.00"], {name: schema, "total": NUMBER}, answer=answer)[name] == value


def test_both_readings_must_agree_and_be_sure():
    assert decide(["Total 9.00"], {"total": NUMBER}, again=["Total 8.00"]) == {"total": FLAGGED}
    assert decide(["Total 9.00"], {"total": NUMBER}, chance=0.55) == {"total": FLAGGED}


def test_a_field_is_absent_only_if_every_line_was_read():
    lines, properties = ["Tea 9.00", "Total 9.00"], {"tip": NUMBER, "total": NUMBER}
    assert (decide(lines, properties)["tip"], decide(lines, properties, chance=0.5)["tip"]) == (None, FLAGGED)


def test_a_label_that_fits_two_fields_is_flagged_for_both():
    party = {"properties": {"phone": TEXT | {"pattern": "^[0-9]{7}$"}}}
    assert set(decide(["Phone: 5550123"], {"buyer": party, "seller": party}).values()) == {FLAGGED}


def test_a_page_of_another_kind_has_no_unflagged_value():
    properties = {"date": DATE, "total": NUMBER, "tip": NUMBER}
    assert set(decide(["Meeting", "Date: 2025-06-17"], properties, required=["total"]).values()) == {FLAGGED}


def test_a_table_is_trusted_only_if_it_adds_up():
    rows, properties = ["2 x Latte\t7.00", "Green tea\t1\t3.25"], {"items": ITEMS, "total": NUMBER}
    found = decide([*rows, "Total\t10.25"], properties)
    assert [*found.values()] == [10.25, "Latte", 2, 7, "Green tea", 1, 3.25]
    assert [*decide([*rows, "Total\t14.25"], properties).values()] == [14.25, *[FLAGGED] * 6]


def test_another_list_is_flagged_and_not_left_empty():
    assert decide(["Total 1.00"], {"total": NUMBER, "tags": {"items": TEXT, "type": "array"}})["tags"] == FLAGGED
