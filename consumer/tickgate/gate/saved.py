"""Rebuilds an engine's memory from the changes that it gave out."""

from collections.abc import Mapping
from typing import Any

from tickgate.gate.ring import Ring
from tickgate.gate.store import Store


class Saved:
    """Takes the changes in order. Those before a whole copy of the store, and the oldest live key, may be missing."""

    def __init__(self) -> None:
        self.store = Store()
        self.ring = Ring(by_symbol=False)
        self._has_store = False
        self._tail = self.ring.tail

    @property
    def complete(self) -> bool:
        return self._has_store and self.ring.tail == self._tail

    def add(self, changes: Mapping[str, Any]) -> None:
        if changes["whole"]:
            self.store, self._has_store = Store(), True
        if self._has_store:
            self.store.apply(changes["store"])
        keys = changes["keys"]
        start = keys["head"] - len(keys["new"].get("time", ()))
        if start != self.ring.head or keys["tail"] >= start:
            self.ring = Ring(by_symbol=False, start=start)
        self._tail = keys["tail"]
        self.ring.tail = max(self.ring.tail, self._tail)
        if keys["new"]:
            self.ring.append(keys["new"])
