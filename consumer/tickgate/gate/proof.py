"""The keys found on clean, for a release that dedup's own memory can no longer vouch for."""

import numpy as np

from tickgate.gate.ring import Entries, Ring, key_hash
from tickgate.runs import Bools, Ints


class ProofNeeded(Exception):
    """A tick to be released is at or below its floor, and clean has not been read."""


class Proof:
    def __init__(self, by_symbol: bool) -> None:
        self.complete = False
        """Every tick on clean that could be a twin of one in the release is here."""
        self.expired = False
        """That stretch of clean is gone, so a tick below its floor stays late."""
        self.since = self.until = 0
        self.times: Ints | None = None
        """The event times of the release's ticks, sorted, where they are too scattered for a range."""
        self._ring = Ring(by_symbol)

    def wants(self, times: Ints) -> Bools:
        """Which of these event times a tick of the release could have."""
        wanted = (times >= self.since) & (times <= self.until)
        if self.times is not None and len(self.times):
            wanted &= self.times.take(self.times.searchsorted(times), mode="clip") == times
        return wanted

    def remember(self, entries: Entries) -> None:
        self._ring.append({**_timed(entries), "landed": np.ones(len(entries["time"]), np.bool_)})

    def find(self, entries: Entries) -> tuple[Bools, Bools]:
        """Whether each key is on clean with the same event time, and whether with the same values."""
        entries = _timed(entries)
        positions = self._ring.find(entries, key_hash(entries, self._ring.by_symbol))
        same = positions > 0
        if same.any():
            same &= self._ring.digests(positions) == entries["digest"]
        return positions > 0, same


def _timed(entries: Entries) -> Entries:
    """Event time joins the key, or a verdict would depend on how much more of clean happened to be read."""
    return {**entries, "k": entries["time"].view(np.uint64)}
