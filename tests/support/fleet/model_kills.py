"""Kills the real agent with SIGKILL all through model rollouts by `maskwire dev`, over a link that keeps being cut.

One application generates the whole time. Each agent is forked from a process that has done the imports.
"""

import asyncio
import hashlib
import logging
import multiprocessing
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from device_agent import Generator
from device_agent.store.reader import StoreReader
from device_agent.sync.agent import run_agent
from device_agent.sync.enrolment import DeviceOptions
from maskwire import Grammar, Vocabulary
from tests.support.fleet.model_bench import SCHEMAS, TinyModel
from tests.support.servers.cutting_proxy import CuttingProxy
from tests.support.servers.processes import PATIENCE_SECONDS
from tests.support.servers.stack import DevStack

PADDING = 2 << 20
PHASES = ANNOUNCED, DOWNLOADING, CHECKING, WAITING, SWAPPED = (
    "Before the first byte",
    "During the download",
    "During the trial load",
    "While fetching the artifacts",
    "Just after the swap",
)


@dataclass
class Outcome:
    """`phases` counts the kills. `sent` is the bytes that crossed the link, for models of `needed` bytes."""

    phases: Counter = field(default_factory=Counter)
    generated: Counter = field(default_factory=Counter)
    failures: list = field(default_factory=list)
    rollouts: int = 0
    rollbacks: int = 0
    cuts: int = 0
    sent: int = 0
    needed: int = 0


def _agent(directory, url):
    logging.disable(logging.WARNING)

    async def run():
        await run_agent(directory, DeviceOptions(registry=url), None, asyncio.Event())

    asyncio.run(run())


def _generate(directory, outcome, stop):
    with Generator(directory, context=256, threads=1) as generator:
        while not stop.wait(0.1):
            try:
                pinned = generator.pin("answer")
                assert generator.generate(pinned, [{"role": "user", "content": "Well?"}]).status == "valid"
                outcome.generated[generator.model(pinned).name] += 1
            except Exception as error:
                outcome.failures.append(error)


class _Device:
    def __init__(self, directory, url, outcome, seed):
        self.store, self.url, self.outcome, self.random = StoreReader(directory), url, outcome, random.Random(seed)
        self.processes = multiprocessing.get_context("forkserver")
        self.processes.set_forkserver_preload([__name__])
        self.start()

    def start(self):
        self.agent = self.processes.Process(target=_agent, args=(self.store.directory, self.url), daemon=True)
        self.agent.start()

    def kill(self):
        self.agent.kill()
        self.agent.join()
        assert self.agent.exitcode == -9, "the agent ended by itself"

    def received(self, model):
        try:
            return (self.store.directory / "delivered" / f"{model.desired.sha256}.part").stat().st_size
        except FileNotFoundError:
            return 0

    def phase(self, model):
        running = self.store.snapshot().delivered_model
        if running and running.name == model.desired.name:
            return SWAPPED
        progress = self.store.ledger().model_progress.get("language")
        stage = progress and {"checking": CHECKING, "waiting": WAITING}.get(progress.stage)
        return stage or (DOWNLOADING if self.received(model) else ANNOUNCED)

    def wait_for(self, model, phase, received=0):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (PHASES.index(self.phase(model)), self.received(model)) < (PHASES.index(phase), received):
            assert time.monotonic() < deadline and self.agent.is_alive(), (phase, self.store.ledger().model_progress)
            time.sleep(0.004 if phase in (WAITING, SWAPPED) else 0.03)

    def follow(self, old, new, kills):
        """Kills the agent in each phase of one change of model, but no more than `kills` times in all."""
        places = sorted(self.random.randrange(new.desired.size) for _ in range(3))
        stops = [(ANNOUNCED, 0, 0.3), *((DOWNLOADING, place, 0) for place in places)]
        for phase, received, longest in [*stops, (CHECKING, 0, 0.5), (WAITING, 0, 0.02), (SWAPPED, 0, 0.002)]:
            if self.outcome.phases.total() == kills or (self.phase(new) == SWAPPED and phase != SWAPPED):
                continue
            self.wait_for(new, phase, received)
            time.sleep(self.random.uniform(0, longest))
            self.kill()
            self.outcome.phases[self.phase(new)] += 1
            self.check_whole(new if self.phase(new) == SWAPPED else old)
            self.start()
        self.wait_for(new, SWAPPED)
        self.check_whole(new)

    def check_whole(self, model):
        snapshot = self.store.snapshot()
        assert hashlib.sha256(snapshot.model_path.read_bytes()).hexdigest() == model.desired.sha256
        vocabulary = Vocabulary.open(snapshot.vocabulary_path)
        assert vocabulary.fingerprint == model.vocabulary.fingerprint
        Grammar.open(snapshot.schemas["answer"].path, vocabulary)


def run(folder, kills, seed):
    """Rolls three models out in turn, so that each must be downloaded. Every fourth rollout is then rolled back."""
    own, outcome, stop = TinyModel(folder, "own"), Outcome(), threading.Event()
    models = [TinyModel(folder, name, seed=seed, words=[name], padding=PADDING) for name in ("ab", "cd", "ef")]
    with DevStack(folder) as stack:
        client, port = stack.client(), urlsplit(stack.env["MASKWIRE_URL"]).port
        for model in (own, *models):
            client.wait(client.add_model(model.desired.name, model.path).job)
        client.roll_out_to_all("answer", stack.publish("answer", SCHEMAS["1.0.0"])["version"])
        directory = stack.enrol(own.path)
        application = threading.Thread(target=_generate, args=(directory, outcome, stop))
        with CuttingProxy(port, rate=2 * PADDING, longest=PADDING, seed=seed) as proxy:
            device, running = _Device(directory, proxy.url, outcome, seed), own
            try:
                stack.wait_for_version(directory, "answer", "1.0.0")
                application.start()
                while outcome.phases.total() < kills:
                    kept = device.store.manifest().kept_models.get("language")
                    following = next(
                        each for each in models if each is not running and not (kept and kept.name == each.desired.name)
                    )
                    client.roll_out_to_all(name := following.desired.name, name)
                    device.follow(running, following, kills)
                    outcome.rollouts, outcome.needed = outcome.rollouts + 1, outcome.needed + following.desired.size
                    stack.wait_until(lambda name=name: client.model(name).devices, f"the report of {name}")
                    if outcome.rollouts % 4 == 0:
                        client.roll_back(name)
                        device.follow(following, running, kills)
                        outcome.rollbacks += 1
                    else:
                        running = following
                stack.wait_until(lambda: outcome.generated[running.desired.name] or outcome.failures, "a document")
            finally:
                stop.set()
                device.kill()
        application.join()
    outcome.cuts, outcome.sent = proxy.cuts, proxy.passed
    assert len(list(directory.glob("delivered/*"))) <= 2 and not device.store.ledger().refused
    return outcome
