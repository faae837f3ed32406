"""Examples from a stand-in for the cloud model."""

import asyncio
import json

import pytest

from maskwire import MaskwireError
from maskwire.labels.examples import Example, dump_examples, parse_examples
from registry.uplink import cloud_examples
from registry.uplink.cloud_examples import CloudTeacher
from tests.support.fleet.model_worker import order, order_cases
from tests.support.servers.endpoints import Endpoint, chat_reply

ALLOWED = {"privacy": {"cloud_completion": True}}
KNOWN = [Example("请给张伟三支笔", {"name": "张伟"})]


@pytest.fixture
def cloud(monkeypatch):
    with Endpoint() as endpoint:
        monkeypatch.setenv("MASKWIRE_CLOUD_URL", endpoint.url)
        monkeypatch.setenv("MASKWIRE_CLOUD_MODEL", "large")
        monkeypatch.setattr(cloud_examples, "RETRY_SECONDS", 0)
        yield endpoint


def teach(settings, write=0, texts=()):
    teacher = CloudTeacher(order() | {"x-maskwire": settings}, {}, KNOWN)
    asyncio.run(teacher.teach(write, [Example(text, None) for text in texts], lambda *progress: None))
    return teacher


def test_only_sound_answers_become_examples_and_they_are_marked(cloud):
    good = [each.to_json() | {"model_labelled": False} for each in order_cases(2)]
    bad = [
        {"text": "for Ann", "document": {"name": "Bob"}},
        {"text": "ten", "document": {"count": "ten"}},
        {"text": "red", "document": {"colour": "red"}},
        {"text": KNOWN[0].text, "document": {}},
        "words",
    ]
    cloud.will(chat_reply(f"<think>[1]</think>Here:\n```json\n{json.dumps(bad + good)}\n```"))
    teacher = teach(ALLOWED, write=5)
    stored = parse_examples(dump_examples(teacher.found))
    assert [(each.text, each.model_labelled) for each in stored] == [(each["text"], True) for each in good]
    assert len(cloud.requests) == 2 and "'Bob' is not in the text" in teacher.notes[0]
    assert KNOWN[0].text in cloud.requests[0].body.decode()


def test_texts_are_labelled_and_what_came_before_a_failure_is_kept(cloud):
    def answer(request):
        text = json.loads(request.json["messages"][-1]["content"].rpartition("Text: ")[2])
        return (503, {}, b"") if text == "down" else chat_reply(json.dumps({"name": text.split()[-1]}))

    cloud.will(answer)
    teacher = teach(ALLOWED, texts=["for Ann", "for Ann ", KNOWN[0].text, "down", "for 李娜"])
    assert sorted(each.document["name"] for each in teacher.found) == ["Ann", "李娜"]
    assert "2 of the texts" in teacher.notes[0] and "answered 503" in teacher.notes[1]
    cloud.will(chat_reply("I cannot."))
    with pytest.raises(MaskwireError, match=r"no usable example.*not JSON"):
        teach(ALLOWED, write=1)


@pytest.mark.parametrize(
    "settings", [{}, {"privacy": {"upload": True}}, {"privacy": {"cloud_completion": True, "private": ["/name"]}}]
)
def test_no_text_is_sent_that_the_schema_keeps_in(cloud, settings):
    cloud.will(chat_reply(json.dumps([order_cases(1)[0].to_json()])))
    with pytest.raises(MaskwireError, match="no text may go to the cloud"):
        teach(settings, write=1, texts=["for Ann"])
    assert cloud.requests == []
    assert len(teach(settings, write=1).found) == 1
    assert b"in Chinese" in cloud.requests[0].body and cloud.requests[0].body.isascii()


def test_examples_that_may_have_come_from_devices_are_not_shown(cloud):
    cloud.will(chat_reply(json.dumps([order_cases(1)[0].to_json()])))
    teach(ALLOWED | {"upload_cases": True}, write=1)
    assert cloud.requests[0].body.isascii()
