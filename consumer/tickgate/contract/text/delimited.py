"""CSV files. Every cell is read as text, so no type depends on where a chunk ends."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import polars as pl

from tickgate.contract.text.header import HEADER_WITHIN, find_header
from tickgate.contract.text.lines import line_blocks, line_frame, reading

MAX_SPAN = 20
"""The lines that one row may span. An unclosed quote then costs its own row, not the rest of the file."""
CHUNK_CELLS = 4_000_000
"""A short row under a wide header costs as much memory as a full one."""


class Rows(NamedTuple):
    cells: pl.DataFrame
    done: float
    """The share of the file that has been read."""
    lines: pl.DataFrame
    """Each row's `line` number, its `text`, and `why` it is not a record, if it is not."""


class Delimited:
    def __init__(self, path: Path, expected: Collection[str] = (), content: bytes | None = None) -> None:
        self.path, self.name, self._content = path, str(path), content
        head: list[str] = []
        for lines, _ in line_blocks(path, HEADER_WITHIN, content):
            head += lines
            if len(head) >= HEADER_WITHIN:
                break
        self.header = find_header(self.name, head, expected)
        self.schema = pl.Schema(dict.fromkeys(self.header.names, pl.String()))
        separator = re.escape(self.header.separator).replace("\\\t", "\t")
        cell = f'(?:"(?:[^"]|"")*"|[^"{separator}]*)'
        self._regular = f"^{cell}(?:{separator}{cell})*$"
        self._empty = f'^(?:[\\s{separator}]|"")*$'

    def rows(self, most: int) -> Iterator[Rows]:
        waiting: list[str] = []
        first = 1
        for block, done in chain(self._blocks(most), [([], 1.0)]):
            waiting += block
            title = min(max(self.header.line + 1 - first, 0), len(waiting))
            waiting, first = waiting[title:], first + title
            ready = len(waiting) - (MAX_SPAN if block else 0)
            if ready <= 0:
                continue
            with reading(self.name):
                chunk, used = self._parse(line_frame(waiting, first), ready, done)
            waiting, first = waiting[used:], first + used
            if len(chunk.lines):
                yield chunk

    def _blocks(self, most: int) -> Iterator[tuple[list[str], float]]:
        step = CHUNK_CELLS // len(self.schema)
        for block, done in line_blocks(self.path, most, self._content):
            for start in range(0, len(block), step):
                yield block[start : start + step], done

    def _parse(self, lines: pl.DataFrame, ready: int, done: float) -> tuple[Rows, int]:
        """The rows that start in the first `ready` lines, and how many lines they take."""
        text, separator, width = pl.col("text"), self.header.separator, len(self.schema)
        bare = text.str.replace_all('"[^"]*"', "")
        regular = text.str.contains(self._regular) & (
            bare.str.count_matches(separator, literal=True) == width - 1
        )
        if self.header.padded:
            regular = pl.lit(False)
        marks = lines.select(keep=~text.str.contains(self._empty), odd=~regular | pl.col("why").is_not_null())
        odd = (marks["odd"] & marks["keep"]).head(ready).arg_true().to_list()
        lines, used = lines.with_columns(row=text, keep=marks["keep"]), ready
        if odd:
            lines, used = self._mend(lines, odd, ready)
        lines = lines.head(used).filter("keep")
        # The extra column keeps a row of one null from being taken for an empty line.
        data = lines.select((f"0{separator}" + pl.col("row") + "\n").str.join()).item().encode()
        rows = self.schema.to_frame()
        if data:
            schema = pl.Schema({"": pl.String(), **self.schema})
            rows = pl.read_csv(data, has_header=False, separator=separator, schema=schema).drop("")
        if self.header.quoted:
            rows = pl.DataFrame([column.replace("", None) for column in rows])
        return Rows(rows, done, lines.select("text", "line", "why")), used

    def _mend(self, lines: pl.DataFrame, odd: list[int], ready: int) -> tuple[pl.DataFrame, int]:
        """Rewrites the rows that polars would misread or refuse, and says why those beyond help are so."""
        text, why, keep = (lines[name].to_list() for name in ("text", "why", "keep"))
        rows, end = list(text), 0
        for index in odd:
            if index < end:
                continue
            cells, span = [""] * len(self.schema), 1
            try:
                if why[index] is None:
                    cells, span = self._cells(text[index : index + MAX_SPAN])
            except csv.Error as error:
                why[index] = str(error)
            end = index + span
            why[index] = why[index] or next(filter(None, why[index:end]), None)
            keep[index + 1 : end] = [False] * (span - 1)
            quoted = ('"' + cell.replace('"', '""') + '"' if cell else "" for cell in cells)
            rows[index] = self.header.separator.join(quoted)
        mended = {"row": rows, "why": pl.Series(why, dtype=pl.String), "keep": keep}
        return lines.with_columns(pl.DataFrame(mended)), max(end, ready)

    def _cells(self, lines: list[str]) -> tuple[list[str], int]:
        """The cells of the row that starts these lines, and how many of them it spans."""
        header, width = self.header, len(self.schema)
        ended = (f"{line}\n" for line in lines)
        reader = csv.reader(ended, delimiter=header.separator, skipinitialspace=header.padded, strict=True)
        try:
            cells = next(reader)
        except csv.Error:
            raise csv.Error("has a quote that is not closed at the end of its cell") from None
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise csv.Error(f"has {len(cells)} cell{'s' * (len(cells) != 1)}, but the header has {width}")
        return cells[:width], reader.line_num
