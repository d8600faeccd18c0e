"""Empty windows of time, taken a stretch at a time, so that a long gap costs no more than a short one."""

import numpy as np

from tickgate.contract.hours import Hours
from tickgate.gate.window_cuts import NONE, Gaps
from tickgate.runs import Bools, Ints


def wholly_inside(hours: Hours | None, numbers: Ints, size: int) -> Bools:
    if hours is None:
        return np.ones(len(numbers), np.bool_)
    inside: Bools = hours.elapsed((numbers + 1) * size) - hours.elapsed(numbers * size) == size
    return inside


def stretches(gaps: Gaps, hours: Hours | None, size: int) -> tuple[Ints, Ints]:
    """The gap and the first window of each stretch that is all wholly inside the hours, or all not."""
    real = np.flatnonzero(gaps.start < gaps.stop)
    start, stop = gaps.start[real], gaps.stop[real]
    turns = _turns(hours, int(start.min()), int(stop.max()), size) if hours and len(real) else NONE
    first = np.searchsorted(turns, start, side="right")
    counts = np.searchsorted(turns, stop) - first
    places = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    return np.concatenate([real, np.repeat(real, counts)]), np.concatenate([start, turns[places]])


def _turns(hours: Hours, start: int, stop: int, size: int) -> Ints:
    """The windows from `start` to `stop` that differ from the one before in being wholly inside the hours."""
    near = slice(np.searchsorted(hours.closes, start * size), np.searchsorted(hours.opens, stop * size))
    first, end = -(-hours.opens[near] // size), hours.closes[near] // size
    return np.column_stack([first, end])[first < end].ravel()
