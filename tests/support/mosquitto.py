"""A throwaway Mosquitto on loopback. It persists nothing, so a restart empties it."""

import getpass

from tests.support.processes import Process, find_program, free_port, is_listening


class Mosquitto:
    def __init__(self, folder, settings=("allow_anonymous true",)):
        self._program = find_program("mosquitto", "Mosquitto", ["/usr/sbin", "/usr/local/sbin", "/opt/homebrew/sbin"])
        self._config = folder / "mosquitto.conf"
        self._process = None
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        # Started as root it would become another user, who cannot read pytest's temporary folders.
        lines = [f"user {getpass.getuser()}", "set_tcp_nodelay true", f"listener {self.port} 127.0.0.1", *settings]
        self._config.write_text("\n".join(lines) + "\n")

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        self._process = Process([self._program, "-c", self._config], self._config.with_suffix(".log"))
        self._process.wait_until(lambda: is_listening(self.port), "Mosquitto listens")

    def stop(self):
        if self._process:
            self._process.stop()
