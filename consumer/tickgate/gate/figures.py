"""A window rule's figures, for whoever watches. They decide no verdict, and are not saved."""

import math
from collections.abc import Callable

import numpy as np

from tickgate.contract.kinds.base import Cell
from tickgate.contract.kinds.window import Cells
from tickgate.gate.store import Table
from tickgate.runs import Bools, Floats, Ints


class Figures:
    def __init__(self) -> None:
        self.listener: Callable[[Ints, Floats, Bools, Cells], None] | None = None
        """Hears all that `note` does."""
        self._latest = Table({"figure": Cell("float64", math.nan)})

    def note(self, groups: Ints, figures: Floats, broken: Bools, cells: Cells) -> None:
        """Closed windows, each group's together and in order. One that no bound applied to has NaN."""
        last = np.append(groups[1:] != groups[:-1], True)
        self._latest.put(groups[last], {"figure": figures[last]})
        if self.listener:
            self.listener(groups, figures, broken, cells)

    def forget(self, groups: Ints) -> None:
        self._latest.reset(groups)

    def extremes(self) -> tuple[float, float] | None:
        """The least and the greatest figure among each group's last window."""
        figures = self._latest.get(np.arange(self._latest.size))["figure"]
        known = figures[~np.isnan(figures)]
        return (float(known.min()), float(known.max())) if len(known) else None
