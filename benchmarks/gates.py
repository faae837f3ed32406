"""Runs seeded rollouts on made-up fleets through the gates, and writes a table in docs/benchmarks/fleet.md.

python -m benchmarks.gates [--rollouts 200] [--write]
"""

from collections import Counter
from pathlib import Path

import click

from benchmarks.report import Table, write_page
from tests.support.fleet.simulated_rollouts import BAD, GOOD, roll_out

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks" / "fleet.md"
SHARE = 10
MAX_GOOD_STOPPED = 0.02


@click.command()
@click.option("--rollouts", default=200, type=click.IntRange(1), help="How many for each version.")
@click.option("--seed", default=10_000, help="The first seed.")
@click.option("--write", is_flag=True, help=f"Put the table in {PAGE.name}.")
def main(rollouts: int, seed: int, write: bool) -> None:
    """Count where good and bad versions are stopped. Exit with 1 if a target is missed."""
    table = Table("gates", ["Version", f"Rolled back by {SHARE}%", f"Paused by {SHARE}%", "Stopped later", "Done"])
    table.note, missed = f"{rollouts:,} rollouts of each version, on different fleets.", []
    for index, (title, version) in enumerate((GOOD | BAD).items()):
        ends, first = Counter[str](), seed + index * rollouts
        for each in range(first, first + rollouts):
            state, share, reason = roll_out(each, version)
            ends[end := state if state == "done" or share <= SHARE else "later"] += 1
            if end != "done" if title in GOOD else end in ("later", "done"):
                click.echo(f"{title}, seed {each}: {reason}", err=True)
        kind = "Good" if title in GOOD else "Bad"
        table.rows.append([f"{kind}: {title}", *(ends[end] for end in ("rolled_back", "paused", "later", "done"))])
        click.echo(table.rows[-1], err=True)
        if rollouts - ends["done"] > MAX_GOOD_STOPPED * rollouts if title in GOOD else ends["later"] + ends["done"]:
            missed.append(title)
    click.echo(table.markdown())
    if write:
        write_page([table], PAGE)
    if missed:
        raise click.ClickException(f"the target is missed for: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
