"""Puts the masks into a vLLM process.

vLLM has no hook for a request's admission or for its tokens, so this wraps its methods. They are not public: read them
again before you accept another release of vLLM.
"""

import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from vllm.engine.arg_utils import EngineArgs
from vllm.entrypoints.serve.engine.serving import BaseServing
from vllm.exceptions import VLLMValidationError
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.structured_output import StructuredOutputManager

from maskwire.engines.vllm.admission import PROCESSOR, FindSchema, admit, check_http_request, named_schema
from maskwire.engines.vllm.admitted import AdmittedRequest, served_vocabulary
from maskwire.engines.vllm.checks import OnFinish, RequestChecks
from maskwire.errors import MaskwireError


def install(find: FindSchema, on_finish: OnFinish) -> None:
    """Wrap vLLM's methods. Call it once in each of vLLM's processes."""
    _load_the_processor()
    _check_http_requests()
    _admit_requests(find)
    _check_tokens(on_finish)


def _load_the_processor() -> None:
    """Add the processor as `--logits-processors` does.

    If it came from vLLM's entry point for logits processors, the first model runner would drop it without an error
    under speculative decoding, and would give it no tokens under asynchronous scheduling.
    """
    create_model_config = EngineArgs.create_model_config

    @functools.wraps(create_model_config)
    def with_processor(self: Any) -> Any:
        self.logits_processors = [*(each for each in self.logits_processors or () if each != PROCESSOR), PROCESSOR]
        return create_model_config(self)

    EngineArgs.create_model_config = with_processor


def _check_http_requests() -> None:
    check_model = BaseServing._check_model

    @functools.wraps(check_model)
    async def checking(self: Any, request: Any) -> Any:
        with _as_bad_request():
            check_http_request(request)
        return await check_model(self, request)

    BaseServing._check_model = checking


def _admit_requests(find: FindSchema) -> None:
    process_inputs = InputProcessor.process_inputs
    signature = inspect.signature(process_inputs)

    @functools.wraps(process_inputs)
    def admitting(*arguments: Any, **named: Any) -> Any:
        given = signature.bind(*arguments, **named).arguments
        if named_schema(given["params"]) is None:
            return process_inputs(*arguments, **named)
        with _as_bad_request():
            config = given["self"].vllm_config
            return admit(given["params"], config, find, lambda params: process_inputs(**given | {"params": params}))

    InputProcessor.process_inputs = admitting


def _check_tokens(on_finish: OnFinish) -> None:
    initialise, accept_tokens = StructuredOutputManager.__init__, StructuredOutputManager.accept_tokens

    @functools.wraps(initialise)
    def with_checks(self: Any, vllm_config: Any) -> None:
        initialise(self, vllm_config)
        self.maskwire_checks = RequestChecks(served_vocabulary(vllm_config.model_config), on_finish)

    @functools.wraps(accept_tokens)
    def checking(self: Any, request: Any, new_token_ids: list[int]) -> Any:
        if AdmittedRequest.is_in(request.sampling_params):
            return self.maskwire_checks.accept(request, new_token_ids)
        return accept_tokens(self, request, new_token_ids)

    StructuredOutputManager.__init__, StructuredOutputManager.accept_tokens = with_checks, checking


@contextmanager
def _as_bad_request() -> Iterator[None]:
    try:
        yield
    except MaskwireError as error:
        raise VLLMValidationError(str(error)) from None
