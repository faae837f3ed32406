"""A trainer whose adapters have no weights, so that a test of the job needs no model and can hold it at any point."""

import asyncio
import threading
from pathlib import Path

from maskwire.labels.examples import parse_examples
from registry.training.service import TrainingService
from tests.support.adapters import empty_adapter

BASE = "b" * 64
REPORT = {"examples": 8, "held_out": 4, "f1": 0.9, "coverage": 0.8, "unflagged_right": 1.0}


class EmptyTrainer:
    """`tasks` has every task that it was given. While `go` is clear, a training waits halfway."""

    def __init__(self, rig, bases=("tiny", "large")):
        self.rig, self.tasks, self.error = rig, [], None
        self.go, self.is_halfway = threading.Event(), threading.Event()
        self.service = TrainingService(rig.database, self._train, bases, rig.folder / "training")
        self.go.set()
        self.announce()

    def announce(self):
        self.rig.call(self.service.announce())

    def work(self):
        """Trains and publishes all that waits."""
        self.announce()
        while self.rig.call(self.service.train_next()):
            pass
        self.rig.work()

    def begin(self):
        """Takes a job, and returns its future once it is halfway."""
        self.go.clear()
        self.announce()
        turn = asyncio.run_coroutine_threadsafe(self.service.train_next(), self.rig._loop)
        assert self.is_halfway.wait(60)
        return turn

    def texts(self, task=-1):
        return [example.text for example in parse_examples(self.tasks[task].examples)]

    async def _train(self, task, on_progress):
        self.tasks.append(task)
        Path(task.work_dir).mkdir(parents=True, exist_ok=True)
        on_progress("training", 1, 2)
        self.is_halfway.set()
        while not self.go.is_set():
            await asyncio.sleep(0.01)
        if self.error:
            raise self.error
        return empty_adapter(task.schema.load()[0], BASE, REPORT | {"seconds": len(self.tasks)}, task.base)
