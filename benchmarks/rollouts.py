"""Runs unattended rollouts on the production processes, and writes tables in docs/benchmarks/fleet.md.

python -m benchmarks.rollouts fleet --model VOCABULARY.gguf [--devices 500]
python -m benchmarks.rollouts shadow --model MODEL.gguf
"""

import asyncio
import contextlib
import copy
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import asyncpg
import click

from benchmarks.report import Table, machine, write_page
from maskwire.client import Client, Mode
from maskwire.resources.rollouts import DEFAULT_STAGES, Gates, RolloutInfo, RolloutRequest
from tests.support.servers.stack import ProductionStack

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "benchmarks" / "fleet.md"
TICKET, WITH_OPTIONAL = (
    json.loads((ROOT / "examples" / name).read_bytes()) for name in ("ticket.json", "ticket-v2.json")
)
HEARTBEAT_SECONDS = 10
SOAK_SECONDS = 5
DOWN_SECONDS = 2
LIMIT_SECONDS = 900
CONTROLLERS = ("one", "killed", "two")
# The registry's account of a rollout is not trusted here: this reads what each device was told, and has reported.
_REACHED = """
    SELECT device_number, desired_version = $2 OR version = $2, desired_shadow IS NOT NULL
    FROM deployments WHERE name = $1
"""


@click.group()
def main() -> None:
    pass


def _options(function: Callable[..., None]) -> Callable[..., None]:
    function = click.option("--model", required=True, type=click.Path(exists=True, path_type=Path))(function)
    return click.option("--write", is_flag=True, help=f"Put the table in {PAGE.name}.")(function)


@main.command()
@_options
@click.option("--devices", default=500)
def fleet(model: Path, write: bool, devices: int) -> None:
    """A good and a broken version, with one controller, one that is killed, and two."""
    header = [
        "Controllers",
        "Version",
        "First stage",
        "Ends as",
        "Sent as shadow to",
        "Sent as active to",
        "Decisions",
        "Time",
    ]
    table = Table("fleet", header)
    with _stack(model, HEARTBEAT_SECONDS) as (stack, client):
        breaks = [f"--break=ticket-{kind}@1.2.0" for kind in CONTROLLERS]
        stack.spawn("simulate", "simulate", "--devices", devices, "--model", model, *breaks, env=stack.env)
        for kind in CONTROLLERS:
            name = f"ticket-{kind}"
            for schema in (TICKET, WITH_OPTIONAL, WITH_OPTIONAL | {"properties": _more(WITH_OPTIONAL)}):
                client.wait(client.publish(name, schema))
            client.roll_out_to_all(name, "1.0.0")
            _wait(lambda name=name: client.rollout(name).devices.applied == devices)
            if kind == "two":
                stack.start_service("gateway")
            for version, stages in (
                ("1.1.0", DEFAULT_STAGES),
                ("1.2.0", DEFAULT_STAGES),
                ("1.2.0", DEFAULT_STAGES[1:]),
            ):
                request = RolloutRequest(version, stages=list(stages), soak_seconds=SOAK_SECONDS)
                began, started = time.monotonic(), client.roll_out(name, request)
                ended, shadowed, activated = asyncio.run(_follow(stack, client, started, kills=kind == "killed"))
                seconds = time.monotonic() - began
                good = version == "1.1.0"
                row = [kind, "good" if good else "broken", stages[0].title, ended.state, shadowed, activated]
                table.rows.append([*row, len(ended.decisions), f"{seconds:.0f} s"])
                click.echo(f"{table.rows[-1]}: {ended.reason}", err=True)
                if good:
                    expected = ended.state == "done" and ended.devices.applied == devices
                    expected = expected and [each.stage for each in ended.decisions] == [1, 2, 3, 4, 5, 5]
                else:
                    share = max(1, int(devices * stages[0].share / 100))
                    expected = ended.state == "rolled_back" and 0 < shadowed + activated <= share
                if not expected:
                    raise click.ClickException(f"that is not what should happen:\n{stack.logs()[-5000:]}")
                _wait(lambda name=name: (counts := client.rollout(name).devices).applied == counts.total)
    table.note = f"{devices:,} devices, with the vocabulary of {model.name}."
    _finish(table, write)


