"""Clean or quarantine, read in step with the ledger."""

from tickgate.audit.cut import Cut
from tickgate.audit.ledger import Ledger, Line, Origin
from tickgate.audit.report import Finding, Report
from tickgate.stream.messages import Messages

REACH = 65_536
"""How far ahead a record is sought before it is called missing."""


class Track:
    role: str
    check: str

    def __init__(self, cut: Cut, number: int, ledger: Ledger, report: Report) -> None:
        self._cut, self._number, self._report = cut, number, report
        self._topic = cut.place(self.role, number)[0]
        self._ledger = ledger
        self._origin = ledger.origin(self.role)
        self._in_step = self._lost = False
        self.tape = cut.tape(self.role, number, self._origin.offset if self._origin else None)
        self.why_not = f"{self._topic} has expired"
        if self._origin and self._origin.number < 0:
            why = f"the first {-self._origin.number:,} records of {self._topic} are older than the ledger"
            report.cannot([self.check], number, why)

    def has(self, line: Line) -> bool:
        """Whether an entry's records can be read."""
        if self._lost and (anchor := line.entry.anchor) and self.role in anchor:
            self._origin, self._lost = Origin(line.before[self.role], anchor[self.role]), False
            self.tape.seek(anchor[self.role])
        return self._in_step or (self._origin is not None and self._origin.number <= line.before[self.role])

    def turn_to(self, line: Line) -> None:
        """Only the first entry is found by counting, so that a wrong count does not shift the later ones."""
        if not self._in_step and self._origin:
            self.tape.skip(line.before[self.role] - self._origin.number)
        self._in_step = True

    def lose_step(self, until_anchor: bool = True) -> None:
        self._origin, self._in_step, self._lost = None, False, until_anchor
        self.why_not = f"{self._topic} could not be followed past a finding"

    def finish(self, at_end: bool) -> None:
        """With `at_end`, the ledger has no more entries, so whatever is left has none."""
        if not at_end or not (self._in_step or self._origin):
            return
        accounted = self._cut.bounds(self.role, self._number).accounted
        if accounted is None:
            why = "a transaction is still open, so records after the last entry's were not looked at"
            self._report.cannot([self.check], self._number, why)
            return
        if not self._in_step and self._origin:
            self.tape.skip(self._ledger.total(self.role) - self._origin.number)
        chunks = self.tape.chunks(accounted)
        if first := next(chunks, None):
            self.extra(first, sum(map(len, chunks)))

    def extra(self, records: Messages, more: int = 0) -> None:
        text = "no entry of the ledger accounts for it"
        place = (self._topic, self._number, records.offsets[0])
        finding = Finding(self.check, "extra", *place, text, count=len(records) + more)
        self._report.find(finding, self._content(records))

    def _content(self, records: Messages) -> int:
        return hash((self._topic, self._number, *records.keys, *records.values))


def differences(**parts: tuple[object, object]) -> str:
    """The names of the pairs that differ."""
    return " and ".join(name for name, (one, other) in parts.items() if one != other)
