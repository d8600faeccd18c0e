"""`grid`: a value is a whole number of steps."""

import operator
from decimal import Decimal
from functools import reduce

import numpy as np
import polars as pl
from pydantic import StrictFloat, StrictInt

from tickgate.contract.kinds.base import RowRule, Settings
from tickgate.contract.scope import Refused, Scope
from tickgate.contract.show import sentence, show
from tickgate.contract.sql import values
from tickgate.contract.sql.values import Misfit, Value

ROUNDING = 2e-15
"""As a share of the value: a few times what writing two decimals as doubles and dividing them can lose."""

CANCELLATION = 1e-6
"""As a share of the step, for computed values: `ask - bid` keeps the rounding errors of its larger parts."""


class GridSettings(Settings):
    grid: str
    step: StrictInt | StrictFloat | str


class Grid(RowRule):
    key = "grid"
    settings_type = GridSettings

    def __init__(self, rule_id: str, settings: GridSettings, scope: Scope) -> None:
        super().__init__(rule_id, settings, scope)
        value, of_value = scope.value(settings.grid, "grid")
        step, of_step = scope.value(str(settings.step), "step")
        for key, part in (("grid", value), ("step", step)):
            if part.kind != "number":
                raise Refused(key, f"needs a number, and '{getattr(settings, key)}' is {part.kind}")
        if not of_value.reads:
            raise Refused("grid", f"'{settings.grid}' reads no field")
        if isinstance(step.literal, Decimal) and step.literal <= 0:
            raise Refused("step", "must be above 0")
        try:
            on_grid = _on_grid(value, step, 0 if settings.grid in scope.columns else CANCELLATION)
        except Misfit as error:
            raise Refused("step", str(error)) from None
        if step.literal is None:
            on_grid &= values.compare(operator.gt, step, values.number(Decimal(0))).expr
        infinite = [pl.col(name).is_infinite() for name in of_value.reads if scope.columns[name].is_float()]
        excused = reduce(operator.or_, infinite, of_value.lacks_input() | of_step.lacks_input())
        self.broken = ~on_grid.fill_null(excused).fill_null(False)
        seen, by = scope.expression(settings.grid, "grid"), scope.expression(str(settings.step), "step")
        self.reason = sentence(
            f"{settings.grid} is ",
            show(seen.expr, seen.dtype),
            ", not a multiple of ",
            show(by.expr, by.dtype),
        )
        self._field = settings.grid if scope.columns.get(settings.grid) == pl.Float64 else None
        self._step: float | str | None = float(step.literal) if isinstance(step.literal, Decimal) else None
        if scope.columns.get(str(settings.step)) == pl.Float64:
            self._step = settings.step

    def cannot_break(self, view: pl.DataFrame) -> bool:
        if self._field is None or self._step is None:
            return False
        step = view.get_column(self._step).to_numpy() if isinstance(self._step, str) else self._step
        with np.errstate(all="ignore"):
            steps = np.abs(view.get_column(self._field).to_numpy() / step)
            return bool(np.all((np.abs(steps - np.rint(steps)) <= steps * ROUNDING) & (step > 0)))


def _on_grid(value: Value, step: Value, slack: float) -> pl.Expr:
    if value.scale is not None and step.scale is not None:
        return values.remainder(value, step).expr == 0
    steps = values.divide(value, step).expr.abs()
    return (steps - steps.round()).fill_nan(None).abs() <= steps * ROUNDING + slack
