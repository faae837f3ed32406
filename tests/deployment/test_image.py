"""Runs the Dockerfile's build stage without an engine, and then the Compose file's services from what that installs."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers.compose import compose_project, copy_build_context
from tests.support.servers.containers import Container, Machine, PasswordPostgres
from tests.support.servers.kubernetes import ROOT

pytestmark = pytest.mark.slow  # Building the environment installs every dependency.

PREFIX = "/opt/maskwire"
BUILD, FINAL = (
    [line.split(" ", 1) for line in stage.splitlines()[1:] if line and not line.startswith("#")]
    for stage in (ROOT / "Dockerfile").read_text().split("\nFROM ")[-2:]
)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    context = copy_build_context(ROOT, folder / "src")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for command in (argument for verb, argument in BUILD if verb == "RUN"):
        subprocess.run(command.replace(PREFIX, str(folder / "venv")), shell=True, check=True, cwd=context, env=env)
    shutil.rmtree(context)
    return folder / "venv" / "bin"


def test_the_compose_file_runs_on_what_the_dockerfile_installs(programs, tmp_path, small_gguf):
    services = compose_project(tmp_path, POSTGRES_PASSWORD="p@ss/词", BROKER_HOST="127.0.0.1")["services"]
    [entrypoint] = [json.loads(argument) for verb, argument in FINAL if verb == "ENTRYPOINT"]
    # The API's default port is spelled out so that it can be moved.
    image = dict(argument.split("=") for verb, argument in FINAL if verb == "ENV") | {"MASKWIRE_PORT": "8470"}

    def container(name):
        service = services[name]
        mounts = {volume["target"]: tmp_path / volume["source"] for volume in service.get("volumes", ())}
        for folder in mounts.values():
            folder.mkdir(exist_ok=True)
        own = service["image"] == "maskwire"
        command = [
            *(service["entrypoint"] or entrypoint * own),
            *(part.replace("$$", "$") for part in service["command"]),
        ]
        env = (image if own else {}) | service.get("environment", {})
        return Container(name, command, env, mounts, service.get("working_dir", "/"))

    def resolve(caller, host, port):
        if caller:
            assert services[caller]["networks"].keys() & services[host]["networks"].keys()
            return host, port
        published = [(name, each) for name, service in services.items() for each in service.get("ports", ())]
        return next((name, each["target"]) for name, each in published if each["published"] == str(port))

    with Machine(tmp_path, resolve, programs) as machine:
        machine.run(container("setup"))
        keys = {file: file.read_bytes() for file in (tmp_path / "gateway").iterdir()}
        machine.run(container("setup"))
        assert {file: file.read_bytes() for file in keys} == keys and tmp_path / "gateway" / "root.key" not in keys
        postgres = machine.enter_context(PasswordPostgres())
        postgres.provide(services["postgresql"]["environment"])
        machine.ports["postgresql", 5432] = postgres.port
        machine.start(container("broker"))
        machine.run(container("migrate"))
        running = {name: machine.start(container(name)) for name in ("api", "gateway", "worker")}
        for name, process in running.items():
            process.wait_for_log("is ready")
            check = [
                part.replace("9470", str(machine.ports[name, 9470])) for part in services[name]["healthcheck"]["test"]
            ]
            machine.run(container(name), check[1:])

        token = machine.run(container("api"), ["maskwire", "server", "token", "create", "admin", "--role", "admin"])
        machine.sync_a_device(f"http://127.0.0.1:{machine.ports[resolve(None, '', 8470)]}", token.strip(), small_gguf)
        assert [machine.get("api", 8470, path)[0] for path in ("/schema/openapi.json", "/ui/login")] == [200, 200]
        assert [process.stop() for process in running.values()] == [0, 0, 0]
