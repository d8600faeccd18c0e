"""The names of symbols, and of other groups."""

import hashlib

import numpy as np
import polars as pl

from tickgate.gate.batch import plain

_LABEL_BYTES = 256


def labels(view: pl.DataFrame, fields: tuple[str, ...]) -> pl.Series:
    """Each tick's values joined by `/`, escaped in all but the last so that no two groups share a label."""
    parts = []
    for place, name in enumerate(fields, 1):
        text = view.get_column(name)
        if text.dtype != pl.String:
            text = view.select(plain(pl.col(name), text.dtype).cast(pl.String)).to_series()
        if text.has_nulls():
            text = text.fill_null("")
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
