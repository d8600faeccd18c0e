"""A number in a wider type than it was written in."""

import polars as pl

from tickgate.contract.schema import EXTREMES, Type


def widened(value: pl.Expr, narrow: str, wide: Type) -> pl.Expr:
    """`narrow` is `int` or `float`. Its extremes become the wide type's, so that `finite` still finds them."""
    # Widening a float's bits would make 100.1 into 100.0999985; its shortest text is what the producer meant.
    meant = (value.cast(pl.String) if narrow == "float" else value).cast(wide.dtype)
    for extreme, other in zip(EXTREMES[narrow], EXTREMES[wide.avro], strict=True):
        meant = pl.when(value == extreme).then(pl.lit(other, wide.dtype)).otherwise(meant)
    return meant
