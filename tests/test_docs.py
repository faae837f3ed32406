"""The manual's links lead somewhere, and its commands and options exist."""

import re
import shlex
from pathlib import Path

import click
import pytest

from maskwire_cli.main import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(page):
    for language, block in FENCED.findall(page.read_text(encoding="utf-8")):
        if language in ("sh", "console"):
            for text in re.findall(r"(?:^|\$ |\$\(|& |until )maskwire ([^\n|&;)>]*)", block.replace("\\\n", ""), re.M):
                yield shlex.split(text, comments=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_leads_to_every_page():
    readme = prose(PAGES[0])
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme]


def test_every_table_of_figures_is_filled():
    assert not [page.name for page in PAGES if re.search(r"<!-- [\w -]+ -->\s*<!-- end -->", prose(page))]


def test_commands_and_options_exist():
    shown = [(page.name, words) for page in PAGES for words in commands(page)]
    assert len(shown) > 50
    unknown = []
    for page, words in shown:
        command, rest = cli, list(words)
        while isinstance(command, click.Group) and rest and not rest[0].startswith("-"):
            command = command.get_command(click.Context(command), rest.pop(0))
        options = {name for each in command.params for name in each.opts + each.secondary_opts} if command else set()
        if not command or {word.partition("=")[0] for word in rest if word.startswith("--")} - options:
            unknown.append((page, shlex.join(words)))
    assert not unknown
