"""When the contract's default may stand in for a field that the writer lacks."""

import re
from decimal import Decimal
from typing import Any

import polars as pl

from tickgate.contract.contract import Contract
from tickgate.contract.schema import Field, Type

_BOUNDS = ("min", "max", "above", "below", "one_of", "pattern")


def why_needed(field: Field, contract: Contract) -> str | None:
    """Why no default will do, or None if it will."""
    spec = contract.spec
    if not field.has_default:
        return "it has no default"
    own = [each for path, each in spec.fields.items() if f"{path}.".startswith(f"{field.path}.")]
    bounded = any(getattr(each, key) is not None for each in own for key in _BOUNDS)
    if bounded or field.name.lower() in _words(contract):
        return "the contract's rules read it"
    path = field.path
    while path not in contract.schema.paths:  # inside an array, which declares for all that it holds
        path = path.rpartition(".")[0]
    if field.default is None and not (path in spec.fields and spec.fields[path].nullable):
        return "its default is null, which the contract does not allow"
    return None


def _words(contract: Contract) -> set[str]:
    """Every word that may name a field in a role or a named rule. One too many can only cause a halt."""
    spec = contract.spec
    parts: list[Any] = [spec.symbol, spec.time, spec.ingest_time, spec.version_field]
    parts += [spec.dedup.key, spec.dedup.when] if spec.dedup else []
    for rule in spec.rules.values():
        parts += [value for key, value in rule.items() if key not in ("description", "owner", "action")]
    return set(re.findall(r"\w+", " ".join(str(part) for part in parts if part).lower()))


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
