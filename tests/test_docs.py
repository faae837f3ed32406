"""The manual's links and commands exist, and the README and the tutorial work as written."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest

from maskwire_cli.main import cli
from tests.frozen import manual

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
README, TUTORIAL = ROOT / "README.md", DOCS / "tutorial.md"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.M | re.S)
END_OF_BLOCK = "--- end of block ---"


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks(page):
    return FENCED.findall(page.read_text(encoding="utf-8"))


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Each link to a file of the repository, as that file and the heading in it."""
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"\s]+)', re.sub(r"`[^`\n]*`", "", prose(page))):
        name, _, anchor = link.partition("#")
        yield (page.parent / name).resolve() if name else page, anchor


def commands(page):
    for language, block in blocks(page):
        if language in ("sh", "console"):
            for text in re.findall(r"(?:^ *|\$\(|& |until )maskwire ([^\n|&;)>]*)", block.replace("\\\n", ""), re.M):
                yield shlex.split(text, comments=True)


def all_commands(group, prefix=""):
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(click.Context(group), name)
        if isinstance(command, click.Group):
            yield from all_commands(command, f"{prefix}{name} ")
        else:
            yield f"{prefix}{name}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_a_file_and_a_heading(page):
    assert not [link for link in links(page) if not link[0].exists() or (link[1] and link[1] not in anchors(link[0]))]


def test_the_readme_or_the_list_of_benchmarks_leads_to_every_page():
    listed = {target for page in (README, DOCS / "benchmarks" / "README.md") for target, _ in links(page)}
    assert not [name_of(page) for page in PAGES[1:] if page.resolve() not in listed]


def test_every_table_of_figures_is_filled():
    assert not [name_of(page) for page in PAGES if re.search(r"<!-- [\w -]+ -->\s*<!-- end -->", prose(page))]


def test_commands_and_options_exist():
    shown = [(name_of(page), words) for page in PAGES for words in commands(page)]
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


def test_the_reference_lists_every_command_with_options_that_exist():
    listed = []
    for names, options in re.findall(r"^\| (`.*?) \|.*\|(.*)\|$", prose(DOCS / "reference" / "commands.md"), re.M):
        row = re.findall(r"`([a-z-]+(?: [a-z-]+)*)", names)
        for option in re.findall(r"`(-[\w-]+)`", options):
            assert any(manual.has_command(f"{command} {option}") for command in row), f"{names} has no {option}"
        listed += row
    assert set(all_commands(cli)) <= set(listed)
    assert all(map(manual.has_command, listed))


def steps(page):
    """The page's commands in order, each with the lines of output that the page promises."""
    found = []
    for language, block in blocks(page):
        if language == "text":
            found[-1][1].extend(block.splitlines())
        elif language == "python":
            found.append((f"cat > app.py <<'EOF'\n{block}EOF\npython app.py", []))
        elif "pip install" not in block:  # The tests already run in such an installation.
            found.append((block.replace("maskwire dev ", "maskwire dev --port 0 --mqtt-port 0 "), []))
    return found


@pytest.mark.slow
@pytest.mark.parametrize("page", [README, TUTORIAL], ids=name_of)
def test_the_commands_print_what_the_page_promises(page, granite, tmp_path):
    clone, log, expected = tmp_path / "clone", tmp_path / "log", steps(page)
    shutil.copytree(ROOT / "examples", clone / "examples")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MASKWIRE_")}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment["HF_HUB_OFFLINE"] = "1"  # the fixture has put the model into the user's cache
    script = "".join(f"{commands}\necho {END_OF_BLOCK}\n" for commands, _ in expected)
    with log.open("wb") as file:
        options = {"cwd": clone, "env": environment, "stdout": file, "stderr": file, "start_new_session": True}
        shell = subprocess.Popen(["bash", "-e", "-c", script], **options)
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            shell.wait(timeout=600)
        assert shell.returncode == 0, log.read_text(encoding="utf-8")
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()

    outputs = log.read_text(encoding="utf-8").split(END_OF_BLOCK)[:-1]
    assert any(promised for _, promised in expected)
    for (_, promised), output in zip(expected, outputs, strict=True):
        lines = iter(output.splitlines())
        for line in promised:
            pattern = re.escape(line).replace(re.escape("..."), ".*")
            assert any(re.fullmatch(pattern, each) for each in lines), f"{line!r} is not in:\n{output}"
    assert {path.name for path in clone.iterdir()} == {"examples", "model.gguf"}


@pytest.mark.parametrize("page", [README, TUTORIAL], ids=name_of)
def test_a_page_that_stays_in_the_clone_builds_the_extension_there(page):
    [install] = re.findall(r"pip install .*", page.read_text(encoding="utf-8"))
    assert install.startswith("pip install -e ")


def test_sources_that_hide_an_installation_say_what_to_do(tmp_path):
    shutil.copytree(ROOT / "maskwire", tmp_path / "maskwire", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    ended = subprocess.run(
        [sys.executable, "-S", "-c", "import maskwire"], cwd=tmp_path, capture_output=True, text=True
    )
    assert f"sources in {tmp_path}, where its C extension is not built" in ended.stderr
