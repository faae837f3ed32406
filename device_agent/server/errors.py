"""Reports every failure in the format that OpenAI's clients read."""

import logging
from typing import Any

from litestar.exceptions import HTTPException

from device_agent.errors import Cancelled, GenerationError, ModelError, PromptTooLong
from maskwire import BindingError, BudgetError, MaskwireError, NotGrantedError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CODES = {404: "unknown_url", 405: "method_not_allowed", 413: "request_too_large"}

log = logging.getLogger(__name__)


class OpenAIError(MaskwireError):
    """An error response, with its HTTP status, its code, and the parameter that caused it."""

    def __init__(self, message: str, param: str | None = None, code: str = "invalid_value", status: int = 400) -> None:
        super().__init__(message)
        self.param, self.code, self.status = param, code, status

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


def as_openai_error(error: BaseException) -> OpenAIError:
    """Converts any exception to the error that an OpenAI client expects."""
    match error:
        case OpenAIError():
            return error
        case PromptTooLong():
            return OpenAIError(str(error), "messages", "context_length_exceeded")
        case BudgetError():
            return OpenAIError(str(error), "max_tokens", "max_tokens_too_small")
        case NotGrantedError():
            return OpenAIError(str(error), "maskwire.grant", "not_granted", 403)
        case BindingError():
            return OpenAIError(str(error), "maskwire.bind")
        case Cancelled():
            return OpenAIError("the client disconnected, or the server is stopping", None, "cancelled", 503)
        case GenerationError() if not isinstance(error, ModelError):
            return OpenAIError(str(error))
        case HTTPException() if error.status_code < 500:
            return OpenAIError(error.detail, None, _CODES.get(error.status_code, "invalid_request"), error.status_code)
        case MaskwireError():
            log.error("%s", error)
            return OpenAIError(str(error), None, "device_error", 500)
    log.error("a request failed", exc_info=error)
    return OpenAIError("the server failed; its log has the cause", None, "internal_error", 500)
