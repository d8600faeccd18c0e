"""The control topic as an operator sees it: the latest event for each id."""

import json
from datetime import datetime
from typing import Any, Self

from tickgate.contract.contract import Contract
from tickgate.errors import Unreachable
from tickgate.stream.clock import Clock
from tickgate.stream.cluster import PATIENCE, Cluster
from tickgate.stream.reading import Reader
from tickgate.subscriber import SILENT_SECONDS

Event = dict[str, Any]

_HANDOVER_SECONDS = 3.0
_BREAKER = {"state", "rule", "symbol", "owner", "reason", "offset"}
# Operators may write this topic, and it keeps a stray record for ever.
_KEYS = {
    **dict.fromkeys(("halted", "rejecting", "resolved"), _BREAKER),
    "held": {*_BREAKER, "rules", "per", "group"},
    "alert": {*_BREAKER, "per", "group"},
    "heartbeat": {"at", "stopped", "group", "clock", "not_run", "muted", "skipped"},
    "done": {"done", "refused"},
}


class Board:
    """Raises `KafkaException` like `Cluster`. A dataset that no gate has run on has an empty board."""

    def __init__(self, cluster: Cluster, contract: Contract, clock: Clock | None = None) -> None:
        self.cluster, self.contract = cluster, contract
        self.clock = clock or Clock()
        self.events: dict[str, Event] = {}
        self._heard: dict[int, float] = {}
        topic = contract.topics.control
        self.partitions = cluster.partitions(topic) or 0
        places = [(topic, number) for number in range(self.partitions)]
        self._reader = Reader(cluster.connection, cluster.starts(places))
        self.catch_up()
        # Only what arrives from here on shows, whatever the two clocks say, that a gate is alive.
        self._heard.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()

    def catch_up(self) -> None:
        ends = self.cluster.ends(self._reader.positions, stable=True)
        deadline = self.clock.elapsed() + PATIENCE
        while not self._reader.reached(ends):
            if self.follow():
                deadline = self.clock.elapsed() + PATIENCE
            elif self.clock.elapsed() > deadline:
                raise Unreachable(f"reading {self.contract.topics.control} has stalled")

    def linger(self, seconds: float) -> None:
        deadline = self.clock.elapsed() + seconds
        while self.clock.elapsed() < deadline:
            self.follow()

    def follow(self, wait: float = 0.1) -> list[Event]:
        """Take in the events that have arrived, and return them."""
        news = []
        for record in self._reader.read(10_000, wait):
            try:
                event = {**json.loads(record.value() or b""), "partition": record.partition()}
                kind = event["event"]
                if not _KEYS.get(kind, set()) <= event.keys():
                    continue
                self.events[event["id"]] = event
            except (ValueError, KeyError, TypeError):
                continue
            if kind == "heartbeat":
                self._heard[event["partition"]] = self.clock.elapsed()
            news.append(event)
        return news

    def of(self, *kinds: str) -> list[Event]:
        return [event for event in self.events.values() if event["event"] in kinds]

    def holds(self) -> list[Event]:
        """Those that still have ticks to answer for, parked ones too, each with its last known `count`."""
        holds = []
        for event in self.of("held", "resolved"):
            if event["state"] != "flowing":
                counts = (self.heartbeat(event["partition"]) or {}).get("held", {})
                holds.append({**event, "count": counts.get(event["id"], event.get("count"))})
        return holds

    def heartbeat(self, partition: int) -> Event | None:
        return self.events.get(f"heartbeat:{partition}")

    def age(self, partition: int) -> float | None:
        """Seconds since the partition's last heartbeat."""
        if partition in self._heard:
            return self.clock.elapsed() - self._heard[partition]
        if beat := self.heartbeat(partition):
            return self.clock.now() / 1e9 - datetime.fromisoformat(beat["at"]).timestamp()
        return None

    def running(self, partition: int) -> bool:
        age = self.age(partition)
        return (
            age is not None and age <= SILENT_SECONDS and not self.events[f"heartbeat:{partition}"]["stopped"]
        )

    def may_answer(self, partition: int) -> bool:
        """A gate is running, or has only just stopped and another may be taking over."""
        age = self.age(partition)
        return self.running(partition) or (age is not None and age <= _HANDOVER_SECONDS)
