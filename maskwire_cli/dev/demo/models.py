"""Fetches the demo's model from the Hugging Face hub, once."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import huggingface_hub
import platformdirs

from maskwire.errors import MaskwireError
from maskwire_cli.dev.demo.convert import SOURCE_FILES, TEMPLATE_FILE, convert

QWEN_REPOSITORY = "Qwen/Qwen2.5-0.5B-Instruct-GGUF"
QWEN_FILE = "qwen2.5-0.5b-instruct-q4_0.gguf"


class ModelUnavailableError(MaskwireError):
    """A model is not in the cache, and the hub did not serve it."""


def demo_model(progress: Callable[[str], None]) -> Path:
    """Return the path of the demo's model: Qwen, or Granite if Qwen cannot be fetched."""
    progress(f"Fetching {QWEN_REPOSITORY} (about 430 MB, once)")
    try:
        return _download(QWEN_REPOSITORY, QWEN_FILE)
    except ModelUnavailableError as error:
        progress(f"{error}. Using Granite 350M instead.")
    try:
        return granite(progress)
    except ModelUnavailableError as error:
        raise ModelUnavailableError(f"{error}; give a model with --model GGUF, or use --no-model") from None


def granite(progress: Callable[[str], None]) -> Path:
    """Return the path of Granite 4.0 350M in Q4_K_M. In Q4_0, its answers are much less reliable."""
    return _converted("ibm-granite/granite-4.0-350m", (*SOURCE_FILES, TEMPLATE_FILE), "Q4_K_M", progress)


def smollm2(size: str, progress: Callable[[str], None]) -> Path:
    """Return the path of SmolLM2-`size`-Instruct in Q4_0, for tests and benchmarks. `size` is 135M, 360M or 1.7B."""
    return _converted(f"HuggingFaceTB/SmolLM2-{size}-Instruct", SOURCE_FILES, "Q4_0", progress)


def _converted(repository: str, files: Sequence[str], quantisation: str, progress: Callable[[str], None]) -> Path:
    """Convert a model on first use, and keep it in the user's cache folder."""
    name = repository.partition("/")[2]
    target = platformdirs.user_cache_path("maskwire") / "models" / f"{name}-{quantisation}.gguf"
    if target.exists():
        return target
    progress(f"Fetching {repository}")
    paths = [_download(repository, file) for file in files]
    progress(f"Converting it to {target} (once)")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        convert(paths[0].parent, Path(scratch, target.name), name, quantisation)
        Path(scratch, target.name).replace(target)
    return target


def _download(repository: str, file: str) -> Path:
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, file), str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(repository, file))
    except Exception as error:  # the hub client passes on the errors of whichever HTTP and transfer library it uses
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".:")[:120]
        raise ModelUnavailableError(f"The hub did not serve {repository} ({cause})") from None
