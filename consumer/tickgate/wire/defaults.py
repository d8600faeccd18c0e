"""The contract's default, for a field that the writer lacks."""

from decimal import Decimal
from typing import Any

import polars as pl

from tickgate.contract.schema import Field, Type


def default_of(field: Field) -> pl.Expr:
    return pl.lit(pl.Series([_value(field.type, field.default)], dtype=field.type.dtype)).first()


def _value(held: Type, json: Any) -> Any:
    if json is None:
        return None
    if held.avro == "record":
        return {each.name: _value(each.type, json.get(each.name, each.default)) for each in held.fields}
    if held.items and held.avro == "map":
        return [{"key": key, "value": _value(held.items, value)} for key, value in json.items()]
    if held.items:
        return [_value(held.items, value) for value in json]
    if held.avro in ("bytes", "fixed"):
        data = json.encode("latin-1")
        return Decimal(f"{int.from_bytes(data, signed=True)}e-{held.scale or 0}") if held.precision else data
    return float(json) if held.avro in ("float", "double") else json
