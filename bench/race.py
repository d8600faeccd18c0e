"""Measures contenders in short turns, since a shared machine's speed can halve from one second to the next."""

import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.rig import Job, Rig

_TURN_SECONDS = 0.2


class Sample(NamedTuple):
    ticks: int
    cpu: float
    seconds: float
    """How long it had run since its first commit."""


@dataclass(frozen=True)
class Run:
    per_cpu_second: float
    per_second: float
    peak_mb: float
    samples: list[Sample]


class Runner:
    """A process that is frozen between its turns."""

    def __init__(self, rig: Rig, job: Job, process: psutil.Popen) -> None:
        self._process, self._commits = process, rig.progress(job, process)
        self._total = sum(rig.cluster.ends(rig.places(job.raw)).values())
        self._samples = [Sample(next(self._commits), self._cpu(), 0)]
        process.suspend()

    @property
    def share(self) -> float:
        return self._samples[-1].ticks / self._total

    def take_turn(self) -> None:
        began = time.monotonic()
        self._process.resume()
        for ticks in self._commits:
            if (seconds := time.monotonic() - began) >= _TURN_SECONDS or ticks == self._total:
                break
        self._process.suspend()
        self._samples.append(Sample(ticks, self._cpu(), self._samples[-1].seconds + seconds))

    def result(self, warm: float) -> Run:
        first = next(sample for sample in self._samples[:-1] if sample.ticks >= warm * self._total)
        ticks, cpu, seconds = (end - start for end, start in zip(self._samples[-1], first, strict=True))
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
        return Run(ticks / cpu, ticks / seconds, peak, self._samples)

    def _cpu(self) -> float:
        return sum(self._process.cpu_times()[:2])


def race(rig: Rig, entries: list[tuple[Job, list[str]]], warm: float = 0.25) -> list[Run]:
    """Whoever is furthest behind runs next. All threads count, from the share `warm` of the ticks to their end.

    List slow starters first, or the others' sessions run out while they wait.
    """
    with ExitStack() as stack:
        runners = [Runner(rig, job, stack.enter_context(rig.running(job, call))) for job, call in entries]
        while (last := min(runners, key=lambda runner: runner.share)).share < 1:
            last.take_turn()
        return [runner.result(warm) for runner in runners]