@main.command()
@_options
def shadow(model: Path, write: bool) -> None:
    """Candidates in the shadow of a real model, on a real agent."""
    from device_agent import Generator

    lines = (ROOT / "benchmarks" / "generation" / "cases" / "ticket.jsonl").read_text().splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    narrowed = copy.deepcopy(TICKET)
    narrowed["properties"]["action"]["enum"].remove("refund")
    header = ["Candidate", "Documents", "Invalid", "Steps that differ", "Same output", "Shadow gate", "The rollout"]
    table = Table("shadow", header)
    with _stack(model, 2) as (stack, client):
        stack.start_agent(device := stack.enrol(model))
        plain = None
        for name, title, schema, mode, version in (
            ("added", "An optional field added", WITH_OPTIONAL, None, None),
            ("narrowed", "`refund` taken out of an enum, as a minor in `FORWARD` mode", narrowed, Mode.FORWARD, None),
            ("breaking", "The same, as a new major", narrowed, None, "2.0.0"),
        ):
            client.wait(client.publish(name, TICKET))
            client.roll_out_to_all(name, "1.0.0")
            stack.wait_for_version(device, name, "1.0.0")
            if mode:
                client.set_mode(name, mode)
            candidate = client.wait(client.publish(name, schema, version)).result.version

            def written(name: str = name) -> list[str]:
                with Generator(device, threads=1) as generator:
                    results = [generator.generate(name, text, max_tokens=96) for text in texts]
                    return [result.text or str(result.best_guess) for result in results]

            plain = plain or written()
            gates = Gates(min_documents=len(texts))
            started = client.roll_out(
                name, RolloutRequest(candidate, soak_seconds=0, patience_seconds=3600, gates=gates)
            )
            if version:
                # An advisory gate concludes at the first invalid document, so the stage is held open for the rest.
                client.steer(started.id, "pause")
            _wait(lambda started=started: client.rollout_by_id(started.id).stages[0].devices.applied)
            same = sum(one == other for one, other in zip(plain, written(), strict=True))
            _wait(lambda started=started: client.rollout_by_id(started.id).stages[0].gates[1].sample == len(texts))
            if version:
                client.steer(started.id, "resume")
            _wait(lambda started=started: client.rollout_by_id(started.id).stages[0].ended_at)
            ended = client.rollout_by_id(started.id)
            gate = ended.stages[0].gates[1]
            usage = next(iter(client.devices())).usage
            counts = next(each.counters for each in usage if (each.schema, each.version) == (name, candidate))
            differing = f"{counts['shadow_differing_steps']:,} of {counts['shadow_steps']:,}"
            verdict = gate.verdict + (" (advice)" if gate.advisory else "")
            outcome = "goes on" if ended.stage > 1 else ended.state.replace("_", " ")
            table.rows.append([title, gate.sample, counts.get("shadow_invalid", 0), differing, same, verdict, outcome])
            click.echo(table.rows[-1], err=True)
    table.note = f"{model.name}. {machine(['llama-cpp-python'])}"
    _finish(table, write)


@contextlib.contextmanager
def _stack(model: Path, heartbeat: int) -> Iterator[tuple[Any, Client]]:
    with (
        tempfile.TemporaryDirectory(prefix="maskwire-rollouts-") as folder,
        ProductionStack(Path(folder), heartbeat_seconds=heartbeat) as stack,
    ):
        stack.run("vocab", "add", model)
        yield stack, stack.client()


def _more(schema: dict[str, Any]) -> dict[str, Any]:
    return schema["properties"] | {"urgent": {"type": "boolean"}}


def _wait(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + LIMIT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise click.ClickException(f"nothing has happened for {LIMIT_SECONDS} s")
        time.sleep(0.5)


async def _follow(stack: Any, client: Client, info: RolloutInfo, *, kills: bool) -> tuple[RolloutInfo, int, int]:
    """Counts the devices that were ever sent the version. With `kills`, the gateway dies once in every stage."""
    database = await asyncpg.connect(stack.server_env["MASKWIRE_DATABASE_URL"])
    shadowed, activated, killed_in, deadline = set[int](), set[int](), 0, time.monotonic() + LIMIT_SECONDS
    try:
        while info.state == "running" and time.monotonic() < deadline:
            for _ in range(10):
                for device, active, in_shadow in await database.fetch(_REACHED, info.name, info.version):
                    activated.update([device] if active else [])
                    shadowed.update([device] if in_shadow else [])
                if kills and killed_in < info.stage and (shadowed or activated):
                    killed_in = info.stage
                    stack.services["gateway"].kill()
                    await asyncio.sleep(DOWN_SECONDS)
                    stack.start_service("gateway")
                await asyncio.sleep(0.05)
            info = client.rollout_by_id(info.id)
    finally:
        await database.close()
    return info, len(shadowed), len(activated)


def _finish(table: Table, write: bool) -> None:
    click.echo(table.markdown())
    if write:
        write_page([table], PAGE)


if __name__ == "__main__":
    main()
