"""A real vLLM server on loopback, from the environment that scripts/vllm.sh makes."""

import os
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.support.servers.processes import Process, free_port, is_listening

ROOT = Path(__file__).parents[3]
MODEL = "served"
ANSWER_SECONDS = 600

# One thread, and no connection to anything but loopback.
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "TOKENIZERS_PARALLELISM": "false",
    "VLLM_NO_USAGE_STATS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def vllm_python():
    python = Path(os.environ.get("MASKWIRE_TEST_VLLM", ROOT / ".venv-vllm"), "bin", "python")
    if not python.exists():
        pytest.skip("needs vLLM: run scripts/vllm.sh")
    return python


def hub_folder(name="HuggingFaceTB/SmolLM2-135M-Instruct", others=()):
    """The folder of a model's unquantised files, which are fetched on first use."""
    import huggingface_hub

    from maskwire_cli.hub.convert import SOURCE_FILES

    try:
        paths = [huggingface_hub.hf_hub_download(name, file) for file in (*SOURCE_FILES, *others)]
    except OSError as error:
        pytest.skip(f"needs {name} from the Hugging Face hub: {error}")
    return Path(paths[0]).parent


@contextmanager
def vllm_server(model, store, log_path, *options):
    """Yields a client of a server that takes its schemas from `store`."""
    port = free_port()
    # Not `vllm serve`, which in vllm-cpu fails to find a distribution named vllm.
    command = [vllm_python(), "-m", "vllm.entrypoints.launchers.api_server.entry"]
    command += ["--model", model, "--served-model-name", MODEL]
    command += ["--host", "127.0.0.1", "--port", port, "--enforce-eager", "--kv-cache-memory-bytes", 1 << 30, *options]
    environment = os.environ | ENVIRONMENT | {"MASKWIRE_AGENT_DIR": str(store)}
    process = Process(command, log_path, env=environment, cwd=log_path.parent)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=ANSWER_SECONDS, trust_env=False) as client:
            for text in ("Initializing a V1 LLM engine", "Loading weights took", "Application startup complete"):
                process.wait_for_log(text)  # in steps, as the whole start can outlast one wait on a busy machine
            process.wait_until(lambda: is_listening(port), "vLLM's port")
            client.process = process
            yield client
    finally:
        process.stop()
