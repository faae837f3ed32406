"""The Compose file as Docker Compose reads it, which needs no engine."""

import json
import subprocess

from tests.support.kubernetes import ROOT, tool


def compose_project(folder, **variables):
    command = [tool("docker-compose"), "--project-directory", folder, "--file", ROOT / "compose.yaml", "config"]
    env = {"HOME": str(folder), **variables}
    result = subprocess.run([*command, "--format", "json"], env=env, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
