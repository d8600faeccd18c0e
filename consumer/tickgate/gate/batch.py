"""A frame of ticks with all that needs no memory worked out: row rules, labels, values and keys."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tickgate.columns import FAULT, INGEST, OFFSET, STAMP, TIME
from tickgate.contract.contract import Contract
from tickgate.contract.kinds.base import RowRule, Rule, StreamRule
from tickgate.contract.kinds.silence import Silence
from tickgate.contract.kinds.window import WindowRule
from tickgate.gate.dedup import keyed_by_symbol
from tickgate.gate.digest import digest, words
from tickgate.runs import NEVER, Array, Bools, Ints

DEDUP = "dedup"
_LABEL_BYTES = 256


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
    plain = ticks.select(_plain(pl.col(name), dtype) for name, dtype in ticks.schema.items())
    return list(json.loads(plain.write_json()))


def _plain(column: pl.Expr, dtype: Any) -> pl.Expr:
    if isinstance(dtype, pl.Struct):
        fields = [_plain(column.struct.field(field.name), field.dtype) for field in dtype.fields]
        return column.struct.with_fields(fields)
    if isinstance(dtype, pl.List):
        return column.list.head(10).list.eval(_plain(pl.element(), dtype.inner))
    if dtype == pl.Binary:
        return column.bin.encode("hex").str.head(200)
    if dtype == pl.String:
        return column.str.head(200)
    return column.to_physical() if dtype.is_temporal() else column


def label(fields: tuple[str, ...], contract: Contract) -> pl.Expr:
    """A group's name: its values joined by `/`, escaped in all but the last so that no two groups share one."""
    parts = []
    for place, name in enumerate(fields, 1):
        column, kind = pl.col(name), contract.schema.paths.get(name)
        text = (_plain(column, kind.type.dtype) if kind and kind.type.dtype != pl.String else column).cast(
            pl.String
        )
        if place < len(fields):
            text = text.str.replace_all(r"[\\/]", r"\$0")
        parts.append(text.fill_null(""))
    return parts[0] if len(parts) == 1 else pl.concat_str(parts, separator="/")


def bounded(labels: pl.Series) -> pl.Series:
    """A label is remembered and sent in events, so a very long one is cut, and told apart by a digest."""
    sizes = labels.str.len_bytes()
    if (sizes.max() or 0) <= _LABEL_BYTES:  # type: ignore[operator]
        return labels
    rows = np.flatnonzero(sizes.to_numpy() > _LABEL_BYTES)
    cut = [f"{text[:_LABEL_BYTES]}…{hashlib.sha256(text.encode()).hexdigest()}" for text in labels[rows]]
    return labels.clone().scatter(rows, cut)


class Sifter:
    """Makes batches. It has no memory, so one serves every partition."""

    def __init__(self, contract: Contract, without: Mapping[str, str]) -> None:
        self.contract = contract
        self.without = without
        """The rules that are not run, and why."""
        self.rules = [rule for rule in contract.rules if rule.id not in without]
        self._groupings = {contract.symbol, *(rule.per for rule in self.rules)} - {()}
        self._expressions: dict[tuple[str, ...], list[pl.Expr]] = {}

    def sift(self, frame: pl.DataFrame) -> Batch:
        view = self.contract.view(frame)
        shape = tuple(view.columns)
        if shape not in self._expressions:
            self._expressions[shape] = self._compile(set(shape))
        parts: dict[str, dict[Any, Any]] = {"labels": {}, "broken": {}, "sees": {}, "values": {}}
        for column in view.select(pl.col(OFFSET), *self._expressions[shape]).get_columns()[1:]:
            part, _, name = column.name.partition(" ")
            if part == "labels":
                parts[part][tuple(name.split(","))] = bounded(column)
            elif part == "values" or (column.any() if part == "broken" else not column.all()):
                parts[part][name] = column.to_numpy()
        times = _filled(view[TIME], 0)
        for rule in self.rules:
            if rule.during and not isinstance(rule, Silence):
                parts["sees"][rule.id] = rule.during.contains(times) & parts["sees"].get(rule.id, True)
        stamps = _filled(view[STAMP], -1)
        faults = view[FAULT]
        return Batch(
            view,
            self.contract.schema.dtypes.names(),
            view[OFFSET].to_numpy(),
            times,
            _filled(view[INGEST], NEVER),
            np.where(stamps < 0, NEVER, np.minimum(stamps, 9 * 10**12) * 10**6),
            faults.is_not_null().to_numpy() if faults.count() else np.zeros(len(view), np.bool_),
            keys=self._keys(view),
            **parts,
        )

    def _compile(self, columns: set[str]) -> list[pl.Expr]:
        named = {f"labels {','.join(per)}": label(per, self.contract) for per in self._groupings}
        if self.contract.dedup and self.contract.dedup.applies is not None:
            named[f"sees {DEDUP}"] = self.contract.dedup.applies
        for rule in self.rules:
            if not isinstance(rule, RowRule) or rule.needs is None or rule.needs in columns:
                named.update(
                    {f"{part} {rule.id}": expr for part, expr in _asks(rule).items() if expr is not None}
                )
        return [expr.alias(name) for name, expr in named.items()]

    def _keys(self, view: pl.DataFrame) -> dict[str, Array]:
        dedup = self.contract.dedup
        if dedup is None:
            return {}
        # The symbol's number stands for its fields.
        numbered = self.contract.symbol if keyed_by_symbol(self.contract) else ()
        keys = {
            f"k {name} {place}": word
            for name in dedup.key
            if name not in numbered
            for place, word in enumerate(words(view[name]))
        }
        compared = (view[name] for name in dedup.compared if name not in dedup.key)
        return {**keys, "digest": digest(compared, len(view))}


def _asks(rule: Rule) -> dict[str, pl.Expr | None]:
    if isinstance(rule, RowRule):
        return {"broken": rule.broken, "sees": rule.applies}
    if isinstance(rule, WindowRule):
        return {"values": rule.value, "sees": rule.applies}
    if isinstance(rule, StreamRule):
        known = rule.value.is_finite().fill_null(False)
        return {
            "values": rule.value.fill_null(0),
            "sees": known if rule.applies is None else known & rule.applies,
        }
    return {"sees": rule.applies}


def _filled(column: pl.Series, blank: int) -> Ints:
    return (column.fill_null(blank) if column.has_nulls() else column).to_numpy()
