"""What the gate does by the clock: lag, heartbeats, silence, mutes and trimming."""

from collections.abc import Iterable
from heapq import nlargest
from operator import itemgetter
from typing import Any

import structlog
from confluent_kafka import KafkaException

from tickgate.gate.breaker import State
from tickgate.gate.rejecting import report_rejects
from tickgate.runs import NEVER
from tickgate.stream.clock import iso
from tickgate.stream.cluster import DENIED
from tickgate.stream.partition import Partition
from tickgate.stream.site import Site

log = structlog.get_logger()

HEARTBEAT_SECONDS = 5.0
_SURVEY_SECONDS = 1.0
_MOST_COUNTS = 10_000


class Pulse:
    def __init__(self, site: Site, instance: str, writes: bool = True) -> None:
        self._site, self._instance = site, instance
        self._survey_at = 0.0
        self._beats: dict[Partition, tuple[float, object]] = {}
        """When the next heartbeat is due, and the `_news` at the last."""
        self._sightings: dict[Partition, tuple[int, int]] = {}
        """An end of raw, and when it was seen. Once it is passed, every tick from before that time has been heard."""
        self._roles = ("raw", "quarantine", "state") if writes else ("raw",)
        self._may_trim = writes and not site.options.embedded

    def forget(self, part: Partition) -> None:
        self._beats.pop(part, None)
        self._sightings.pop(part, None)

    @property
    def survey_due(self) -> bool:
        return self._site.clock.elapsed() >= self._survey_at

    def survey(self, partitions: dict[int, Partition]) -> None:
        """Ask where the topics end. All that was written must have been committed."""
        site, now = self._site, self._site.clock.now()
        asked = site.clock.elapsed()
        self._survey_at = asked + _SURVEY_SECONDS
        roles = {getattr(site.topics, role): role for role in self._roles}
        places = [(topic, number) for topic in roles for number in partitions]
        for (topic, number), end in site.cluster.ends(places, stable=True).items():
            partitions[number].ends[roles[topic]] = end
        if "quarantine" in self._roles:
            self._anchor(partitions)
        for part in partitions.values():
            part.surveyed = asked
            part.last_batch *= not part.drained
            self._sightings.setdefault(part, (part.ends["raw"], now))
            self._trim(part)

    def tend(self, part: Partition) -> None:
        clock, engine = self._site.clock, part.engine
        now = clock.now()
        part.close_slice()
        end, seen = self._sightings.get(part, (None, now))
        if end is not None and not engine.halt and part.passed(end):
            del self._sightings[part]
            self._watch(part, seen)
        for mute in engine.unmute(now):
            part.write("unmute", rule=mute["rule"], group=mute["group"], now=now)
        report_rejects(engine.mind, now)
        due, news = self._beats.get(part, (0, None))
        if clock.elapsed() >= due or _news(part) != news:
            self.beat(part)

    def beat(self, part: Partition, stopped: bool = False) -> None:
        engine = part.engine
        self._beats[part] = self._site.clock.elapsed() + HEARTBEAT_SECONDS, _news(part)
        part.skip_markers()
        end = max(part.ends.get("raw", 0), part.eof or 0, part.next_offset)
        clock = engine.mind.live.clock
        part.announce(
            "heartbeat",
            f"heartbeat:{part.number}",
            instance=self._instance,
            group=self._site.group,
            owner=part.contract.owners["source"],
            partitions=self._site.partition_count,
            symbol_fields=list(part.contract.symbol),
            offset=part.offset,
            lag=end - part.offset,
            clock=None if clock == NEVER else clock,
            held=dict(nlargest(_MOST_COUNTS, engine.mind.holds.counts().items(), key=itemgetter(1))),
            muted=_muted(engine.mind.mutes.values()),
            skipped=sorted(engine.mind.skips),
            not_run=engine.not_run(),
            waiting=self._site.intake.outage if len(part.waiting) else None,
            stopped=stopped,
        )

    def _anchor(self, partitions: dict[int, Partition]) -> None:
        """The true ends, since the last commit's marker may still be on its way."""
        site = self._site
        topics = {role: getattr(site.topics, role) for role in ("clean", "quarantine")}
        ends = site.cluster.ends([(topic, number) for topic in topics.values() for number in partitions])
        for number, part in partitions.items():
            part.anchor = {role: ends[topic, number] for role, topic in topics.items()}

    def _watch(self, part: Partition, now: int) -> None:
        engine = part.engine
        before = len(engine.breakers.events)
        engine.watch(now, part.offset)
        for event in engine.breakers.events[before:]:
            if event["state"] == State.HELD:
                part.write("silence", hold=event["id"], rule=event["rules"][-1], group=event["group"])

    def _trim(self, part: Partition) -> None:
        if self._may_trim and not part.has_output and (before := part.journal.spent()):
            try:
                self._site.cluster.trim((self._site.topics.state, part.number), before)
            except KafkaException as failure:
                self._may_trim = failure.args[0].code() not in DENIED
                log.warning(
                    "cannot trim the state topic", error=self._site.connection.describe(failure.args[0])
                )


def _news(part: Partition) -> object:
    """What a heartbeat tells at once when it changes."""
    mind = part.engine.mind
    return mind.holds.next_serial, len(mind.mutes), len(mind.skips)


def _muted(mutes: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """By rule, since one command can mute thousands of groups."""
    by_rule: dict[str, list[dict[str, Any]]] = {}
    for mute in mutes:
        by_rule.setdefault(mute["rule"], []).append(mute)
    return [
        {
            "rule": rule,
            "count": len(own),
            "group": own[0]["group"],
            "until": iso(max(m["until"] for m in own)),
        }
        for rule, own in by_rule.items()
    ]
