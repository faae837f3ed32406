"""Records what a device sends: a loopback proxy that keeps every byte, and a reader of what those bytes hold."""

import asyncio
import base64
import contextlib
import re
from urllib.parse import urlsplit

from tests.support.background_loop import BackgroundLoop


class RecordingProxy(BackgroundLoop):
    """Stands before the server at `url`, and has a `url` of its own. `sent` has the bytes of each client."""

    def __init__(self, url):
        self._server, self.sent = urlsplit(url), []

    async def _run(self):
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.port = server.sockets[0].getsockname()[1]
        self.url = f"{self._server.scheme}://127.0.0.1:{self.port}"
        self._started.set()
        await self._stop.wait()
        server.close()

    async def _serve(self, from_client, to_client):
        self.sent.append(record := bytearray())
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(to_client):
            from_server, to_server = await asyncio.open_connection(self._server.hostname, self._server.port)
            await asyncio.gather(_copy(from_client, to_server, record), _copy(from_server, to_client, bytearray()))

    def read(self):
        """All that clients sent, with what its Base64 holds."""
        return b"\n".join(part for each in list(self.sent) for part in opened(bytes(each)))


async def _copy(reader, writer, record):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(65_536):
            record += data
            writer.write(data)


def opened(data):
    """The bytes, and all that base64 within them holds, at any depth."""
    yield data
    for encoded in re.findall(rb'"((?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2})"', data):
        yield from opened(base64.b64decode(encoded + b"=="))
