"""Commits the change that drift advice suggests to one branch for each schema, and keeps one pull request for it."""

import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import semver
from msgspec import Struct
from msgspec.structs import replace

from compiler_worker.sources import ConvertedSchema, convert_schema, split_source
from compiler_worker.sources.languages import LANGUAGES
from maskwire.client import DEFAULT_WAIT_SECONDS, Client
from maskwire.errors import MaskwireError
from maskwire.jsontools import jsontext
from maskwire.jsontools.pointers import join_pointer, with_value
from maskwire.protocol.definitions import sha256_hex
from maskwire.resources.rollouts import DriftReport
from maskwire_cli.drift import markdown
from maskwire_cli.drift.forges import connect_forge
from maskwire_cli.drift.repository import GitRepository
from maskwire_cli.drift.source_edits import edit_file
from maskwire_cli.drift.suggestion import KeywordEdit, suggest_edits
from maskwire_cli.project.file import PROJECT_FILE, ProjectEntry, find_project
from maskwire_cli.render.jobs import wait_for_job
from maskwire_cli.render.scores import wait_for_scores


class SuggestionError(MaskwireError):
    """The suggested change cannot be made in the repository."""


@dataclass(frozen=True)
class PullRequestOptions:
    """The options of `maskwire drift --pull-request`. None means the default."""

    file: str | None
    remote: str
    target: str | None
    forge: str | None
    api_url: str | None
    repository: str | None
    score_timeout: int


class PullRequestOutcome(Struct):
    """What was done. With "none", `reason` says why nothing was."""

    action: Literal["opened", "updated", "unchanged", "none"]
    url: str | None = None
    branch: str | None = None
    reason: str | None = None


def propose(client: Client, report: DriftReport, published: Any, options: PullRequestOptions) -> PullRequestOutcome:
    """Opens or updates the pull request for a report on the schema `published`."""
    entry = _find_entry(report.name, options.file)
    with tempfile.TemporaryDirectory(prefix="maskwire-drift-") as scratch:
        git = GitRepository(Path(), options.remote, Path(scratch).resolve())
        forge = connect_forge(git.remote_url, options.forge, options.api_url, options.repository)
        if not any(each.change for each in report.advice):
            shown = f"; 'maskwire drift {report.name}' has advice that you must follow yourself"
            return PullRequestOutcome(
                "none", reason="no change to the schema is suggested" + shown * bool(report.advice)
            )
        target = options.target or git.default_branch()
        if (parent := git.fetch(target)) is None:
            raise SuggestionError(f"the remote {options.remote} has no branch {target}")
        git.check_out(parent)
        source = _SourceOnBranch(entry, git, target)
        advice, edits = suggest_edits(report, published, source.converted.schema)
        if not edits:
            reason = (
                f"{entry.path} on {target} has changed at each suggested place, or the change needs text from devices"
            )
            return PullRequestOutcome("none", reason=reason)
        tree = git.write_tree(source.apply(edits))

        branch, marks = _branch_of(report.name), [sha256_hex(jsontext.dumps([*each]).encode())[:12] for each in edits]
        earlier, tip = forge.find(branch), git.fetch(branch)
        current = next((each for each in earlier if each.state == "open"), None)
        if current and current.target != target:
            # A commit on another branch would bring all of that branch into the pull request.
            reason = f"the open one merges into {current.target}, not {target}, so it is left alone"
            return PullRequestOutcome("none", current.url, branch, reason)
        closed = [each for each in earlier if each.state == "closed" and any(mark in each.body for mark in marks)]
        if not current and all(any(mark in each.body for each in closed) for mark in marks):
            return PullRequestOutcome("none", closed[0].url, branch, "a pull request with this change was closed")
        pushed = tip and git.own_tree(tip)
        if tip and not pushed and not any(each.state == "merged" and each.commit == tip for each in earlier):
            reason = f"someone has committed to the branch {branch}, so it is left alone until it is merged or deleted"
            return PullRequestOutcome("none", current and current.url, branch, reason)

        title = f"Adapt {report.name} to the drift on devices"
        evidence = markdown.describe_evidence(f"{report.name} {report.version}", report.documents, advice)
        changes = markdown.describe_edits(edits)
        judged = _judge(client, report.name, source.converted.schema, options)
        body = markdown.describe_request([changes, evidence, *judged], marks)
        if pushed != tree:
            git.push(tree, parent, title, branch, tip)
    if current is None:
        return PullRequestOutcome("opened", forge.create(branch, target, title, body).url, branch)
    # Scoring can take long, so read again what people have written meanwhile.
    current = next((each for each in forge.find(branch) if each.number == current.number), current)
    old = current.body.replace("\r\n", "\n").strip()
    if is_outdated := (body := markdown.replace_request(old, body)) != old:
        forge.update(current.number, current.title, body)
    return PullRequestOutcome("updated" if is_outdated or pushed != tree else "unchanged", current.url, branch)


