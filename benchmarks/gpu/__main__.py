"""The GPU kernel beside xgrammar's. A run with the default --every writes its tables into docs/benchmarks/gpu.md."""

import os
import re
import sys
from pathlib import Path

import click
import torch

from benchmarks.gpu.documents import read_documents
from benchmarks.gpu.generation import generation_table
from benchmarks.gpu.steps import step_tables
from benchmarks.report import PAGE, Table, machine, write_page
from maskwire import MaskwireError, Vocabulary

EVERY = 10


@click.command(help=__doc__)
@click.option("--data", type=click.Path(exists=True, path_type=Path), required=True, envvar="MASKWIRE_TEST_DATA")
@click.option("--every", type=click.IntRange(1), default=EVERY, metavar="N", help="Take every Nth schema.")
def main(data: Path, every: int) -> None:
    if not torch.cuda.is_available():
        raise MaskwireError("this benchmark needs a CUDA GPU")
    vocabulary = Vocabulary.from_gguf(data / "vocab" / "ggml-vocab-qwen2.gguf")
    documents = read_documents(data, every, vocabulary)
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    hardware = [torch.cuda.get_device_name(), processor[1] if processor else "Unnamed", os.cpu_count()]
    versions = machine(["torch", "triton", "xgrammar", "transformers"])
    tables = [Table("gpu", ["GPU", "Processor", "Cores"], [hardware], versions)]
    tables += [generation_table(documents, vocabulary), *step_tables(documents, vocabulary)]
    click.echo("\n\n".join(table.markdown() for table in tables))
    if every == EVERY:
        write_page(tables, PAGE.with_name("gpu.md"), is_main_machine=False)


if __name__ == "__main__":
    try:
        main(prog_name="python -m benchmarks.gpu")
    except MaskwireError as error:
        sys.exit(f"error: {error}")
