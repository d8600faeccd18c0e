"""`check` with `mostly`: the share of a window's ticks that keep a condition."""

import numpy as np
import polars as pl

from tickgate.contract.kinds.window import Cells, SampleSettings, WindowRule
from tickgate.contract.refusal import Refused
from tickgate.contract.scope import Scope
from tickgate.contract.units import Percent
from tickgate.runs import Floats, Ints


class MostlySettings(SampleSettings):
    check: str
    mostly: Percent


class Mostly(WindowRule):
    key = "mostly"
    settings_type = MostlySettings

    def __init__(self, rule_id: str, settings: MostlySettings, scope: Scope) -> None:
        super().__init__(rule_id, settings, scope)
        if not 0 < settings.mostly <= 1:
            raise Refused(
                "mostly", "the share of ticks that must keep the check is above 0% and at most 100%"
            )
        self.low = settings.mostly
        self.subject = settings.check.strip()
        # A tick that breaks the check has no value, so the values count those that keep it.
        self.value = pl.when(scope.holds(settings.check, "check")).then(pl.lit(1.0, pl.Float64))

    def figure(self, cells: Cells, baselines: Ints) -> Floats:
        share: Floats = np.divide(cells["values"], cells["ticks"])
        return share

    def explain(self, figure: float, window: str) -> str:
        return self._breach(figure, window, f"the share of ticks with {self.subject}", percent=True)
