"""Where strict mode's slices begin and end."""

import numpy as np

from tickgate.gate.batch import Batch
from tickgate.runs import NEVER, Ints

MAX_MESSAGES = 100_000


def slice_edges(batch: Batch, length: int | None, unsound: list[str]) -> Ints:
    """The first row of each slice, and then the batch's length. Without slices each tick is its own.

    Event time stands in where there is no ingest time, except in ticks that break one of the `unsound` rules.
    """
    size = len(batch)
    if length is None:
        return np.arange(size + 1)
    timeless = np.logical_or.reduce(
        [batch.faulty, *(batch.broken[id] for id in unsound if id in batch.broken)]
    )
    stretch = np.where(batch.ingest > NEVER, batch.ingest, np.where(timeless, NEVER, batch.times)) // length
    edges, start = [np.zeros(1, np.int64)], 0
    while start < size:
        peak = np.maximum.accumulate(stretch[start : start + MAX_MESSAGES])
        later = start + 1 + np.flatnonzero(peak[1:] > peak[:-1])
        edges.append(later if len(later) else np.array([start + len(peak)]))
        start = int(edges[-1][-1])
    return np.concatenate(edges)
