"""The option that every command with a model has for the GPU."""

import click

gpu_option = click.option(
    "--gpu-layers", type=click.IntRange(min=0), help="Layers to run on the GPU. The default is all, if there is a GPU."
)
