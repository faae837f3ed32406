"""Lists, opens and updates pull requests through the REST APIs of GitHub and GitLab."""

import os
import re
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal, NamedTuple
from urllib.parse import quote, urlsplit

import httpx

from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import one_line
from maskwire.system.network import plain_http_problem

TIMEOUT_SECONDS = 60
# https://host/path, ssh://git@host:22/path or git@host:path
_REMOTE = re.compile(
    r"(?:https?://(?:[^/]*@)?(?P<web>[^/]+)/|(?:ssh|git)://(?:[^/]*@)?(?P<ssh>[^/:]+)(?::\d+)?/"
    r"|(?:[^/:]*@)?(?P<short>[^/:]{2,}):(?!//)/?)(?P<path>.+?)(?:\.git)?/?"
)


class ForgeError(MaskwireError):
    """GitHub or GitLab cannot be found, cannot be reached, or refused a request."""


class PullRequest(NamedTuple):
    """A pull request, or a merge request. `commit` is the last one of its branch, and `target` is where it merges."""

    number: int
    url: str
    state: Literal["open", "closed", "merged"]
    title: str
    body: str
    commit: str
    target: str


class Forge(ABC):
    """One repository on a server. The class variables name the public service and the variables that its CI sets."""

    host: ClassVar[str]
    token_variables: ClassVar[tuple[str, ...]]
    api_variable: ClassVar[str]
    repository_variable: ClassVar[str]

    def __init__(self, api_url: str, repository: str) -> None:
        self._api_url, self._repository = api_url.rstrip("/"), repository
        address = urlsplit(api_url)
        if address.scheme not in ("http", "https") or not address.hostname or "@" in address.netloc:
            raise ForgeError("the API's address must start with https://, and have no user name")
        if problem := plain_http_problem(address.scheme, address.hostname):
            raise ForgeError(f"the API's address {problem}")
        self._token = next(filter(None, map(os.environ.get, self.token_variables)), "").strip()
        if not re.fullmatch("[!-~]+", self._token):
            raise ForgeError(f"set {self.token_variables[0]} to a token that may write pull requests in {repository}")

    @staticmethod
    @abstractmethod
    def api_of(host: str) -> str: ...

    @abstractmethod
    def find(self, branch: str) -> list[PullRequest]:
        """Returns the newest pull requests from a branch of this repository, in any state."""

    @abstractmethod
    def create(self, branch: str, target: str, title: str, body: str) -> PullRequest: ...

    @abstractmethod
    def update(self, number: int, title: str, body: str) -> PullRequest: ...

    @abstractmethod
    def _read(self, found: Any) -> PullRequest: ...

    @abstractmethod
    def _own_branch(self, found: Any) -> str | None:
        """Returns a pull request's branch, or None if it is in a fork, where anyone can give a branch any name."""

    def _call(self, method: str, path: str, branch: str | None = None, **options: Any) -> list[PullRequest]:
        """With `branch`, this lists. A forge ignores a filter that it does not understand, so the list is checked."""
        url, headers = self._api_url + path, {"Authorization": f"Bearer {self._token}", "Accept": "application/json"}
        try:
            answer = httpx.request(method, url, headers=headers, timeout=TIMEOUT_SECONDS, **options)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ForgeError(f"cannot reach {self._api_url}: {error}") from None
        if not answer.is_success:
            advice = f"; check that {self.token_variables[0]} may write pull requests in {self._repository}"
            text = answer.text.replace(self._token, "[token]")  # a proxy's error page can repeat the request
            said = f"{method} {url} answered {answer.status_code}: {one_line(text[:300])}"
            if answer.is_redirect:
                raise ForgeError(f"{said}; if the repository has moved, update the remote, or give --repository")
            raise ForgeError(said + advice * (answer.status_code in (401, 403, 404)))
        try:
            found = answer.json()
            wanted = [each for each in found if self._own_branch(each) == branch] if branch else [found]
            return list(map(self._read, wanted))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ForgeError(f"{url} did not answer as {type(self).__name__}'s API does: check --api-url") from None


