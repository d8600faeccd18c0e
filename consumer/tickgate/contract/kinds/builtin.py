"""Row rules that a contract has without naming them."""

import polars as pl
import polars.selectors as cs

from tickgate.columns import INGEST, NOW, TIME
from tickgate.contract.kinds.base import RowRule, Settings
from tickgate.contract.reference import KNOWN
from tickgate.contract.scope import Scope
from tickgate.contract.show import sentence, show, show_time
from tickgate.contract.units import DAY, MINUTE


class Builtin(RowRule):
    def __init__(
        self, rule_id: str, scope: Scope, broken: pl.Expr, reason: pl.Expr, final: bool = False
    ) -> None:
        super().__init__(rule_id, Settings(), scope)
        self.broken = broken
        self.reason = reason
        self.final = final
        if final and self.action == "alert":  # later stages cannot judge a tick with no symbol, key or time
            self.action = "quarantine"


def time_rules(scope: Scope) -> list[RowRule]:
    if scope.time is None:
        return []
    seen = sentence(f"{scope.time} is ", show(pl.col(scope.time), scope.columns[scope.time]))
    present = pl.coalesce(pl.col(INGEST), cs.by_name(NOW, require_all=False))
    ahead = pl.col(TIME).clip(lower_bound=-(2**63) + MINUTE) - MINUTE > present
    against = (
        pl.when(pl.col(INGEST).is_null()).then(pl.lit("the present")).otherwise(pl.lit("its ingest time"))
    )
    hint = ": has its unit changed?"
    future = sentence(seen, ", over 1m ahead of ", against, ", ", show_time(present), hint)
    return [
        Builtin("time.future", scope, ahead.fill_null(False), future, final=True),
        Builtin(
            "time.epoch",
            scope,
            (pl.col(TIME) < 365 * DAY).fill_null(False),
            sentence(seen, ", before 1971", hint),
            final=True,
        ),
    ]


def reference_rule(scope: Scope) -> RowRule:
    named = pl.all_horizontal(pl.col(name).is_not_null() for name in scope.symbol)
    seen = pl.concat_str([show(pl.col(name), scope.columns[name]) for name in scope.symbol], separator=", ")
    reason = sentence("the symbol ", seen, " is not in the reference table")
    return Builtin("reference.unknown", scope, named & ~pl.col(KNOWN), reason)
