"""A real S3-compatible server on loopback, with one bucket."""

import os
from pathlib import Path

import httpx

from tests.support.servers.processes import Process, find_program, free_port, is_listening

BUCKET = "fleet"
_USER, _PASSWORD = "test-user", "test-password"


def start_minio(folder):
    """Returns the process, and the variables that reach it."""
    program, port = find_program("minio", "MinIO", [Path(__file__).parents[3] / ".tools" / "bin"]), free_port()
    (folder / "data" / BUCKET).mkdir(parents=True)
    own = {"MINIO_ROOT_USER": _USER, "MINIO_ROOT_PASSWORD": _PASSWORD, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    command = [program, "server", folder / "data", "--address", f"127.0.0.1:{port}", "--certs-dir", folder / "certs"]
    server = Process(command, folder / "minio.log", env={"PATH": os.defpath, "HOME": str(folder), **own})
    url = f"http://127.0.0.1:{port}"
    try:
        server.wait_until(
            lambda: is_listening(port) and httpx.get(f"{url}/minio/health/cluster", trust_env=False).is_success, "MinIO"
        )
    except BaseException:
        server.kill()
        raise
    variables = {"AWS_ACCESS_KEY_ID": _USER, "AWS_SECRET_ACCESS_KEY": _PASSWORD, "AWS_ENDPOINT_URL": url}
    return server, variables | {"AWS_ALLOW_HTTP": "true", "NO_PROXY": "127.0.0.1"}
