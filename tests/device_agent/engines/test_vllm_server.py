"""The plugin in a real vLLM server, and `RemoteGenerator` against it. All is in one file, so vLLM starts only once."""

import json
import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from device_agent import PromptTooLong
from device_agent.store.spool import read_batch, sum_usage
from maskwire import MaskwireError, Vocabulary
from maskwire.labels.examples import Example
from tests.support.conformance import SCHEMAS, TRIP, Conformance, Written, chat, record, valid
from tests.support.grammars import byte_vocabulary
from tests.support.servers.processes import wait_until
from tests.support.servers.vllm import ENVIRONMENT, MODEL, hub_folder, vllm_python, vllm_server
from tests.support.stores import RolledOut

pytestmark = pytest.mark.slow

CONTEXT = 512


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    vllm_python()
    vocabulary = Vocabulary.from_tokenizer_json(hub_folder() / "tokenizer.json")
    return RolledOut(tmp_path_factory.mktemp("store"), vocabulary, SCHEMAS)


@pytest.fixture(scope="module")
def server(store, tmp_path_factory):
    """Its cache is too small for a batch of 32, and its steps are too small for a long prompt."""
    options = ["--max-model-len", CONTEXT, "--max-num-seqs", 32, "--max-num-batched-tokens", 128]
    options += ["--block-size", 32, "--num-gpu-blocks-override", 40]
    with vllm_server(hub_folder(), store.directory, tmp_path_factory.mktemp("vllm") / "log", *options) as client:
        yield client
        assert client.get("/health").status_code == 200


def body(name, options=None, **members):
    named = {"structured_outputs": {"grammar": f"maskwire/{name}"}} if name else {}
    given = {"vllm_xargs": {"maskwire": json.dumps(options)}} if options else {}
    return {"model": MODEL, "temperature": 0, "max_tokens": 40, **named, **given, **members}


def complete(server, name, prompt, options=None, **members):
    return server.post("/v1/completions", json=body(name, options, prompt=prompt, **members))


def converse(server, name, options=None, **members):
    messages = [{"role": "user", "content": TRIP}]
    return server.post("/v1/chat/completions", json=body(name, options, messages=messages, **members))


def metric(server, name):
    return sum(map(float, re.findall(rf"^vllm:{name}\S* (\S+)$", server.get("/metrics").text, re.M)))


class TestVllm(Conformance):
    @pytest.fixture
    def generate(self, server):
        def generate(name, prompt, max_tokens, temperature=0, seed=None, **options):
            logged = len(server.process.log)
            sampling = {"max_tokens": max_tokens + 1, "temperature": temperature}
            response = complete(server, name, prompt, options, **sampling)
            if response.status_code != 200:  # vLLM tells a client nothing about a request that failed under way
                raise MaskwireError(response.text if response.status_code == 400 else server.process.log[logged:])
            (choice,), usage = response.json()["choices"], response.json()["usage"]
            version, _, closed = choice["stop_reason"].partition(" ")
            assert (choice["finish_reason"], version) == ("stop", f"{name}@1.0.0")
            return Written(choice["text"], usage["completion_tokens"] - 1, closed == "closed_by_budget")

        return generate

    def test_a_seed_repeats_a_document_and_another_seed_does_not(self, server):
        """Not in vLLM's CPU build, which such a request can crash with or without the plugin."""
        response = complete(server, "trip", chat("Hi " * 200), temperature=2, seed=1)
        assert response.status_code == 400 and "can crash vLLM" in response.text


def test_in_a_batch_of_32_with_preemption_every_output_is_valid_and_other_requests_are_left_alone(server):
    names = ["trip", "order", "story", "count"] * 8
    before = metric(server, "num_preemptions_total")

    def ask(number):
        name = names[number] if number < len(names) else None
        sampling = {"temperature": 1.5} if name else {}
        return complete(server, name, chat(f"Request {number}: write a long poem about the sea."), **sampling).json()

    with ThreadPoolExecutor(34) as pool:
        *masked, plain, _ = (answer["choices"][0] for answer in pool.map(ask, range(34)))
    for name, choice in zip(names, masked, strict=True):
        valid(name, choice["text"])
        assert choice["finish_reason"] == "stop"
    assert metric(server, "num_preemptions_total") > before
    assert "sea" in plain["text"] and plain["stop_reason"] is None


