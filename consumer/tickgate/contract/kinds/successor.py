"""What `ordered` and `sequence` share: both compare a value with that of the tick before."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from itertools import combinations, islice, pairwise
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from tickgate.contract.fixtures.fixture import Fixture, Remark
from tickgate.contract.kinds.base import IN_ITS_PLACE, Cell, Reading, StreamRule
from tickgate.contract.scope import Expression
from tickgate.runs import Array, Bools, Ints, Runs

if TYPE_CHECKING:
    from tickgate.contract.fixtures.bench import Bench


class SuccessorRule(StreamRule):
    needs_its_place = True

    def follow(self, text: str, expression: Expression) -> None:
        self.subject = text
        self.value = expression.expr
        dtype = "<i8" if expression.dtype.is_integer() else "<f8"
        self.cells = {"last": Cell(dtype), "seen": Cell("|b1"), "broke_at": Cell("<i8", -1)}
        self.basis = [text, dtype]

    @abstractmethod
    def breaks(self, before: Array, values: Array) -> Bools: ...

    @abstractmethod
    def explain(self, before: float, value: float) -> str: ...

    def read(self, runs: Runs, values: Array, offsets: Ints, memory: Mapping[str, Array]) -> Reading:
        before = runs.previous(values, memory["last"])
        broken = self.breaks(before, values)
        broken[runs.first] = np.where(
            memory["seen"], broken[runs.first], offsets[runs.first] == memory["broke_at"]
        )

        def reason(at: int) -> str:
            known = not runs.is_first[at] or memory["seen"][runs.run[at]]
            return self.explain(before[at].item(), values[at].item()) if known else IN_ITS_PLACE

        return Reading(broken, reason, {"last": values[runs.last], "seen": runs.sizes > 0}, level=offsets)

    def return_to(self, level: float, at_once: bool) -> Mapping[str, float]:
        """A replay lacks the tick before its first, so the one that opened the hold keeps its verdict."""
        return {"broke_at": level}

    @abstractmethod
    def example(self, before: float, value: float) -> bool | None:
        """Whether two values make a fixture that fails or one that passes. None if they make a poor one."""

    def fixtures(self, bench: "Bench") -> Iterator[Fixture | Remark]:
        yield Fixture("passes", False, self._pairs(bench, False))
        yield Fixture("fails", True, self._pairs(bench, True))

    def _pairs(self, bench: "Bench", fails: bool) -> Iterator[pl.DataFrame]:
        if not (anchor := bench.anchor(self, self.value)):
            return
        for frame in () if fails else bench.series.of([anchor.tick], max(2, bench.needs.enough), rule=self):
            values = bench.column(frame, self.value).drop_nulls()
            if all(self.example(*pair) is False for pair in pairwise(values)):
                yield frame
        near = sorted(bench.varied(self, self.value), key=lambda choice: abs(choice.value - anchor.value))
        pairs = (pair[::way] for pair in combinations(near[:30], 2) for way in (1, -1))
        fitting = (pair for pair in pairs if self.example(pair[0].value, pair[1].value) is fails)
        for pair in islice(fitting, 3):
            yield from bench.series.of(
                [each.tick for each in pair], rule=self, pinned=bench.table.reads(self.value)
            )
