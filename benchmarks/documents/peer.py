"""Runs llama-server on loopback, and asks it for documents under a JSON schema."""

import hashlib
import json
import queue
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil

from device_agent.llama.engine import attends_in_bf16
from maskwire.labels.measures import fields_of
from tests.support.servers.processes import Process, free_port

MAX_TOKENS = 256
_TEXT_TOKENS = 128


@dataclass(frozen=True)
class PeerSettings:
    program: Path
    model: Path
    folder: Path  # for the prompts that it has read, and its log
    threads: int
    slots: int
    arguments: Sequence[str]


class Peer:
    """A server in which every slot holds the part of the prompt that comes before the text."""

    def __init__(self, client: httpx.Client, process: psutil.Process, schema: Any, slots: int) -> None:
        self._client, self._process, self._schema, self._slots = client, process, schema, slots

    def cpu_seconds(self) -> float:
        return float(sum(self._process.cpu_times()[:2]))

    def answer(self, prompt: list[int], slot: int = 0) -> dict[str, Any]:
        """Returns the document's fields. The prompt goes as tokens, which spares the server its template."""
        request = {"prompt": prompt, "json_schema": self._schema, "n_predict": MAX_TOKENS, "id_slot": slot}
        reply = self._post("/completion", request | {"temperature": 0, "cache_prompt": True})
        assert reply["timings"]["prompt_n"] <= _TEXT_TOKENS, "the server did not use its prompt cache"
        try:
            return fields_of(json.loads(reply["content"], strict=False))
        except ValueError:  # the token limit cut it short
            return {}

    def answer_all(self, prompts: Sequence[list[int]]) -> list[dict[str, Any]]:
        """Keeps every slot busy."""
        free = queue.SimpleQueue[int]()
        for slot in range(self._slots):
            free.put(slot)

        def answer(prompt: list[int]) -> dict[str, Any]:
            slot = free.get()
            try:
                return self.answer(prompt, slot)
            finally:
                free.put(slot)

        with ThreadPoolExecutor(self._slots) as pool:
            return list(pool.map(answer, prompts))

    def warm(self, start: list[int], file: Path) -> None:
        if not file.exists():
            self._post("/completion", {"prompt": start, "n_predict": 1, "id_slot": 0})
            self._post("/slots/0?action=save", {"filename": file.name})
        for slot in range(self._slots):
            self._post(f"/slots/{slot}?action=restore", {"filename": file.name})

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        return self._client.post(path, json=body).raise_for_status().json()


@contextmanager
def open_peer(settings: PeerSettings, schema: Any, start: list[int]) -> Iterator[Peer]:
    """Where Maskwire chooses a faster kind of attention than llama.cpp's default, the server gets it too."""
    port, context = free_port(), settings.slots * (len(start) + _TEXT_TOKENS + MAX_TOKENS)
    tuning = ["-fa", "off", "-ctk", "bf16", "-ctv", "bf16"] * attends_in_bf16() + [*settings.arguments]
    command = [settings.program, "-m", settings.model, "--host", "127.0.0.1", "--port", port, "--offline", "--no-ui"]
    command += ["-t", settings.threads, "-np", settings.slots, "-c", context, "--slot-save-path", settings.folder]
    command += ["--cache-ram", 0, *tuning]  # or it copies each idle slot out, though all hold the same prompt
    name = hashlib.sha256(json.dumps([str(settings.model), tuning, settings.slots, start]).encode()).hexdigest()[:16]
    server = Process(command, settings.folder / "server.log")
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as client:
            server.wait_until(lambda: _is_ready(client), "llama-server to load its model")
            peer = Peer(client, psutil.Process(server.popen.pid), schema, settings.slots)
            peer.warm(start, settings.folder / f"{name}.slot")
            yield peer
    finally:
        server.stop()


def _is_ready(client: httpx.Client) -> bool:
    try:
        return client.get("/health").is_success
    except httpx.TransportError:
        return False
