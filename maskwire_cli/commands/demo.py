"""`maskwire demo`."""

import importlib.util
import shutil
import signal
import sys
from pathlib import Path

import click

from maskwire.errors import MaskwireError, MissingExtraError
from maskwire_cli.commands._shared.services import require_server_extra
from maskwire_cli.render import output


@click.command("demo")
@click.option("--model", type=click.Path(path_type=Path), metavar="GGUF", help="An instruct model of your own.")
@click.option("--no-model", is_flag=True, help="Show publish, patch and rollback only. Needs no download.")
@click.option("--stay", is_flag=True, help="Then keep running, with the admin UI and a simulated fleet, until Ctrl-C.")
@click.option("--save-model", type=click.Path(dir_okay=False, path_type=Path), help="Only copy the demo's model here.")
@output.json_option
def command(model: Path | None, no_model: bool, stay: bool, save_model: Path | None, as_json: bool) -> None:
    """Publish a schema, patch it onto a device, generate under it, and roll it back.

    Everything runs on loopback in a temporary folder. The default model is downloaded once.
    """
    if sum(map(bool, (model, no_model, save_model))) > 1:
        raise click.UsageError("give only one of --model, --no-model and --save-model")
    if save_model and save_model.exists():
        raise MaskwireError(f"{save_model} exists already; remove it, or give another name")
    if not no_model and not all(map(importlib.util.find_spec, ("llama_cpp", "huggingface_hub", "platformdirs"))):
        raise MissingExtraError("the demo, unless run with --no-model,", "all")
    require_server_extra("demo")
    from maskwire.tokenizers.gguf_header import read_header
    from maskwire.tokenizers.gguf_shards import count_tensors
    from maskwire_cli.dev.demo.shell import open_shell
    from maskwire_cli.dev.demo.small_vocabulary import write_small_vocabulary
    from maskwire_cli.dev.demo.tour import Tour

    # These signals would otherwise end the process without its clean-up.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    if model and not count_tensors(model, read_header(model)):
        raise MaskwireError(f"{model} holds only a vocabulary: give a model with weights, or use --no-model")
    if not model and not no_model:
        from maskwire_cli.hub.models import demo_model

        model = demo_model(output.progress)
        if save_model:
            shutil.copyfile(model, save_model)
            output.print_result(as_json, {"path": str(save_model)}, f"Saved {model.name} as {save_model}")
            return
    with open_shell() as shell:
        model = model or write_small_vocabulary(shell.folder / "small-vocabulary.gguf")
        tour = Tour(shell, model, not no_model, output.progress if as_json else click.echo)
        tour.run()
        if stay:
            login = tour.add_simulated_fleet()
            text = (
                f"\nThe admin UI is at {login['ui']}\nSign in with {login['token']}\nCtrl-C stops and removes it all."
            )
            output.print_result(as_json, {"steps": tour.steps, **login}, text)
            shell.idle()
            return
    output.print_result(
        as_json, {"steps": tour.steps}, "\nDone. The registry and the device have been stopped and removed."
    )
