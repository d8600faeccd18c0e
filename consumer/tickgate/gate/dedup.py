"""What dedup remembers: recent keys, and for each symbol the floor below which it has forgotten."""

from typing import Any

import numpy as np

from tickgate.contract.contract import Contract
from tickgate.contract.kinds.base import Cell
from tickgate.gate.ring import Ring
from tickgate.gate.store import Store
from tickgate.runs import NEVER, Ints

_FLOORS = {"floor": Cell("<i8", NEVER), "native": Cell("|b1")}


def keyed_by_symbol(contract: Contract) -> bool:
    return contract.dedup is not None and set(contract.symbol) <= set(contract.dedup.key)


class Memory:
    def __init__(self, store: Store, ring: Ring) -> None:
        self.ring = ring
        self.window = 0
        self.max_keys = 0
        self._store = store
        self._notes = store.notes("dedup")
        self._saved = self.ring.head

    def adopt(self, contract: Contract, clock: int) -> None:
        """Take a contract's terms. Keys made on other terms cannot be compared, so they become floors."""
        symbol = list(contract.symbol)
        key = sorted(contract.dedup.key) if contract.dedup else None
        if (self._notes.get("key"), self._notes.get("symbol")) != (key, symbol):
            if key and self._notes.get("key") is None:
                # What landed while there was no dedup is as good as forgotten.
                self.raise_floor(clock)
            self._forget(self.ring.head)
            self.ring = Ring(False, self.ring.head)
            if self._notes.get("symbol") != symbol:
                known = np.arange(self._store.table("floors", _FLOORS).size)
                self.raise_floor(int(self.floors(known).max(initial=NEVER)))
                self.raise_floor(self._notes.pop("strangers", NEVER))
                self._store.drop_tables("floors")
            self._notes.update(key=key, symbol=symbol)
        self.ring.by_symbol = keyed_by_symbol(contract)
        if contract.dedup:
            self.window, self.max_keys = contract.dedup.window, contract.dedup.max_keys
            self.expire(clock)

    def floors(self, symbols: Ints) -> Ints:
        cells = self._store.table("floors", _FLOORS).get(symbols)
        own = cells["floor"]
        if "strangers" in self._notes:
            own = np.where(cells["native"], own, np.maximum(own, self._notes["strangers"]))
        return np.maximum(own, np.int64(self._notes.get("floor", NEVER)))

    def expect_strangers(self, natives: Ints, time: int) -> None:
        """Any symbol but these may have had ticks up to this time on other partitions."""
        if "strangers" in self._notes:
            # After a second move, a known symbol too may have been away.
            self.raise_floor(time)
        self._notes["strangers"] = time
        self._store.table("floors", _FLOORS).put(natives, {"native": True})

    def forget_symbols(self, symbols: Ints) -> None:
        """They must have no key left. Their floors go to all symbols, since any new one may be one of them."""
        table = self._store.table("floors", _FLOORS)
        self.raise_floor(int(table.get(symbols)["floor"].max(initial=NEVER)))
        table.reset(symbols)

    def raise_floor(self, time: int) -> None:
        """Make every tick at or before this time late, whatever its symbol."""
        self._notes["floor"] = max(time, self._notes.get("floor", NEVER))

    def tail_at(self, clock: int, more: int = 0) -> int:
        """Where the ring starts at this clock, once it has that many more keys."""
        by_time = self.ring.first_stamped(max(clock - self.window, NEVER))
        return min(max(by_time, self.ring.head + more - self.max_keys), self.ring.head)

    def expire(self, clock: int) -> None:
        self._forget(self.tail_at(clock))

    def _forget(self, tail: int) -> None:
        if tail > self.ring.tail:
            gone = self.ring.span(self.ring.tail, tail)
            symbols, which = np.unique(gone["symbol"].astype(np.int64), return_inverse=True)
            table = self._store.table("floors", _FLOORS)
            floors = table.get(symbols)
            np.maximum.at(floors["floor"], which, gone["time"])
            table.put(symbols, floors)
            self.ring.tail = tail

    def changes(self) -> dict[str, Any]:
        """The keys remembered since the last call, and the stretch of positions that is still alive."""
        ring = self.ring
        start, self._saved = max(self._saved, ring.tail), ring.head
        return {
            "tail": ring.tail,
            "head": ring.head,
            "new": ring.span(start, ring.head) if start < ring.head else {},
        }
