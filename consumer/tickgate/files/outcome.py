"""The clean and quarantine files of a check."""

from collections.abc import Sequence

import polars as pl

from tickgate.files.batch import Batch
from tickgate.files.delimited import CsvTable
from tickgate.files.jsonlines import as_text, written
from tickgate.files.read import TickFile
from tickgate.files.render import json_lines
from tickgate.files.sink import Sink
from tickgate.runs import Bools

_VERDICT = pl.Schema(
    {"_row": pl.Int64(), "_rules": pl.String(), "_reason": pl.String(), "_hold": pl.String()}
)
_OURS = (*_VERDICT, "_file", "_text")


class Outputs:
    """Rows keep their file's columns and values. A field's column is named as in the first file."""

    def __init__(self, files: Sequence[TickFile], clean: Sink | None, quarantine: Sink | None) -> None:
        self._clean, self._quarantine = clean, quarantine
        self._files = {id(file.table): file for file in files}
        self._first = files[0]
        self._alike = clean is not None and all(_kind(file) == _kind(self._first) for file in files)

    def add_clean(self, batch: Batch, passed: Bools) -> None:
        """`passed` is of the batch's leading rows."""
        sink, chunk = self._clean, batch.chunk
        if sink is None or not passed.any():
            return
        rows = pl.Series(passed.nonzero()[0])
        if sink.format == "jsonl" == batch.table.format and chunk.lines is not None:
            sink.add_lines(chunk.lines["text"].gather(rows))
        else:
            sink.add(
                self._for_clean(sink, self._files[id(batch.table)], self._own(batch, rows), batch.ticks[rows])
            )

    def add_rejects(self, batch: Batch, rows: pl.Series, verdicts: pl.DataFrame) -> None:
        """`verdicts` has `_row`, `_rules`, `_reason` and `_hold` for each of `rows`."""
        sink, chunk = self._quarantine, batch.chunk
        if sink is None or not len(rows):
            return
        verdicts = verdicts.cast(_VERDICT)
        if len(self._files) > 1:
            verdicts = verdicts.with_columns(_file=pl.lit(batch.table.name))
        text = None
        if chunk.lines is not None:
            text = (
                chunk.lines[rows].select(_text=pl.when(pl.col("why").is_not_null()).then("text")).to_series()
            )
        if sink.format == "jsonl" and chunk.records is not None and text is not None:
            lines = []
            for verdict, row, broken in zip(json_lines(verdicts), rows, text, strict=True):
                own = {key: value for key, value in chunk.records[row].items() if key not in _OURS}
                own = own if broken is None else {"_text": broken}
                lines.append(f"{verdict[:-1]},{written(own)[1:]}" if own else verdict)
            sink.add_lines(pl.Series(lines))
            return
        columns = [*verdicts, *(column for column in self._own(batch, rows) if column.name not in _OURS)]
        sink.add(pl.DataFrame(columns + ([text] if text is not None and text.count() else [])))

    def finish(self) -> None:
        first = self._first
        if not (self._clean or self._quarantine):
            return
        columns, ticks = first.table.schema.to_frame(), first.contract.schema.dtypes.to_frame()
        separator = first.table.header.separator if isinstance(first.table, CsvTable) else ","
        separator = separator.replace("\t", ";" if first.decimal_comma else ",")
        if self._clean:
            self._clean.add(self._for_clean(self._clean, first, columns, ticks) if columns.width else ticks)
            self._clean.finish(separator)
        if self._quarantine:
            self._quarantine.add(pl.DataFrame(schema={**_VERDICT, **columns.schema}))
            self._quarantine.finish(separator)

    def _own(self, batch: Batch, rows: pl.Series) -> pl.DataFrame:
        records, file = batch.chunk.records, self._files[id(batch.table)]
        own = batch.chunk.rows[rows] if records is None else as_text([records[row] for row in rows])
        names = {column: self._first.columns.get(field, column) for field, column in file.columns.items()}
        return own.rename(
            {old: new for old, new in names.items() if old in own.columns and new not in own.columns}
        )

    def _for_clean(self, sink: Sink, file: TickFile, own: pl.DataFrame, ticks: pl.DataFrame) -> pl.DataFrame:
        """Fields take the contract's types where the file's own would not read back as the same values."""
        textual = file.table.format in ("csv", "jsonl")
        if self._alike and (sink.format == "csv" or (sink.format == "parquet" and not textual)):
            return own
        names = {field: self._first.columns.get(field, column) for field, column in file.columns.items()}
        if sink.format == "jsonl":
            # A JSON key must be there, and be the field's exact name.
            own = own.rename(
                {
                    name: field
                    for field, name in names.items()
                    if name in own.columns and field not in own.columns
                }
            )
            names = {field: field for field in file.contract.schema.dtypes}
        typed = {name: ticks[field] for field, name in names.items()}
        return pl.DataFrame(own.to_dict() | typed)


def _kind(file: TickFile) -> object:
    """Files of one kind can share an output as they are."""
    table = file.table
    if isinstance(table, CsvTable):
        return table.header.separator, file.decimal_comma
    return (
        table.format
        if table.format == "jsonl"
        else [table.schema.get(name) for name in file.columns.values()]
    )
