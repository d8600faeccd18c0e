"""What the raw, clean and quarantine topics hold, as any reader of them would see it."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl
from confluent_kafka import Message

from tickgate.contract.contract import Contract
from tickgate.stream import envelope
from tickgate.stream.cluster import Cluster, Place
from tickgate.stream.reading import Reader
from tickgate.stream.topics import partition_count
from tickgate.wire.decode import Decoder


class Record(NamedTuple):
    partition: int
    offset: int
    symbol: str
    value: bytes
    marks: dict[str, str]
    """The gate's headers."""

    @classmethod
    def of(cls, message: Message) -> "Record":
        marks = {name: value.decode() for name, value in envelope.split(message.headers())[1].items()}
        symbol = (message.key() or b"").decode(errors="replace")
        return cls(message.partition() or 0, message.offset() or 0, symbol, message.value() or b"", marks)


@dataclass
class Topics:
    raw: list[Record] = field(default_factory=list)
    clean: list[Record] = field(default_factory=list)
    quarantine: list[Record] = field(default_factory=list)


class Evidence:
    def __init__(self, cluster: Cluster, contract: Contract) -> None:
        self._cluster, self._decoder = cluster, Decoder(contract, None)
        self._roles = {getattr(contract.topics, role): role for role in ("raw", "clean", "quarantine")}
        places = [(topic, n) for topic in self._roles for n in range(partition_count(cluster, topic))]
        self._reader = Reader(cluster.connection, dict.fromkeys(places, 0))
        self.topics = Topics()
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """By symbol: `raw`, `clean`, `quarantined` and `held`."""
        self.landed: defaultdict[str, list[bytes]] = defaultdict(list)
        """By symbol, the values on clean."""

    def follow(self, wait: float) -> None:
        for message in self._reader.read(20_000, wait):
            role, record = self._roles[message.topic()], Record.of(message)
            getattr(self.topics, role).append(record)
            if role == "quarantine":
                role = "held" if envelope.HOLD in record.marks else "quarantined"
            elif role == "clean":
                self.landed[record.symbol].append(record.value)
            self.counts[record.symbol][role] += 1

    def total(self) -> Counter[str]:
        return sum(self.counts.values(), Counter())

    def decode(self, values: list[bytes]) -> pl.DataFrame:
        return self._decoder.decode(values, None)

    def ends(self) -> dict[Place, int]:
        return self._cluster.ends(self._reader.positions)

    def reached(self, ends: dict[Place, int]) -> bool:
        return self._reader.reached(ends)

    def close(self) -> None:
        self._reader.close()
