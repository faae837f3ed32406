"""`maskwire generate` generates one document, from a device's store or from a schema file."""

import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import click

from device_agent.results import NO_COMMAND, NO_SPEECH, Result
from maskwire.jsontools import jsontext
from maskwire.tables.cell_text import read_given_time
from maskwire_cli.commands._shared.gpu import gpu_option
from maskwire_cli.commands._shared.guards import bind_option, grant_option
from maskwire_cli.commands._shared.media import fetch_models, language_option, media_options
from maskwire_cli.commands._shared.rules import load_rule, rule_option
from maskwire_cli.commands._shared.schema_files import schema_options
from maskwire_cli.render.output import json_option, printable, progress

NEEDS_REVIEW = 3
MAX_INPUT_SIZE = 16 * 1024 * 1024
MAX_MEDIA_SIZE = 1024 * 1024 * 1024
PROGRESS_SECONDS = 3

_RECORDINGS = (".wav", ".flac", ".mp3", ".ogg", ".opus")
_LOADING = ("model", "context", "threads", "gpu_layers", "speech_model", "projector")
_path = click.Path(path_type=Path)


@click.command("generate")
@click.argument("arguments", nargs=-1, metavar="[NAME] [PROMPT]")
@click.option("--dir", "directory", type=_path, help="The device's folder; NAME is a schema that it holds.")
@click.option("--schema", type=_path, metavar="FILE", help="Compile this schema here, with no device or server.")
@click.option("--model", type=_path, metavar="GGUF", help="The model. With --dir, the default is the device's.")
@click.option("--audio", type=_path, metavar="FILE", help="Hear this recording: WAV, FLAC, MP3 or Ogg.")
@click.option("--image", type=_path, metavar="FILE", help="Read this image, with a vision model.")
@click.option("--examples", type=_path, metavar="FILE", help="Learn from these: JSON Lines, or a corrected sheet.")
@click.option("--adapter", type=_path, metavar="FILE", help="Read with this adapter, which `maskwire train` wrote.")
@click.option("--reference-time", metavar="TIME", help='When the text was written, for "tomorrow": a time, or now.')
@click.option("--max-tokens", type=click.IntRange(min=1), help="Finish the document within this many tokens.")
@click.option("--temperature", type=click.FloatRange(min=0), default=0.0, help="The default, 0, is greedy.")
@click.option("--seed", type=click.IntRange(min=0), help="Makes sampling repeatable.")
@click.option("--reasoning-tokens", type=click.IntRange(min=0), default=0, help="Let the model think first.")
@grant_option
@bind_option
@rule_option
@click.option("--cloud-text", metavar="TEXT", help="What the cloud may be shown, if the schema allows asking it.")
@click.option("--share", is_flag=True, help="Let the document go to the webhook and be uploaded, if the schema allows.")
@click.option("--share-text", is_flag=True, help="Let a flagged text be sent for review, if the schema allows.")
@click.option("--context", type=click.IntRange(min=1), help="Tokens for the prompt and the document together.")
@click.option("--threads", type=click.IntRange(min=1), help="Default: one for each free core.")
@gpu_option
@media_options
@language_option
@schema_options
@json_option
def command(
    arguments: tuple[str, ...],
    directory: Path | None,
    schema: Path | None,
    audio: Path | None,
    image: Path | None,
    encoding: str | None,
    defer: tuple[str, ...],
    as_json: bool,
    **options: Any,
) -> None:
    """Print a document for PROMPT that is valid under a schema. A PROMPT of - is read from standard input.

    If a value needs review, the exit status is 3. The best guesses are then shown on standard error, or by --json.

    \b
      maskwire generate NAME PROMPT --dir DIR
      maskwire generate --schema FILE --model GGUF PROMPT
      maskwire generate NAME --dir DIR --audio FILE
      maskwire generate --schema FILE --model HuggingFaceTB/SmolVLM-256M-Instruct --image FILE
    """
    loading = {name: options.pop(name) for name in _LOADING}
    prompts = arguments[bool(directory) :]
    if (audio and image) or ((audio or image) and prompts):
        raise click.UsageError("give one input: PROMPT, --audio FILE or --image FILE")
    from_store = directory and not schema and arguments
    if not (from_store or (schema and loading["model"] and not directory)) or len(prompts) != (not (audio or image)):
        raise click.UsageError("give NAME PROMPT --dir DIR, or --schema FILE --model GGUF PROMPT (quote the prompt)")
    if schema and (options["cloud_text"] is not None or options["share"] or options["share_text"]):
        raise click.UsageError("--cloud-text, --share and --share-text go through the registry, so they need --dir")
    if directory and (encoding or defer):
        raise click.UsageError("--encoding and --defer are for a schema file, so they cannot be used with --dir")
    options["rules"] = list(map(load_rule, options["rules"]))
    if options["reference_time"] is not None:
        options["reference_time"] = read_given_time(options["reference_time"])

    from device_agent import Audio, Image
    from device_agent.extraction.run import bind_schema
    from device_agent.generation.guards import narrowed
    from maskwire_cli.commands._shared.generating import open_generator, pin_from_device, pin_from_file, read_examples
    from maskwire_cli.commands._shared.given_adapter import read_adapter

    prompt: str | Audio | Image
    if path := audio or image:
        kind = Audio if audio else Image
        prompt = (
            kind.from_bytes(_input_bytes(MAX_MEDIA_SIZE), "standard input") if str(path) == "-" else kind.open(path)
        )
    elif (prompt := prompts[0]) == "-":
        prompt = _input_bytes(MAX_INPUT_SIZE).decode("utf-8-sig", errors="surrogateescape").rstrip("\r\n")
    elif loading["speech_model"] and prompt.lower().endswith(_RECORDINGS):
        prompt = Audio.open(prompt)
    fetch_models(loading)
    model = loading["model"]
    if directory:
        pinned = pin_from_device(directory, arguments[0])
    else:
        assert schema and model
        pinned = pin_from_file(schema, model, encoding, defer)
    options["examples"] = read_examples(options["examples"], pinned.grammar)
    options["adapter"] = read_adapter(options, pinned, model or pinned.model_path)
    narrowed(pinned.grammar, options["grant"], options["bind"])  # so that a fault does not wait for the model
    with open_generator(directory, model, loading) as generator:
        generate = bind_schema(generator, pinned)
        result = generate(prompt, on_progress=_progress_lines(), **options)
        _show(result, as_json)  # closing the model may wait for a shadow version


