"""`rows`: how many ticks a stretch of time has."""

from typing import Annotated

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from tickgate.contract.kinds.window import Cells, WindowRule, WindowSettings, count_ticks
from tickgate.contract.refusal import Refused
from tickgate.contract.scope import Scope
from tickgate.runs import Floats, Ints

Count = Annotated[int, Field(strict=True, ge=0, le=10**15)]


class Bounds(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    min: Count | None = None
    max: Count | None = None


class RowsSettings(WindowSettings):
    rows: Bounds


class Rows(WindowRule):
    key = "rows"
    settings_type = RowsSettings
    counts_ticks = True

    def __init__(self, rule_id: str, settings: RowsSettings, scope: Scope) -> None:
        super().__init__(rule_id, settings, scope)
        if self.over.unit == "ticks":
            place = "over" if settings.over else "rows"
            raise Refused(
                place, "`rows` counts the ticks in a stretch of time: give `over: 1m` or `over: slice`"
            )
        self._bound(settings.rows.min, settings.rows.max, "rows")
        fewest = 1 if self.over.unit == "slice" else 0
        if settings.rows.max is None and self.low <= fewest:
            raise Refused(
                "rows", f"no window has fewer than {count_ticks(fewest)}, so the rule can never fail"
            )
        self.subject = "ticks"
        self.value = pl.lit(1.0, pl.Float64)

    def figure(self, cells: Cells, baselines: Ints) -> Floats:
        return cells["ticks"].astype(np.float64)

    def explain(self, figure: float, window: str) -> str:
        side, limit = ("below the min", self.low) if figure < self.low else ("above the max", self.high)
        return f"{count_ticks(int(figure))} in {window}, {side} of {limit:.0f}"
