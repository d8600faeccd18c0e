"""The window stage for one rule: ticks gather in each group's open window, which is judged when it closes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any

import numpy as np

from tickgate.contract.kinds.base import Cell
from tickgate.contract.kinds.window import Cells, WindowRule, count_ticks
from tickgate.gate.figures import Figures
from tickgate.gate.finding import Finding, Sight
from tickgate.gate.not_run import NO_TICK
from tickgate.gate.returns import Returns
from tickgate.gate.store import Store, Table
from tickgate.gate.stragglers import Stragglers
from tickgate.gate.window_cuts import CLOCK_CELLS, NONE, Cuts, by_count, by_slice, by_time, join_small
from tickgate.gate.window_gaps import stretches, wholly_inside
from tickgate.runs import Array, Bools, Floats, Ints

_COUNTS = {"ticks": Cell("int64"), "values": Cell("int64"), "first": Cell("int64"), "last": Cell("int64")}
NOTHING = Finding(NONE, NONE, np.zeros(0, np.bool_), lambda index: "")
_NAMED = 5
_UNKNOWN = -2


@dataclass(frozen=True)
class _Closed:
    """Windows to judge, by group and in order."""

    groups: Ints
    rows: Ints
    cells: Cells
    numbers: Ints
    """Places in time, or zeros."""
    whole: Bools
    """Whether the lower bound applies."""

    def __getitem__(self, which: Array) -> "_Closed":
        cells = {name: cell[which] for name, cell in self.cells.items()}
        return _Closed(self.groups[which], self.rows[which], cells, self.numbers[which], self.whole[which])


class Windows:
    def __init__(self, rule: WindowRule, store: Store, name: str, labels: list[str]) -> None:
        self.rule = rule
        self.figures = Figures()
        self._labels = labels
        self._open = store.table(name, {**_COUNTS, **rule.cells})
        self._clock = store.table(f"{name}:clock", CLOCK_CELLS)
        self._judged = store.table(f"{name}:judged", {"ever": Cell("bool")})
        self._lacking = store.table(f"{name}:lacking", {"baseline": Cell("bool")})
        self._stragglers = Stragglers(store, f"{name}:behind")
        self._returns = Returns(store, f"{name}:returns") if rule.returns else None
        self._baseline_rows = Table({"row": Cell("int64", _UNKNOWN)})

    def judge(self, sight: Sight) -> Finding:
        """One judgement per judged window; of a run of empty ones with the same verdict, only the first."""
        cuts = self._cut(sight)
        if not len(cuts.groups):
            return NOTHING
        values, remember = self._values(sight)
        commits = [cuts.commit, remember, self._stragglers.count(cuts)]
        baselines = self._baselines(cuts.groups)
        if self.rule.bins and (baselines < 0).any():
            lacking = cuts.groups[(baselines < 0) & ~self._lacking.get(cuts.groups)["baseline"]]
            commits.append(lambda: self._lacking.put(lacking, {"baseline": True}))

        finding = NOTHING
        with np.errstate(all="ignore"):
            closed, remember = self._gather(sight, cuts, values[cuts.order], baselines)
            commits.append(remember)
            if closed and len((closed := closed[self.rule.judges(closed.cells)]).rows):
                finding = self._finding(closed)
                commits += [self._note_judged, finding.commit]

        def commit() -> None:
            for step in commits:
                step()

        return replace(finding, commit=commit)

    def forget(self, groups: Ints) -> None:
        for table in (self._open, self._clock, self._lacking, self._baseline_rows, self._stragglers.table):
            table.reset(groups)
        self.figures.forget(groups)

    def forget_prices(self, symbols: Ints) -> None:
        if self._returns:
            self._returns.table.reset(symbols)

    def not_run(self, recorded: bool = True) -> str | None:
        """Why the rule has judged nothing, or which groups it cannot judge."""
        if not self._open.size:
            return NO_TICK
        faults = []
        if not self._judged.size:
            over, size = self.rule.over, self.rule.size
            enough = f" with at least {count_ticks(self.rule.min_ticks)}" if self.rule.min_ticks > 1 else ""
            window = f"window of {count_ticks(size)}" if size else f"window of {over}{enough}"
            window = f"slice{enough}" if over.unit == "slice" else window
            faults.append(
                f"no {window} has closed{'' if self.rule.counts_ticks else ' with values to judge'}"
            )
        lacking = np.flatnonzero(self._lacking.get(np.arange(self._lacking.size))["baseline"])
        if len(lacking):
            faults.append(f"no baseline for {self._named(lacking)}")
        if len(behind := self._stragglers.groups(ever=recorded)):
            faults.append(
                "ticks far behind the latest event time, which may be wrong, share one window "
                f"for {self._named(behind)}"
            )
        return "; ".join(faults) or None

    def unjudged(self) -> str | None:
        """The ticks of windows that are still open, once others have been judged."""
        ticks = self._open.get(np.arange(self._open.size))["ticks"]
        if not (self._judged.size and ticks.any()):
            return None
        groups = self._named(np.flatnonzero(ticks))
        return f"{ticks.sum():,} of its ticks unjudged, in the open windows of {groups}"

    def _named(self, groups: Ints) -> str:
        count, names = len(groups), sorted(map(self._label, groups.tolist()))[:_NAMED]
        more = f" and {count - _NAMED} more" if count > _NAMED else ""
        return f"{count} group{'' if count == 1 else 's'}: {', '.join(names)}{more}"

    def _values(self, sight: Sight) -> tuple[Floats, Callable[[], None]]:
        """What the figure is of, and what remembers it for the next batch."""
        if self._returns is None:
            return sight.values, lambda: None
        return self._returns.of(sight.symbols, sight.values)

    def _note_judged(self) -> None:
        if not self._judged.size:
            self._judged.put(np.zeros(1, np.int64), {"ever": True})

    def _label(self, group: int) -> str:
        return self._labels[group] if self.rule.per else "the partition"

    def _cut(self, sight: Sight) -> Cuts:
        unit, size = self.rule.over
        if unit == "time":
            return by_time(sight, size, self._clock, with_gaps=self.rule.counts_ticks)
        if unit == "slice":
            return by_slice(sight)
        return by_count(sight, size, lambda groups: self._open.get(groups)["ticks"])

    def _baselines(self, groups: Ints) -> Ints:
        """Each group's row in the rule's bins, or -1; zeros if the rule compares with nothing."""
        if self.rule.bins is None:
            return np.zeros(len(groups), np.int64)
        rows = self._baseline_rows.get(groups)["row"]
        if len(new := np.flatnonzero(rows == _UNKNOWN)):
            labels = map(self._labels.__getitem__, groups[new].tolist())
            rows[new] = list(map(self.rule.bins.rows.get, labels, repeat(-1)))
            self._baseline_rows.put(groups[new], {"row": rows[new]})
        return rows

    def _gather(
        self, sight: Sight, cuts: Cuts, values: Floats, baselines: Ints
    ) -> tuple[_Closed | None, Callable[[], None]]:
        """The windows that close, and what stores those that stay open."""
        cells = self._open.get(cuts.groups)
        judged = NONE
        if len(cuts.owners):
            judged = join_small(cuts.owners, cells["ticks"][cuts.owners] + cuts.taken, self.rule.min_ticks)
        owners, ends, places = cuts.owners[judged], np.cumsum(cuts.sizes), NONE
        sizes, written, kept = cuts.sizes, cuts.sizes > 0, np.arange(len(cuts.groups))
        if len(judged):
            # Each group gets a row for every window that it closes, then one for that which stays open.
            counts = np.bincount(owners, minlength=len(kept)) + 1
            places, kept = owners + np.arange(len(owners)), np.cumsum(counts) - 1
            carried, cells = cells, self._blank(len(places) + len(kept))
            for name, cell in cells.items():
                cell[kept - counts + 1] = carried[name]
            starts, ends = ends - cuts.sizes, np.repeat(ends, counts)
            ends[places] = starts[owners] + cuts.taken[judged]
            sizes, baselines = np.diff(ends, prepend=0), np.repeat(baselines, counts)
            written[owners] = True
        self._add(cells, sizes, ends, values, sight.offsets[sight.rows[cuts.order]], baselines)

        def remember() -> None:
            rows = kept[written]
            self._open.put(cuts.groups[written], {name: cell[rows] for name, cell in cells.items()})

        if not len(judged) and cuts.gaps is None:
            return None, remember
        numbers = np.zeros_like(judged) if cuts.numbers is None else cuts.numbers[judged]
        closed = {name: cell[places] for name, cell in cells.items()}
        whole = np.ones(len(judged), np.bool_)
        if self.rule.adds_up and cuts.firsts is not None:
            whole = wholly_inside(self.rule.during, numbers, self.rule.over.size) & ~cuts.firsts[judged]
        return self._with_empty(
            _Closed(cuts.groups[owners], cuts.rows[judged], closed, numbers, whole), cuts
        ), remember

    def _blank(self, count: int) -> dict[str, Array]:
        return {
            name: np.full(count if cell.width is None else (count, cell.width), cell.fill, cell.dtype)
            for name, cell in self._open.cells.items()
        }

    def _add(
        self, cells: dict[str, Array], sizes: Ints, ends: Ints, values: Floats, offsets: Ints, baselines: Ints
    ) -> None:
        """Adds the next `sizes` ticks to each window."""
        windows = np.repeat(np.arange(len(sizes)), sizes)
        present = np.isfinite(values)
        if not present.all():
            windows, values = windows[present], values[present]
        self.rule.add(cells, windows, values, baselines)
        fed = np.flatnonzero(sizes)
        opened = fed[cells["ticks"][fed] == 0]
        cells["first"][opened] = offsets[ends[opened] - sizes[opened]]
        cells["last"][fed] = offsets[ends[fed] - 1]
        cells["ticks"] += sizes
        cells["values"] += np.bincount(windows, minlength=len(sizes))

    def _with_empty(self, closed: _Closed, cuts: Cuts) -> _Closed:
        """For a rule that counts ticks in time, which joins no windows."""
        if cuts.gaps is None:
            return closed
        hours, size = self.rule.during, self.rule.over.size
        gaps, starts = stretches(cuts.gaps, hours if self.rule.low > 0 else None, size)
        groups = np.concatenate([closed.groups, cuts.gaps.groups[gaps]])
        rows = np.concatenate([closed.rows, cuts.gaps.row(gaps, starts)])
        cells = {
            name: np.concatenate([closed.cells[name], cell]) for name, cell in self._blank(len(gaps)).items()
        }
        numbers = np.concatenate([closed.numbers, starts])
        whole = np.concatenate([closed.whole, wholly_inside(hours, starts, size)])
        return _Closed(groups, rows, cells, numbers, whole)[np.lexsort((numbers, groups))]

    def _finding(self, closed: _Closed) -> Finding:
        rule, cells = self.rule, closed.cells
        baselines = self._baselines(closed.groups)
        lacking = baselines < 0
        figures = rule.figure(cells, baselines)
        # Written so that a figure which overflowed to NaN breaks the rule.
        broken = ~(((figures >= rule.low) | ~closed.whole) & (figures <= rule.high)) & ~lacking

        def reason(index: int) -> str:
            if lacking[index]:
                label = self._label(closed.groups[index])
                return f"there is no baseline for {label}, so its {rule.subject} is not checked for drift"
            figure = float(figures[index])
            return rule.explain(
                figure, self._describe(int(cells["ticks"][index]), int(closed.numbers[index]))
            )

        def detail(index: int) -> dict[str, Any]:
            suspect = (
                [int(cells["first"][index]), int(cells["last"][index])] if cells["ticks"][index] else None
            )
            known = math.isfinite(figures[index]) and not lacking[index]
            return {"suspect": suspect, "figure": float(figures[index]) if known else None}

        def show() -> None:
            spared = lacking | (~closed.whole & (figures < rule.low))
            self.figures.note(closed.groups, np.where(spared, np.nan, figures), broken, cells)

        return Finding(
            closed.rows, closed.groups, broken, reason, detail, show, shifted=lacking if rule.bins else None
        )

    def _describe(self, ticks: int, number: int) -> str:
        over = self.rule.over
        if over.unit == "time":
            end = np.datetime_as_string(np.datetime64((number + 1) * over.size, "ns")).rstrip("0").rstrip(".")
            if self.rule.counts_ticks:
                return f"the {over} until {end}Z"
            return f"{count_ticks(ticks)} until {end}Z"
        if over.unit == "slice" and self.rule.counts_ticks:
            return "the slice"
        return count_ticks(ticks)
