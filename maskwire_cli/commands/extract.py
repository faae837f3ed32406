"""`maskwire extract` extracts a document from each row of a file."""

import math
import os
import sys
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Any

import click

from maskwire.jsontools import jsontext
from maskwire.tables.cell_text import read_given_time
from maskwire.tables.field_names import AUDIO_FIELDS, IMAGE_FIELDS
from maskwire_cli.commands._shared.gpu import gpu_option
from maskwire_cli.commands._shared.guards import bind_option, grant_option
from maskwire_cli.commands._shared.media import fetch_models, language_option, media_options
from maskwire_cli.commands._shared.rules import load_rule, rule_option
from maskwire_cli.commands._shared.schema_files import defer_option
from maskwire_cli.render.output import json_option, print_warnings, progress

DEFAULT_THRESHOLD = 0.9
DEFAULT_IN_FLIGHT = 32
NOT_ALL_VALID = 3

_FOR_OWN_MODEL = (
    "model",
    "adapter",
    "batch",
    "context",
    "threads",
    "gpu_layers",
    "speech_model",
    "projector",
    "language",
)
_path = click.Path(path_type=Path)


@click.command("extract")
@click.argument("arguments", nargs=-1, required=True, metavar="[NAME] INPUTS")
@click.option("--dir", "directory", type=_path, help="The device's folder; NAME is a schema that it holds.")
@click.option("--schema", type=_path, metavar="FILE", help="Compile this schema here, with no device or server.")
@click.option("--model", type=_path, metavar="GGUF", help="The model. With --dir, the default is the device's.")
@click.option(
    "--output",
    "-o",
    type=_path,
    metavar="FILE",
    help="An .xlsx, .csv, .tsv or .jsonl file for the results. The same command resumes.",
)
@click.option("--mix-settings", is_flag=True, help="Resume although the model or the settings have changed.")
@click.option("--format", type=click.Choice(["xlsx", "csv", "jsonl", "text"]), help="Of INPUTS. Default: by its name.")
@click.option("--sheet", metavar="NAME", help="The sheet of a workbook. Default: the first with a column of texts.")
@click.option("--quotes", type=click.Choice(["cells", "text"]), help="Whether CSV quotes enclose cells or are text.")
@click.option("--encoding", metavar="NAME", help="The encoding of INPUTS. Default: detected.")
@click.option("--schema-encoding", metavar="NAME", help="The encoding of the --schema file. Default: detected.")
@click.option("--expected-encoding", metavar="NAME", help="The encoding of the --expected file. Default: detected.")
@defer_option
@click.option("--text-field", metavar="NAME", help="The column or member with the text. Default: a usual name.")
@click.option("--id-field", metavar="NAME", help="The column or member with the id. Default: id, or the row's number.")
@click.option("--time-field", metavar="NAME", help="The column or member with the time when the text was written.")
@click.option("--reference-time", metavar="TIME", help="When the texts were written, for rows that do not say.")
@click.option("--examples", type=_path, metavar="FILE", help="Learn from these: JSON Lines, or a corrected sheet.")
@click.option("--adapter", type=_path, metavar="FILE", help="Read with this adapter, which `maskwire train` wrote.")
@click.option("--expected", type=_path, metavar="FILE", help="Score each field against these documents.")
@click.option("--threshold", type=click.FloatRange(0, 1), help="Fail if a field's accuracy is lower. Default: 0.9.")
@grant_option
@bind_option
@rule_option
@click.option("--cloud", is_flag=True, help="Let the cloud see a row's text, if the schema allows asking it.")
@click.option("--share", is_flag=True, help="Let documents go to the webhook and be uploaded, if the schema allows.")
@click.option("--share-text", is_flag=True, help="Let a flagged text be sent for review, if the schema allows.")
@click.option("--max-tokens", type=click.IntRange(min=1), help="Finish each document within this many tokens.")
@click.option("--context", type=click.IntRange(min=1), help="Tokens for a row's prompt and document together.")
@click.option("--threads", type=click.IntRange(min=1), help="Default: one for each free core.")
@click.option("--batch", type=click.IntRange(1, 16), help="Rows at once. Default: 16, or 1 with rules or sharing.")
@click.option("--server", metavar="URL", help="Send the texts to this vLLM server. Its key is in MASKWIRE_SERVER_KEY.")
@click.option("--in-flight", type=click.IntRange(1, 1024), help="Rows sent at once. Default: 32, or 1 as for --batch.")
@gpu_option
@media_options
@language_option
@json_option
def command(arguments: tuple[str, ...], output: Path | None, as_json: bool, **options: Any) -> None:
    """Extract a document from each row of INPUTS: a workbook, CSV, JSON Lines, or text with one input a line.

    A workbook or CSV output is the input with a column for each field, and with what to check. Otherwise each result
    is a line of JSON. The exit status is 3 if a row is not valid; with --expected it is 1 if a field is below the
    threshold, and otherwise 0.

    In place of a text, a row may have "audio" or "image": the path of a file, relative to INPUTS.

    \b
      maskwire extract NAME INPUTS --dir DIR -o marked.xlsx
      maskwire extract --schema FILE --model GGUF INPUTS --expected FILE
    """
    directory, schema, threshold = options["directory"], options["schema"], options["threshold"]
    from_store = directory and not schema and len(arguments) == 2
    if not from_store and not (schema and options["model"] and not directory and len(arguments) == 1):
        raise click.UsageError("give NAME INPUTS --dir DIR, or --schema FILE --model GGUF INPUTS")
    if threshold is not None and (math.isnan(threshold) or not options["expected"]):
        raise click.UsageError("--threshold takes a number from 0 to 1, and needs --expected")
    if schema and (options["cloud"] or options["share"] or options["share_text"]):
        raise click.UsageError("--cloud, --share and --share-text go through the registry, so they need --dir")
    if directory and (options["schema_encoding"] or options["defer"]):
        raise click.UsageError("--schema-encoding and --defer are for a schema file, so they cannot be used with --dir")
    if options["server"] is None and options["in_flight"]:
        raise click.UsageError("--in-flight needs --server")
    if options["server"] is not None and (own := [name for name in _FOR_OWN_MODEL if options[name] is not None]):
        raise click.UsageError(f"--server needs --dir and loads no model, so leave out --{own[0].replace('_', '-')}")
    rules = list(map(load_rule, options["rules"]))

    from device_agent import Store, extract
    from device_agent.extraction.expected import open_expected_file
    from device_agent.extraction.inputs import open_rows
    from device_agent.extraction.results_file import ResultsFile, line_for
    from device_agent.extraction.run import default_batch, root_field
    from device_agent.extraction.scoring import RunSummary
    from device_agent.extraction.settings import media_models_for, settings_of
    from device_agent.extraction.sheet_file import SheetFile, is_sheet_output
    from device_agent.extraction.sheet_writers import InputTable
    from device_agent.remote import RemoteGenerator
    from maskwire_cli.commands._shared.generating import open_generator, pin_from_device, pin_from_file, read_examples
    from maskwire_cli.commands._shared.given_adapter import read_adapter
    from maskwire_cli.render.extraction import RunProgress, describe_summary

    fetch_models(options)
    first = AUDIO_FIELDS if options["speech_model"] else IMAGE_FIELDS if options["projector"] else ()
    source, expected = Path(arguments[-1]), options["expected"]
    sheet = SheetFile(output) if output and is_sheet_output(output, source) else None
    if output and output.suffix.lower() in (".json", ""):
        progress(f"Writing JSON Lines to {output}: one result a line.")
    default_time = read_given_time(options["reference_time"]) if options["reference_time"] is not None else None
    with ExitStack() as stack:
        reading = {name: options[name] for name in ("text_field", "id_field", "format", "sheet", "encoding", "quotes")}
        rows, labels = stack.enter_context(open_rows(source, first=first, **reading)), None
        if sheet and not (sheet.was_changed and sheet.results_path.exists()):  # a finished run may be scored again
            sheet.check(len(rows))
        results = stack.enter_context(ResultsFile(sheet.results_path if sheet else output)) if output else None
        is_new = bool(sheet and sheet.was_removed)  # as when a file of results is deleted
        if directory:
            begun_with = results.version_of(arguments[0]) if results and not is_new else None
            pinned = pin_from_device(directory, arguments[0], begun_with)
        else:
            pinned = pin_from_file(schema, options["model"], options["schema_encoding"], options["defer"])
        columns = {name: options[name] for name in ("text_field", "time_field")}
        root, examples = root_field(pinned.grammar), read_examples(options["examples"], pinned.grammar, **columns)
        has_labels = expected and expected.resolve() == source.resolve()
        rows.use_times(options["time_field"], default_time, root.members if has_labels else ())
        if expected:  # checked now, so that an error in it does not wait for the end of the run
            layout = options["id_field"], options["expected_encoding"], options["quotes"]
            labels = stack.enter_context(open_expected_file(expected, rows, root, *layout))
        model, remote = None, None
        if options["server"] is not None:
            key, in_flight = os.environ.get("MASKWIRE_SERVER_KEY") or None, options["in_flight"] or DEFAULT_IN_FLIGHT
            remote = stack.enter_context(
                RemoteGenerator(directory, options["server"], api_key=key, in_flight=in_flight)
            )
            remote.check(pinned)
            settings = settings_of(pinned, remote.model_name, options, examples)
        else:
            model = Path(options["model"] or pinned.model_path or Store(directory).model_path())
            options["adapter"] = read_adapter(options, pinned, model)
            options |= media_models_for(Store(directory), model, rows.file.names, options) if directory else {}
            settings = settings_of(pinned, model, options, examples)
        run = {"schema": pinned.name, "version": pinned.version, "settings": settings}
        if sheet and results and is_new:
            results.clear_unless_current(rows, run)
            sheet.forget()
        if labels and examples and (seen := labels.count_texts(example.text for example in examples)):
            print_warnings([f"{seen:,} of the labelled rows are also examples, so the scores are too high"])
        tally = RunSummary(run, root, labels)
        for result in results.earlier(rows, run, options["mix_settings"]) if results else ():
            tally.add(result)
        if done := tally.rows:
            progress(f"Resuming: {done:,} of {len(rows):,} rows are done.")
        if done < len(rows):  # a finished run is scored again without loading the model
            if sheet:
                sheet.check(len(rows))
            shown = RunProgress(islice(rows, done, None), done)
            generator = remote or open_generator(directory, model, options)
            if not remote:
                stack.enter_context(generator)
            passed = {
                name: options[name]
                for name in ("max_tokens", "cloud", "share", "share_text", "grant", "bind", "adapter", "language")
            }
            passed |= {"rules": rules, "examples": examples, "on_progress": shown.update}
            passed["batch"] = options["batch"] or options["in_flight"] or default_batch(generator, passed)
            extracted = stack.enter_context(closing(extract(generator, pinned, islice(rows, done, None), **passed)))
            for row in shown.follow(extracted):
                result = line_for(row, run, row.outcome())
                if results:
                    results.append(result)
                elif as_json:  # the results come first in the summary, so that none has to be kept
                    before = ",\n" if tally.rows else '{"results": [\n'
                    click.echo((before + jsontext.dumps(result)).encode(), nl=False)
                else:
                    click.echo(jsontext.dumps(result).encode())
                tally.add(result)
        if sheet and sheet.was_changed and done == len(rows):
            progress(f"{output} has been changed since it was written, so it is left as it is.")
        elif sheet and results:
            sheet.write(InputTable.of_file(rows.file, rows.text_name), root, results)
            progress(f"Wrote {output}; the column 'to check' says what to look at.")
    summary = tally.summary(DEFAULT_THRESHOLD if threshold is None else threshold)
    if as_json:
        text = jsontext.dumps(summary, indent=2)
        click.echo((text if output else "\n]," + text.removeprefix("{")).encode())
    else:
        click.echo(describe_summary(summary), err=not output)
    if below := summary.get("below_threshold"):
        progress(f"error: below the threshold of {summary['threshold']:.1%}: {', '.join(map(repr, below))}")
        sys.exit(1)
    if labels is None and summary["valid"] < len(rows):
        sys.exit(NOT_ALL_VALID)
