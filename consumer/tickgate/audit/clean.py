"""Lays the ticks that should have landed beside clean, and finds the step again after each fault."""

from collections.abc import Callable
from itertools import takewhile

from tickgate.audit.cut import Cut
from tickgate.audit.ledger import Ledger, Line, digest
from tickgate.audit.report import MOST_FINDINGS, Finding, Report
from tickgate.audit.track import REACH, Track, differences
from tickgate.stream.messages import Messages

_RUN = 64
"""So many equal records in a row show that the step is found, though some of them may be resends."""


class Clean(Track):
    role = check = "clean"

    def __init__(self, cut: Cut, number: int, ledger: Ledger, report: Report) -> None:
        super().__init__(cut, number, ledger, report)
        self._due = Messages()
        """As they should be on clean, but with raw's offsets. After a fault they wait here for more to compare."""
        self._faults = 0
        self._certain = 0
        """Records before this offset cannot belong to later entries."""
        self.maybe_rejected: dict[range, tuple[Line, str]] = {}
        """Raw offsets for which quarantine has fewer records than an entry says, and how to say so."""

    def expect(self, ticks: Messages) -> None:
        self._due = Messages.join([self._due, ticks])
        self._compare(final=False)

    def ahead(self, count: int) -> Messages:
        """About the next so many records, and some on either side."""
        return self.tape.peek(len(self._due) + count + _RUN)

    def by_digest(self, line: Line) -> Messages | None:
        """An entry's records, where nothing but its digest says what they should be."""
        self._compare(final=True)
        offset, entry = self.tape.position, line.entry
        records = self.tape.take(entry.clean)
        if len(records) == entry.clean and digest(records.values) == entry.digest:
            return records
        if len(records) < entry.clean:
            self._cut.ran_out(self.tape.place)
        text = f"these ticks do not have the digest of {self._cut.topics.ledger}/{self._number}/{line.offset}"
        self._report.find(
            Finding("ledger", "digest", self._topic, self._number, offset, text, count=entry.clean)
        )
        self.lose_step()
        return None

    def finish(self, at_end: bool) -> None:
        self._certain = (self._cut.bounds("clean", self._number).accounted or 0) if at_end else 0
        self._compare(final=True)
        super().finish(at_end)

    def extra(self, records: Messages, more: int = 0) -> None:
        super().extra(records, more)
        self._doubt()

    def _doubt(self) -> None:
        """The other checks look at the ticks that should be on clean, which stand for it only while they are."""
        checks = ["outcomes", "duplicates", "releases", "ledger", "symbols"]
        self._report.cannot(checks, self._number, f"{self._topic} is not what it should be")

    def _compare(self, final: bool) -> None:
        while len(due := self._due):
            found = self.tape.peek(len(due))
            alike = (due.values, due.keys, due.stamps, due.headers) == (
                found.values,
                found.keys,
                found.stamps,
                found.headers,
            )
            count = len(due) if alike else _run(due, found, 0, 0, len(due))
            self.tape.skip(count)
            self._due = due = due[count:]
            if not len(due) or (len(due) < REACH and not final):
                return
            lacking, surplus = self._step(due, self.tape.peek(len(due) + REACH))
            self._tell(due[:lacking], self.tape.position, self.tape.take(surplus))
            self._due = due[lacking:]
            self._faults += 1
            if self._faults >= MOST_FINDINGS:
                self.lose_step(until_anchor=False)
                rest, self._due = self._due.offsets, Messages()
                self._report.cannot(["outcomes", "clean"], self._number, self.why_not, rest)

    def _step(self, due: Messages, found: Messages) -> tuple[int, int]:
        """How many of each to pass over, so that they agree again."""
        if not len(found):
            self._cut.ran_out(self.tape.place)
            return len(due), 0

        def is_ours(at: int) -> bool:
            return at < len(found) and found.offsets[at] < self._certain

        def score(step: tuple[int, int]) -> tuple[int, bool]:
            run = _run(due, found, *step, _RUN)
            return run, step[0] + run == len(due) and not is_ours(step[1] + run)

        akin = due.values[0] == found.values[0] or (due.keys[0], due.stamps[0]) == (
            found.keys[0],
            found.stamps[0],
        )
        steps = [(1, 1), (1, 0), (0, 1)] if akin or is_ours(0) else [(1, 0), (0, 1), (1, 1)]
        if any(score(best := max(steps, key=score))):
            return best
        pairs = range(min(len(due), len(found)))
        if count := _count(
            lambda at: due.values[at] == found.values[at] and not _same(due, found, at, at), pairs
        ):
            return count, count
        return _nearest(due, found) or (len(due), _count(is_ours, pairs) if self._certain else len(pairs))

    def _tell(self, due: Messages, offset: int, found: Messages) -> None:
        raw, number = self._cut.topics.raw, self._number
        self._doubt()
        if len(due) == len(found):
            parts = differences(
                key=(due.keys[0], found.keys[0]),
                value=(due.values[0], found.values[0]),
                headers=(due.headers[0], found.headers[0]),
                timestamp=(due.stamps[0] if due.stamps[0] > 0 else found.stamps[0], found.stamps[0]),
            )
            text = f"it differs from raw offset {due.offsets[0]} in its {parts}"
            finding = Finding("clean", "altered", self._topic, number, offset, text, due.offsets[0], len(due))
            self._report.find(finding)
            return
        if len(due):
            source = due.offsets[0]
            check, text = "clean", f"it is not on {self._topic}, where it belongs before offset {offset}"
            if any(source in span for span in self.maybe_rejected):
                check, text = (
                    "outcomes",
                    f"it is neither on {self._topic} nor in {self._cut.topics.quarantine}",
                )
            finding = Finding(check, "missing", raw, number, source, text, source, len(due))
            self._report.find(finding, self._content(due))
        if len(found):
            self.extra(found)


def _same(due: Messages, found: Messages, here: int, there: int) -> bool:
    return (
        due.values[here] == found.values[there]
        and due.keys[here] == found.keys[there]
        and due.headers[here] == found.headers[there]
        # Kafka's clients stamp a message that has no timestamp.
        and (due.stamps[here] == found.stamps[there] or due.stamps[here] <= 0)
    )


def _count(holds: Callable[[int], bool], among: range) -> int:
    return sum(1 for _ in takewhile(holds, among))


def _run(due: Messages, found: Messages, here: int, there: int, most: int) -> int:
    """How many are the same, from these rows on."""
    rows = range(min(len(due) - here, len(found) - there, most))
    return _count(lambda step: _same(due, found, here + step, there + step), rows)


def _nearest(due: Messages, found: Messages) -> tuple[int, int] | None:
    """The first rows at which the two agree."""
    rows: dict[tuple[bytes | None, int | None], int] = {}
    for there in reversed(range(len(found))):
        rows[found.values[there], None] = rows[found.values[there], found.stamps[there]] = there
    best: tuple[int, int] | None = None
    for here, (value, stamp) in enumerate(zip(due.values, due.stamps, strict=True)):
        if best and here >= sum(best):
            break
        match = rows.get((value, stamp if stamp > 0 else None))
        if match is not None and _same(due, found, here, match) and (not best or here + match < sum(best)):
            best = here, match
    return best
