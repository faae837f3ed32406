"""The client's calls for models. Their rollouts use the calls for a schema's, with the model's name."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import quote, urlencode

import httpx
import msgspec

from maskwire.client.connection import REQUEST_SECONDS, RegistryConnection, RegistryError, with_query
from maskwire.model_file import UnusableModelError, check_pairing, check_size, is_whisper_file, role_of_gguf
from maskwire.protocol.definitions import SPEECH
from maskwire.resources.common import Page
from maskwire.resources.evaluation import Evaluation
from maskwire.resources.labels import format_label
from maskwire.resources.vocabularies import AddedModel, RegisteredModel, check_model_name
from maskwire.system.files import StrPath
from maskwire.tokenizers.gguf_header import read_header

CHUNK_BYTES = 1 << 20
# After the last byte, the registry still has to copy the file to its storage.
STORING_SECONDS = 3600


class ModelCalls(RegistryConnection):
    """Calls that add, list and remove models. Changes need an operator's token."""

    def add_model(
        self,
        name: str,
        path: StrPath,
        on_progress: Callable[[int, int], object] = lambda sent, size: None,
        *,
        language_model: str | None = None,
    ) -> AddedModel:
        """Upload a language model, a whisper.cpp speech model, or the projector of the model `language_model`.

        To wait for the builds for a language model's vocabulary, pass the answer's `job` to `wait`.
        """
        route, header = _model_path(name), None if is_whisper_file(Path(path)) else read_header(path)
        try:
            check_size(size := Path(path).stat().st_size)
            check_pairing(role_of_gguf(header) if header else SPEECH, language_model)
        except UnusableModelError as error:
            raise UnusableModelError(f"{path}: {error}") from None
        with Path(path).open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()

            def chunks() -> Iterator[bytes]:
                file.seek(0)
                while chunk := file.read(min(CHUNK_BYTES, size - file.tell())):
                    yield chunk
                    on_progress(file.tell(), size)
                if file.tell() < size:
                    raise UnusableModelError(f"{path} became shorter while it was uploaded")

            # A refusal that needs no file, such as a name that is taken, should not wait for the upload.
            query = {"sha256": sha256} | (
                {"language_model": check_model_name(language_model)} if language_model else {}
            )
            self._post(with_query(f"{route}/checks", **query), type(None))
            headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
            timeout = httpx.Timeout(REQUEST_SECONDS, read=STORING_SECONDS)
            try:
                response = self._http.put(
                    with_query(route, **query), content=chunks(), headers=headers, timeout=timeout
                )
            except httpx.HTTPError as error:
                raise RegistryError(f"the upload to {self.url} broke off: {error or type(error).__name__}") from error
        if response.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            raise RegistryError(f"a proxy in front of {self.url} refuses {size:,} bytes: raise its limit", 413)
        with contextlib.suppress(msgspec.DecodeError):
            if response.is_success:
                return msgspec.json.decode(response.content, type=AddedModel)
        raise self._refusal(response)

    def model(self, name: str) -> RegisteredModel:
        """Read a model's hash, size and vocabulary, and how many devices run it."""
        return self._get(_model_path(name), RegisteredModel)

    def models(self) -> Iterator[RegisteredModel]:
        """List the models, oldest first."""
        return self._pages("/v1/models", Page[RegisteredModel])

    def model_scores(self, name: str, labels: dict[str, list[str]] | None = None, *, start: bool = False) -> Evaluation:
        """Read a model's scores for the devices with `labels`. With `start`, first queue those that are missing."""
        pairs = [("label", format_label(key, value)) for key, values in (labels or {}).items() for value in values]
        return self._call("POST" if start else "GET", f"{_model_path(name)}/scores?{urlencode(pairs)}", Evaluation)

    def remove_model(self, name: str) -> RegisteredModel:
        """Remove a model and its file."""
        return self._call("DELETE", _model_path(name), RegisteredModel)


def _model_path(name: str) -> str:
    return f"/v1/models/{quote(check_model_name(name), safe='')}"
