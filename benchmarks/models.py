"""Measures model delivery on `maskwire dev` and a real agent, and writes tables in docs/benchmarks/fleet.md.

python -m benchmarks.models kills [--kills 100]
python -m benchmarks.models memory SMALL.gguf LARGE.gguf
"""

import contextlib
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import click

from benchmarks.report import Table, size, write_page
from device_agent.store.reader import StoreReader
from tests.support.fleet import model_kills
from tests.support.fleet.model_bench import SCHEMAS
from tests.support.models import small_vocabulary_gguf
from tests.support.servers.stack import DevStack

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks" / "fleet.md"
LIMIT_SECONDS = 900

_write_option = click.option("--write", is_flag=True, help=f"Put the table in {PAGE.name}.")


@click.group()
def main() -> None:
    pass


@main.command()
@_write_option
@click.option("--kills", "count", default=100)
def kills(write: bool, count: int) -> None:
    """Kills the agent and cuts its connections, while an application generates."""
    with tempfile.TemporaryDirectory(prefix="maskwire-benchmarks-") as folder:
        found = model_kills.run(Path(folder), count, seed=0)
    note = (
        f"{found.rollouts} rollouts and {found.rollbacks} rollbacks finished, with {found.cuts} cut connections. "
        f"The link carried {size(found.sent)} for {size(found.needed)} of models. The application generated "
        f"{found.generated.total():,} valid documents, and {len(found.failures)} of its calls failed."
    )
    rows = [(phase, found.phases[phase]) for phase in model_kills.PHASES]
    _finish(Table("model-kills", ["When the agent was killed", "Kills"], list(rows), note), write)
    if found.failures:
        raise found.failures[0]


@main.command()
@_write_option
@click.argument("files", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def memory(write: bool, files: tuple[Path, ...]) -> None:
    """Delivers each file to a new device, and samples the memory of each process."""
    header = ["Model", "File", "Agent", "Download", "Trial load", "Registry"]
    rows = []
    for file in files:
        peaks = _deliver(file)
        rows.append([file.stem, size(file.stat().st_size), *(size(peaks[name]) for name in header[2:])])
    _finish(Table("model-memory", header, list(rows)), write)


def _deliver(file: Path) -> Counter[str]:
    with tempfile.TemporaryDirectory(prefix="maskwire-benchmarks-") as folder, DevStack(Path(folder)) as stack:
        own, client = small_vocabulary_gguf(Path(folder, "own.gguf")), stack.client()
        stack.run("vocab", "add", own)
        client.roll_out_to_all("answer", stack.publish("answer", SCHEMAS["1.0.0"])["version"])
        stack.run("model", "add", "next", file)
        agent = stack.start_agent(device := stack.enrol(own)).popen.pid
        stack.wait_for_version(device, "answer", "1.0.0")
        client.roll_out_to_all("next", "next")
        peaks, deadline = Counter[str](), time.monotonic() + LIMIT_SECONDS
        while not StoreReader(device).snapshot().delivered_model:
            if time.monotonic() > deadline:
                raise click.ClickException(f"the model did not arrive:\n{stack.logs()}")
            peaks |= _private_memory("Agent", agent) | _private_memory("Registry", stack.process.popen.pid)
            for child in Path(f"/proc/{agent}/task/{agent}/children").read_text().split():
                with contextlib.suppress(OSError):
                    is_trial = b"trial_load" in Path(f"/proc/{child}/cmdline").read_bytes()
                    peaks |= _private_memory("Trial load" if is_trial else "Download", int(child))
            time.sleep(0.01)
        return peaks


def _private_memory(name: str, process: int) -> Counter[str]:
    found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return Counter({name: int(found[1]) * 1024 if found else 0})


def _finish(table: Table, write: bool) -> None:
    click.echo(table.markdown())
    if write:
        write_page([table], PAGE)


if __name__ == "__main__":
    main()
