"""Finding a CSV file's header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tickgate.contract.text.lines import NOT_UTF8, is_text
from tickgate.errors import InputError

HEADER_WITHIN = 100
MAX_COLUMNS = 10_000
_SEPARATORS = ",;\t|"
_NUMBER = re.compile(r"[+-]?\d[\d.,:TZ +-]*")


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    names: tuple[str, ...]
    quoted: bool
    """Every name is in quotes. Such a writer has no way to tell an empty text from a null."""
    padded: bool
    """A space follows each separator, and is no part of the value."""


def fold(name: str) -> str:
    """What is left of a name when letter case and the gaps between its words do not count."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def find_header(name: str, lines: Sequence[str], expected: Collection[str] = ()) -> Header:
    """The line with most of the `expected` names; among equals, the first that looks like a header."""
    wanted = {fold(field) for field in expected}
    best: tuple[tuple[int, bool, bool, int], int, str] | None = None
    for separator in _SEPARATORS:
        rows = [[cell for cell in _cells(line, separator) if cell] for line in lines[:HEADER_WITHIN]]
        widths = Counter(len(row) for row in rows if row)
        usual = max(widths, key=lambda width: widths[width] * width, default=0)
        for index, row in enumerate(rows):
            words = not any(_NUMBER.fullmatch(cell) for cell in row)
            known = len(wanted.intersection(map(fold, row)))
            score = (known, len(row) >= max(usual, 2), words, usual)
            if row and (best is None or score > best[0]):
                best = (score, index, separator)
    if best is None:
        raise InputError(f"{name}: is empty; a CSV file needs at least a header")
    (known, _, words, _), index, separator = best
    line = lines[index]
    if not is_text(line) or "\0" in line:
        raise InputError(f"{name}, line {index + 1}: {NOT_UTF8}")
    if not known and not words:
        raise InputError(f"{name}: has no header; add a first line that names the columns")
    names = _cells(line, separator)
    while not names[-1]:
        names.pop()
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{name}, line {index + 1}: over {MAX_COLUMNS:,} columns, the limit for a table")
    _refuse_rows_above(name, lines[:index], separator, len(names))
    quoted = all(cell.strip().startswith('"') for cell in line.split(separator) if cell.strip())
    padded = len(names) > 1 and line.count(f"{separator} ") >= len(names) - 1
    return Header(index + 1, separator, _distinct(name, index + 1, names), quoted, padded)


def _cells(line: str, separator: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    # Of the cells past the limit one is enough, to show that there are any.
    beyond = next((cell for cell in cells[MAX_COLUMNS:] if cell), "")
    return [cell.strip() for cell in (*cells[:MAX_COLUMNS], *filter(None, [beyond]))]


def _refuse_rows_above(name: str, above: Sequence[str], separator: str, width: int) -> None:
    """A title may be passed over, but a tick must not be mistaken for one."""
    for number, line in enumerate(above, 1):
        cells = _cells(line, separator)
        if len(cells) == width and sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > 1:
            raise InputError(
                f"{name}, line {number}: looks like data, but the header is on line {len(above) + 1}; "
                "move the header above it"
            )


def _distinct(name: str, line: int, names: list[str]) -> tuple[str, ...]:
    names = [column or f"column_{place}" for place, column in enumerate(names, 1)]
    for column, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{name}, line {line}: {count} columns are named {column!r}; rename all but one")
    return tuple(names)
