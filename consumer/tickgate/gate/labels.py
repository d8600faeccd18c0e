"""The names of symbols, and of other groups."""

import hashlib

import numpy as np
import polars as pl

from tickgate.gate.batch import plain

_LABEL_BYTES = 256


def as_text(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        column = pl.select(plain(pl.lit(column), column.dtype).cast(pl.String)).to_series()
    return column.fill_null("") if column.has_nulls() else column


def labels(view: pl.DataFrame, fields: tuple[str, ...]) -> pl.Series:
    """Each tick's values joined by `/`, escaped in all but the last so that no two groups share a label."""
    parts = []
    for place, name in enumerate(fields, 1):
        text = as_text(view.get_column(name))
        if place < len(fields) and any("/" in each or "\\" in each for each in text.unique().to_list()):
            text = text.str.replace_all(r"[\\/]", r"\$0")
        parts.append(text)
    joined = parts[0]
    for text in parts[1:]:
        joined = joined + "/" + text
    return _bounded(joined)


def _bounded(labels: pl.Series) -> pl.Series:
    """A label is remembered and sent in events, so a very long one is cut, and told apart by a digest."""
    sizes = labels.str.len_bytes()
    if (sizes.max() or 0) <= _LABEL_BYTES:  # type: ignore[operator]
        return labels
    rows = np.flatnonzero(sizes.to_numpy() > _LABEL_BYTES)
    cut = [f"{text[:_LABEL_BYTES]}…{hashlib.sha256(text.encode()).hexdigest()}" for text in labels[rows]]
    return labels.clone().scatter(rows, cut)