def _progress_lines() -> Callable[[str, int, int], None]:
    """Returns an `on_progress` that says when learning begins, and then prints a line every few seconds."""
    due, is_learning = time.monotonic() + PROGRESS_SECONDS, False

    def report(stage: str, done: int, total: int) -> None:
        nonlocal due, is_learning
        if stage == "learning" and not is_learning:
            is_learning = True
            progress(f"Learning from {total:,} examples. This is done once.")
        elif time.monotonic() > due and done < total:
            due = time.monotonic() + PROGRESS_SECONDS
            progress(f"{stage.capitalize()}: {done:,} of {total:,} {'examples' if stage == 'learning' else 'tokens'}")

    return report


def _show(result: Result, as_json: bool) -> None:
    if as_json:
        click.echo(jsontext.dumps(result.as_dict(), indent=2))
    else:
        if result.words:
            progress(printable(f"heard: {result.transcript}"))
        for step in (step for step in result.steps if step.action != "review"):
            places = ", ".join(pointer or "the document" for pointer in step.pointers)
            progress(f"{step.action} {places}: {step.outcome}" + (f" ({step.detail})" if step.detail else ""))
    if result.status == "valid":
        if not as_json:
            click.echo(result.text)
        return
    if ignored := next((each for each in result.fields.values() if each.reason in (NO_SPEECH, NO_COMMAND)), None):
        progress(f"no document: {ignored.message}")
        sys.exit(NEEDS_REVIEW)
    flagged = sum(field.review for field in result.fields.values())
    progress(f"needs review: {flagged} of {len(result.fields)} values, marked with !")
    for pointer, field in result.fields.items():
        if field.review or not as_json:
            line = f"{'!' if field.review else ' '} {pointer or 'the document'}: {jsontext.dumps(field.value)}"
            progress(printable(f"{line}  ({field.reason}: {field.message})" if field.review else line))
    if result.closed_by_budget:
        progress("The token budget was too small: see --max-tokens and --context.")
    sys.exit(NEEDS_REVIEW)


def _input_bytes(limit: int) -> bytes:
    if len(data := b"".join(islice(iter(partial(sys.stdin.buffer.read, 1 << 20), b""), (limit >> 20) + 1))) > limit:
        raise click.ClickException(f"standard input is larger than the limit of {limit >> 20:,} MiB")
    return data
