"""Fetches the demo's model, or a base model to train on, and keeps a quantised copy."""

import hashlib
import json
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import huggingface_hub
import platformdirs

from maskwire.errors import MaskwireError
from maskwire_cli.hub.convert import SOURCE_FILES, TEMPLATE_FILE, convert, quantisation_for


class ModelUnavailableError(MaskwireError):
    """A model is not in the cache, and the hub did not serve it."""


def demo_model(progress: Callable[[str], None]) -> Path:
    """Return the path of the demo's model. It is the one on which the built-in confidences were fitted."""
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


def fetch_base(base: str, progress: Callable[[str], None]) -> Path:
    """Return the folder of a model's unquantised weights. `base` is that folder, or the model's name on the hub."""
    if Path(base).is_dir():
        return Path(base)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", base) or base.endswith(".gguf"):
        raise ModelUnavailableError(
            f"{base} is no folder, and no name on the hub such as ibm-granite/granite-4.0-350m; "
            f"the base is a model's safetensors, and not its GGUF file"
        )
    if not isinstance(huggingface_hub.try_to_load_from_cache(base, "config.json"), str):
        progress(f"Fetching {base}")
    folder, index = _download(base, "config.json").parent, "model.safetensors.index.json"
    try:
        _download(base, "model.safetensors")
    except ModelUnavailableError as whole:
        try:
            shards = set(json.loads(_download(base, index).read_bytes())["weight_map"].values())
        except ModelUnavailableError:
            raise whole from None
        for shard in sorted(shards):
            _download(base, shard)
    return folder


def fetch_files(repository: str, files: Sequence[str], progress: Callable[[str], None]) -> Path:
    """Return the folder in the hub's cache that has these files of a model."""
    if not all(isinstance(huggingface_hub.try_to_load_from_cache(repository, file), str) for file in files):
        progress(f"Fetching {repository}")
    first, *_ = (_download(repository, file) for file in files)
    return first.parent


def base_name(base: str) -> str:
    """Return what an adapter calls a base that `fetch_base` takes. A folder's path would mean nothing elsewhere."""
    return Path(base).resolve().name if Path(base).is_dir() else base


def quantised_base(base: str, progress: Callable[[str], None]) -> Path:
    """Return a 4-bit GGUF of a base that `fetch_base` takes. Only Granite 4.0 and SmolLM2 can be converted."""
    folder = fetch_base(base, progress)
    quantisation = quantisation_for(folder)
    if not Path(base).is_dir():
        files = (*SOURCE_FILES, TEMPLATE_FILE) if quantisation == "Q4_K_M" else SOURCE_FILES
        return _converted(base, files, quantisation, progress)
    with (folder / "model.safetensors").open("rb") as file:
        name = f"{folder.resolve().name}-{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"
    return _cached(name, quantisation, lambda: folder, progress)


def _converted(repository: str, files: Sequence[str], quantisation: str, progress: Callable[[str], None]) -> Path:
    def fetch() -> Path:
        progress(f"Fetching {repository}")
        paths = [_download(repository, file) for file in files]
        return paths[0].parent

    is_known = repository.partition("/")[0] in ("ibm-granite", "HuggingFaceTB")  # others may reuse these names
    return _cached(
        repository.partition("/")[2] if is_known else repository.replace("/", "--"), quantisation, fetch, progress
    )


def _cached(name: str, quantisation: str, fetch: Callable[[], Path], progress: Callable[[str], None]) -> Path:
    """Convert a model on first use, and keep it in the user's cache folder."""
    target = platformdirs.user_cache_path("maskwire") / "models" / f"{name}-{quantisation}.gguf"
    if target.exists():
        return target
    source = fetch()
    progress(f"Converting it to {target} (once)")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        convert(source, Path(scratch, target.name), name, quantisation)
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
