"""Decides, in vLLM's API server, whether a request that names a schema can be answered with a whole document."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from maskwire.engines.vllm.admitted import ADMITTED_KEY, AdmittedRequest, served_vocabulary
from maskwire.engines.vllm.naming import OPTIONS_KEY, PREFIX, RequestOptions
from maskwire.errors import BudgetError, MaskwireError
from maskwire.jsontools import jsontext
from maskwire.matching.grammar import Grammar

PROCESSOR = "maskwire.engines.vllm.processor:MaskwireLogitsProcessor"

# Each of these can end a text early, keep it from ending, or forbid or replace every token that the mask allows.
_CONFLICTING_SETTINGS = (
    *("stop", "ignore_eos", "min_tokens", "repetition_detection"),
    *("allowed_token_ids", "bad_words", "trace_decode_token_ids"),
)
# With these, vLLM drops or replaces the name before the engine sees it.
_CONFLICTING_MEMBERS = ("use_beam_search", "tools")


class RefusedRequestError(MaskwireError):
    """A request names a schema, and cannot be answered with a valid document of it."""


class SchemaVersion(NamedTuple):
    name: str
    version: str
    grammar: Grammar


FindSchema = Callable[[str], SchemaVersion]  # takes NAME or NAME@VERSION, and raises MaskwireError


def named_schema(request: Any) -> str | None:
    """Return the NAME or NAME@VERSION in `SamplingParams` or in an HTTP request, or None if it has none."""
    grammar = getattr(getattr(request, "structured_outputs", None), "grammar", None)
    return grammar.removeprefix(PREFIX) if isinstance(grammar, str) and grammar.startswith(PREFIX) else None


def check_http_request(request: Any) -> None:
    """Refuse what vLLM would answer without the schema that the request names."""
    if named_schema(request) is None:
        return
    _refuse_any(request, _CONFLICTING_MEMBERS)
    if getattr(getattr(request, "response_format", None), "type", "text") != "text":
        raise RefusedRequestError("response_format cannot be used with a Maskwire schema")


def check_unnamed(params: Any) -> None:
    """Refuse a request that has Maskwire's options and no schema. Its author expects masks."""
    for key in {OPTIONS_KEY, ADMITTED_KEY} & {*(getattr(params, "extra_args", None) or ())}:
        raise RefusedRequestError(f'{key} needs a schema: add "structured_outputs": {{"grammar": "{PREFIX}NAME"}}')


def admit(params: Any, config: Any, find: FindSchema, process: Callable[[Any], Any]) -> Any:
    """Return the engine's request for `params`, which name a schema. `process` is vLLM's own way to make one."""
    if config.speculative_config is not None or config.model_config.is_diffusion:
        raise RefusedRequestError("this server decodes several tokens at a time, so it cannot use a Maskwire schema")
    if PROCESSOR not in (config.model_config.logits_processors or ()):
        raise RefusedRequestError(f"this server has not loaded the masks: add --logits-processors {PROCESSOR}")
    _refuse_any(params, _CONFLICTING_SETTINGS)
    if params.thinking_token_budget is not None:
        raise RefusedRequestError("thinking_token_budget cannot be used with a Maskwire schema")
    if params.seed is not None and params.temperature and config.device_config.device_type == "cpu":
        # When such a request's prompt takes two steps, vLLM asks a CPU generator for an offset, and its engine dies.
        raise RefusedRequestError("on a CPU, a seed with a temperature can crash vLLM: leave out one of them")
    schema, vocabulary = find(named_schema(params) or ""), served_vocabulary(config.model_config)
    if schema.grammar.vocabulary.fingerprint != vocabulary.fingerprint:
        raise RefusedRequestError(
            f"the schema {schema.name!r} is built for vocabulary {schema.grammar.vocabulary.fingerprint[:12]}, and the "
            f"served model has another: enrol the agent with --vocabulary {vocabulary.fingerprint}"
        )

    plain = copy.copy(params)  # the caller may use its own for several prompts
    plain.structured_outputs, plain.extra_args = None, dict(params.extra_args or {})
    options = _options(plain.extra_args.pop(OPTIONS_KEY, "{}"))
    if options.draft and params.logprobs is not None and config.model_config.logprobs_mode != "raw_logprobs":
        raise RefusedRequestError("a draft's confidence needs the model's own probabilities: unset --logprobs-mode")
    plain.stop_token_ids = list(params.stop_token_ids or ())
    request = process(plain)
    if request.resumable or request.prompt_token_ids is None:
        raise RefusedRequestError("a Maskwire schema needs a whole prompt of tokens")

    final = request.sampling_params
    for token in final.all_stop_token_ids:
        if 0 <= token < len(vocabulary) and vocabulary.token_bytes(token):
            raise RefusedRequestError(f"the stop token {token} is text, so it could end a document early")
    final.stop_token_ids = sorted({*(final.stop_token_ids or ()), *vocabulary.eos_ids})
    room = config.model_config.max_model_len - len(request.prompt_token_ids)
    budget = max(0, min(final.max_tokens, room) - 1)  # vLLM counts the end token
    admitted = AdmittedRequest(schema.name, schema.version, bytes(schema.grammar._data), budget, options)
    try:
        admitted.constraint(vocabulary).matcher()
    except BudgetError as error:
        limit = f"max_tokens is {final.max_tokens}"
        limit = limit if final.max_tokens < room else f"the prompt leaves {room} tokens of the maximum context length"
        raise RefusedRequestError(f"{limit}, and the schema {schema.name!r} needs {error.needed + 1}") from None
    except ValueError as error:  # an exempt pointer that is none
        raise RefusedRequestError(str(error)) from None
    admitted.attach(final)
    return request


def _refuse_any(request: Any, names: tuple[str, ...]) -> None:
    for name in (each for each in names if getattr(request, each, None)):
        raise RefusedRequestError(f"{name} cannot be used with a Maskwire schema")


def _options(given: Any) -> RequestOptions:
    try:
        return msgspec.convert(jsontext.loads(given) if isinstance(given, str) else given, RequestOptions)
    except (msgspec.ValidationError, MaskwireError) as error:
        raise RefusedRequestError(f"vllm_xargs.{OPTIONS_KEY} must be the JSON text of the options: {error}") from None
