"""The options with which `check` and `publish` take a whole project, and print for a CI job."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

import click
from click.core import ParameterSource

if TYPE_CHECKING:
    from maskwire_cli.project.file import Project

_FILE = click.Path(dir_okay=False, path_type=Path)
_OPTIONS = (
    click.option("--project", type=_FILE, help="The project file. Default: the nearest maskwire.toml."),
    click.option(
        "--format",
        "form",
        type=click.Choice(["text", "github", "gitlab", "markdown"]),
        default="text",
        help="Print GitHub's annotations, GitLab's code quality report, or a Markdown summary.",
    ),
    click.option("--summary", type=_FILE, help="Also add the Markdown summary to this file."),
)
_FOR_A_PROJECT = {"project", "form", "summary", "timeout", "score_timeout", "as_json"}


def project_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options `project`, `form` and `summary`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def output_form(form: str, as_json: bool) -> str:
    """Returns the form to print in."""
    if as_json and form != "text":
        raise click.UsageError("give only one of --json and --format")
    return "json" if as_json else form


def open_project(path: Path | None, allowed: Collection[str]) -> "Project":
    """Reads the project. Refuses the options that are about one schema, except for those in `allowed`."""
    from maskwire_cli.project.file import PROJECT_FILE, find_project, read_project

    context = click.get_current_context()
    for option in context.command.params:
        is_given = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if is_given and option.name not in {*_FOR_A_PROJECT, *allowed}:
            raise click.UsageError(f"{option.opts[0]} is for one schema: give its NAME and FILE, or use {PROJECT_FILE}")
    if (project := read_project(path) if path else find_project()) is None:
        raise click.UsageError(
            f"give NAME and FILE, or list your schemas in a {PROJECT_FILE} here or in a folder above"
        )
    return project
