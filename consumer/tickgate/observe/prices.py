"""Each symbol's prices in a file, thinned to a fixed number of buckets that keep their extremes."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tickgate.contract.contract import Contract
from tickgate.contract.kinds.base import Cell
from tickgate.contract.kinds.jump import Jump
from tickgate.gate.batch import Batch
from tickgate.gate.store import Groups, Table
from tickgate.gate.verdicts import CLEAN, Verdicts
from tickgate.runs import NEVER, Floats, Ints, Runs

BUCKETS = 256
FOLLOWED = 500
"""So many symbols are followed from their first tick, and as many more from the batch of their first reject."""
_NAMES = ("px", "last", "close", "mid", "bid", "ask")
_COUNTS = {"ticks": Cell("int64", 0, 3), "slot": Cell("int64", -1)}


@dataclass(frozen=True)
class Trace:
    symbol: str
    ticks: list[int]
    """By fate."""
    followed: int
    """How many of them, counted from the end, the buckets cover."""
    low: Floats
    """By bucket and fate, as are the next two. NaN where there is no price."""
    high: Floats
    last: Floats
    unpriced: Ints
    """The buckets that have a reject without a finite price."""
    times: tuple[int, int] | None
    """Of the first and the last clean tick."""


def price_of(contract: Contract) -> tuple[str, pl.Expr] | None:
    """What to draw: `price`, or what a `jump` rule watches, or the field that is most likely a price."""
    numbers = {name: kind for name, kind in contract.view.dtypes.items() if kind.is_numeric()}
    fields = [name for name in numbers if name in contract.schema.paths]
    jump = next((rule for rule in contract.rules if isinstance(rule, Jump)), None)
    if jump and "price" not in fields:
        return jump.settings.jump, jump.value
    likely = [
        *(name for name in fields if name == "price"),
        *(name for name in fields if "price" in name.lower() or name.lower() in _NAMES),
        *(name for name in fields if not numbers[name].is_integer()),
    ]
    return (likely[0], pl.col(likely[0]).cast(pl.Float64)) if likely else None


class Prices:
    def __init__(self, contract: Contract) -> None:
        self._contract = contract
        price = price_of(contract)
        self.subject = price[0] if price else None
        self._price = price[1] if price else None
        self.symbols = Groups()
        self._counts = Table(_COUNTS)
        self._slots = 0
        shape = (2 * FOLLOWED, BUCKETS, 3)
        self._low, self._high, self._last = (np.full(shape, np.nan) for _ in range(3))
        self._unpriced = np.zeros(shape[:2], np.bool_)
        self._seen, self._shift = np.zeros((2, shape[0]), np.int64)
        """A slot's ticks, and how many times its buckets have been joined in pairs."""
        self._first_time, self._last_time = np.full(shape[0], -NEVER - 1), np.full(shape[0], NEVER)

    def add(self, batch: Batch, verdicts: Verdicts) -> None:
        if self._price is None or not len(rows := np.flatnonzero(~batch.faulty)):
            return
        labels = batch.labels.get(self._contract.symbol)
        groups = (
            self.symbols.number(labels[rows]) if labels is not None else np.full(len(rows), self.symbols[""])
        )
        slots = self._follow(groups, verdicts.fate[rows])
        if not len(rows := rows[slots >= 0]):
            return
        runs = Runs(slots[slots >= 0])
        rows, slots = rows[runs.order], runs.group
        places = self._seen[slots] + runs.rank
        self._seen[runs.ids] += runs.sizes
        while len(full := np.flatnonzero(self._seen > BUCKETS << self._shift)):
            self._halve(full)
        buckets, fates = places >> self._shift[slots], verdicts.fate[rows]
        prices = batch.view.with_columns(self._price.alias("$price"))["$price"].to_numpy()[rows]
        known, clean = np.isfinite(prices), fates == CLEAN
        self._unpriced[slots[~known & ~clean], buckets[~known & ~clean]] = True
        cells, prices = ((slots * BUCKETS + buckets) * 3 + fates)[known], prices[known]
        np.fmin.at(self._low.reshape(-1), cells, prices)
        np.fmax.at(self._high.reshape(-1), cells, prices)
        self._last.reshape(-1)[cells] = prices
        np.minimum.at(self._first_time, slots[clean], batch.times[rows[clean]])
        np.maximum.at(self._last_time, slots[clean], batch.times[rows[clean]])

    def traces(self, most: int) -> list[Trace]:
        """Those with the most rejects, and then with the most ticks."""
        counts = self._counts.get(np.arange(len(self.symbols)))
        ticks, slots = counts["ticks"], counts["slot"]
        order = np.lexsort((-ticks.sum(axis=1), -ticks[:, 1:].sum(axis=1)))
        traces = []
        for group in order[slots[order] >= 0][:most]:
            slot = slots[group]
            used = ((self._seen[slot] - 1) >> self._shift[slot]) + 1
            timed = self._contract.time and self._last_time[slot] > NEVER
            traces.append(
                Trace(
                    self.symbols.labels[group],
                    ticks[group].tolist(),
                    int(self._seen[slot]),
                    self._low[slot, :used],
                    self._high[slot, :used],
                    self._last[slot, :used],
                    np.flatnonzero(self._unpriced[slot]),
                    (int(self._first_time[slot]), int(self._last_time[slot])) if timed else None,
                )
            )
        return traces

    def _follow(self, groups: Ints, fates: np.ndarray) -> Ints:
        """Counts the ticks, and gives each one's slot or -1."""
        present, which = np.unique(groups, return_inverse=True)
        cells = self._counts.get(present)
        cells["ticks"] += np.bincount(which * 3 + fates, minlength=3 * len(present)).reshape(-1, 3)
        rejected = cells["ticks"][:, 1:].any(axis=1)
        for wanted, limit in ((True, FOLLOWED), (rejected, 2 * FOLLOWED)):
            new = np.flatnonzero(wanted & (cells["slot"] < 0))[: max(limit - self._slots, 0)]
            cells["slot"][new] = self._slots + np.arange(len(new))
            self._slots += len(new)
        self._counts.put(present, cells)
        slots: Ints = cells["slot"][which]
        return slots

    def _halve(self, slots: Ints) -> None:
        def later(one: Floats, other: Floats) -> Floats:
            return np.where(np.isnan(other), one, other)

        for cells, join, blank in (
            (self._low, np.fmin, np.nan),
            (self._high, np.fmax, np.nan),
            (self._last, later, np.nan),
            (self._unpriced, np.logical_or, False),
        ):
            cells[slots, : BUCKETS // 2] = join(cells[slots, 0::2], cells[slots, 1::2])
            cells[slots, BUCKETS // 2 :] = blank
        self._shift[slots] += 1
