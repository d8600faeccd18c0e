"""Reading the quarantine topic for people."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from confluent_kafka import Message

from tickgate.commands import Selection
from tickgate.contract.contract import Contract
from tickgate.gate.batch import Batch
from tickgate.gate.release import selected
from tickgate.gate.sifter import Sifter
from tickgate.stream import envelope
from tickgate.stream.clock import iso
from tickgate.stream.cluster import Cluster
from tickgate.stream.envelope import Rejects
from tickgate.stream.reading import read_all
from tickgate.wire.decode import Decoder

_SHOWN_BYTES = 200


class Found(NamedTuple):
    """Some rejects that fit a selection."""

    rejects: Rejects
    batch: Batch
    rows: list[int]

    def rules(self) -> list[str]:
        return self.rejects.rules()[self.rows].explode().to_list()

    def describe(self, contract: Contract, most: int | None = None) -> list[dict[str, Any]]:
        """The last of them, decoded."""
        rows = self.rows[-most:] if most else self.rows
        labels = self.batch.labels.get(contract.symbol)
        described = []
        for row, tick in zip(rows, self.batch.samples(rows), strict=True):
            marks = {name: value.decode(errors="replace") for name, value in self.rejects.marks[row].items()}
            sound, stamp = not self.batch.faulty[row], self.rejects.originals.stamps[row]
            described.append(
                {
                    "source": marks[envelope.SOURCE],
                    "contract": marks[envelope.CONTRACT],
                    "rules": marks[envelope.RULES].split(","),
                    "reason": marks[envelope.REASON],
                    "hold": marks.get(envelope.HOLD),
                    "symbol": labels[row] if sound and labels is not None else None,
                    "time": iso(int(self.batch.times[row])) if sound and contract.time else None,
                    "timestamp": stamp if stamp >= 0 else None,
                    "tick": tick if sound else None,
                    **(
                        {}
                        if sound
                        else {"bytes": (self.rejects.originals.values[row] or b"")[:_SHOWN_BYTES].hex()}
                    ),
                }
            )
        return described


def search(
    cluster: Cluster, contract: Contract, decoder: Decoder, selection: Selection, hold: str | None
) -> Iterator[Found]:
    sifter = Sifter(contract, {rule.id: "not judged here" for rule in contract.rules})
    chunk: list[Message]
    for chunk in read_all(cluster, contract.topics.quarantine):
        if len(rejects := Rejects.of(chunk, {hold.encode()} if hold else None)):
            batch = sifter.sift(rejects.originals.decode_all(decoder))
            if rows := np.flatnonzero(selected(selection, batch, rejects.rules(), contract.symbol)).tolist():
                yield Found(rejects, batch, rows)
