"""`aggregate`: the count, sum, average, standard deviation or extreme of a window's values."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from tickgate.contract.kinds.base import Cell
from tickgate.contract.kinds.window import Cells, SampleSettings, WindowRule, split_call
from tickgate.contract.refusal import Refused, nearest
from tickgate.contract.scope import Scope
from tickgate.runs import Bools, Floats, Ints

Bound = Annotated[float, Field(strict=True, allow_inf_nan=False)]

_CELLS: dict[str, dict[str, Cell]] = {
    "count": {},
    "sum": {"sum": Cell("float64")},
    "avg": {"sum": Cell("float64")},
    "std": {"origin": Cell("float64"), "sum": Cell("float64"), "squares": Cell("float64")},
    "min": {"min": Cell("float64", math.inf)},
    "max": {"max": Cell("float64", -math.inf)},
}


class AggregateSettings(SampleSettings):
    aggregate: str
    min: Bound | None = None
    max: Bound | None = None


class Aggregate(WindowRule):
    key = "aggregate"
    settings_type = AggregateSettings

    def __init__(self, rule_id: str, settings: AggregateSettings, scope: Scope) -> None:
        super().__init__(rule_id, settings, scope)
        call = split_call(settings.aggregate)
        if call is None:
            raise Refused(
                "aggregate", f"write one of {', '.join(_CELLS)} around an expression, as in avg(size)"
            )
        self.function, argument = call
        if self.function not in _CELLS:
            raise Refused("aggregate", f"unknown aggregate '{self.function}'{nearest(self.function, _CELLS)}")
        if argument == "*":
            raise Refused("aggregate", "name a field; to bound the number of ticks, use a `rows` rule")
        self.subject = f"{self.function}({argument})"
        self.cells = _CELLS[self.function]
        self._measure(argument, "aggregate", scope, any_type=self.function == "count")
        self._bound(settings.min, settings.max, "aggregate")
        self._refuse_foregone()

    def _refuse_foregone(self) -> None:
        if self.function == "std" and self.size == 1:
            raise Refused("over", "`std` needs windows of at least 2 ticks")
        least = 0 if self.function in ("count", "std") else -math.inf
        most = self.size if self.function == "count" and self.size else math.inf
        span = f"{self.subject} is " + (f"at least {least}" if most == math.inf else f"from 0 to {most}")
        if self.low <= least and self.high >= most:
            raise Refused("aggregate", f"{span}, so the rule can never fail")
        if self.high < least or self.low > most:
            raise Refused("aggregate", f"{span}, so no window can pass")

    def add(self, cells: Cells, windows: Ints, values: Floats, baselines: Ints) -> None:
        if self.function == "std":
            # Squares about the window's first value lose no digits to a large mean.
            opening = (np.diff(windows, prepend=-1) != 0) & (cells["values"][windows] == 0)
            cells["origin"][windows[opening]] = values[opening]
            values = values - cells["origin"][windows]
            np.add.at(cells["squares"], windows, values * values)
        if "sum" in self.cells:
            np.add.at(cells["sum"], windows, values)
        elif self.function != "count":
            # Adding zero turns -0.0 into 0.0: which of the two is the extreme is otherwise undefined.
            (np.minimum if self.function == "min" else np.maximum).at(
                cells[self.function], windows, values + 0.0
            )

    def judges(self, cells: Cells) -> Bools:
        return cells["values"] >= {"count": 0, "std": 2}.get(self.function, 1)

    def figure(self, cells: Cells, baselines: Ints) -> Floats:
        count = cells["values"].astype(np.float64)
        figure: Floats
        if self.function == "std":
            spread = cells["squares"] - cells["sum"] * (cells["sum"] / count)
            figure = np.sqrt(np.maximum(spread, 0) / (count - 1))
        elif self.function == "avg":
            figure = cells["sum"] / count
        else:
            figure = count if self.function == "count" else cells[self.function]
        return figure

    def explain(self, figure: float, window: str) -> str:
        return self._breach(figure, window, self.subject)
