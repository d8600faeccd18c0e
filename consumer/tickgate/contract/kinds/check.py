"""`check`: a SQL condition on one tick."""

import polars as pl

from tickgate.contract import compare
from tickgate.contract.compare import Compare
from tickgate.contract.fixtures.fixture import Demand
from tickgate.contract.kinds.base import RowRule, Settings
from tickgate.contract.scope import Scope
from tickgate.contract.show import cut, sentence, show

MAX_SHOWN = 8


class CheckSettings(Settings):
    check: str


class Check(RowRule):
    key = "check"
    settings_type = CheckSettings
    settings: CheckSettings

    def __init__(self, rule_id: str, settings: CheckSettings, scope: Scope) -> None:
        super().__init__(rule_id, settings, scope)
        condition = scope.condition(settings.check, "check")
        self.reads = condition.reads
        self.broken = ~scope.holds(settings.check, "check")
        unknown = pl.lit(" cannot be worked out (a division by zero, an overflow or a failed cast): ")
        seen = [
            sentence(f"{name} is ", show(pl.col(name), scope.columns[name]))
            for name in self.reads[:MAX_SHOWN]
        ]
        self.reason = sentence(
            cut(" ".join(settings.check.split())),
            pl.when(condition.expr.is_null()).then(unknown).otherwise(pl.lit(" is false: ")),
            pl.concat_str(seen, separator=", "),
        )

    @classmethod
    def comparisons(cls) -> dict[str, Compare]:
        return super().comparisons() | {"check": compare.expression}

    def fault(self) -> Demand:
        return Demand(self.broken, self.constants(), (self.settings.check,))
