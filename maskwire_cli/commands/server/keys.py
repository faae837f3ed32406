"""`maskwire server keys`."""

from pathlib import Path

import click

from maskwire_cli import output


@click.group("keys")
def command() -> None:
    """The keys that devices trust."""


@command.command("create")
@click.option("--dir", "directory", required=True, type=click.Path(path_type=Path), help="Where to write them.")
@output.json_option
def create_keys(directory: Path, as_json: bool) -> None:
    """Make a root key, an online key and the first key list."""
    from registry import keys

    fingerprint = keys.create(directory)
    root, online, lists = (str(directory / name) for name in (keys.ROOT_KEY, keys.ONLINE_KEY, keys.KEY_LISTS))
    output.result(
        as_json,
        {"root_fingerprint": fingerprint, "root_key": root, "online_key": online, "key_lists": lists},
        f"Root {fingerprint}\n"
        f"  {root}: keep it offline; no process needs it\n"
        f"  {online}: MASKWIRE_ONLINE_KEY_FILE, for the gateway only\n"
        f"  {lists}: MASKWIRE_KEY_LIST_FILE; it is public",
    )
