"""`maskwire train` trains an adapter on a schema's examples: on this machine, or as a job of the registry."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from maskwire.errors import MaskwireError
from maskwire.jsontools import jsontext
from maskwire.labels.examples import Example, dump_examples, read_examples, text_key
from maskwire.resources.training import MAX_CLOUD_EXAMPLES
from maskwire.system.files import write_atomically
from maskwire_cli.commands._shared import training_jobs
from maskwire_cli.commands._shared.client import connect
from maskwire_cli.commands._shared.schema_files import read_schema_file, schema_options
from maskwire_cli.render.output import json_option, print_warnings, progress
from maskwire_cli.render.scores import score_timeout_option
from maskwire_cli.render.training import TrainingProgress, describe_report

SCORE_SECONDS = 300

_path = click.Path(path_type=Path, dir_okay=False)
_ONLY_LOCAL = ("schema", "examples", "model", "stopped", "threads", "encoding", "defer")
_ONLY_JOB = ("no_wait", "status", "cancel")


@click.command("train")
@click.argument("name", required=False, metavar="[NAME[@VERSION]]")
@click.option("--schema", type=_path, metavar="FILE", help="The schema whose fields are learned.")
@click.option("--base", metavar="NAME", help="The unquantised model: a hub name, or a folder.")
@click.option("--examples", type=_path, metavar="FILE", help="JSON Lines, or a corrected sheet.")
@click.option("--output", "-o", type=_path, metavar="GGUF", help="The adapter. The same command resumes.")
@click.option("--model", type=_path, metavar="GGUF", help="The file that devices run. Default: the base in 4 bits.")
@click.option("--stopped", type=_path, metavar="FILE", help="Texts that the semantic guard should learn to stop.")
@click.option("--threads", type=click.IntRange(min=1), help="The default is half the processors, at most 8.")
@click.option(
    "--write-examples",
    type=click.IntRange(1, MAX_CLOUD_EXAMPLES),
    metavar="N",
    help="Have the cloud model write this many more examples.",
)
@click.option("--label", type=_path, metavar="FILE", help="Send these texts to the cloud model, which labels them.")
@click.option("--no-wait", is_flag=True, help="With NAME: do not wait for the job to end.")
@click.option("--status", is_flag=True, help="With NAME: follow its newest job, and start none.")
@click.option("--cancel", is_flag=True, help="With NAME: cancel its job.")
@score_timeout_option(SCORE_SECONDS)
@schema_options
@json_option
def command(name: str | None, **options: Any) -> None:
    """Train an adapter, so that devices need not learn from a schema's examples themselves.

    With NAME, the registry trains on that version's examples and accepted cases, and publishes a new version. Without
    it, give --schema, --base, --examples and --output, and then use the file with --adapter on generate, extract or
    publish. An adapter holds a few of its examples, and can memorise the others.
    """
    if wrong := next((each for each in (_ONLY_LOCAL if name else _ONLY_JOB) if options[each]), None):
        rule = "is for training on this machine, so leave out NAME" if name else "needs NAME"
        raise click.UsageError(f"--{wrong.replace('_', '-')} {rule}")
    if not name and (
        missing := [f"--{each}" for each in ("schema", "base", "examples", "output") if not options[each]]
    ):
        raise click.UsageError(
            f"give NAME to train in the registry; to train on this machine, add {', '.join(missing)}"
        )
    if options["output"]:
        _check_output(options["output"])
    texts = _texts(options["label"]) if options["label"] else []
    if len(texts) > MAX_CLOUD_EXAMPLES:
        raise MaskwireError(
            f"{options['label']} has {len(texts):,} texts to label; the limit is {MAX_CLOUD_EXAMPLES:,}"
        )
    if name:
        _train_in_registry(name, texts, options)
    else:
        _train_here(texts, options)


def _train_in_registry(name: str, texts: Sequence[Example], options: dict[str, Any]) -> None:
    is_new = not (options["status"] or options["cancel"])
    if (options["status"] and options["cancel"]) or (
        not is_new and (options["base"] or options["write_examples"] or texts)
    ):
        raise click.UsageError("give only one of --status, --cancel, and the options of a new job")
    client = connect()
    if is_new:
        job = training_jobs.start_job(client, name, options["base"], options["write_examples"] or 0, texts)
    else:
        job = training_jobs.newest_job(client, name)
    if options["cancel"]:
        job = client.cancel_training(job.name, job.id)
    elif not options["no_wait"]:
        job = training_jobs.follow_job(client, job)
    if options["output"] and job.published and job.adapter:
        training_jobs.save_adapter(client, job.adapter, options["output"])
    elif options["output"]:
        print_warnings([f"{options['output']} is not written, because the job has published no adapter"])
    training_jobs.print_job(client, job, options["as_json"], 0 if options["no_wait"] else options["score_timeout"])
    if job.state == "cancelled" and is_new:
        raise MaskwireError(f"job {job.id} was cancelled")


def _train_here(texts: Sequence[Example], options: dict[str, Any]) -> None:
    from device_agent.training import check_trainable, train_adapter
    from maskwire.labels.example_checks import check_examples
    from maskwire.labels.example_files import read_example_file
    from maskwire_cli.hub.models import base_name, fetch_base, quantised_base

    base, output = options["base"], options["output"]
    schema = read_schema_file(options["schema"], options["encoding"], options["defer"]).schema
    examples = read_example_file(options["examples"], schema, {})
    print_warnings(check_examples(examples, schema, {}))
    stopped = [each.text for each in _texts(options["stopped"])] if options["stopped"] else []
    if options["write_examples"] or texts:
        saved = output.with_suffix(".model-labelled.jsonl")
        examples += _model_labelled(schema, examples, options["write_examples"] or 0, texts, saved)
    check_trainable(schema, examples)
    if (work_dir := output.with_name(f".{output.name}.training")).exists():
        progress(f"Going on from {work_dir}, if the examples and the model are the same.")
    report = train_adapter(
        schema,
        examples,
        model=options["model"] or quantised_base(base, progress),
        base=fetch_base(base, progress),
        base_name=base_name(base),
        output=output,
        work_dir=work_dir,
        stopped=stopped,
        threads=options["threads"],
        progress=TrainingProgress(),
    )
    with contextlib.suppress(OSError):
        work_dir.rmdir()
    as_json = jsontext.dumps({"adapter": str(output)} | report, indent=2)
    click.echo(as_json if options["as_json"] else describe_report(report))
    progress(f"Wrote {output}. It holds a few of the examples and can memorise others, so guard it as you guard them.")


def _model_labelled(
    schema: Any, known: Sequence[Example], write: int, texts: Sequence[Example], saved: Path
) -> list[Example]:
    """Asks the cloud, unless `saved` has its answers already: a run that resumes needs the same examples."""
    from maskwire.labels.example_checks import check_examples
    from registry.uplink.cloud_examples import CloudTeacher

    if saved.exists():
        found = read_examples(saved)
        print_warnings(check_examples(found, schema, {}))
        print_warnings([f"the cloud is not asked again, because {saved} exists; to ask again, remove that file"])
    else:
        teacher = CloudTeacher(schema, {}, known)
        asyncio.run(teacher.teach(write, texts, TrainingProgress()))
        write_atomically(saved, dump_examples(found := teacher.found))
        print_warnings(teacher.notes)
        progress(f"Wrote {len(found):,} model-labelled examples to {saved}.")
    labelled = {text_key(each.text) for each in known}
    return [each for each in found if text_key(each.text) not in labelled]


def _check_output(output: Path) -> None:
    """An adapter and a model have the same suffix, so a slip could overwrite the model."""
    from maskwire.adapter_file import AdapterError, read_adapter_file

    if not output.parent.is_dir():
        raise MaskwireError(f"cannot write {output}: there is no folder {output.parent}")
    if output.exists() and output.stat().st_size:
        try:
            read_adapter_file(output)
        except AdapterError:
            raise MaskwireError(f"{output} exists and is no adapter, so it is not replaced: use another name") from None


def _texts(path: Path) -> list[Example]:
    """Returns a file's texts, as examples with no document."""
    from device_agent.extraction.inputs import open_rows

    with open_rows(path, None, None) as rows:
        rows.use_times(None, None)
        if bad := next((row for row in rows if row.error), None):
            raise MaskwireError(f"{path}, line {bad.line}: {bad.error}")
        return [Example(row.text, None, row.reference_time) for row in rows]
