"""`maskwire export` writes the runtime and artifacts for a device without Python."""

import re
from pathlib import Path

import click

from device_agent.native import source_files
from maskwire import SchemaError, Vocabulary
from maskwire.exports import check_export_name, open_exportable
from maskwire.exports.c import export_c
from maskwire.exports.wasm import export_wasm
from maskwire.matching.file_format import ARTIFACT_MAGIC, PACK_MAGIC
from maskwire.system.files import write_atomically
from maskwire_cli.commands._shared.schema_files import read_schema_file, read_vocabulary, schema_options
from maskwire_cli.render.output import json_option, print_result, print_warnings

_PATH, _FOLDER = click.Path(path_type=Path), click.Path(file_okay=False, path_type=Path)


@click.command("export")
@click.argument("files", metavar="[FILE[:TYPE]]...", nargs=-1)
@click.option("--target", type=click.Choice(["c", "wasm", "native"]), required=True, help="What to write.")
@click.option("--model", type=_PATH, metavar="GGUF", help="A model, its tokenizer.json, or a vocabulary pack.")
@click.option("--output", "-o", type=_FOLDER, required=True, help="The folder to write to.")
@click.option("--name", "names", multiple=True, help="What to call each FILE in the export. Default: its own name.")
@click.option("--clang", default="clang", show_default=True, help="The compiler for --target wasm.")
@schema_options
@json_option
def command(
    files: tuple[str, ...],
    target: str,
    model: Path | None,
    output: Path,
    names: tuple[str, ...],
    clang: str,
    encoding: str | None,
    defer: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write the runtime, a vocabulary pack and artifacts, for a device with no Python.

    Each FILE is a schema, which is compiled and verified, or an artifact that was built for this model.

    --target native takes no FILE or model. It writes the C API, which reads them from the store of an agent.
    """
    if target == "native":
        if files or model or names:
            raise click.UsageError("--target native takes no FILE, --model or --name: the agent's store has them")
        written = source_files()
        print_result(as_json, {"files": _write(output, written)}, f"Wrote {', '.join(written)} to {output}")
        return
    if not files or model is None:
        raise click.UsageError(f"--target {target} needs --model and at least one FILE")
    names = names or tuple(map(_name_of, files))
    if len(names) != len(files) or len(set(names)) != len(names):
        raise click.UsageError("each FILE needs a different name: give one --name per FILE, in the same order")
    for name in names:
        check_export_name(name)
    vocabulary = Vocabulary.open(model) if _begins_with(model, PACK_MAGIC) else read_vocabulary(model)
    artifacts = {name: _artifact(file, vocabulary, encoding, defer) for name, file in zip(names, files, strict=True)}
    written = export_c(vocabulary, artifacts) if target == "c" else export_wasm(vocabulary, artifacts, clang)
    schemas = {
        name: {"size": len(artifacts[name]), "matcher_size": grammar._automaton.matcher_size}
        for name, grammar in open_exportable(vocabulary, artifacts).items()
    }
    lines = [
        f"Wrote {', '.join(written)} to {output}",
        f"Vocabulary pack: {len(vocabulary.data):,} bytes, {len(vocabulary):,} tokens",
        *(
            f"{name}: {each['size']:,} bytes of ROM; a matcher takes {each['matcher_size']:,} bytes of RAM"
            for name, each in schemas.items()
        ),
    ]
    report = {"files": _write(output, written), "vocabulary_size": len(vocabulary.data)}
    print_result(as_json, {**report, "schemas": schemas}, "\n".join(lines))


def _write(folder: Path, files: dict[str, bytes]) -> list[str]:
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        write_atomically(folder / name, data)
    return [str(folder / name) for name in files]


def _name_of(file: str) -> str:
    """`air-conditioner.json` is air_conditioner, and `api.ts:SetMode` is set_mode."""
    _, colon, name = Path(file).name.rpartition(":")
    name = name if colon and not Path(file).is_file() else Path(file).stem
    return re.sub(r"[-. ]+|(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()


def _begins_with(path: Path, magic: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(magic)) == magic


def _artifact(file: str, vocabulary: Vocabulary, encoding: str | None, defer: tuple[str, ...]) -> bytes:
    from compiler_worker.build import build_artifact

    if _begins_with(Path(file), ARTIFACT_MAGIC):
        return Path(file).read_bytes()
    try:
        artifact = build_artifact(read_schema_file(file, encoding, defer).schema, vocabulary).artifact
    except SchemaError as error:
        raise SchemaError(f"{file}: {error.reason}", error.pointer) from None
    print_warnings(f"{file}: {warning}" for warning in artifact.warnings)
    return artifact.data