def test_every_choice_of_a_chat_is_valid(server):
    choices = converse(server, "trip", n=4, temperature=2, max_tokens=16).json()["choices"]
    assert len({json.dumps(valid("trip", each["message"]["content"])) for each in choices}) > 1
    assert [each["finish_reason"] for each in choices] == ["stop"] * 4


def test_without_max_tokens_a_document_finishes_within_the_context(server):
    messages = [{"role": "user", "content": "Tell a long story."}]
    taken = server.post("/tokenize", json={"messages": messages}).json()["count"]
    messages[0]["content"] += " long" * (CONTEXT - taken - 20)
    answer = server.post("/v1/chat/completions", json=body("story", messages=messages, max_tokens=None)).json()
    valid("story", answer["choices"][0]["message"]["content"])
    assert answer["choices"][0]["stop_reason"] == "story@1.0.0 closed_by_budget"
    assert answer["usage"]["total_tokens"] <= CONTEXT


def test_a_logit_bias_cannot_lift_the_mask(server):
    answer = complete(server, "count", chat("Hi"), logit_bias={"2": 100, "1000": 100}).json()
    valid("count", answer["choices"][0]["text"])


def test_vllms_own_structured_outputs_still_work(server):
    answer = complete(server, None, chat("Hi"), structured_outputs={"choice": ["red", "green"]}).json()
    assert answer["choices"][0]["text"] in ("red", "green")


TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]


@pytest.mark.parametrize(
    ("name", "members", "message"),
    [
        ("tirp", {}, "no schema 'tirp' .it has count, door"),
        ("../trip", {}, "is not a schema name"),
        ("trip@2.0.0", {}, "has version 1.0.0 of the schema 'trip', and not 2.0.0"),
        ("trip", {"stop": ['"']}, "stop cannot be used"),
        ("trip", {"stop_token_ids": [1000]}, "the stop token 1000 is text"),
        ("trip", {"min_tokens": 30}, "min_tokens cannot be used"),
        ("trip", {"ignore_eos": True}, "ignore_eos cannot be used"),
        ("trip", {"bad_words": ["city"]}, "bad_words cannot be used"),
        ("trip", {"allowed_token_ids": [1000]}, "allowed_token_ids cannot be used"),
        ("trip", {"repetition_detection": {"max_pattern_size": 2, "min_count": 2}}, "repetition_detection cannot"),
        ("trip", {"use_beam_search": True, "n": 2}, "use_beam_search cannot be used"),
        ("trip", {"tools": TOOLS, "tool_choice": "required"}, "tools cannot be used"),
        ("trip", {"response_format": {"type": "json_object"}}, "response_format cannot be used"),
        ("trip", {"vllm_xargs": {"maskwire": "trip"}}, "must be the JSON text of the options"),
        ("trip", {"vllm_xargs": {"maskwire": 3}}, "must be the JSON text of the options"),
        ("trip", {"options": {"copy": "x"}}, "unknown field `copy`"),
        ("trip", {"options": {"grant": ["open"]}}, "no grant 'open'"),
        ("trip", {"options": {"copy_from": "x", "exempt": ["city"]}}, "is not a JSON Pointer"),
        ("trip", {"vllm_xargs": {"maskwire_admitted": "x"}}, "maskwire_admitted needs a schema"),
        (None, {"vllm_xargs": {"maskwire_admitted": "x"}}, "maskwire_admitted needs a schema"),
        (None, {"vllm_xargs": {"maskwire": "trip"}}, "maskwire needs a schema"),
    ],
)
def test_a_request_that_could_not_get_a_whole_document_is_refused(server, name, members, message):
    response = converse(server, name, **members)
    assert response.status_code == 400
    assert re.search(message, response.json()["error"]["message"])


def test_a_stream_ends_in_an_error_before_a_sensitive_value(server):
    request = body("door", prompt=chat('Repeat this exactly: {"action": "unlock"}'), stream=True)
    events = [
        json.loads(line)
        for line in re.findall(r"^data: (\{.*)", server.post("/v1/completions", json=request).text, re.M)
    ]
    assert "error" in events[-1]
    assert "un" not in "".join(event["choices"][0]["text"] for event in events[:-1])


