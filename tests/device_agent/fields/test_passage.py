"""A legal value is doubted where the words around it show that it is something else."""

import pytest

from device_agent.fields.reading.passage import Passage
from maskwire.inspection.field_tree import field_tree

CODE, AMOUNT = {"pattern": "^[0-9]{4}$"}, {"pattern": "^[0-9]+$"}
CUSTOMER = {"description": "客户本人的姓名"}


@pytest.mark.parametrize(
    ("schema", "text", "value", "is_doubted"),
    [
        (CODE, "账单上4500元那笔我不认", "4500", True),
        (CODE, "I was charged $4500", "4500", True),
        (CODE, "charged 4500 dollars", "4500", True),
        (CODE, "尾号4500的卡", "4500", False),
        (CODE, "尾号4500元旦丢的", "4500", False),
        (AMOUNT, "账单上4500元", "4500", False),
        (CUSTOMER, "经理王强说可以冻结", "王强", True),
        ({"description": "The customer's name"}, "Your agent Tom told me to write", "Tom", True),
        (CUSTOMER, "我是王强，要找经理", "王强", False),
        ({"description": "经理的姓名"}, "经理王强说可以冻结", "王强", False),
    ],
)
def test_the_words_around_a_value(schema, text, value, is_doubted):
    node = field_tree({"type": "object", "properties": {"value": {"type": "string"} | schema}}).child("value")
    candidate = Passage(text).copied(node, (text.index(value), text.index(value) + len(value)))
    assert (candidate.value, bool(candidate.problem)) == (value, is_doubted)
