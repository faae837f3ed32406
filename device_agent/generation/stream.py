"""Shows a running generation as a series of partial documents."""

import codecs
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any

from device_agent.errors import Cancelled
from device_agent.results import Result
from maskwire.jsontools.spans import close_partial, parse_generated

# It takes a function for each new text, and one that raises Cancelled once the stream is closed.
_Generate = Callable[[Callable[[bytes], None], Callable[[], None]], Result]


class Stream(AbstractContextManager["Stream"]):
    """Yields the document so far, with its open brackets closed. Read `result` after the loop.

    A partial document is not checked, and recovery may later change it. Leaving the loop early cancels the generation.
    """

    def __init__(self, generate: _Generate, *, is_json: bool) -> None:
        self._texts: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._outcome: Future[Result] = Future()
        self._closed, self._is_json = threading.Event(), is_json
        self._thread = threading.Thread(target=self._run, args=(generate,), name="maskwire-stream", daemon=True)
        self._thread.start()

    @property
    def result(self) -> Result:
        """Waits for the generation, and returns its result or raises its error."""
        return self._outcome.result()

    def __iter__(self) -> Iterator[Any]:
        last: list[Any] = []
        try:
            while (text := self._texts.get()) is not None:
                if (shown := self._partial_document(text)) and shown != last:
                    last = self._partial_document(text)  # a copy, as the caller may change the other
                    yield shown[0]
            self._texts.put(None)
            if self.result.status == "valid" and [self.result.document] != last:
                yield self.result.document
        finally:
            self.close()

    def close(self) -> None:
        """Cancels the generation if it is still running, and waits for its thread."""
        self._closed.set()
        self._thread.join()

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def _partial_document(self, text: bytes) -> list[Any]:
        if not self._is_json:
            return [codecs.getincrementaldecoder("utf-8")().decode(text)]
        return [parse_generated(whole)] if (whole := close_partial(text)) else []

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise Cancelled("the stream was closed")

    def _changed(self, text: bytes) -> None:
        self._check_open()
        self._texts.put(text)

    def _run(self, generate: _Generate) -> None:
        try:
            self._outcome.set_result(generate(self._changed, self._check_open))
        except BaseException as error:  # handed to the thread that reads
            self._outcome.set_exception(error)
        finally:
            self._texts.put(None)
