"""Changing the values of ticks, and asking whether a contract would mind."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

import polars as pl

from tickgate.columns import STAMP
from tickgate.contract.contract import Contract
from tickgate.contract.kinds.base import RowRule


class Unfit(Exception):
    """The contract could not catch this fault, or the ticks cannot show it. The message says why."""


def changed(ticks: pl.DataFrame, names: list[str], change: Callable[[Any], Any]) -> pl.DataFrame:
    """A time is given to `change` as a count of its unit."""
    for name in names:
        dtype = ticks[name].dtype
        column = ticks[name].to_physical() if dtype.is_temporal() else ticks[name]
        try:
            ticks = ticks.with_columns(pl.Series(name, list(map(change, column)), column.dtype).cast(dtype))
        except (ArithmeticError, TypeError, pl.exceptions.PolarsError):
            raise Unfit(f"the type of {name} cannot hold such a value") from None
    return ticks


def scaled(ticks: pl.DataFrame, names: list[str], factor: int) -> pl.DataFrame:
    """In decimal, as a feed would write it: 1.1 times 100 is 110."""

    def times(value: Any) -> Any:
        product = Decimal(str(value)) * factor
        return f"{product:f}" if isinstance(value, str) else type(value)(product)

    return changed(ticks, names, times)


def view_of(contract: Contract, ticks: pl.DataFrame) -> pl.DataFrame:
    return contract.view(ticks.with_columns(pl.lit(None, pl.Int64).alias(STAMP)))


def out_of_bounds(contract: Contract, ticks: pl.DataFrame, names: list[str]) -> bool:
    """Whether row rules on these fields reject every one of the ticks."""
    view = view_of(contract, ticks)
    broken = [
        rule.broken if rule.applies is None else rule.broken & rule.applies
        for rule in contract.rules
        if isinstance(rule, RowRule)
        and rule.action == "quarantine"
        and set(names) & set(read := rule.broken.meta.root_names())
        and set(read) <= set(view.columns)
    ]
    return bool(broken and view.select(pl.any_horizontal(broken).all()).item())
