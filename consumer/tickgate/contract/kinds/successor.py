"""What `ordered` and `sequence` share: both compare a value with that of the tick before."""

from abc import abstractmethod
from collections.abc import Mapping

from tickgate.contract.kinds.base import Cell, Reading, StreamRule
from tickgate.contract.scope import Expression
from tickgate.runs import Array, Bools, Runs


class SuccessorRule(StreamRule):
    needs_its_place = True

    def follow(self, text: str, expression: Expression) -> None:
        self.text = text
        self.value = expression.expr
        dtype = "<i8" if expression.dtype.is_integer() else "<f8"
        self.cells = {"last": Cell(dtype), "seen": Cell("|b1")}
        self.basis = [text, dtype]

    @abstractmethod
    def breaks(self, before: Array, values: Array) -> Bools: ...

    @abstractmethod
    def explain(self, before: float, value: float) -> str: ...

    def read(self, runs: Runs, values: Array, memory: Mapping[str, Array]) -> Reading:
        before = runs.previous(values, memory["last"])
        broken = self.breaks(before, values)
        broken[runs.first] &= memory["seen"]
        return Reading(
            broken,
            lambda at: self.explain(before[at].item(), values[at].item()),
            {"last": values[runs.last], "seen": runs.sizes > 0},
        )
