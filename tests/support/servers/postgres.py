"""A throwaway PostgreSQL cluster on loopback."""

import asyncio
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import asyncpg

from tests.support.servers.processes import Process, find_program, free_port


class Postgres:
    options = ("-F",)

    def __init__(self):
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._programs = Path(find_program("initdb", "PostgreSQL", folders)).resolve().parent
        self._process = None
        self.port = free_port()

    def __enter__(self):
        # PostgreSQL refuses root, and `nobody` cannot enter pytest's temporary folders.
        self._folder = Path(tempfile.mkdtemp(prefix="maskwire-postgres-"))
        self._options = {"cwd": self._folder}
        try:
            if os.geteuid() == 0:
                shutil.chown(self._folder, "nobody")
                self._options["user"] = "nobody"
            initdb = [self._programs / "initdb", "-D", "data", "-U", "maskwire", "-A", "trust", "-E", "UTF8"]
            subprocess.run([*initdb, "--no-locale", "--no-sync"], check=True, capture_output=True, **self._options)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self):
        command = [self._programs / "postgres", "-D", "data", "-p", self.port, "-h", "127.0.0.1", "-k", ""]
        command += self.options
        self._process = Process(command, self._folder / "log", signal.SIGINT, **self._options)
        self._process.wait_for_log("ready to accept connections")

    def stop(self):
        if self._process:
            self._process.stop()

    def crash(self):
        """An immediate shutdown: no checkpoint is written, so the next start recovers from the log."""
        self._process.popen.send_signal(signal.SIGQUIT)
        self._process.popen.wait()

    def empty_database(self):
        """The URL of the cluster's one database, emptied. That is much quicker than making another."""
        url = f"postgresql://maskwire@127.0.0.1:{self.port}/postgres"

        async def empty():
            connection = await asyncpg.connect(url)
            await connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
            await connection.close()

        asyncio.run(empty())
        return url


class DurablePostgres(Postgres):
    """With fsync, which the tests' cluster goes without."""

    options = ()
