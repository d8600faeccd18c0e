"""Finds equal pairs among more rows than memory holds, by spreading them over files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tickgate.files.output import writing
from tickgate.gate.digest import mix
from tickgate.runs import Array

_ROW = np.dtype([("key", "<u8"), ("time", "<i8"), ("offset", "<i8"), ("partition", "<i4"), ("on_raw", "?")])
_BITS = 8
_HELD = 500_000


class Twins:
    """Two rows are twins if they have the same `key` and `time`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._rows: list[Array] = []
        self._count = 0

    def add(self, count: int, **columns: Any) -> None:
        rows = np.zeros(count, _ROW)
        for name, column in columns.items():
            rows[name] = column
        self._rows.append(rows)
        self._count += count
        if self._count >= _HELD:
            self._spill()

    def pairs(self) -> Iterator[tuple[Any, Any]]:
        """Each row that repeats an earlier one, after that one."""
        if not self._folder.exists():
            yield from _pairs(np.concatenate([np.zeros(0, _ROW), *self._rows]))
            return
        self._spill()
        for path in sorted(self._folder.iterdir()):
            yield from _pairs(np.fromfile(path, _ROW))

    def _spill(self) -> None:
        rows = np.concatenate([np.zeros(0, _ROW), *self._rows])
        self._rows, self._count = [], 0
        files = (mix(rows["key"] + rows["time"].astype(np.uint64)) >> np.uint64(64 - _BITS)).astype(np.uint8)
        order = np.argsort(files, kind="stable")
        edges = np.cumsum(np.bincount(files, minlength=1 << _BITS))[:-1]
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
            for name, part in enumerate(np.split(rows[order], edges)):
                with (self._folder / str(name)).open("ab") as file:
                    file.write(part.tobytes())


def _pairs(rows: Array) -> Iterator[tuple[Any, Any]]:
    rows = rows[np.lexsort((rows["time"], rows["key"]))]
    same = (rows["key"][1:] == rows["key"][:-1]) & (rows["time"][1:] == rows["time"][:-1])
    for at in np.flatnonzero(same):
        yield rows[at], rows[at + 1]
