"""CSV files of ticks."""

from collections.abc import Iterator

from tickgate.contract.text.delimited import Delimited
from tickgate.files.table import CHUNK_ROWS, Chunk, Table


class CsvTable(Delimited, Table):
    format = "csv"

    def chunks(self, rows: int = CHUNK_ROWS) -> Iterator[Chunk]:
        return (Chunk(*each) for each in self.rows(rows))
