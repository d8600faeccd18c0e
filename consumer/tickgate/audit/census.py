"""What has landed on all partitions: no tick twice, and each symbol on one of them."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from tickgate.audit.report import Finding, Report
from tickgate.audit.twins import Twins
from tickgate.contract.contract import Contract
from tickgate.gate.batch import DEDUP, Batch
from tickgate.gate.digest import digest
from tickgate.runs import Bools
from tickgate.stream.partition import remembers


@dataclass
class _Stay:
    """A symbol's ticks on one partition. `since` and `until` are Kafka timestamps."""

    since: int
    until: int
    partition: int
    offset: int
    on_raw: bool
    matters: bool


class Census:
    """Shares no memory with the gate's dedup, and forgets nothing."""

    def __init__(self, report: Report, scratch: Path) -> None:
        self._report = report
        self._ticks, self._sources = Twins(scratch / "ticks"), Twins(scratch / "sources")
        self._stays: dict[str, dict[int, _Stay]] = {}
        self._keys: set[tuple[str, ...]] = set()
        self.repartitioned = False

    def add(self, contract: Contract, number: int, batch: Batch, landed: Bools, on_raw: bool = True) -> None:
        """The batch's offsets are raw's, or else clean's."""
        if contract.dedup and len(rows := batch.seen_by(DEDUP, landed)):
            fields = tuple(sorted({*contract.dedup.key, *contract.symbol}))
            self._keys.add(fields)
            keys = digest((batch.view[name] for name in fields), len(batch))[rows]
            where = {"offset": batch.offsets[rows], "partition": number, "on_raw": on_raw}
            self._ticks.add(len(rows), key=keys, time=batch.times[rows], **where)
            self._report.checked["duplicates"] += len(rows)
        if not contract.symbol:
            return
        self._report.checked["symbols"] += int(landed.sum())
        ticks = pl.DataFrame(
            {"symbol": batch.labels[contract.symbol], "stamp": batch.stamps, "at": batch.offsets}
        )
        spans = (
            ticks.filter(landed)
            .group_by("symbol")
            .agg(since=pl.min("stamp"), until=pl.max("stamp"), at=pl.min("at"))
        )
        matters = remembers(contract)
        for symbol, since, until, offset in spans.iter_rows():
            stays = self._stays.setdefault(symbol, {})
            stay = stays.setdefault(number, _Stay(since, until, number, offset, on_raw, matters))
            stay.since, stay.until = min(stay.since, since), max(stay.until, until)
            stay.matters |= matters

    def add_released(self, number: int, era: int, sources: list[int]) -> None:
        """`era` tells apart raw topics that were made anew, whose offsets repeat."""
        where = {"offset": sources, "partition": number, "on_raw": True}
        self._sources.add(len(sources), key=number << 40 | era, time=np.array(sources, np.int64), **where)

    def finish(self) -> None:
        twice = set()
        for _, row in self._sources.pairs():
            twice.add((int(row["partition"]), int(row["offset"])))
            self._find("duplicates", "duplicate", row, "it was released to clean twice")
        for earlier, row in self._ticks.pairs():
            if not (row["on_raw"] and (int(row["partition"]), int(row["offset"])) in twice):
                twin = "/".join(map(str, self._place(earlier)))
                self._find("duplicates", "duplicate", row, f"it landed with the key and event time of {twin}")
        if len(self._keys) > 1:
            why = "the dedup key has changed, and ticks under different keys were not compared"
            self._report.cannot(["duplicates"], None, why)
        for symbol, stays in sorted(self._stays.items()):
            if len(stays) > 1:
                self._split(symbol, sorted(stays.values(), key=lambda stay: (stay.since, stay.partition)))

    def _split(self, symbol: str, stays: list[_Stay]) -> None:
        numbers = self._report.split_symbols[symbol] = sorted(stay.partition for stay in stays)
        # More partitions move a symbol once and for all, which the gate's floor makes safe.
        moved = self.repartitioned and all(one.until <= other.since for one, other in pairwise(stays))
        if moved or not any(stay.matters for stay in stays):
            return
        text = (
            f"the symbol {symbol} is on partitions {', '.join(map(str, numbers))}, "
            "so dedup and stream rules did not see its ticks together"
        )
        self._find("symbols", "split", vars(stays[1]), text)

    def _place(self, row: Any) -> tuple[str, int, int]:
        topics = self._report.topics
        return topics.raw if row["on_raw"] else topics.clean, int(row["partition"]), int(row["offset"])

    def _find(self, check: str, fault: str, row: Any, text: str) -> None:
        source = int(row["offset"]) if row["on_raw"] else None
        self._report.find(Finding(check, fault, *self._place(row), text, source))
