"""Checks each chosen token in vLLM's scheduler, the only place that can fail one request and leave the others."""

import logging
import time
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from maskwire.engines.checking import Completion, DocumentCheck, InvalidDocumentError
from maskwire.engines.vllm.admitted import AdmittedRequest
from maskwire.engines.vllm.naming import stop_reason
from maskwire.errors import MaskwireError
from maskwire.matching.vocabulary import Vocabulary

_log = logging.getLogger(__name__)

# Takes a schema's name and version, the document or None for a failure, and the request's seconds.
OnFinish = Callable[[str, str, Completion | None, float], None]


class RequestChecks:
    """Keeps a `DocumentCheck` for each admitted request, for as long as vLLM keeps the request."""

    def __init__(self, vocabulary: Vocabulary, on_finish: OnFinish) -> None:
        self._vocabulary, self._on_finish = vocabulary, on_finish
        self._checks: WeakKeyDictionary[Any, tuple[str, str, DocumentCheck]] = WeakKeyDictionary()

    def accept(self, request: Any, tokens: list[int]) -> bool:
        """Return whether an admitted request may go on, or end, with these tokens. It raises nothing."""
        try:
            self._take(request, tokens)
        except Exception as error:
            _log.error(
                "request %s failed: %s", request.request_id, error, exc_info=not isinstance(error, MaskwireError)
            )
            if started := self._checks.pop(request, None):
                self._on_finish(started[0], started[1], None, time.time() - request.arrival_time)
            return False
        return True

    def _take(self, request: Any, tokens: list[int]) -> None:
        if (started := self._checks.get(request)) is None:
            admitted = AdmittedRequest.read(request.sampling_params)
            check = DocumentCheck(admitted.constraint(self._vocabulary), is_draft=admitted.options.draft)
            started = self._checks[request] = admitted.name, admitted.version, check
        name, version, check = started
        for token in tokens:
            if completion := check.take(token):
                request.stop_reason = stop_reason(name, version, closed_by_budget=completion.closed_by_budget)
                self._on_finish(name, version, completion, time.time() - request.arrival_time)
                return
        if request.is_finished():
            raise InvalidDocumentError("vLLM stopped before the document ended")
