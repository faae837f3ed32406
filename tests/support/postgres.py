"""A throwaway PostgreSQL cluster on loopback."""

import asyncio
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import asyncpg

from tests.support.processes import Process, find_program, free_port


class Postgres:
    def __init__(self):
        folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._programs = Path(find_program("initdb", "PostgreSQL", folders)).resolve().parent
        self._names = itertools.count()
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
        command = [self._programs / "postgres", "-D", "data", "-p", self.port, "-h", "127.0.0.1", "-k", "", "-F"]
        self._process = Process(command, self._folder / "log", signal.SIGINT, **self._options)
        self._process.wait_for_log("ready to accept connections")

    def stop(self):
        if self._process:
            self._process.stop()

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test{next(self._names)}"

        async def create():
            connection = await asyncpg.connect(self._url("postgres"))
            await connection.execute(f"CREATE DATABASE {name}")
            await connection.close()

        asyncio.run(create())
        return self._url(name)

    def _url(self, database):
        return f"postgresql://maskwire@127.0.0.1:{self.port}/{database}"
