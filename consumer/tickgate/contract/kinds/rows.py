"""`rows`: how many ticks a stretch of time has."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from tickgate.contract import compare
from tickgate.contract.compare import Compare
from tickgate.contract.fixtures.fixture import MOST_TICKS, Fixture, Needs, Remark
from tickgate.contract.fixtures.windows import closed, second
from tickgate.contract.kinds.window import Cells, WindowRule, WindowSettings, count_ticks
from tickgate.contract.refusal import Refused
from tickgate.contract.scope import Scope
from tickgate.runs import Floats, Ints

if TYPE_CHECKING:
    from tickgate.contract.fixtures.bench import Bench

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
    counts_ticks = adds_up = True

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

    @classmethod
    def comparisons(cls) -> dict[str, Compare]:
        return super().comparisons() | {"rows": compare.parts(min=compare.floor, max=compare.ceiling)}

    def usual(self, needs: Needs, bench: "Bench") -> None:
        if self.low > 0 and self.over.unit == "time":
            needs.paces.append(self.over.size // int(self.low))
        elif self.low > 0:
            needs.enough = max(needs.enough, int(self.low))

    def fixtures(self, bench: "Bench") -> Iterator[Fixture | Remark]:
        tick = bench.seen_by(self)
        if self.high < 1 and self.over.unit == "slice":
            yield Remark("never_passes", "every slice has a tick")
        if self.low > 0 and self.over.unit == "time":
            yield Fixture("passes", False, second(bench, self, [tick], int(self.low)))
            yield Fixture("too_few", True, second(bench, self, [tick], int(self.low) - 1))
        else:
            yield Fixture(
                "passes", False, closed(bench, self, [[tick]], int(min(max(self.low, 1), self.high)))
            )
            if self.low > 1:
                yield Fixture("too_few", True, closed(bench, self, [[tick]], int(self.low) - 1))
        if self.high < math.inf:
            if self.high + 1 >= MOST_TICKS:
                yield Remark("no_fixture", f"it takes over {MOST_TICKS:,} ticks to pass its max")
            yield Fixture("too_many", True, closed(bench, self, [[tick]], int(self.high) + 1))
