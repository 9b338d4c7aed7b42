"""The fingerprints of one environment's paths, in a quarter of a dictionary's memory."""

from collections.abc import ItemsView, Iterator, Mapping
from sys import intern


class Fingerprints(Mapping[str, str]):
    """A fingerprint by path. Environments have much the same paths, below their own folders."""

    def __init__(self, folder: str, by_path: Mapping[str, str]) -> None:
        self._folder = folder
        inside = [path for path in by_path if path.startswith(folder)]
        outside = [path for path in by_path if not path.startswith(folder)]
        self._inside = tuple(intern(path.removeprefix(folder)) for path in inside)
        self._outside = tuple(map(intern, outside))
        self._values = tuple(intern(by_path[path]) for path in inside + outside)
        # Of memory, if no other environment shared any.
        self.size = sum(map(len, self._inside + self._outside + self._values))

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[str]:
        return iter([*map(self._folder.__add__, self._inside), *self._outside])

    def __getitem__(self, path: str) -> str:
        return dict(self.items())[path]

    def items(self) -> ItemsView[str, str]:
        return _Items(self)


class _Items(ItemsView[str, str]):
    _mapping: Fingerprints

    def __iter__(self) -> Iterator[tuple[str, str]]:
        return zip(self._mapping, self._mapping._values, strict=True)
