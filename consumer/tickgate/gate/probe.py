"""Dedup's verdicts on one batch.

A tick's verdict depends on whether earlier ones landed, which later stages decide. So the engine asks with a guess
at their fates, and asks again if the guess proves wrong. A tick's verdict depends on earlier ticks only, so each
round is right for longer than the last.
"""

from itertools import count

import numpy as np

from tickgate.gate.batch import Batch, Cut
from tickgate.gate.dedup import Memory
from tickgate.gate.proof import Proof
from tickgate.gate.ring import key_hash
from tickgate.runs import NEVER, Array, Bools, Ints, Runs

NEW, DUPLICATE, CONFLICT, LATE = range(4)
ROUNDS = 4


class Probe:
    """Arrays have one item for each of `rows`, the ticks that dedup sees.

    In a release, given by `proof`, only what landed counts, and nothing is forgotten before the batch ends.
    """

    def __init__(
        self,
        memory: Memory,
        batch: Batch,
        rows: Ints,
        symbols: Ints,
        clocks: Ints,
        starts: Ints,
        proof: Proof | None,
    ) -> None:
        """`clocks` has the partition's clock before each row of the batch, and then after the last."""
        self.rows = rows
        self._memory, self._proof = memory, proof
        self._starts = starts[rows]
        self._clock_before, self._clock = clocks[self._starts], int(clocks[-1])
        self._entries = entries = {**batch.entries(rows, symbols), "stamp": clocks[rows + 1]}
        ring = memory.ring
        hashes = key_hash(entries, ring.by_symbol)
        self._landed = ring.find(entries, hashes)
        self._same = np.zeros(len(rows), np.int64)
        if len(known := np.flatnonzero(self._landed)):
            known = known[ring.digests(self._landed[known]) == entries["digest"][known]]
            self._same[known] = self._landed[known]
        if proof is None and ring.has_unlanded:
            self._same = np.maximum(self._same, ring.find(entries, hashes, landed=False))
        self._below_floor = entries["time"] <= memory.floors(entries["symbol"].astype(np.int64))
        self._if_late = np.full(len(rows), LATE)
        if proof is not None and proof.complete:
            on_clean, same = proof.find(entries)
            self._if_late = np.select([same, on_clean], [DUPLICATE, CONFLICT], NEW)
        self._aging = ring.span(ring.tail, ring.tail if proof else memory.tail_at(self._clock, len(rows)))
        self._repeats = self._find_repeats(hashes)
        self.certain = (
            not (len(self._repeats) or self._landed.any() or self._same.any() or self._below_floor.any())
            and not self._might_be_late()
        )
        """Every tick is new, whatever becomes of the others."""

    def verdicts(self, broke: Bools, held: Bools) -> Array:
        """`broke` and `held` say what becomes of each row of the batch if dedup passes it."""
        verdicts = np.zeros(len(self.rows), np.int64)
        if self.certain:
            return verdicts
        broke, held = broke[self.rows], held[self.rows]
        for rounds in count(1):
            better = self._round(verdicts == NEW, broke, held)
            wrong = np.flatnonzero((better == NEW) != (verdicts == NEW))
            if not len(wrong):
                return better
            if rounds >= ROUNDS and self._starts[wrong[0]]:
                raise Cut(int(self._starts[wrong[0]]))
            verdicts = better
        raise AssertionError

    def commit(self, passed: Bools, broke: Bools, held: Bools) -> None:
        broke = broke[self.rows]
        kept = self._kept(passed[self.rows], broke, held[self.rows])
        entries = {**self._entries, "landed": ~broke}
        if not kept.all():
            entries = {name: column[kept] for name, column in entries.items()}
        self._memory.ring.append(entries)
        if self._proof is not None and self._proof.complete:
            self._proof.remember(entries)

    def _kept(self, passed: Bools, broke: Bools, held: Bools) -> Bools:
        return passed & ~held & ~broke if self._proof else passed & ~held

    def _find_repeats(self, hashes: Array) -> Ints:
        """The ticks whose key comes again in the batch, and their runs by key and by key and values."""
        ordered = np.sort(hashes)
        twice = ordered[1:][ordered[1:] == ordered[:-1]]
        if not len(twice):
            return np.zeros(0, np.int64)
        repeats = np.flatnonzero(twice.take(twice.searchsorted(hashes), mode="clip") == hashes)
        by_symbol = self._memory.ring.by_symbol
        names = [name for name in self._entries if name[0] == "k" or (name == "symbol" and by_symbol)]
        key = [self._entries[name][repeats] for name in names]
        self._by_key = Runs(_number(key, len(repeats)))
        self._by_values = Runs(_number([*key, self._entries["digest"][repeats]], len(repeats)))
        return repeats

    def _might_be_late(self) -> bool:
        if self._proof:
            return False
        times, memory = self._entries["time"], self._memory
        if len(memory.ring) + len(times) > memory.max_keys:
            return True
        # A key's time is at most its stamp, unless it was released from a hold.
        aging = self._aging
        if aging and (aging["time"] > aging["stamp"]).any():
            return True
        return bool((times < np.maximum(self._clock_before, NEVER + memory.window) - memory.window).any())

    def _round(self, passed: Bools, broke: Bools, held: Bools) -> Array:
        ring = self._memory.ring
        kept = self._kept(passed, broke, held)
        positions = ring.head + np.cumsum(kept) - kept
        tails, late = np.full(len(kept), ring.tail), self._below_floor
        if self._proof is None:
            tails, late = self._forgetting(kept, positions)
        landed, same = self._landed >= tails, self._same >= tails
        if len(self._repeats):
            counts = passed & ~broke if self._proof else passed
            self._look_back(self._by_key, landed, counts & ~broke, kept, positions, tails)
            self._look_back(self._by_values, same, counts, kept, positions, tails)
        return np.select([same, landed, late], [DUPLICATE, CONFLICT, self._if_late], NEW)

    def _look_back(self, runs: Runs, found: Bools, counts: Bools, kept: Bools, at: Ints, tails: Ints) -> None:
        """Mark in `found` the ticks that follow a remembered one of their run."""
        ticks = self._repeats[runs.order]
        last = runs.latest((counts & kept)[ticks])
        found[ticks] |= (last >= 0) & (at[ticks[last]] >= tails[ticks])
        last = runs.latest(counts[ticks])
        found[ticks] |= (last >= 0) & (self._starts[ticks[last]] == self._starts[ticks])

    def _forgetting(self, kept: Bools, positions: Ints) -> tuple[Ints, Bools]:
        """Where the ring starts for each tick, and whether the tick is at or below its floor by then."""
        memory, ring = self._memory, self._memory.ring
        old = len(self._aging.get("time", ()))
        reaches_batch = kept & (old == len(ring))
        times, stamps, symbols = (
            np.concatenate([self._aging.get(name, np.zeros(0, np.int64)), self._entries[name][reaches_batch]])
            for name in ("time", "stamp", "symbol")
        )
        by_time = stamps.searchsorted(np.maximum(self._clock_before, NEVER + memory.window) - memory.window)
        by_count = positions[self.rows.searchsorted(self._starts)] - ring.tail - memory.max_keys
        gone = np.maximum(by_time, by_count)
        late = self._below_floor.copy()
        peak = np.concatenate([[NEVER], np.maximum.accumulate(times)])
        if len(ticks := np.flatnonzero((gone > 0) & (self._entries["time"] <= peak[gone]))):
            runs, own = Runs(symbols), self._entries["symbol"][ticks].astype(np.int64)
            last = (runs.group << 32 | runs.order).searchsorted(own << 32 | gone[ticks]) - 1
            floors = runs.running_max(times[runs.order])[last]
            late[ticks] |= (last >= 0) & (runs.group[last] == own) & (self._entries["time"][ticks] <= floors)
        return ring.tail + gone, late


def _number(columns: list[Array], size: int) -> Ints:
    """Equal rows get equal numbers."""
    order = np.lexsort(columns)
    differs = np.zeros(size, np.bool_)
    for column in columns:
        differs[1:] |= column[order[1:]] != column[order[:-1]]
    numbers = np.empty(size, np.int64)
    numbers[order] = np.cumsum(differs)
    return numbers
