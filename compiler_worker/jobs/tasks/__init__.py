"""The work that runs in a child process: bytes in, bytes out, and no database."""

from typing import Generic, Protocol, TypeVar

from msgspec import Struct

Result = TypeVar("Result")
_Given = TypeVar("_Given", covariant=True)


class Task(Protocol[_Given]):
    """A Struct at the top of a module, whose result is a Struct too."""

    def run(self) -> _Given: ...


class Failure(Struct):
    detail: str
    pointer: str | None = None


class Outcome(Struct, Generic[Result]):
    result: Result | None = None
    failure: Failure | None = None
