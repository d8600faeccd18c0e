"""Notices when a rule's windows of time stand still, because one wrong time has run ahead of the rest."""

from collections.abc import Callable

import numpy as np

from tickgate.contract.kinds.base import Cell
from tickgate.gate.store import Store
from tickgate.gate.window_cuts import Cuts
from tickgate.runs import Ints

_MANY = 30


class Stragglers:
    def __init__(self, store: Store, name: str) -> None:
        self.table = store.table(name, {"ever": Cell("int64"), "since": Cell("int64")})
        """For each group, how many ticks were behind; and how many since the last that was not."""

    def count(self, cuts: Cuts) -> Callable[[], None]:
        """Returns what makes the count remembered."""
        if cuts.behind is None or not (self.table.size or cuts.behind.any()):
            return lambda: None
        ends, cells = np.cumsum(cuts.sizes), self.table.get(cuts.groups)
        owners = np.repeat(np.arange(len(ends)), cuts.sizes)
        new = np.bincount(owners[cuts.behind], minlength=len(ends))
        timely = np.maximum.accumulate(np.append(0, np.where(cuts.behind, 0, np.arange(len(owners)) + 1)))
        since = np.where(new == cuts.sizes, cells["since"] + new, ends - timely[ends])
        changed = (new > 0) | (since != cells["since"])
        rows = {"ever": (cells["ever"] + new)[changed], "since": since[changed]}
        return lambda: self.table.put(cuts.groups[changed], rows)

    def groups(self, ever: bool) -> Ints:
        """Those whose windows stand still now, or have done."""
        counts = self.table.get(np.arange(self.table.size))["ever" if ever else "since"]
        return np.flatnonzero(counts >= _MANY)
