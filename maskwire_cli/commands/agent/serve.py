"""`maskwire agent serve`: an OpenAI-compatible server on the device."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from device_agent.results import Rule
from maskwire_cli.commands._shared.gpu import gpu_option
from maskwire_cli.commands._shared.guards import bind_option
from maskwire_cli.commands._shared.media import fetch_models, media_options
from maskwire_cli.commands._shared.rules import load_rule
from maskwire_cli.commands._shared.services import run_until_signalled
from maskwire_cli.render.output import progress

DEFAULT_PORT = 8480


@click.command("serve")
@click.option("--dir", "directory", type=click.Path(path_type=Path), help="The device's folder, with its schemas.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any but loopback needs an API key.")
@click.option(
    "--port", type=click.IntRange(0, 65_535), default=DEFAULT_PORT, show_default=True, help="0 takes a free one."
)
@click.option("--api-key", envvar="MASKWIRE_API_KEY", show_envvar=True, help="The key that clients must send.")
@click.option(
    "--queue", type=click.IntRange(0, 4096), default=16, show_default=True, help="Requests besides the first."
)
@click.option("--no-inline", is_flag=True, help="Refuse schemas, patterns and choices that are not registered.")
@click.option("--rule", "rules", multiple=True, metavar="NAME=MODULE:FUNCTION", help="A business rule for a schema.")
@click.option(
    "--model",
    type=click.Path(path_type=Path),
    metavar="GGUF",
    help="With --dir, the default is the device's, even after a swap.",
)
@click.option("--context", type=click.IntRange(min=1), help="Tokens for the prompt and the answer together.")
@click.option("--threads", type=click.IntRange(min=1), help="Default: one for each free core.")
@gpu_option
@media_options
@bind_option
def command(
    directory: Path | None,
    host: str,
    port: int,
    api_key: str | None,
    queue: int,
    no_inline: bool,
    rules: tuple[str, ...],
    bind: dict[str, tuple[str, ...]],
    context: int | None,
    **loading: Any,
) -> None:
    """Serve OpenAI's chat completions, responses and transcriptions, under the device's schemas.

    It needs no network. Run 'maskwire agent run' beside it to keep the schemas up to date.
    With --model and no --dir, it needs no enrolment, and serves the schemas and tools that requests bring.
    """
    if not (directory or loading["model"]):
        raise click.UsageError("give --dir DIR for an enrolled device, or --model GGUF")

    from compiler_worker.inline import compile_inline
    from compiler_worker.sandbox.runner import SandboxLimits
    from device_agent.generation.generator import Generator
    from device_agent.generation.model import DEFAULT_CONTEXT
    from device_agent.server.inline import InlineGrammars
    from device_agent.server.service import listen, serve
    from registry.settings import ServerSettings

    limits = SandboxLimits(ServerSettings.job_seconds.get(20), ServerSettings.job_megabytes.get(1024))
    loaded = _load_rules(rules)
    fetch_models(loading)
    with (
        listen(host, port, api_key) as listener,
        nullcontext(directory) if directory else _empty_store() as folder,
        Generator(folder, context=context or DEFAULT_CONTEXT, **loading) as generator,
    ):
        for name in sorted(loaded.keys() - generator.store.snapshot().schemas.keys()):
            progress(f"warning: there is a rule for {name!r}, but the device has no such schema yet")
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/v1"
        inline = InlineGrammars(generator, partial(compile_inline, limits), allowed=not no_inline)
        announce = partial(progress, f"serving {generator.model().name} at {url}")
        run_until_signalled(partial(serve, listener, generator, inline, queue, loaded, bind, api_key, announce))


@contextmanager
def _empty_store() -> Iterator[Path]:
    """Yields the folder of a device that has no schemas and no registry."""
    from device_agent.store.records import STORE_FORMAT, DeviceIdentity, Ledger, Manifest, TrustAnchor
    from device_agent.store.writer import StoreWriter

    with TemporaryDirectory(prefix="maskwire-") as name:
        with StoreWriter(Path(name)) as writer:
            writer.save(Manifest(STORE_FORMAT))
            writer.save(Ledger(STORE_FORMAT, TrustAnchor(bytes(32), 0, ())))  # for /metrics; no agent runs here
            writer.save(
                DeviceIdentity(
                    STORE_FORMAT, "0" * 32, "unenrolled", registry="", broker="", model=None, vocabulary="0" * 64
                )
            )
        yield Path(name)


def _load_rules(given: tuple[str, ...]) -> dict[str, list[Rule]]:
    rules: dict[str, list[Rule]] = {}
    for text in given:
        name, _, target = text.partition("=")
        if not (name and target):
            raise click.BadParameter(f"{text!r} is not NAME=MODULE:FUNCTION", param_hint="--rule")
        rules.setdefault(name, []).append(load_rule(target))
    return rules
