"""Runs the stream rules against what a partition remembers for them."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tickgate.contract.kinds.base import IN_ITS_PLACE, Cell, Reading, StreamRule
from tickgate.contract.kinds.silence import Silence
from tickgate.gate.batch import Batch
from tickgate.gate.finding import Finding
from tickgate.gate.store import Store
from tickgate.runs import NEVER, Array, Bools, Ints, Runs


class History:
    def __init__(self, rule: StreamRule, store: Store, name: str) -> None:
        self.rule = rule
        self.table = store.table(name, rule.cells)
        self._upset = store.table(f"{name}:upset", {"upset": Cell("|b1")})

    def judge(self, rows: Ints, runs: Runs, batch: Batch) -> Finding:
        """`rows` are those of the batch that the rule sees, in run order."""
        reading = self._read(rows, runs, batch, self.table.get(runs.ids))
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

    def judge_late(
        self, rows: Ints, groups: Ints, batch: Batch, broke: Bools, since: int, own: "History"
    ) -> Finding:
        """Judge each tick as if it alone came next. One that cannot be judged so keeps the verdict in `broke`.

        The rule has been as it is `since` that offset. In a group that it knows too little of, `own` judges
        the ticks that it never saw among themselves.
        """
        rule, memory, offsets = self.rule, self.table.get(groups), batch.offsets[rows]
        reading = self._read(rows, Runs(np.arange(len(rows))), batch, memory)
        based = np.broadcast_to(rule.has_basis(memory), len(rows))
        fresh = (
            based & (not rule.needs_its_place) & (~broke | (offsets < since) | rule.outgrown(memory, offsets))
        )
        broken = np.where(
            fresh, reading.broken if reading.upset is None else reading.broken | reading.upset, broke
        )
        finding = Finding(rows, groups, broken, lambda at: reading.reason(at) if fresh[at] else IN_ITS_PLACE)
        if not len(strangers := np.flatnonzero(~based & ~broke)):
            return finding
        runs = Runs(groups[strangers])
        strangers = strangers[runs.order]
        broken[strangers], commit = own._judge_afresh(rows[strangers], runs, batch)
        return replace(finding, commit=commit)

    def _judge_afresh(self, rows: Ints, runs: Runs, batch: Batch) -> tuple[Bools, Callable[[], None]]:
        """No breaker moves, so from a tick that would open one on, its group's ticks count as broken."""
        finding = self.judge(rows, runs, batch)
        upset = self._upset.get(runs.ids)["upset"][runs.run]
        if finding.upset is not None:
            upset = upset | finding.upset | (runs.latest(finding.upset) >= 0)

        def commit() -> None:
            finding.commit()
            self._upset.put(runs.ids, {"upset": upset[runs.last]})

        return finding.broken | upset, commit

    def _read(self, rows: Ints, runs: Runs, batch: Batch, memory: Mapping[str, Array]) -> Reading:
        return self.rule.read(runs, batch.values[self.rule.id][rows], batch.offsets[rows], memory)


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
