"""Which ticks a snapshot takes."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from tickgate.audit.ledger import Entry


@dataclass(frozen=True)
class Scope:
    since: int | None = None
    until: int | None = None
    """Event times in nanoseconds; `until` is excluded."""
    as_of: int | None = None
    """The last `available_at` that is taken."""

    @property
    def by_event_time(self) -> bool:
        return self.since is not None or self.until is not None

    def takes_from(self, entry: Entry) -> bool:
        """Whether some of an entry's ticks may be in scope."""
        if not entry.wrote("clean") or (self.as_of is not None and entry.stamp * 10**6 > self.as_of):
            return False
        if entry.times is None:
            return True
        least, greatest = entry.times
        return (self.since is None or greatest >= self.since) and (self.until is None or least < self.until)

    def describe(self) -> dict[str, str | None]:
        return {name: None if time is None else _iso(time) for name, time in vars(self).items()}


def _iso(time: int) -> str:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=time // 1000)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")
