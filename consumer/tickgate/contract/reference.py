"""The reference table: one row of facts per symbol."""

import csv
import hashlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from tickgate.contract.document import decode, read_bytes
from tickgate.errors import ContractError

KNOWN = "$known"
"""Boolean, added by the view where there is a reference table: the tick's symbol is in it."""

_INTEGER = r"[+-]?(0|[1-9][0-9]*)"
_SHAPES: tuple[tuple[str, pl.DataType], ...] = (
    (_INTEGER, pl.Int64()),
    (rf"({_INTEGER}(\.[0-9]*)?|[+-]?\.[0-9]+)([eE][+-]?[0-9]+)?", pl.Float64()),
    (r"[0-9]{4}-[0-9]{2}-[0-9]{2}", pl.Date()),
)


class Reference:
    def __init__(self, path: Path, symbol: Mapping[str, pl.DataType]) -> None:
        content = read_bytes(path, "reference")
        table, lines = (
            _parquet(content, path) if path.suffix.lower() in (".parquet", ".pq") else _csv(content, path)
        )
        if absent := [name for name in symbol if name not in table.columns]:
            raise ContractError(f"{path}:1: no column '{absent[0]}' for the symbol, only {table.columns}")
        if table.is_empty():
            raise ContractError(f"{path}:1: the table has no rows, so every tick would be rejected")
        self._symbol = tuple(symbol)
        facts = [column if lines is None else _typed(column) for column in table if column.name not in symbol]
        table = pl.DataFrame([*(_symbols(table[name], symbol[name], path) for name in symbol), *facts])
        self._rows = self._index(table, path, lines)
        canonical = table.select(sorted(table.columns)).sort(self._symbol)
        self.digest = (
            "sha256:" + hashlib.sha256(repr(canonical.to_dict(as_series=False)).encode()).hexdigest()
        )
        table = table.select(pl.all().name.prefix("ref."))
        self.dtypes: Mapping[str, pl.DataType] = table.schema
        known = table.with_columns(pl.lit(True).alias(KNOWN))
        self._table = pl.concat([known, table.clear(1).with_columns(pl.lit(False).alias(KNOWN))]).rechunk()

    def look_up(self, ticks: pl.DataFrame) -> pl.DataFrame:
        """One row for each tick. Unlike a join, it does no work for the rows that are not asked for."""
        row, unknown = self._rows.get, len(self._rows)
        return self._table[pl.Series([row(key, unknown) for key in self._keys(ticks)], dtype=pl.UInt32)]

    def symbols(self, most: int) -> list[dict[str, Any]]:
        """The symbol's fields in the first rows."""
        keys = list(self._rows)[:most]
        return [
            dict(zip(self._symbol, key if isinstance(key, tuple) else (key,), strict=True)) for key in keys
        ]

    def _keys(self, frame: pl.DataFrame) -> list[Any]:
        columns = [frame.get_column(name).to_list() for name in self._symbol]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def _index(self, table: pl.DataFrame, path: Path, lines: list[int] | None) -> dict[Any, int]:
        def at(row: int) -> str:
            return f"{path}:{lines[row]}" if lines else f"{path}, row {row + 1}"

        rows: dict[Any, int] = {}
        for row, key in enumerate(self._keys(table)):
            if key is None or (isinstance(key, tuple) and None in key):
                raise ContractError(f"{at(row)}: the symbol is empty, or not of its field's type")
            if rows.setdefault(key, row) != row:
                raise ContractError(f"{at(row)}: the symbol {key!r} already has a row, at {at(rows[key])}")
        return rows


def _symbols(column: pl.Series, dtype: pl.DataType, path: Path) -> pl.Series:
    if column.dtype != pl.String and not column.dtype.is_integer():
        raise ContractError(f"{path}: the symbol's column '{column.name}' must be text or integers")
    return column.cast(dtype, strict=False)


def _csv(content: bytes, path: Path) -> tuple[pl.DataFrame, list[int]]:
    reader = csv.reader(io.StringIO(decode(content, path), newline=""), skipinitialspace=True, strict=True)
    rows: dict[int, list[str | None]] = {}
    try:
        for row in reader:
            if any(cells := [cell.strip() or None for cell in row]):
                rows[reader.line_num] = cells
    except csv.Error as error:
        raise ContractError(f"{path}:{reader.line_num}: not valid CSV: {error}") from None
    first = next(iter(rows), 1)
    header = rows.pop(first, [])
    for line, cells in rows.items():
        if len(cells) != len(header):
            raise ContractError(f"{path}:{line}: {len(cells)} cells, where the header has {len(header)}")
    columns = {name: [cells[i] for cells in rows.values()] for i, name in enumerate(header) if name}
    if twice := [name for name in columns if header.count(name) > 1]:
        raise ContractError(f"{path}:{first}: two columns are called '{twice[0]}'")
    return pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)), list(rows)


def _typed(column: pl.Series) -> pl.Series:
    """The narrowest type that holds every cell. A code such as 007 stays text."""
    for shape, dtype in _SHAPES:
        if column.str.contains(f"^(?:{shape})$").all():
            typed = (
                column.str.to_date("%F", strict=False)
                if dtype == pl.Date
                else column.cast(dtype, strict=False)
            )
            return typed if typed.null_count() == column.null_count() else column
    lower = column.str.to_lowercase()
    return lower == "true" if lower.is_in(["true", "false"]).all() else column


def _parquet(content: bytes, path: Path) -> tuple[pl.DataFrame, None]:
    try:
        table = pl.read_parquet(io.BytesIO(content))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise ContractError(f"{path}: not valid Parquet: {str(error).splitlines()[0]}") from None
    return table.with_columns(_plain(name, dtype) for name, dtype in table.schema.items()), None


def _plain(name: str, dtype: pl.DataType) -> pl.Expr:
    """In one of the types that a tick's fields have, where there is one for it."""
    column = pl.col(name)
    if isinstance(dtype, pl.Categorical | pl.Enum | pl.Time | pl.Null):
        return column.cast(pl.String)
    if dtype.is_integer():
        return column.cast(
            pl.Int64 if dtype not in (pl.UInt64, pl.Int128, pl.UInt128) else pl.Int128, strict=False
        )
    return column.cast(pl.Float32) if dtype == pl.Float16 else column
