"""For readers of a clean topic: can this symbol be trusted now?"""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from threading import Event, Lock, Thread
from typing import Any, Self

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

SILENT_SECONDS = 15.0
"""Three heartbeats."""

_KEYS = {
    "heartbeat": ("at", "partition", "partitions", "symbol_fields", "stopped", "waiting"),
    **dict.fromkeys(("held", "halted"), ("event", "id", "partition", "symbol", "rule", "reason")),
    "resolved": ("id", "symbol"),
}


class Trust:
    """Follows a control topic in the background. Whenever it cannot know, the answer is no.

    `kafka` has librdkafka's properties, such as `bootstrap.servers`.
    """

    def __init__(
        self, control_topic: str, kafka: Mapping[str, Any], patience: float = SILENT_SECONDS
    ) -> None:
        self._topic, self._patience = control_topic, patience
        fixed = {
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": "read_committed",
            "auto.offset.reset": "earliest",
        }
        self._consumer = Consumer({"group.id": "tickgate.reader", "fetch.wait.max.ms": 100, **kafka, **fixed})
        self._lock, self._closed, self._caught_up = Lock(), Event(), Event()
        self._stops: dict[str | None, dict[str, dict[str, Any]]] = {}
        """Open holds and halts by id, under their symbol; under None if they cover more than one."""
        self._beats: dict[int, tuple[dict[str, Any], float]] = {}
        self._partitions = 0
        self._symbol_fields: list[str] = []
        self._unread: set[int] = set()
        self._thread = Thread(target=self._follow, name="tickgate-trust", daemon=True)
        self._thread.start()

    def wait(self, seconds: float = 10) -> bool:
        """Whether the topic was read up to the present within that time."""
        return self._caught_up.wait(seconds)

    def trusted(self, symbol: str, partition: int | None = None) -> bool:
        return self.why_not(symbol, partition) is None

    def why_not(self, symbol: str, partition: int | None = None) -> str | None:
        """Give the partition that the symbol's ticks come on, or trouble on any partition counts against it."""
        if not self._caught_up.is_set():
            return f"{self._topic} has not been read yet"
        with self._lock:
            if symbol.count("/") < len(self._symbol_fields) - 1:
                return f"{symbol} names no symbol, which is written {'/'.join(self._symbol_fields)}"
            for event in (*self._stops.get(symbol, {}).values(), *self._stops.get(None, {}).values()):
                if event["symbol"] == symbol or partition in (None, event["partition"]):
                    return f"{event['event']} by {event['rule']}: {event['reason']}"
            numbers = range(self._partitions) if partition is None else [partition]
            return next(filter(None, map(self._silence, numbers)), None)

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def __enter__(self) -> Self:
        self.wait()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _silence(self, partition: int) -> str | None:
        if partition not in self._beats:
            return f"the gate is silent: partition {partition} has had no heartbeat"
        beat, sent = self._beats[partition]
        if beat["stopped"]:
            return f"the gate is silent: it stopped at {beat['at']}"
        if time.monotonic() - sent > self._patience:
            return f"the gate is silent: the last heartbeat of partition {partition} was at {beat['at']}"
        return f"the gate is waiting: {beat['waiting']}" if beat["waiting"] else None

    def _follow(self) -> None:
        assigned = 0
        try:
            while not self._closed.is_set():
                if not assigned or assigned < self._partitions:
                    assigned = self._assign(assigned)
                if (message := self._consumer.poll(0.1)) is None:
                    continue
                if (error := message.error()) is None:
                    # Operators may write this topic, and it keeps a stray record for ever.
                    with suppress(ValueError, KeyError, TypeError):
                        self._read(json.loads(message.value() or b""))
                elif error.code() == KafkaError._PARTITION_EOF:
                    self._unread.discard(message.partition() or 0)
                    if not self._unread:
                        self._caught_up.set()
        finally:
            self._caught_up.clear()
            self._consumer.close()

    def _assign(self, assigned: int) -> int:
        try:
            count = len(self._consumer.list_topics(self._topic, timeout=2).topics[self._topic].partitions)
        except KafkaException:
            return assigned
        if new := range(assigned, count):
            self._unread.update(new)
            self._partitions = max(self._partitions, count if not self._beats else 0)
            self._consumer.incremental_assign([TopicPartition(self._topic, n, OFFSET_BEGINNING) for n in new])
        return max(assigned, count)

    def _read(self, written: Any) -> None:
        kind = written["event"]
        event = {key: written[key] for key in _KEYS[kind]}
        with self._lock:
            if kind == "heartbeat":
                age = max(time.time() - datetime.fromisoformat(event["at"]).timestamp(), 0)
                self._beats[event["partition"]] = event, time.monotonic() - age
                self._symbol_fields = event["symbol_fields"]
                self._partitions = max(beat["partitions"] for beat, _ in self._beats.values())
            elif kind in ("held", "halted"):
                self._stops.setdefault(event["symbol"], {})[event["id"]] = event
            elif kind == "resolved" and (stops := self._stops.get(event["symbol"])):
                stops.pop(event["id"], None)
                if not stops:
                    del self._stops[event["symbol"]]
