"""`session`: event time lies within trading hours."""

import numpy as np
import polars as pl

from tickgate.columns import TIME
from tickgate.contract.hours import HoursSpec
from tickgate.contract.kinds.base import RowRule, Settings
from tickgate.contract.scope import Scope
from tickgate.contract.show import sentence, show_time


class SessionSettings(Settings):
    session: HoursSpec


class Session(RowRule):
    key = "session"
    settings_type = SessionSettings
    excuses = True

    def __init__(self, rule_id: str, settings: SessionSettings, scope: Scope) -> None:
        super().__init__(rule_id, settings, scope)
        self.hours = hours = scope.hours(settings.session, "session")
        time = pl.col(TIME)
        self.broken = ~hours.contains_expr(time).fill_null(True)
        first, last = np.array([hours.first, hours.end - 1], "datetime64[ns]").astype("datetime64[D]")
        unknown = pl.when(~time.is_between(hours.first, hours.end - 1)).then(
            pl.lit(f", which are known from {first} to {last} only")
        )
        self.reason = sentence(
            f"{scope.time} is ", show_time(time), f", outside the hours of {hours.name}", unknown
        )

    def cannot_break(self, view: pl.DataFrame) -> bool:
        time = view.get_column(TIME)
        return not time.has_nulls() and bool(self.hours.contains(time.to_numpy()).all())
