"""Writing rows to a file of the format that its name gives, in bounded memory."""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import polars as pl

from tickgate.errors import InputError
from tickgate.files.formats import EXTENSIONS
from tickgate.files.output import writing
from tickgate.files.render import as_text, defused, json_lines, text_frame
from tickgate.files.table import Format


def output_format(path: Path) -> Format:
    name = path.name.lower()
    format = EXTENSIONS.get(Path(name.removesuffix(".gz")).suffix)
    if format in ("csv", "jsonl") or (format == "parquet" and not name.endswith(".gz")):
        return format
    raise InputError(f"{path}: cannot tell what to write; end the name in .csv, .tsv, .jsonl or .parquet")


class Sink:
    """Collects rows beside `draft`, and writes it on `finish`: only then are all its columns known."""

    def __init__(self, path: Path, draft: Path, for_people: bool = False) -> None:
        self.format, self._path = output_format(path), path
        self._name, self._draft, self._for_people = path.name.lower(), draft, for_people
        self._parts: list[Path] = []
        self._schema: dict[str, pl.DataType] = {}
        self._empty: dict[str, pl.DataType] = {}

    def add(self, rows: pl.DataFrame) -> None:
        """A frame without rows still adds its columns."""
        with self._writing():
            self._add(rows)

    def _add(self, rows: pl.DataFrame) -> None:
        if not len(rows):
            self._empty = dict(rows.schema) | self._empty
        elif self.format == "jsonl":
            self.add_lines(json_lines(rows))
        else:
            for name, dtype in rows.schema.items():
                known = self._schema.get(name, pl.Null())
                if name not in self._schema or dtype not in (known, pl.Null):
                    # Text holds the values of two types exactly; a common number type may not.
                    self._schema[name] = dtype if known == pl.Null else pl.String()
            self._parts.append(self._draft.with_name(f"{len(self._parts)}.part"))
            rows.write_ipc(self._parts[-1], compression="lz4")

    def add_lines(self, lines: pl.Series) -> None:
        """Rows that are JSON already."""
        if len(lines):
            with self._writing(), self._open() as file:
                file.write(f"{lines.str.join(chr(10)).item()}\n".encode())

    def finish(self, separator: str = ",") -> None:
        with self._writing():
            self._finish(separator)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with writing(self._path):
                yield
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{self._path}: cannot be written: {str(error).splitlines()[0]}") from error

    def _finish(self, separator: str) -> None:
        for name, dtype in self._empty.items():
            self._schema.setdefault(name, dtype)
        if self.format == "parquet":
            parts = [self._aligned(pl.scan_ipc(part, glob=False)) for part in self._parts]
            pl.concat(parts or [pl.LazyFrame(schema=self._schema)]).sink_parquet(self._draft)
            return
        with self._open() as file:
            if self.format == "csv":
                separator = "\t" if ".tsv" in Path(self._name).suffixes else separator
                for index, frame in enumerate(self._frames()):
                    text = defused(text_frame(frame)) if self._for_people else text_frame(frame)
                    file.write(text.write_csv(include_header=index == 0, separator=separator).encode())

    def _frames(self) -> Iterator[pl.DataFrame]:
        yield pl.DataFrame(schema=self._schema)
        for part in self._parts:
            yield self._aligned(pl.scan_ipc(part, glob=False)).collect()

    def _aligned(self, part: pl.LazyFrame) -> pl.LazyFrame:
        own = part.collect_schema()

        def column(name: str, dtype: pl.DataType) -> pl.Expr:
            if own.get(name, pl.Null) == pl.Null:
                return pl.repeat(None, pl.len(), dtype=dtype)
            value = pl.nth(own.names().index(name))
            return value if own[name] == dtype else as_text(value, own[name])

        return part.select(column(name, dtype).alias(name) for name, dtype in self._schema.items())

    def _open(self) -> IO[bytes]:
        if self._name.endswith(".gz"):
            return cast(IO[Any], gzip.open(self._draft, "ab", compresslevel=4))
        return self._draft.open("ab")
