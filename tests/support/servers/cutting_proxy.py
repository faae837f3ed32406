"""A slow loopback proxy that cuts each connection after some bytes, as a bad link does."""

import asyncio
import contextlib
import random

from tests.support.background_loop import BackgroundLoop

_PIECE = 32 * 1024


class CuttingProxy(BackgroundLoop):
    """It passes `rate` bytes a second, and cuts after at most `longest` bytes. `passed` and `cuts` count."""

    def __init__(self, port, rate, longest, seed):
        self._port, self._rate, self._longest, self._random = port, rate, longest, random.Random(seed)
        self.passed = self.cuts = 0

    async def _run(self):
        server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        self._started.set()
        await self._stop.wait()
        server.close()

    async def _serve(self, from_client, to_client):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(to_client):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
            with contextlib.closing(to_server):
                asking = asyncio.create_task(_copy(from_client, to_server))
                left = self._random.randrange(_PIECE, self._longest)
                while left > 0 and not asking.done() and (data := await from_server.read(min(_PIECE, left))):
                    to_client.write(data)
                    await to_client.drain()
                    self.passed, left = self.passed + len(data), left - len(data)
                    await asyncio.sleep(len(data) / self._rate)
                self.cuts += left == 0
                asking.cancel()


async def _copy(reader, writer):
    with contextlib.suppress(OSError):
        while data := await reader.read(_PIECE):
            writer.write(data)