class GitHub(Forge):
    """GitHub, or GitHub Enterprise Server."""

    host, token_variables = "github.com", ("GITHUB_TOKEN", "GH_TOKEN")
    api_variable, repository_variable = "GITHUB_API_URL", "GITHUB_REPOSITORY"

    @staticmethod
    def api_of(host: str) -> str:
        return "https://api.github.com" if host == GitHub.host else f"https://{host}/api/v3"

    def find(self, branch: str) -> list[PullRequest]:
        head = f"{self._repository.partition('/')[0]}:{branch}"
        return self._call("GET", self._path, branch, params={"head": head, "state": "all", "per_page": 100})

    def create(self, branch: str, target: str, title: str, body: str) -> PullRequest:
        return self._call("POST", self._path, json={"head": branch, "base": target, "title": title, "body": body})[0]

    def update(self, number: int, title: str, body: str) -> PullRequest:
        return self._call("PATCH", f"{self._path}/{number}", json={"title": title, "body": body})[0]

    @property
    def _path(self) -> str:
        return f"/repos/{quote(self._repository)}/pulls"

    def _read(self, found: Any) -> PullRequest:
        state: Any = "merged" if found.get("merged_at") else found["state"]
        text = found["title"], found["body"] or ""
        return PullRequest(
            int(found["number"]), found["html_url"], state, *text, found["head"]["sha"], found["base"]["ref"]
        )

    def _own_branch(self, found: Any) -> str | None:
        is_own = (found["head"]["repo"] or {}).get("id") == found["base"]["repo"]["id"]  # a deleted fork is null
        return found["head"]["ref"] if is_own else None


class GitLab(Forge):
    """GitLab.com, or a GitLab of one's own."""

    host, token_variables = "gitlab.com", ("GITLAB_TOKEN",)
    api_variable, repository_variable = "CI_API_V4_URL", "CI_PROJECT_PATH"

    @staticmethod
    def api_of(host: str) -> str:
        return f"https://{host}/api/v4"

    def find(self, branch: str) -> list[PullRequest]:
        return self._call("GET", self._path, branch, params={"source_branch": branch, "state": "all", "per_page": 100})

    def create(self, branch: str, target: str, title: str, body: str) -> PullRequest:
        branches = {"source_branch": branch, "target_branch": target, "remove_source_branch": True}
        return self._call("POST", self._path, json=branches | {"title": title, "description": body})[0]

    def update(self, number: int, title: str, body: str) -> PullRequest:
        return self._call("PUT", f"{self._path}/{number}", json={"title": title, "description": body})[0]

    @property
    def _path(self) -> str:
        return f"/projects/{quote(self._repository, safe='')}/merge_requests"

    def _read(self, found: Any) -> PullRequest:
        state: Any = found["state"] if found["state"] in ("closed", "merged") else "open"
        text = found["title"], found["description"] or ""
        return PullRequest(int(found["iid"]), found["web_url"], state, *text, found["sha"], found["target_branch"])

    def _own_branch(self, found: Any) -> str | None:
        return found["source_branch"] if found["source_project_id"] == found["target_project_id"] else None


FORGES: dict[str, type[Forge]] = {"github": GitHub, "gitlab": GitLab}


def connect_forge(remote_url: str, kind: str | None, api_url: str | None, repository: str | None) -> Forge:
    """Returns the forge of a git remote. What is not given comes from the remote's address or from the CI's variables.

    A token is never sent to a host on a guess: any host but the two public ones needs `kind`, or the CI's variables.
    """
    remote = _REMOTE.fullmatch(remote_url)
    host = (remote["web"] or remote["ssh"] or remote["short"]).lower() if remote else None
    likely = [each for each in FORGES.values() if each.host == host]
    likely += (each for each in FORGES.values() if os.environ.get(each.api_variable))
    if not (kind or likely):
        raise ForgeError("the remote is not on github.com or gitlab.com: give --forge github or --forge gitlab")
    forge = FORGES[kind] if kind else likely[0]
    if not api_url and host != forge.host:
        api_url = os.environ.get(forge.api_variable)
    api_url = api_url or (host and forge.api_of(host))
    repository = repository or (remote["path"] if remote else os.environ.get(forge.repository_variable))
    if not (api_url and repository):
        raise ForgeError("the remote is a folder, so give --api-url and --repository")
    return forge(api_url, repository)
