"""Tasks for a resident child, which must be able to import them."""

import os
import time

from maskwire import MaskwireError


def make_worker():
    assert "MASKWIRE_DATABASE_URL" not in os.environ
    return work


def work(task, on_progress):
    if task == "refuse":
        raise MaskwireError("refused")
    if task == "grow":
        bytearray(2 << 30)
    if task == "hang":
        time.sleep(600)
    if task == "crash":
        os.abort()
    print("noise", flush=True)
    on_progress("reading", 1, 2)
    return os.getpid()
