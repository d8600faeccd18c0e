"""A frame of ticks with all that needs no memory worked out: row rules, labels, values and keys."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tickgate.runs import Array, Bools, Ints

DEDUP = "dedup"


class Cut(Exception):
    """The batch must be judged in two parts, the second from `row`."""

    def __init__(self, row: int) -> None:
        self.row = row


@dataclass(frozen=True)
class Batch:
    view: pl.DataFrame
    fields: list[str]
    offsets: Ints
    times: Ints
    """Event time; 0 where there is none."""
    ingest: Ints
    """`NEVER` where it is unknown."""
    stamps: Ints
    """The Kafka timestamp in nanoseconds; `NEVER` where there is none."""
    faulty: Bools
    labels: Mapping[tuple[str, ...], pl.Series]
    broken: Mapping[str, Bools]
    """By row rule, for those that some tick may break."""
    sees: Mapping[str, Bools]
    """By rule, for those that do not see every tick."""
    values: Mapping[str, Array]
    keys: Mapping[str, Array]

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, rows: slice) -> "Batch":
        if rows.indices(len(self)) == (0, len(self), 1):
            return self
        parts: dict[str, Any] = {}
        for name, whole in vars(self).items():
            if isinstance(whole, dict):
                parts[name] = {key: column[rows] for key, column in whole.items()}
            elif name != "fields":
                parts[name] = whole[rows]
        return replace(self, **parts)

    def seen_by(self, rule_id: str, among: Bools) -> Ints:
        return np.flatnonzero(among & self.sees[rule_id] if rule_id in self.sees else among)

    def entries(self, rows: Ints, symbols: Ints) -> dict[str, Array]:
        """These ticks as dedup would remember them."""
        columns = {**self.keys, "symbol": symbols.astype(np.int32), "time": self.times}
        return columns if len(rows) == len(self) else {name: column[rows] for name, column in columns.items()}

    def samples(self, rows: list[int]) -> list[dict[str, Any]]:
        return as_json(self.view[rows].select(self.fields))


def as_json(ticks: pl.DataFrame) -> list[dict[str, Any]]:
    """Ticks as plain values. Times stay the numbers that were sent, since a wrong one may be no date at all."""
    shown = ticks.select(plain(pl.col(name), dtype) for name, dtype in ticks.schema.items())
    return list(json.loads(shown.write_json()))


def plain(column: pl.Expr, dtype: Any) -> pl.Expr:
    if isinstance(dtype, pl.Struct):
        fields = [plain(column.struct.field(field.name), field.dtype) for field in dtype.fields]
        return column.struct.with_fields(fields)
    if isinstance(dtype, pl.List):
        return column.list.head(10).list.eval(plain(pl.element(), dtype.inner))
    if dtype == pl.Binary:
        return column.bin.encode("hex").str.head(200)
    if dtype == pl.String:
        return column.str.head(200)
    return column.to_physical() if dtype.is_temporal() else column
