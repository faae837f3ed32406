"""From a wrong result to the next version's examples, on real processes, with all of the device's traffic recorded."""

import ast
import json
import os
import re

import httpx
import pytest

pytest.importorskip("llama_cpp", reason="needs llama-cpp-python (the llama extra)")

from device_agent import Generator
from device_agent.store.reader import StoreReader
from device_agent.uplink.local_only import set_local_only
from tests.support.fleet.reporting import DELIVERY
from tests.support.servers.capture import RecordingProxy
from tests.support.servers.stack import DevStack
from tests.support.tiny_models import write_tiny_model

pytestmark = pytest.mark.slow

# The text states no date, so any model's result needs review.
SCHEMA = DELIVERY | {"properties": DELIVERY["properties"] | {"day": {"format": "date", "type": "string"}}}
SCHEMA |= {"required": ["day"]}
SCHEMAS = {
    "default": {key: value for key, value in SCHEMA.items() if key != "x-maskwire"},
    "results": SCHEMA | {"x-maskwire": {"privacy": {"upload": True}}},
    "cases": SCHEMA,
}
TEXT = "Zanzibar要两台空调，电话138 0013 8000"
RIGHT = {"item": "空调", "count": 2, "phone": "13800138000", "day": None}
# Each of the device's processes logs every address that it sends to, so none can go round the proxies.
WATCH = """
import os, sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        with open(os.environ["ADDRESSES"], "a") as log:
            print(repr(arguments[1]), file=log)
sys.addaudithook(watch)
"""


def leaked(*proxies, words=("Zanzibar", "空调", "0013 8000", "13800138000")):
    traffic = b"\n".join(proxy.read() for proxy in proxies)
    return {word for word in words for form in (word, json.dumps(word)[1:-1]) if form.encode() in traffic}


def test_a_text_leaves_only_under_all_three_switches_and_then_teaches_the_next_version(tmp_path):
    write_tiny_model(model := tmp_path / "tiny.gguf", "llama")
    (tmp_path / "sitecustomize.py").write_text(WATCH)
    paths = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    watched, device = {"PYTHONPATH": paths, "ADDRESSES": str(tmp_path / "addresses")}, tmp_path / "device"
    with DevStack(tmp_path) as stack, RecordingProxy(stack.env["MASKWIRE_URL"]) as http:
        stack.run("vocab", "add", model)
        stack.run("agent", "enroll", "--dir", device, "--model", model, env=watched | {"MASKWIRE_URL": http.url})
        with RecordingProxy(StoreReader(device).identity().broker) as mqtt:
            stack.spawn("agent", "agent", "run", "--dir", device, "--mqtt-url", mqtt.url, env=watched)
            server = stack.spawn("serve", "agent", "serve", "--dir", device, "--port", 0, "--threads", 1, env=watched)
            client = stack.client()
            for name, schema in SCHEMAS.items():
                client.roll_out_to_all(name, client.wait(client.publish(name, schema)).result.version)
            for name in SCHEMAS:
                stack.wait_for_version(device, name, "1.0.0")
            server.wait_for_log("/v1")
            url = re.search(r"http\S+/v1", server.log)[0]

            def post(path, **body):
                return httpx.post(f"{url}/{path}", json=body, timeout=120, trust_env=False)

            def use(name, **consent):
                """Gets a flagged result and corrects it. Returns the receipt."""
                answer = post(
                    "chat/completions", model=name, messages=[{"role": "user", "content": TEXT}], maskwire=consent
                )
                assert answer.json()["choices"][0]["message"]["refusal"], answer.text
                return post("corrections", model=name, text=TEXT, document=RIGHT, maskwire=consent).json()

            assert "upload_cases" in use("default")["message"]
            assert not use("default", share=True, share_text=True)["leaves_device"]
            assert not use("results", share=True, share_text=True)["leaves_device"]
            assert "did not pass share_text" in use("cases", share=True)["message"]
            set_local_only(device, True)
            assert "local-only" in use("cases", share_text=True)["message"]
            set_local_only(device, False)
            refused = post("corrections", model="cases", text=TEXT, document=RIGHT | {"count": "two"})
            assert refused.status_code == 400 and "(at /count)" in refused.json()["error"]["message"]
            assert post("corrections", model="unknown", text=TEXT, document=RIGHT).status_code == 404
            assert server.stop() == 0  # which leaves its counters for the agent
            counted = rb'"cases"[^{}]*\{[^{}]*"needs_review":2\b'
            stack.wait_until(lambda: re.search(counted, mqtt.read()), "the counters' report")
            assert b"POST /v1/enrol" in http.read() and leaked(http, mqtt) == set()
            stored = b"".join(path.read_bytes() for path in device.rglob("*") if path.is_file())
            assert b"Zanzibar" not in stored

            # The same capture does show a text that may leave, so it can tell.
            with Generator(device, threads=1) as generator:
                result = generator.generate("cases", TEXT, share_text=True)
                assert (result.steps[-1].action, result.steps[-1].outcome) == ("report", "done")
                stack.wait_until(lambda: list(client.reported_cases("cases")), "the flagged case")
                assert generator.correct(result, TEXT, RIGHT, share_text=True).leaves_device
            stack.wait_until(
                lambda: [c.kind for c in client.reported_cases("cases")] == ["corrected"], "the correction"
            )
            assert (leaked(http), leaked(mqtt)) == ({"Zanzibar", "空调"}, set())

            [case] = client.reported_cases("cases")
            client.judge_case("cases", case.id, "accept")
            client.roll_out_to_all("cases", client.wait(client.publish_reviewed("cases")).result.version)
            example = json.loads(stack.wait_for_version(device, "cases", "1.0.1").examples_path.read_bytes())
            phone = example["document"]["phone"]
            assert example["text"] == f"Zanzibar要两台空调，电话{phone[:3]} {phone[3:7]} {phone[7:]}"
            addresses = set(map(ast.literal_eval, (tmp_path / "addresses").read_text().splitlines()))
            assert addresses == {("127.0.0.1", http.port), ("127.0.0.1", mqtt.port)} | addresses & {None}
