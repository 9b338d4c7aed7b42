"""A long list that holds only its items' keys, and loads the items a batch at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar, overload

from gpufleet_server.runtime.pacing import paced

Key = TypeVar("Key")
Item = TypeVar("Item")


class LazyList(Sequence[Item], Generic[Key, Item]):
    """Counting and slicing load nothing. `load` may leave out an item that has been deleted."""

    def __init__(
        self, keys: list[Key], load: Callable[[list[Key]], Iterable[Item]], batch_size: int = 256
    ) -> None:
        self.keys, self._load, self.batch_size = keys, load, batch_size

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[Item]:
        for start in paced(range(0, len(self.keys), self.batch_size)):
            yield from self._load(self.keys[start : start + self.batch_size])

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> "LazyList[Key, Item]": ...

    def __getitem__(self, index: int | slice) -> "Item | LazyList[Key, Item]":
        if isinstance(index, slice):
            return self.with_keys(self.keys[index])
        (item,) = self._load([self.keys[index]])
        return item

    def with_keys(self, keys: Iterable[Key]) -> "LazyList[Key, Item]":
        return LazyList(list(keys), self._load, self.batch_size)

    def sort(self, *, key: Callable[[Item], Any]) -> None:
        ranks = list(map(key, self))
        self.keys = [self.keys[at] for at in sorted(range(len(ranks)), key=ranks.__getitem__)]
