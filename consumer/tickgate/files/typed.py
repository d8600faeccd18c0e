"""Tables whose columns carry their own types: Parquet, Avro, and frames in memory."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from tickgate.files.table import CHUNK_ROWS, Chunk, Format, Table, reading


class TypedTable(Table):
    def __init__(self, name: str, format: Format, frame: pl.LazyFrame) -> None:
        self.name, self.format, self.frame = name, format, frame
        with reading(name):
            self.schema = frame.collect_schema()

    def chunks(self, rows: int = CHUNK_ROWS) -> Iterator[Chunk]:
        with reading(self.name):
            total, read = self.frame.select(pl.len()).collect(engine="streaming").item(), 0
            for chunk in self.frame.collect_batches(chunk_size=rows):
                read += len(chunk)
                if len(chunk):
                    yield Chunk(chunk, read / total)


def open_parquet(path: Path) -> TypedTable:
    with reading(path):
        return TypedTable(str(path), "parquet", pl.scan_parquet(path.resolve(), glob=False))
