"""The entry point that vLLM loads in each of its processes. It does nothing unless MASKWIRE_AGENT_DIR is set."""

import os

from maskwire.errors import MaskwireError

STORE_VARIABLE = "MASKWIRE_AGENT_DIR"
VLLM_RELEASE = "0.32"


def register() -> None:
    """Makes vLLM serve the schemas of the agent's store. An error here stops vLLM from starting."""
    if not (directory := os.environ.get(STORE_VARIABLE)):
        return
    from vllm import __version__

    if not __version__.startswith(f"{VLLM_RELEASE}."):
        raise MaskwireError(
            f"Maskwire's plugin is for vLLM {VLLM_RELEASE}, and this is {__version__}: "
            f"install that release, or unset {STORE_VARIABLE}"
        )
    from device_agent.engines.served_schemas import ServedSchemas
    from maskwire.engines.vllm.hooks import install

    schemas = ServedSchemas(directory)
    install(schemas.find, schemas.count)
