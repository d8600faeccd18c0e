"""A snapshot in the making. Its ticks wait on disk, since only the last of them settles the columns."""

from functools import reduce
from pathlib import Path
from typing import Any

import polars as pl

from tickgate.contract.contract import Contract
from tickgate.contract.registry import version_key
from tickgate.contract.schema import Schema
from tickgate.snapshot.columns import ADDED, column_name, conform, merge
from tickgate.snapshot.content import ContentHash, describe
from tickgate.snapshot.harvest import Crop
from tickgate.snapshot.scope import Scope

FORMAT = 1


class Draft:
    def __init__(self, scratch: Path, contract: Contract, scope: Scope) -> None:
        self._scratch, self._contract, self._scope = scratch, contract, scope
        self._parts: list[Path] = []
        self._readers: dict[Contract, None] = {}
        self._contracts: set[tuple[str, str]] = set()
        self._gates: set[str] = set()
        self._offsets: dict[int, dict[str, Any]] = {}
        self.rows = 0

    def add(self, crop: Crop) -> None:
        if not len(added := crop.added):
            return
        self._parts.append(self._scratch / f"{len(self._parts)}.part")
        crop.ticks.hstack(added.select(pl.all().name.prefix("$"))).write_ipc(
            self._parts[-1], compression="lz4"
        )
        self._readers[crop.reader] = None
        self._contracts.add((crop.entry.contract, crop.entry.fingerprint))
        self._gates.add(crop.entry.gate)
        number, offsets = added["partition"][0], added["offset"]
        place = {"topic": crop.entry.clean_topic, "partition": number}
        span = self._offsets.setdefault(number, {**place, "first": offsets[0], "last": 0, "rows": 0})
        span.update(last=offsets[-1], rows=span["rows"] + len(added))
        self.rows += len(added)

    def write(self, path: Path) -> dict[str, Any]:
        """Writes the Parquet file, and returns its manifest. That depends on nothing but the ticks and the range."""
        readers = sorted(
            self._readers, key=lambda each: (version_key(each.version), each.fingerprint), reverse=True
        )
        fields = reduce(merge, (each.schema.fields for each in readers or [self._contract]))
        schema = pl.Schema(
            {**{column_name(name): kind for name, kind in Schema({}, fields).dtypes.items()}, **ADDED}
        )
        content = ContentHash(schema)
        for part in self._parts:
            stored = pl.read_ipc(part.read_bytes())
            added = stored.select(pl.col(f"${name}").alias(name) for name in ADDED)
            rows = conform(stored, fields).rename(column_name).hstack(added)
            content.add(rows)
            rows.write_ipc(part, compression="lz4")
        table = pl.scan_ipc(self._parts, glob=False) if self._parts else pl.LazyFrame(schema=schema)
        with path.open("wb") as file:
            table.sink_parquet(file)
        return {
            "format": FORMAT,
            "dataset": self._contract.dataset,
            "hash": content.finish(),
            "rows": self.rows,
            "range": self._scope.describe(),
            "offsets": [self._offsets[number] for number in sorted(self._offsets)],
            "contracts": [{"contract": name, "fingerprint": mark} for name, mark in sorted(self._contracts)],
            "gates": sorted(self._gates),
            "columns": {name: describe(dtype) for name, dtype in schema.items()},
        }
