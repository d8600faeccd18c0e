"""Quick looks at a series. Many of polars' own methods run a query, which costs more than a small batch's data."""

import numpy as np
import polars as pl

from tickgate.runs import Ints


def physical(column: pl.Series) -> pl.Series:
    """A column of single values, with times as their numbers."""
    if column.dtype.is_temporal():
        return column.cast(pl.Int32 if column.dtype == pl.Date else pl.Int64)
    return column.to_physical() if column.dtype.is_decimal() else column


def filled(column: pl.Series, blank: int) -> Ints:
    """Its numbers, with `blank` for null. The array may be read-only."""
    if not column.has_nulls():
        return column.to_numpy()
    if column.dtype == pl.Int64 and not column.count():
        return np.broadcast_to(np.int64(blank), len(column))
    return column.fill_null(blank).to_numpy()
