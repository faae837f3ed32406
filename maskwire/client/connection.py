"""The base of the client: it sends requests, raises errors, fetches pages and waits for jobs."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Any, Self, TypeVar
from urllib.parse import quote, urlencode

import httpx
import msgspec

from maskwire.errors import MaskwireError, SchemaError
from maskwire.resources.checks import CheckReport
from maskwire.resources.common import ErrorBody, JobInfo, Page
from maskwire.resources.schemas import check_subject
from maskwire.system.network import is_loopback, plain_http_problem

REQUEST_SECONDS = 60
DEFAULT_WAIT_SECONDS = 1800

_Body = TypeVar("_Body")


class RegistryError(MaskwireError):
    """The registry refused a request or could not be reached. `status` is the HTTP status, if it answered."""

    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.status = status


class PublishRefused(RegistryError):
    """The registry refused to publish a schema. `report` has the findings, with their example documents."""

    def __init__(self, report: CheckReport) -> None:
        super().__init__(report.reason)
        self.report = report


class RegistryConnection:
    """An HTTP connection to the registry at `url`, authenticated by `token`."""

    def __init__(self, url: str, token: str) -> None:
        self.url, self.token = url.strip().rstrip("/"), token.strip()
        if not (self.token and self.token.isascii() and self.token.isprintable()):
            raise RegistryError("the token is empty, or has characters that no Maskwire token has")
        try:
            base = httpx.URL(self.url)
        except (httpx.InvalidURL, UnicodeError):
            base = httpx.URL()
        if base.userinfo:
            raise RegistryError("a registry's URL takes no credentials: remove them, and use a token")
        if base.scheme not in ("http", "https") or not base.host or (base.port or 0) not in range(65_536):
            raise RegistryError(f"{url!r} is not a registry's URL: write http://HOST:PORT or https://HOST")
        if problem := plain_http_problem(base.scheme, base.host):
            raise RegistryError(f"the registry's URL {problem}")
        try:
            self._http = httpx.Client(
                base_url=base,
                headers={"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"},
                timeout=REQUEST_SECONDS,
                # A proxy named in the environment cannot reach this machine's loopback. With a transport of its
                # own, httpx does not look for one.
                transport=httpx.HTTPTransport() if is_loopback(base.host) else None,
            )
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            raise RegistryError(f"cannot use the proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY: {error}") from error

    @classmethod
    def from_environment(cls, token_variable: str = "MASKWIRE_TOKEN") -> Self:
        """Connect to MASKWIRE_URL, with the token that is in the environment variable `token_variable`."""
        if missing := [name for name in ("MASKWIRE_URL", token_variable) if not os.environ.get(name)]:
            advice = "for 'maskwire dev --dir DIR', run: set -a; . DIR/env; set +a"
            # That file would replace the user's token with one that has other labels, or another role.
            if token_variable != "MASKWIRE_TOKEN" or token_variable not in missing:
                values = {"MASKWIRE_URL": "ADDRESS", token_variable: "TOKEN"}
                advice = f"run: export {' '.join(f'{name}={values[name]}' for name in missing)}"
            raise RegistryError(f"{missing[0]} is not set; {advice}")
        return cls(os.environ["MASKWIRE_URL"], os.environ[token_variable])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the HTTP connections."""
        self._http.close()

    def job(self, job_id: int) -> JobInfo:
        """Read a job's current state."""
        return self._get(f"/v1/jobs/{job_id}", JobInfo)

    def wait(
        self,
        job: JobInfo,
        timeout: float = DEFAULT_WAIT_SECONDS,
        on_poll: Callable[[JobInfo], object] = lambda job: None,
    ) -> JobInfo:
        """Wait for a job and the builds that it started. Raise if the job failed; a failed build is in the result."""
        deadline, pause = time.monotonic() + timeout, 0.05
        while job.state != "succeeded" or job.builds_unfinished:
            if job.error is not None:
                if job.error.pointer is not None:
                    raise SchemaError(job.error.detail, job.error.pointer)
                raise PublishRefused(job.error.check) if job.error.check else RegistryError(job.error.detail)
            if time.monotonic() > deadline:
                hint = "; is a worker running?" if job.state == "queued" else ""
                raise RegistryError(f"job {job.id} has not finished after {timeout:g} s, and stays in the queue{hint}")
            on_poll(job)
            time.sleep(pause)
            pause = min(pause * 1.2, 1.0)
            try:
                job = self.job(job.id)
            except RegistryError as error:
                raise RegistryError(
                    f"{error}; job {job.id} was accepted, and is not cancelled", error.status
                ) from error
        return job

    def download(self, path: str, offset: int = 0) -> Iterator[bytes]:
        """Yield a large file in pieces, from byte `offset` on. The caller checks its size and its hash."""
        headers = {"Range": f"bytes={offset}-", "Accept-Encoding": "identity"}
        try:
            with self._http.stream("GET", path, headers=headers) as response:
                if response.status_code not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
                    response.read()
                    raise self._refusal(response)
                # A proxy may ignore the range, and send the whole file.
                skip = offset if response.status_code == HTTPStatus.OK else 0
                for piece in response.iter_raw():
                    if len(piece) > skip:
                        yield piece[skip:]
                    skip = max(0, skip - len(piece))
        except httpx.HTTPError as error:
            raise RegistryError(f"the download from {self.url} stopped: {error or type(error).__name__}") from error

    def _pages(self, path: str, kind: type[Page[_Body]], **filters: str | int | None) -> Iterator[_Body]:
        after: int | None = 0
        while after is not None:
            page = self._get(path, kind, after=after, **filters)
            yield from page.items
            after = page.next

    def _get(self, path: str, kind: type[_Body], **query: str | int | None) -> _Body:
        return self._call("GET", with_query(path, **query), kind)

    def _post(self, path: str, kind: type[_Body], body: Any = None, limit: int | None = None) -> _Body:
        return self._call("POST", path, kind, body, limit)

    def _call(self, method: str, path: str, kind: type[_Body], body: Any = None, limit: int | None = None) -> _Body:
        try:
            content = None if body is None else msgspec.json.encode(body)
        except UnicodeEncodeError as error:
            raise RegistryError(f"the request holds text that is not valid Unicode: {error}") from error
        if content is not None and limit is not None and len(content) > limit:
            raise RegistryError(f"the request has {len(content):,} bytes; the registry's limit is {limit:,}")
        response = self._send(method, path, content)
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            if response.is_success:
                return msgspec.json.decode(response.content, type=kind)
        raise self._refusal(response)

    def _refusal(self, response: httpx.Response) -> RegistryError:
        detail = f"{self.url} answered {response.status_code}, but not as a Maskwire registry does"
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            if not response.is_success:
                detail = msgspec.json.decode(response.content, type=ErrorBody).detail
        return RegistryError(detail, response.status_code)

    def _send(self, method: str, path: str, content: bytes | None = None) -> httpx.Response:
        """Send a request. One over the rate limit has changed nothing, so it is sent again after Retry-After."""
        deadline = time.monotonic() + REQUEST_SECONDS
        try:
            while (response := self._http.request(method, path, content=content)).status_code == 429:
                asked = response.headers.get("Retry-After", "")
                if not asked.isdecimal() or time.monotonic() + (pause := max(float(asked), 0.1)) > deadline:
                    break
                time.sleep(pause)
        except httpx.HTTPError as error:
            raise RegistryError(f"cannot reach the registry at {self.url}: {error or type(error).__name__}") from error
        return response


def with_query(path: str, **values: str | int | None) -> str:
    """Add a query to a path. A value of None or False is left out."""
    given = {key: "true" if v is True else v for key, v in values.items() if v is not None and v is not False}
    return f"{path}?{urlencode(given, errors='replace')}" if given else path


def schema_path(name: str) -> str:
    """Checks a schema's name, and returns its path in the HTTP API."""
    return f"/v1/schemas/{quote(check_subject(name), safe='')}"