class _SourceOnBranch:
    """A schema's files as the target branch has them."""

    def __init__(self, entry: ProjectEntry, git: GitRepository, target: str) -> None:
        self._top, self._name, path = git.tree, entry.path, entry.path.resolve()
        if path.suffix.lower() in LANGUAGES:
            raise SuggestionError(
                f"only JSON and YAML can be changed: follow 'maskwire drift {entry.name}' in {entry.path} yourself"
            )
        if not (path.is_relative_to(git.top) and (copy := git.tree / path.relative_to(git.top)).is_file()):
            raise SuggestionError(f"{entry.path} is not on the remote's branch {target}: push it first")
        _, type_name, pointer = split_source(entry.file)
        part = f"#{pointer}" if pointer else f":{type_name}" if type_name else ""
        self._entry = replace(entry, file=f"{copy}{part}")
        self.converted = self._convert()

    def apply(self, edits: Sequence[KeywordEdit]) -> set[Path]:
        """Edits the files, and returns them. They must then mean the old schema with exactly these edits."""
        expected, places, changed = self.converted.schema, self.converted.places, set[Path]()
        refusal = SuggestionError(f"cannot make exactly the suggested change in {self._name}: make it yourself")
        for pointer, keyword, value in edits:
            place = places.get(pointer)
            if not (place and place.pointer is not None and place.path.resolve().is_relative_to(self._top)):
                raise refusal
            try:
                edit_file(place.path, self._entry.encoding, place.pointer, keyword, value)
            except (LookupError, jsontext.JSONTextError):
                raise refusal from None
            expected = with_value(expected, join_pointer(pointer, keyword), value)
            changed.add(place.path.resolve())
        try:
            self.converted = self._convert()
        except SuggestionError:  # the edit has broken the file, for example by replacing a value that has an anchor
            raise refusal from None
        if self.converted.schema != expected:
            raise refusal
        return changed

    def _convert(self) -> ConvertedSchema:
        entry = self._entry
        try:
            return convert_schema(entry.file, encoding=entry.encoding, defer=entry.defer, check_keywords=False)
        except MaskwireError as error:
            raise SuggestionError(f"on the remote's branch: {str(error).replace(f'{self._top}/', '')}") from None


def _find_entry(name: str, file: str | None) -> ProjectEntry:
    if file:
        return ProjectEntry(name, file)
    if (project := find_project()) is None or name not in project.entries:
        raise SuggestionError(f"no {PROJECT_FILE} here lists the schema {name}: add it, or give --file")
    return project.entries[name]


def _branch_of(name: str) -> str:
    """Returns a name that git allows, and that no other schema gets."""
    plain = re.sub(r"[^\w.-]|\.(?=\.|lock$|$)|^\.", "-", name[:60])
    return f"maskwire-drift/{plain}" + f"-{sha256_hex(name.encode())[:8]}" * (plain != name)


def _judge(client: Client, name: str, schema: Any, options: PullRequestOptions) -> list[list[str]]:
    """Returns the sections on the verdict and the score. Only what could be published is scored."""
    major = None
    while True:
        job = wait_for_job(client, client.check(name, schema, major), DEFAULT_WAIT_SECONDS)
        assert job.result is not None and job.result.check is not None
        report = job.result.check
        if major or report.admitted or not any(each.blocking for each in report.findings):
            break
        major = str(
            max(semver.Version.parse(each.version) for each in client.versions(name, deleted=True)).bump_major()
        )
    scores = (
        wait_for_scores(lambda: client.check_scores(name, job.id), options.score_timeout) if report.admitted else None
    )
    return [markdown.describe_verdict(name, report, major, not options.file), markdown.describe_score(scores)]
