"""A form's errors name the field and the rule in plain words."""

import pytest

from maskwire.resources.access import TokenRequest
from maskwire.resources.devices import EnrolmentTokenRequest, LabelChanges
from maskwire.resources.rollouts import RolloutRequest
from registry.errors import InvalidRequestError
from registry.ui import forms


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        (TokenRequest, {"name": None, "role": "admin"}, "the name must not be empty"),
        (TokenRequest, {"name": "a", "role": "a - at b"}, "the role is not one of the choices"),
        (
            TokenRequest,
            {"name": "a", "role": "admin", "expires_in": "x"},
            "the time until it expires must be a whole number",
        ),
        (EnrolmentTokenRequest, {"name": "a", "uses": "0"}, "the number of devices must be at least 1"),
        (
            EnrolmentTokenRequest,
            {"name": "a", "labels": {f"k{n}": "v" for n in range(33)}},
            "the list of labels can have at most 32 entries",
        ),
        (LabelChanges, {"labels": {"site": "x" * 200}}, "each label's value can have at most 128 characters"),
        (
            RolloutRequest,
            {"version": "1.0.0", "reason": "a\tb"},
            "the reason must be one line, with no tabs or control characters",
        ),
        (RolloutRequest, {"version": "1.0.0", "gates": {"budget": "5"}}, "the limit for budget must be at most 1"),
        (RolloutRequest, {"version": "1.0.0", "gates": {"budget": "5%"}}, "the limit for budget must be a number"),
    ],
)
def test_an_error_has_no_types_or_patterns(kind, values, message):
    with pytest.raises(InvalidRequestError) as raised:
        forms.body(kind, values)
    assert str(raised.value) == message
