"""Per-group arithmetic on a batch, without a loop over groups or ticks."""

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float64]
Array: TypeAlias = NDArray[Any]

NEVER = int(np.iinfo(np.int64).min)
"""A time before every other."""


class Runs:
    """A batch rearranged so that each group's ticks form one run, still in log order.

    `order` takes a batch's array into run order. Every other array here is in run order, or has one item per run.
    """

    def __init__(self, groups: Ints) -> None:
        # One plain sort of (group, position) is several times faster than a stable argsort.
        packed = np.sort((groups.astype(np.int64, copy=False) << 32) | np.arange(len(groups)))
        self.order: Ints = packed & 0xFFFFFFFF
        self.group: Ints = packed >> 32
        self.is_first: Bools = np.ones(len(groups), np.bool_)
        np.not_equal(self.group[1:], self.group[:-1], out=self.is_first[1:])
        self.first: Ints = np.flatnonzero(self.is_first)
        self.ids: Ints = self.group[self.first]
        self.sizes: Ints = np.diff(self.first, append=len(groups))
        self.last: Ints = self.first + self.sizes - 1

    def __len__(self) -> int:
        return len(self.order)

    @cached_property
    def run(self) -> Ints:
        """For each tick, the number of its run."""
        return np.repeat(np.arange(len(self.ids)), self.sizes)

    @cached_property
    def rank(self) -> Ints:
        """For each tick, how many ticks precede it in its run."""
        return np.arange(len(self)) - self.first[self.run]

    def previous(self, values: Array, carried: Array | float) -> Array:
        """Each tick's predecessor in its run; `carried` stands before the first."""
        before = np.roll(values, 1)
        before[self.first] = carried
        return before

    def latest(self, marked: Bools) -> Ints:
        """For each tick, the place of the last marked tick before it in its run, or -1."""
        found = self.previous(np.maximum.accumulate(np.where(marked, np.arange(len(self)), -1)), -1)
        return np.where(found >= self.first[self.run], found, -1)

    def running_max(self, values: Ints) -> Ints:
        """The greatest value so far in each run."""
        if (self.is_first[1:] | (values[1:] >= values[:-1])).all():
            return values
        distinct, ranks = np.unique(values, return_inverse=True)
        lift = self.run * len(distinct)
        return distinct[np.maximum.accumulate(ranks + lift) - lift]
