"""Counts of all that a gate has committed since it started."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

from tickgate.observe.metrics import SECONDS_BUCKETS
from tickgate.stream.output import Output

OUTCOMES = ("clean", "quarantined", "held")


@dataclass
class Timings:
    counts: list[int] = field(default_factory=lambda: [0] * (len(SECONDS_BUCKETS) + 1))
    seconds: float = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(SECONDS_BUCKETS, seconds)] += 1
        self.seconds += seconds


@dataclass
class Totals:
    last_commit: float
    ticks: Counter[str] = field(default_factory=Counter)
    released: Counter[str] = field(default_factory=Counter)
    violations: Counter[str] = field(default_factory=Counter)
    nulls: Counter[str] = field(default_factory=Counter)
    trips: Counter[str] = field(default_factory=Counter)
    decoded: int = 0
    judged_bytes: int = 0
    state_bytes: int = 0
    batches: Timings = field(default_factory=Timings)
    commits: Timings = field(default_factory=Timings)

    def add(self, output: Output) -> None:
        self.state_bytes += output.state_bytes
        for entry in output.ledger:
            if entry["kind"] == "stretch":
                self.ticks.update({outcome: entry[outcome] for outcome in OUTCOMES})
                self.violations.update(entry["rules"])
                self.judged_bytes += entry["bytes"]
                self.batches.add(entry["seconds"])
            elif entry["kind"] == "release":
                self.released.update({outcome: entry[outcome] for outcome in OUTCOMES})
        for batch, _, released in output.judged:
            if released:
                continue
            sound = ~batch.faulty if batch.faulty.any() else None
            self.decoded += len(batch) if sound is None else int(sound.sum())
            for name in batch.fields:
                column = batch.view.get_column(name)
                if nulls := column.null_count():
                    self.nulls[name] += nulls if sound is None else column.filter(sound).null_count()
