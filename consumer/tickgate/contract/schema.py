"""A contract's Avro schema, as typed fields."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

TimeUnit = Literal["ms", "us", "ns"]

EXTREMES: dict[str, tuple[float, float]] = {
    "int": (-(2**31), 2**31 - 1),
    "long": (-(2**63), 2**63 - 1),
    "float": (float(np.finfo(np.float32).min), float(np.finfo(np.float32).max)),
    "double": (float(np.finfo(np.float64).min), float(np.finfo(np.float64).max)),
}
"""Feeds use these for no value."""

_PLAIN: dict[str, pl.DataType] = {
    "boolean": pl.Boolean(),
    "int": pl.Int32(),
    "long": pl.Int64(),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "string": pl.String(),
    "enum": pl.String(),
    "bytes": pl.Binary(),
    "fixed": pl.Binary(),
}
_UNITS: dict[str, TimeUnit] = {"millis": "ms", "micros": "us", "nanos": "ns"}


@dataclass(frozen=True)
class Type:
    """An Avro type, with a union of null and one other type folded into `optional`."""

    avro: str
    """A primitive's name, or `enum`, `fixed`, `record`, `array` or `map`."""
    optional: bool = False
    logical: str | None = None
    precision: int | None = None
    scale: int | None = None
    size: int | None = None
    symbols: tuple[str, ...] = ()
    fields: tuple["Field", ...] = ()
    items: "Type | None" = None
    """What an array or a map holds."""

    @property
    def time_unit(self) -> TimeUnit | None:
        """The unit of a timestamp, local or not."""
        if self.logical and "timestamp-" in self.logical:
            return _UNITS.get(self.logical.rpartition("-")[2])
        return None

    @cached_property
    def dtype(self) -> pl.DataType:
        """The type of this value in a frame of ticks. Other logical types keep their raw form."""
        if self.logical == "decimal":
            return pl.Decimal(38, self.scale or 0)
        if self.logical == "date":
            return pl.Date()
        if self.time_unit:
            return pl.Datetime(self.time_unit, None if str(self.logical).startswith("local") else "UTC")
        if self.avro == "record":
            return pl.Struct({field.name: field.type.dtype for field in self.fields})
        if self.items is None:
            return _PLAIN[self.avro]
        if self.avro == "map":
            return pl.List(pl.Struct({"key": pl.String(), "value": self.items.dtype}))
        return pl.List(self.items.dtype)


@dataclass(frozen=True)
class Field:
    name: str
    path: str
    """The dotted name from the top of the record, such as `venue.mic`."""
    type: Type
    aliases: tuple[str, ...] = ()
    has_default: bool = False
    default: Any = None


@dataclass(frozen=True)
class Schema:
    avro: Mapping[str, Any]
    """The schema as its file has it."""
    fields: tuple[Field, ...]

    @cached_property
    def paths(self) -> dict[str, Field]:
        """Every field by its path, with those of nested records. Arrays and maps are not entered."""
        return {field.path: field for field in _walk(self.fields)}

    @cached_property
    def dtypes(self) -> pl.Schema:
        return pl.Schema({field.name: field.type.dtype for field in self.fields})


def _walk(fields: tuple[Field, ...]) -> Iterator[Field]:
    for field in fields:
        yield field
        yield from _walk(field.type.fields)
