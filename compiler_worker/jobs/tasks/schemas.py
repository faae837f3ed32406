"""Judging a schema."""

from msgspec import Struct

from compiler_worker.build import check_schema
from maskwire import jsontext


class Checked(Struct):
    warnings: tuple[str, ...]


class Check(Struct):
    text: str

    def run(self) -> Checked:
        return Checked(tuple(check_schema(jsontext.loads(self.text))))