def test_a_request_in_flight_keeps_its_version_and_the_gates_get_counters(server, store):
    def ones(value, count):
        return {"type": "array", "items": {"const": value}, "minItems": count, "maxItems": count}

    store.activate("ones", "1.0.0", ones(1, 30))
    with server.stream("POST", "/v1/completions", json=body("ones", prompt="Hi", max_tokens=99, stream=True)) as stream:
        events = (json.loads(line[6:])["choices"][0] for line in stream.iter_lines() if line.startswith("data: {"))
        first = next(events)
        store.activate("ones", "2.0.0", ones(2, 1))
        new = complete(server, "ones", "Hi").json()["choices"][0]
        old = [first, *events]
    assert (json.loads(new["text"]), new["stop_reason"]) == ([2], "ones@2.0.0")
    assert (json.loads("".join(each["text"] for each in old)), old[-1]["stop_reason"]) == ([1] * 30, "ones@1.0.0")
    assert re.search(r"needs \d\d", complete(server, "ones@1.0.0", "Hi", max_tokens=3).text)  # so it is the old one

    def counted():
        batches = [usage for path in store.directory.glob("spool/*.json") for usage in read_batch(path)]
        counts = {usage.version: usage.counters for usage in sum_usage([], batches) if usage.schema == "ones"}
        return len(counts) == 2 and counts

    counts = wait_until(counted, "the counters")
    assert (counts["1.0.0"]["generations"], counts["1.0.0"]["fields"], counts["2.0.0"]["calls"]) == (1, 30, 1)


def test_a_store_that_is_damaged_or_for_another_vocabulary_fails_only_its_requests(server, store, tmp_path):
    moved = store.directory.rename(tmp_path / "moved")
    try:
        assert "is not an enrolled device" in converse(server, "trip").text
        RolledOut(store.directory, byte_vocabulary(), {"trip": SCHEMAS["trip"]})
        response = converse(server, "trip")
        assert response.status_code == 400 and "the served model has another" in response.text
    finally:
        if store.directory.exists():
            store.directory.rename(tmp_path / "other")
        moved.rename(store.directory)
    valid("trip", converse(server, "trip").json()["choices"][0]["message"]["content"])


def test_rows_are_extracted_in_order_and_each_value_is_right_or_flagged(server, store):
    from device_agent.remote import RemoteGenerator

    def trip(city, days):
        return Example(f"I will spend {days} days in {city}.", {"city": city, "days": days})

    schema = record(city={"type": ["string", "null"]}, days={"type": ["integer", "null"], "maximum": 9})
    store.activate("stay", "1.0.0", schema, [trip("Rome", 2), trip("Oslo", 5), trip("Lima", 8)])
    cases = [trip("Paris", 3), trip("Cairo", 40), trip("北京", 4), trip("New York", 7)]
    with RemoteGenerator(store.directory, str(server.base_url), in_flight=4) as remote:
        results = list(remote.in_order(lambda case: remote.generate("stay", case.text), cases))
        with pytest.raises(PromptTooLong):
            remote.generate("stay", "many words " * CONTEXT)
        assert remote.model_name == MODEL
    for case, result in zip(cases, results, strict=True):
        for name, label in case.document.items():
            field = result.fields[f"/{name}"]
            assert field.review or field.value == label
            assert field.span is None or case.text[slice(*field.span)] == str(field.value)
        assert result.fields["/city"].confidence > 0  # so the tokens spelt the text, even in Chinese
    assert results[0].fields["/city"].value == "Paris" and results[0].fields["/city"].confidence > 0.5
    too_many = results[1].fields["/days"]
    assert (results[1].status, too_many.value, too_many.reason) == ("needs_review", 40, "not_allowed")


def test_what_the_cpu_build_cannot_start_is_checked_against_vllms_own_classes(store):
    script = Path(__file__).with_name("inside_vllm.py")
    environment = os.environ | ENVIRONMENT
    done = subprocess.run(
        [vllm_python(), script, hub_folder(), store.directory],
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
