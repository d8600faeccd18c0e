"""Ticks per CPU second: against the ceiling, against the peers, and as the feed gets harder."""

import hashlib
import json
import statistics
from collections.abc import Callable, Iterator

import polars as pl

from bench import contenders
from bench.report import Report
from bench.rig import Job, Rig, Run
from bench.workload import RATE, Messages
from tickgate.stream.reading import read_all

Command = Callable[[Rig, Job], list[str]]
TICKS = 1_200_000
ROUNDS = 3


def digest(rig: Rig, topic: str, drop: bytes | None = None, dedup: bytes | None = None) -> dict[int, str]:
    """Of each partition's keys, values and timestamps; without the value `drop`, and with `dedup` only once."""
    digests, seen = {}, False
    for chunk in read_all(rig.cluster, topic):
        for message in chunk:
            value = message.value()
            if value != drop and not (value == dedup and seen):
                part = digests.setdefault(message.partition(), hashlib.sha256())
                part.update(b"%b%b%d" % (message.key(), value, message.timestamp()[1]))
            seen |= value == dedup
    return {number: part.hexdigest() for number, part in digests.items()}


class Course:
    """A topic of clean ticks, with one resend and one bad price that show a contender's rules to be on."""

    def __init__(self, rig: Rig, ticks: int) -> None:
        self._rig, self._ticks = rig, ticks
        first = next(rig.workload.frames(1))
        keys, (self._resend, self._bad) = rig.workload.encode(
            pl.concat([first, first.with_columns(price=-1.0, trade_id=pl.lit(0, pl.Int64))])
        )

        def messages() -> Iterator[Messages]:
            yield keys, [self._resend, self._bad]
            yield from rig.workload.clean(ticks)

        self.raw = rig.topic(messages())

    def run(self, command: Command, verify: bool = True, rules: bool = True, dedup: bool = True) -> Run:
        rig = self._rig
        job = rig.job(self.raw)
        run = rig.drain(job, command(rig, job), self._ticks // 4)
        without = (self._bad if rules else None, self._resend if dedup else None)
        if verify and digest(rig, job.clean) != digest(rig, self.raw, *without):
            raise SystemExit(f"{command.__name__} did not give the expected output")
        return run


def show(report: Report, name: str, runs: list[Run]) -> Run:
    """Prints the median run, and returns it."""
    rates = sorted(run.per_cpu_second for run in runs)
    run = next(run for run in runs if run.per_cpu_second == statistics.median_low(rates))
    spread = f"  ({rates[0]:,.0f} to {rates[-1]:,.0f} in {len(runs)} runs)" if len(runs) > 1 else ""
    rate = f"{run.per_cpu_second:>9,.0f} per CPU s {run.per_second:>9,.0f} per s"
    report.line(f"{name:<18} {rate} {run.peak_mb:>6,.0f} MB{spread}")
    return run


def ceiling(rig: Rig, report: Report) -> None:
    """The gate beside a bare pass-through loop."""
    course = Course(rig, rig.scaled(TICKS))
    turns = [
        (
            course.run(contenders.ceiling, not turn, rules=False, dedup=False),
            course.run(contenders.gate, not turn),
        )
        for turn in range(ROUNDS)
    ]
    bare = show(report, "pass-through", [each for each, _ in turns])
    gate = show(report, "tickgate", [each for _, each in turns])
    report.at_least("against the ceiling", gate.per_cpu_second / bare.per_cpu_second, 0.7)


def peers(rig: Rig, report: Report) -> None:
    """The gate beside Kafka Streams, Quix Streams and CEL. The slower ones get the first of the same ticks."""
    course = Course(rig, rig.scaled(2 * TICKS))
    gate = show(report, "tickgate", [course.run(contenders.gate)])
    streams = show(report, "Kafka Streams", [course.run(contenders.streams)])
    quix = show(report, "Quix Streams", [Course(rig, rig.scaled(300_000)).run(contenders.quix)])
    cel = show(report, "Confluent with CEL", [Course(rig, 12_000).run(contenders.cel, dedup=False)])
    for name, run, target in (("Kafka Streams", streams, 1.4), ("Quix Streams", quix, 6), ("CEL", cel, 100)):
        report.at_least(f"against {name}", gate.per_cpu_second / run.per_cpu_second, target)
    report.at_most("peak memory against Kafka Streams", gate.peak_mb / streams.peak_mb, 1 / 3)


def feeds(rig: Rig, report: Report) -> None:
    """A dirty feed, and one of 100,000 symbols, beside a clean one of 6."""
    ticks, workload = rig.scaled(TICKS), rig.workload
    kinds = {
        "clean": workload.clean(ticks),
        "dirty": workload.dirty(ticks),
        "many": workload.clean(ticks, 100_000),
    }
    topics = {name: rig.topic(messages) for name, messages in kinds.items()}
    turns = {name: [] for name in kinds}
    for name in [*kinds] * ROUNDS:
        job = rig.job(topics[name])
        turns[name].append(rig.drain(job, contenders.gate(rig, job), ticks // 4))
        if '"event": "held"' in rig.log(job).read_text():
            raise SystemExit(f"the {name} feed opened a hold, so it was not measured")
    runs = {name: show(report, name, turns[name]).per_cpu_second for name in kinds}
    report.at_least("a dirty feed against a clean one", runs["dirty"] / runs["clean"], 0.6)
    report.at_least("100,000 symbols against 6", runs["many"] / runs["clean"], 0.6)


def keys(rig: Rig, report: Report) -> None:
    """10 million keys in the window beside 1 million, and the time to restore them."""
    few, many = rig.scaled(1_000_000), rig.scaled(10_000_000)
    raw = rig.topic(rig.workload.clean(many + 2 * few))
    runs = {}
    for held in (few, many):
        job = rig.job(raw, window=f"{held // RATE}s")
        runs[held] = show(report, f"{held:,} keys", [rig.drain(job, contenders.gate(rig, job), many)])
    with rig.running(job, [*contenders.gate(rig, job), "-e"]) as gate:
        gate.wait()
    lines = [json.loads(line) for line in rig.log(job).read_text().splitlines() if "partition taken" in line]
    taken = lines[len(lines) // 2 :]
    restored, seconds = sum(line["keys"] for line in taken), max(line["seconds"] for line in taken)
    judging = next(at for done, at in runs[many].reached.items() if done >= many)
    report.line(f"{restored:,} keys restored in {seconds:.1f} s; judging them took {judging:.1f} s")
    report.at_least("many keys against few", runs[many].per_cpu_second / runs[few].per_cpu_second, 0.85)
    report.at_most("bytes a key", (runs[many].peak_mb - runs[few].peak_mb) * 2**20 / (many - few), 64)
    report.at_least("restoring against judging", judging / seconds, 10)
