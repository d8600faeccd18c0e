"""Runs the stream rules against what a partition remembers for them."""

import numpy as np

from tickgate.contract.kinds.base import Cell, StreamRule
from tickgate.contract.kinds.silence import Silence
from tickgate.gate.finding import Finding
from tickgate.gate.store import Store
from tickgate.runs import NEVER, Array, Bools, Ints, Runs


class History:
    def __init__(self, rule: StreamRule, store: Store, name: str) -> None:
        self.rule = rule
        self.table = store.table(name, rule.cells)

    def judge(self, rows: Ints, runs: Runs, values: Array) -> Finding:
        """`rows` are those of the batch that the rule sees, in run order."""
        reading = self.rule.read(runs, values[rows], self.table.get(runs.ids))
        level = reading.level
        return Finding(
            rows,
            runs.group,
            reading.broken,
            reading.reason,
            lambda at: {} if level is None or np.isnan(level[at]) else {"level": float(level[at])},
            lambda: self.table.put(runs.ids, reading.memory) if reading.memory else None,
            reading.shifted,
            reading.upset,
        )

    def judge_late(self, rows: Ints, groups: Ints, values: Array, broke: Bools) -> Finding:
        """Judge each tick as if it alone came next. One that cannot be judged so keeps the verdict in `broke`."""
        memory = self.table.get(groups)
        reading = self.rule.read(Runs(np.arange(len(rows))), values[rows], memory)
        fresh = np.full(len(rows), not self.rule.needs_its_place) & self.rule.has_basis(memory)
        broken = reading.broken if reading.upset is None else reading.broken | reading.upset

        def reason(at: int) -> str:
            return reading.reason(at) if fresh[at] else "it broke this rule in its place in the log"

        return Finding(rows, groups, np.where(fresh, broken, broke), reason)


class Vigil:
    """When each group was last heard from."""

    def __init__(self, rule: Silence, store: Store, name: str) -> None:
        self.rule = rule
        self.table = store.table(name, {"heard": Cell("<i8", NEVER), "told": Cell("|b1")})

    def hear(self, rows: Ints, runs: Runs, now: int) -> Finding:
        """Live ticks end a silence. Only `watch` finds one, since a backlog is none."""
        return Finding(
            rows[runs.first],
            runs.ids,
            np.zeros(len(runs.ids), np.bool_),
            str,
            commit=lambda: self.table.put(runs.ids, {"heard": now, "told": False}),
        )

    def replay(self, rows: Ints, runs: Runs, arrivals: Ints) -> Finding:
        """In a recording, the tick after a gap both shows the silence and ends it."""
        carried = self.table.get(runs.ids)["heard"]
        heard = np.maximum(runs.running_max(arrivals[rows]), carried[runs.run])
        before = runs.previous(heard, carried)
        quiet = self.rule.quiet(np.where(before > NEVER, before, heard), heard)
        gaps = np.flatnonzero(quiet > self.rule.limit)
        return Finding(
            np.repeat(rows[gaps], 2),
            np.repeat(runs.group[gaps], 2),
            np.tile([True, False], len(gaps)),
            lambda at: self.rule.explain(int(quiet[gaps[at // 2]])),
            commit=lambda: self.table.put(runs.ids, {"heard": heard[runs.last]}),
        )

    def watch(self, now: int) -> dict[int, str]:
        """The groups that have fallen silent since the last call, and for how long."""
        if not self.rule.per and not self.table.size:
            self.table.put(np.zeros(1, np.int64), {"heard": now})
        cells = self.table.get(np.arange(self.table.size))
        groups = np.flatnonzero((cells["heard"] > NEVER) & ~cells["told"])
        quiet = self.rule.quiet(cells["heard"][groups], np.full(len(groups), now))
        over = quiet > self.rule.limit
        self.table.put(groups[over], {"told": True})
        return dict(zip(groups[over].tolist(), map(self.rule.explain, quiet[over].tolist()), strict=True))

    def last_heard(self) -> int:
        return int(self.table.get(np.arange(self.table.size))["heard"].max(initial=NEVER))
