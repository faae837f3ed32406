"""Which branches of a oneOf can overlap, without trying every pair.

Real unions tell their branches apart by a constant: the value itself, or a required member such as "name". Indexing
the branches by that constant makes the work linear. A branch with no such constant is every other's rival.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from compiler_worker.ir.terms import Literals, Objects, Shape, Term

_Path = tuple[str, ...]
_Tags = frozenset[tuple[str, object]]
_MAX_DEPTH = 3
_MAX_PATHS = 8


class Rivals:
    def __init__(self, branches: Sequence[Sequence[Shape]], shapes_of: Callable[[Term], Sequence[Shape]]) -> None:
        self._shapes_of = shapes_of
        objects = [shape for branch in branches for shape in branch if isinstance(shape, Objects)]
        paths = [
            path for shape in objects[:1] + objects[-1:] for path in islice(self._constants(shape, ()), _MAX_PATHS)
        ]
        self._path = max(paths, key=lambda path: len({self._tags(shape, path) for shape in objects}), default=())
        self._by_tag: defaultdict[object, set[int]] = defaultdict(set)
        self._by_type: defaultdict[str, set[int]] = defaultdict(set)
        for index, branch in enumerate(branches):
            for shape in branch:
                self._by_type[shape.type].add(index)
                for tag in self._keys(shape) or [shape.type]:
                    self._by_tag[tag].add(index)

    def of(self, shape: Shape) -> list[int]:
        """The branches that may hold a value of the shape, in order."""
        if not (keys := self._keys(shape)):
            return sorted(self._by_type[shape.type])
        return sorted(self._by_tag[shape.type].union(*(self._by_tag[key] for key in keys)))

    def _keys(self, shape: Shape) -> list[object]:
        return [(shape.type, tag) for tag in self._tags(shape, self._path if isinstance(shape, Objects) else ()) or ()]

    def _constants(self, shape: Shape, path: _Path) -> Iterator[_Path]:
        if isinstance(shape, Literals):
            yield path
        elif isinstance(shape, Objects) and len(path) < _MAX_DEPTH:
            for name in sorted(shape.required):
                for inner in self._shapes_of(shape.value(name))[:1]:
                    yield from self._constants(inner, (*path, name))

    def _tags(self, shape: Shape, path: _Path) -> _Tags | None:
        """The constants that the shape's values must have at the path; None if they need not have any."""
        if not path:
            return frozenset((shape.type, value) for value in shape.values) if isinstance(shape, Literals) else None
        if not isinstance(shape, Objects) or path[0] not in shape.required:
            return None
        found = [self._tags(inner, path[1:]) for inner in self._shapes_of(shape.value(path[0]))]
        return None if None in found or not found else frozenset().union(*filter(None, found))
