"""What no event announces: a gate that is silent or waiting, and the pager's own loss of Kafka."""

from tickgate.paging.events import Event, Kind

_LONGEST_GLANCE = 3.0


class Vigil:
    """Times are seconds on the pager's own steady clock, so the gate's clock may be anything."""

    def __init__(self, owner: str, patience: float, now: float, may_stop: bool = False) -> None:
        """With `may_stop`, as in a backfill, a gate that says it has stopped is not missed."""
        self.beats: dict[int, Event] = {}
        self._owner, self._patience, self._may_stop = owner, patience, may_stop
        self._heard: dict[int, float] = {}
        self._waiting: dict[int, float] = {}
        self._silent: set[int] = set()
        self._stalled: set[int] = set()
        self._seen = now
        self._watched = 0.0
        """A clock that runs only while the pager reads Kafka: an outage of both is not the gate's silence."""
        self._trouble: str | None = None

    def hear(self, partition: int, beat: Event) -> None:
        self.beats[partition] = beat
        self._owner = beat.owner or self._owner
        if not beat.stopped or self._may_stop:
            self._heard[partition] = self._watched
            self._silent.discard(partition)
        if beat.waiting and not beat.stopped:
            self._waiting.setdefault(partition, self._watched)
        else:
            self._waiting.pop(partition, None)
            self._stalled.discard(partition)

    def caught_up(self, asked: float) -> None:
        """All that control held at the time `asked` has been heard. Only that can show a gate to be silent."""
        self._watched += min(asked - self._seen, _LONGEST_GLANCE)
        self._seen, self._trouble = asked, None
        since = self._watched - self._patience
        for partition in range(max([1, *(beat.partitions for beat in self.beats.values())])):
            done = self._may_stop and partition in self.beats and self.beats[partition].stopped
            if not done and self._heard.get(partition, 0) < since:
                self._silent.add(partition)
        self._stalled = {partition for partition, began in self._waiting.items() if began < since}

    def lost(self, why: str) -> None:
        self._trouble = why

    def blind(self, now: float) -> bool:
        return now - self._seen > self._patience

    def findings(self, now: float) -> dict[str, tuple[Kind, Event]]:
        found = [(Kind.SILENT, number, self._silence(number)) for number in sorted(self._silent)]
        found += [
            (Kind.WAITING, n, self.beats[n].waiting or "") for n in sorted(self._stalled - self._silent)
        ]
        if self.blind(now):
            found.append((Kind.BLIND, 0, self._trouble or "reading the control topic has stalled"))
        events = [
            (
                kind,
                Event(event="", id=f"{kind.name}:{number}", partition=number, owner=self._owner, reason=why),
            )
            for kind, number, why in found
        ]
        return {event.id: (kind, event) for kind, event in events}

    def _silence(self, partition: int) -> str:
        beat = self.beats.get(partition)
        if beat is None:
            return "there has never been a heartbeat"
        when = f" at {beat.at.isoformat(timespec='seconds')}" if beat.at else ""
        return (
            f"the gate was stopped{when}" if beat.stopped else f"the last heartbeat was{when or ' long ago'}"
        )
