"""Makes and pushes a commit with git's plumbing, from a folder and an index of its own.

The user's working tree, index, branches and hooks take no part. Git still reads the repository's settings, so it finds
the same remote and credentials as `git push` would.
"""

import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from maskwire.errors import MaskwireError
from maskwire.protocol.definitions import one_line

TIMEOUT_SECONDS = 600
# A commit's message names its tree, so that an amended commit no longer passes for ours.
_TRAILER = "Maskwire-Tree"
# These serve the user's working tree. A pre-push hook would check that tree, and may stash the changes in it.
_SETTINGS = "-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=", "-c", "core.splitIndex=false"
_AUTHOR = {"NAME": "maskwire drift", "EMAIL": "drift@maskwire.invalid"}


class GitError(MaskwireError):
    """A git command failed."""


class GitRepository:
    """The repository around `folder`, with one of its remotes. `tree` is where `check_out` puts a commit's files."""

    def __init__(self, folder: Path, remote: str, scratch: Path) -> None:
        self.top, self.tree, self._remote = folder, scratch / "tree", remote
        self.top = Path(self._git("rev-parse", "--show-toplevel"))
        self.remote_url = self._git("config", "--default=", "--get", f"remote.{remote}.url")
        if not self.remote_url:
            raise GitError(f"the repository {self.top} has no remote named {remote!r}: give --remote")
        self._apart = {
            "GIT_DIR": self._git("rev-parse", "--absolute-git-dir"),
            "GIT_WORK_TREE": str(self.tree),
            "GIT_INDEX_FILE": str(scratch / "index"),
            "GIT_LFS_SKIP_SMUDGE": "1",
        }

    def default_branch(self) -> str:
        found = re.match(r"ref: refs/heads/(\S+)", self._git("ls-remote", "--symref", "--", self._remote, "HEAD"))
        if not found:
            raise GitError(f"the remote {self._remote} has no default branch: give --target")
        return found[1]

    def fetch(self, branch: str) -> str | None:
        """Fetches a branch of the remote, and returns its last commit. Returns None if there is no such branch."""
        ref = f"refs/heads/{branch}"
        listed = (line.split("\t") for line in self._git("ls-remote", "--", self._remote, ref).splitlines())
        if commit := next((commit for commit, name in listed if name == ref), None):
            options = "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap="
            self._git("fetch", "--quiet", *options, "--", self._remote, ref)
        return commit

    def check_out(self, commit: str) -> None:
        self.tree.mkdir()
        self._git("read-tree", commit, env=self._apart)
        self._git("checkout-index", "--all", env=self._apart)

    def write_tree(self, changed: Iterable[Path]) -> str:
        self._git("update-index", "--", *(str(path.relative_to(self.tree)) for path in changed), env=self._apart)
        return self._git("write-tree", env=self._apart)

    def own_tree(self, commit: str) -> str | None:
        """Returns the tree of a commit that `push` made, and None for anyone else's commit."""
        text = self._git("cat-file", "commit", commit)
        tree = text.split()[1]
        return tree if text.endswith(f"\n{_TRAILER}: {tree}") else None

    def push(self, tree: str, parent: str, message: str, branch: str, replaced: str | None) -> None:
        """Makes the remote's branch one commit on `parent`. This fails if the branch is no longer at `replaced`."""
        has_identity = self._git("config", "--default=", "--get", "user.email")
        fallback = {f"GIT_{who}_{part}": text for who in ("AUTHOR", "COMMITTER") for part, text in _AUTHOR.items()}
        identity = {} if has_identity else {name: os.environ.get(name, text) for name, text in fallback.items()}
        commit = self._git("commit-tree", tree, "-p", parent, "-m", message, "-m", f"{_TRAILER}: {tree}", env=identity)
        ref = f"refs/heads/{branch}"
        options = "--no-follow-tags", f"--force-with-lease={ref}:{replaced or ''}"
        self._git("push", "--quiet", *options, "--", self._remote, f"{commit}:{ref}")

    def _git(self, *words: str, env: dict[str, str] | None = None) -> str:
        folder, variables = (env or {}).get("GIT_WORK_TREE", self.top), os.environ | (env or {})
        try:
            done = subprocess.run(
                ["git", *_SETTINGS, *words], cwd=folder, env=variables, capture_output=True, timeout=TIMEOUT_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GitError(f"cannot run git {words[0]}: {error}") from None
        if done.returncode:
            said = re.sub(r"://[^/\s]*@", "://", done.stderr.decode(errors="replace"))  # an address can hold a token
            raise GitError(f"git {words[0]} failed: {one_line(' '.join(said.split()))}")
        return os.fsdecode(done.stdout).strip()
