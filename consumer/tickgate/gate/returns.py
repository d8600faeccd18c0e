"""`returns(price)`: each price's change since the tick before."""

import math
from collections.abc import Callable

import numpy as np

from tickgate.contract.kinds.base import Cell
from tickgate.gate.store import Store
from tickgate.runs import Floats, Ints, Runs


class Returns:
    """Turns prices into their changes since the same symbol's previous tick."""

    def __init__(self, store: Store, name: str) -> None:
        self.table = store.table(name, {"price": Cell("float64", math.nan)})

    def of(self, symbols: Ints, prices: Floats) -> tuple[Floats, Callable[[], None]]:
        """The changes, and what makes these prices remembered."""
        runs = Runs(symbols)
        prices = np.where(np.isfinite(prices), prices, np.nan)[runs.order]
        changes = np.empty(len(prices))
        with np.errstate(all="ignore"):
            changes[runs.order] = prices / runs.previous(prices, self.table.get(runs.ids)["price"]) - 1
        return changes, lambda: self.table.put(runs.ids, {"price": prices[runs.last]})
