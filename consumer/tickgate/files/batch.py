"""Ticks together with the rows that they were read from."""

from dataclasses import dataclass, replace

import polars as pl

from tickgate.files.table import Chunk, Table


@dataclass(frozen=True)
class Batch:
    table: Table
    chunk: Chunk
    ticks: pl.DataFrame
    """A frame of ticks, row for row with the chunk."""
    first: int
    """The first tick's data row in its own file, from 1."""
    done: float
    """The share of all the files that has been read."""

    def __len__(self) -> int:
        return len(self.ticks)

    def place(self, index: int) -> str:
        """Where to find a tick, for a message."""
        line = "" if self.chunk.lines is None else f" (line {self.chunk.lines['line'][index]})"
        return f"{self.table.name}, row {self.first + index}{line}"

    def cut(self, start: int, stop: int) -> "Batch":
        chunk = self.chunk
        part = replace(
            chunk,
            rows=chunk.rows[start:stop] if chunk.records is None else chunk.rows,
            lines=None if chunk.lines is None else chunk.lines[start:stop],
            records=None if chunk.records is None else chunk.records[start:stop],
        )
        return Batch(self.table, part, self.ticks[start:stop], self.first + start, self.done)
