"""The device's own privacy switch. It forbids cloud completion, recordings, the webhook, uploads and reported values.

It is on while anything named `local-only` is in the device's folder. It has no content that could be misread, and
nothing that the registry sends is ever written under that name.
"""

import os
from pathlib import Path

from device_agent.uplink.interface import UplinkForbiddenError
from maskwire.system.files import write_atomically

MARKER = "local-only"


def is_local_only(directory: Path) -> bool:
    """Returns whether the switch is on. A folder that cannot be examined counts as on."""
    try:
        os.lstat(directory / MARKER)
    except FileNotFoundError:
        return not os.path.isdir(directory)  # noqa: PTH112 (Path.is_dir can raise)
    except OSError:
        pass
    return True


def check_may_send(directory: Path) -> None:
    """Raises UplinkForbiddenError if the switch is on."""
    if is_local_only(directory):
        raise UplinkForbiddenError(
            f"this device is local-only, so it sends no content: {directory / MARKER} exists, or cannot be checked"
        )


def set_local_only(directory: Path, on: bool) -> None:
    """Creates or removes the file that stops all text and documents from leaving the device."""
    if not on:
        (directory / MARKER).unlink(missing_ok=True)
    elif not os.path.lexists(directory / MARKER):
        write_atomically(directory / MARKER, b"While this file exists, no text or document leaves the device.\n")
