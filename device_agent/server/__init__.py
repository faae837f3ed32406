"""The OpenAI-compatible HTTP server on a device. Its interface is HTTP, and its modules are private.

A request passes through `app`, `request`, `queueing`, `preparation`, `answering` and `reply`, in that order.
`responses` translates the other API to and from that.
"""

from importlib.util import find_spec

from maskwire.errors import MissingExtraError

if not all(map(find_spec, ("cachetools", "litestar", "uvicorn"))):
    raise MissingExtraError("'maskwire agent serve'", "llama")
