"""Columns as 64-bit words: exactly, for keys, and digested, for values.

Both are stored, so neither may ever change, and neither can use polars' hashes, which do.
"""

import hashlib
from collections.abc import Iterable
from functools import cache
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickgate.series import physical

Words: TypeAlias = NDArray[np.uint64]

_INLINE = 39
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


def mix(words: Words) -> Words:
    """A bijection that spreads every bit over the word, and keeps 0."""
    mixed = words ^ (words >> np.uint64(32))
    mixed *= np.uint64(0xD6E8FEB86659FD93)
    mixed ^= mixed >> np.uint64(32)
    mixed *= np.uint64(0xD6E8FEB86659FD93)
    mixed ^= mixed >> np.uint64(32)
    return mixed


@cache
def salt(name: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little") | 1)


def words(column: pl.Series) -> list[Words]:
    """Equal values, and only those, have equal words. A word that is left out is 0."""
    dtype = column.dtype
    if dtype in (pl.String, pl.Binary):
        return _text(column)
    if dtype.is_decimal():
        array = column.to_arrow()
        halves = np.frombuffer(array.buffers()[1], "<u8")[2 * array.offset :][: 2 * len(column)]
        return [halves[0::2], halves[1::2]]
    if dtype.is_nested():
        return [_nested(column)]
    plain = physical(column)
    values = (plain.fill_null(strategy="zero") if plain.has_nulls() else plain).to_numpy()
    if dtype.is_float():
        # Adding 0 turns -0.0 into 0.0.
        return [(values.astype(np.float64) + 0.0).view(np.uint64)]
    return [values.astype(np.int64, copy=False).view(np.uint64)]


def digest(columns: Iterable[pl.Series], rows: int) -> Words:
    """One word per row. A null adds nothing, so a new nullable field leaves earlier digests valid."""
    total = np.zeros(rows, np.uint64)
    for column in columns:
        first, *more = words(column)
        folded = first + salt(column.name)
        for place, word in enumerate(more):
            folded += mix(word * salt(str(place)))
        if column.has_nulls():
            folded *= column.is_not_null().to_numpy()
        total += mix(folded)
    return total


def _text(column: pl.Series) -> list[Words]:
    """A length byte and the text; for a long text, 255 and its SHA-256."""
    array = column.to_arrow(compat_level=pl.CompatLevel.oldest())
    _, bounds, data = array.buffers()
    edges = np.frombuffer(bounds, "<i8")[array.offset :][: len(column) + 1]
    starts, sizes = edges[:-1], np.diff(edges)
    padded = b"".join([b"\0", data or b"", bytes(_INLINE + 8)])
    at_each_byte = np.ndarray((len(padded) - 7,), "<u8", padded, strides=(1,))
    count = min(int(sizes.max(initial=0)), _INLINE) // 8 + 1
    result = [
        at_each_byte[starts + 8 * place] & _MASKS.take(sizes + (1 - 8 * place), mode="clip")
        for place in range(count)
    ]
    result[0] = result[0] & ~np.uint64(255) | sizes.view(np.uint64)
    if len(long := np.flatnonzero(sizes > _INLINE)):
        spans = zip((starts[long] + 1).tolist(), sizes[long].tolist(), strict=True)
        hashed = b"".join(
            b"\xff" + hashlib.sha256(padded[start : start + size]).digest() + bytes(7)
            for start, size in spans
        )
        for word, part in zip(result, np.frombuffer(hashed, "<u8").reshape(-1, 5).T, strict=True):
            word[long] = part
    return result


def _nested(column: pl.Series) -> Words:
    if column.dtype == pl.Struct:
        return digest(column.struct.unnest().get_columns(), len(column))
    sizes = column.list.len().fill_null(0).to_numpy().astype(np.int64)
    items = column.filter(pl.Series(sizes > 0)).explode().rename("item")
    ends = np.cumsum(sizes)
    places = (np.arange(len(items)) - np.repeat(ends - sizes, sizes) + 1).view(np.uint64)
    sums = np.zeros(len(items) + 1, np.uint64)
    np.cumsum(mix(digest([items], len(items)) + places), out=sums[1:])
    totals: Words = sums[ends] - sums[ends - sizes]
    return totals
