"""Configuration that ships with Maskwire, as templates."""

from importlib.resources import files
from string import Template


def render(name: str, **values: object) -> str:
    return Template(files(__name__).joinpath(name).read_text()).substitute(values)
