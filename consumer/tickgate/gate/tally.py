"""Turns the findings of a stage's rules into rejects, and into reasons to hold, halt or alert."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from tickgate.contract.kinds.base import Action
from tickgate.gate.finding import Finding
from tickgate.gate.holds import Per
from tickgate.gate.verdicts import Mark
from tickgate.runs import Bools, Ints


class Party(NamedTuple):
    """A rule, or the budget, as the breaker knows it."""

    id: str
    owner: str
    per: Per
    order: int


class Trip(NamedTuple):
    """A judgement that moves a breaker."""

    party: Party
    finding: Finding
    at: int

    @property
    def row(self) -> int:
        return int(self.finding.rows[self.at])

    @property
    def group(self) -> int:
        return int(self.finding.groups[self.at])


@dataclass(frozen=True)
class Terms:
    """What a broken rule does at present."""

    action: Action
    rejects: bool = True
    final: bool = False
    excuses: bool = False
    muted: Ints | None = None
    """Groups for which it only alerts."""
    alerting: bool = False
    """It has an open alert, which a tick that keeps it would resolve."""


class Tally:
    def __init__(self, size: int) -> None:
        self.rejected = np.zeros(size, np.bool_)
        self.own = np.zeros(size, np.bool_)
        """Rejected in its own right, whatever hold is open."""
        self.excused = np.zeros(size, np.bool_)
        self.unsound = np.zeros(size, np.bool_)
        """Without a sound symbol, key or time."""
        self.holds: list[Trip] = []
        """The first of each rule and group."""
        self.halts: list[Trip] = []
        self.alerts: list[tuple[Party, Finding, Bools, Ints]] = []
        """For each judgement whether it alerts, and the places of those that alert or keep the rule."""
        self.breaks: list[tuple[Party, Finding, Ints]] = []
        """The rejects of rules that hold: they are part of the hold only if their rule opened it."""
        self.findings: list[Finding] = []
        self._broken: list[tuple[str, Finding]] = []

    def add(self, party: Party, finding: Finding, terms: Terms) -> None:
        self.findings.append(finding)
        if not (terms.alerting or finding.shifted is not None or finding.broken.any()):
            return
        soft = np.full(len(finding.rows), terms.action == "alert")
        if terms.muted is not None and not terms.final:
            soft |= np.isin(finding.groups, terms.muted)
        hard, alerts = finding.broken & ~soft, finding.broken & soft
        holding = hard & (terms.action == "hold")
        silent = hard
        if finding.shifted is not None:
            upset = np.zeros_like(soft) if finding.upset is None else finding.upset & ~soft
            holding, alerts = holding | upset, alerts | (finding.shifted & ~upset)
            silent = hard | upset
        if terms.alerting or alerts.any():
            self.alerts.append((party, finding, alerts, np.flatnonzero(~silent)))
        if len(trips := np.flatnonzero(holding)):
            firsts = trips[np.unique(finding.groups[trips], return_index=True)[1]]
            self.holds += [Trip(party, finding, at) for at in firsts.tolist()]
        hits = np.flatnonzero(hard)
        if terms.action == "halt" and len(hits):
            self.halts.append(Trip(party, finding, int(hits[finding.rows[hits].argmin()])))
        if terms.final:
            self.unsound[finding.rows[hits]] = True
        if terms.excuses:
            self.excused[finding.rows[finding.broken]] = True
        if terms.rejects:
            self._broken.append((party.id, finding))
            self.rejected[finding.rows[hits]] = True
            if terms.action == "hold" and not terms.final:
                self.breaks.append((party, finding, hits))
            else:
                self.own[finding.rows[hits]] = True

    def marks(self) -> list[Mark]:
        """A rejected tick is reported with every rule that it broke in this stage."""
        marks = []
        for rule, finding in self._broken:
            if len(hits := np.flatnonzero(finding.broken & self.rejected[finding.rows])):
                marks.append(Mark(rule, finding.rows[hits], partial(_reasons, finding, hits)))
        return marks


def _reasons(finding: Finding, hits: Ints) -> list[str]:
    return list(map(finding.reason, hits.tolist()))
