"""Labels as people type them."""

import random

import pytest

from maskwire.client import Client, RegistryError
from maskwire.protocol.definitions import InvalidNameError
from maskwire.resources.labels import describe_labels, parse_labels, parse_selector


@pytest.mark.parametrize("gap", [", ", ",", " ", "\n", "\r\n\r\n", ",\n", "; ", "，", "、", "\u3000", "\t", " , "])
@pytest.mark.parametrize("equals", ["=", " = ", "＝"])
def test_every_usual_separator_gives_two_labels(gap, equals):
    text = f" site{equals}New York{gap}tier{equals}canary{gap}"
    assert parse_labels([text]) == {"site": "New York", "tier": "canary"}
    assert parse_selector([text]) == {"site": ["New York"], "tier": ["canary"]}


def test_values_keep_their_signs():
    typed = ['at=Berlin, Mitte, note="a, b=c"', "url=http://x/?a=b", "who=O'Neil", "who=O'Neil"]
    assert parse_labels(typed) == {"at": "Berlin, Mitte", "note": "a, b=c", "url": "http://x/?a=b", "who": "O'Neil"}


def test_a_selector_allows_several_values():
    assert parse_selector(["site=a, site=b", "site=c|a", 'site="d|e"']) == {"site": ["a", "b", "c", "d|e"]}
    assert parse_selector(["site=a, b"], is_search=True) == {"site": ["a, b", "a", "b"]}
    with pytest.raises(InvalidNameError, match=r"write site=a\|b for any of these"):
        parse_selector(["site=a, b"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("site=a, site=b", "site is given as 'a' and as 'b'"),
        ("berlin", "KEY=VALUE"),
        ("site: berlin", "KEY=VALUE"),
        ("site=", "1 to 128"),
        ("site= tier=1", "1 to 128"),
        ("site=" + "x" * 129, "1 to 128"),
        ("site=a, Tier=b", "'Tier' is not a label's key"),
    ],
)
def test_what_cannot_be_meant_is_refused(text, cause):
    with pytest.raises(InvalidNameError, match=cause):
        parse_labels([text])


def test_written_labels_are_read_back():
    rng = random.Random(0)
    for _ in range(2000):
        signs = "ab ,;=|，深" + rng.choice("'\"")
        labels = {key: "".join(rng.choices(signs, k=rng.randint(1, 6))) for key in ("x", "y")}
        assert parse_labels([describe_labels(labels)]) == labels
        assert parse_selector([describe_labels(labels)]) == {key: [value] for key, value in labels.items()}


def test_the_advice_for_a_missing_address_keeps_the_users_token(monkeypatch):
    monkeypatch.delenv("MASKWIRE_URL", raising=False)
    monkeypatch.setenv("MASKWIRE_ENROLL_TOKEN", "from the page")
    with pytest.raises(RegistryError, match=r"run: export MASKWIRE_URL=ADDRESS$"):
        Client.from_environment("MASKWIRE_ENROLL_TOKEN")
