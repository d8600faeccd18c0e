"""The turns in which a release goes over quarantine, so that each symbol's ticks come in raw's order.

Quarantine has them in that order, except where a release has held some again after newer ones were held by symbol.
"""

from collections.abc import Mapping

from tickgate.gate.breaker import Breaker
from tickgate.gate.holds import Per


class Turns:
    """They count down from `first` to 0. Only in the last can a hold still gain ticks."""

    def __init__(self, holds: Mapping[str, Breaker], symbol: Per) -> None:
        self._starts = {
            name: hold.get("_former_starts", [])
            for name, hold in holds.items()
            if tuple(hold["per"]) == symbol
        }
        mixed = 0 < len(self._starts) < len(holds)
        self.first = max(map(len, self._starts.values()), default=0) + mixed

    def of(self, hold: str, offset: int, queued: bool) -> int:
        """The turn of a held tick with this offset on raw. It is `queued` if it came after the release began."""
        if hold in self._starts:
            return sum(offset < start for start in self._starts[hold])
        # A wider hold has only those ticks of a symbol that precede the symbol's own hold.
        return 0 if queued else self.first
