"""From a frame of ticks to the columns that rules read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Context

import polars as pl

from tickgate.columns import INGEST, MISSING, MISTYPED, STAMP, TIME
from tickgate.contract.reference import Reference
from tickgate.contract.schema import Schema
from tickgate.contract.units import DAY

GIVEN = "$given."
"""Prefix of optional Boolean columns, one per field path: the value is neither missing nor mistyped."""

DECIMAL_PLACES = 18
DECIMAL = pl.Decimal(38, DECIMAL_PLACES)
"""The type of a field with `as: decimal`."""

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

_LATEST = 2**63 - 1


@dataclass(frozen=True)
class Clock:
    """A field that holds a time."""

    path: str
    unit: str
    zone: str | None = None
    """Where the field counts wall-clock time in a zone."""

    def nanoseconds(self) -> pl.Expr:
        factor = NANOSECONDS[self.unit]
        limit = (_LATEST - (3 * DAY if self.zone else 0)) // factor
        ns = pl.col(self.path).to_physical().cast(pl.Int64).clip(-limit, limit) * factor
        if self.zone is None:
            return ns
        # A time that the clocks skip is read as before the change.
        return self._from_wall(ns).fill_null(self._from_wall(ns - DAY) + DAY)

    def _from_wall(self, ns: pl.Expr) -> pl.Expr:
        wall = ns.cast(pl.Datetime("ns"))
        return wall.dt.replace_time_zone(self.zone, ambiguous="earliest", non_existent="null").to_physical()


class View:
    def __init__(
        self,
        schema: Schema,
        decimals: Sequence[str] = (),
        time: Clock | None = None,
        ingest: Clock | None = None,
        reference: Reference | None = None,
    ) -> None:
        self.decimals = tuple(decimals)
        self.time = time
        self.ingest = ingest
        self.reference = reference
        self.dtypes: Mapping[str, pl.DataType] = {
            **{
                path: DECIMAL if path in decimals else field.type.dtype
                for path, field in schema.paths.items()
            },
            **(reference.dtypes if reference else {}),
        }
        """The columns that a rule may name."""
        self._nested = [_nested(path) for path in schema.paths if "." in path]
        self._times = [
            (time.nanoseconds() if time else pl.lit(None, pl.Int64)).alias(TIME),
            (ingest or Clock(STAMP, "ms")).nanoseconds().alias(INGEST),
        ]
        self._marks = {path: (MISSING + path, MISTYPED + path) for path in schema.paths}
        self._any_mark = frozenset(mark for marks in self._marks.values() for mark in marks)

    def __call__(self, frame: pl.DataFrame) -> pl.DataFrame:
        if self._nested:
            frame = frame.with_columns(self._nested)
        if self.decimals:
            frame = _with_decimals(frame, self.decimals)
        marks = self._any_mark.intersection(frame.columns)
        frame = frame.with_columns([*self._times, *self._given(marks)] if marks else self._times)
        return frame.hstack(self.reference.look_up(frame)) if self.reference else frame

    def _given(self, marks: frozenset[str]) -> list[pl.Expr]:
        columns = []
        for path, (missing, mistyped) in self._marks.items():
            tests = [pl.col(missing).ne_missing(True)] if missing in marks else []
            tests += [pl.col(mistyped).is_null()] if mistyped in marks else []
            if tests:
                columns.append((tests[0] & tests[1] if len(tests) > 1 else tests[0]).alias(GIVEN + path))
        return columns


def _nested(path: str) -> pl.Expr:
    top, *inner = path.split(".")
    expr = pl.col(top)
    for name in inner:
        expr = expr.struct.field(name)
    return expr.alias(path)


def _with_decimals(frame: pl.DataFrame, paths: Sequence[str]) -> pl.DataFrame:
    columns = frame.to_dict()
    for path in paths:
        text = columns[path]
        value = columns[path] = _exactly(text)
        seen = columns.get(MISTYPED + path)
        if seen is None:
            seen = text.clear(len(text))
        if value.null_count() > text.null_count():
            seen = text.zip_with(value.is_null() & text.is_not_null(), seen)
        columns[MISTYPED + path] = seen
    return pl.DataFrame(columns)


def _exactly(text: pl.Series) -> pl.Series:
    """polars rounds away what does not fit, so the rare text that may be too fine is looked at again."""
    value = text.cast(DECIMAL, strict=False)
    doubtful = text.str.contains(rf"[eE]|\.[0-9]{{{DECIMAL_PLACES + 1}}}")
    if not doubtful.any():
        return value
    pairs = pl.DataFrame({"text": text, "value": value}).filter(doubtful).drop_nulls().unique()
    rounded = [
        written
        for written, read in pairs.iter_rows()
        if Context(prec=len(written), traps=[]).create_decimal(written) != read
    ]
    return (
        value.zip_with(~text.is_in(rounded).fill_null(False), value.clear(len(value))) if rounded else value
    )
