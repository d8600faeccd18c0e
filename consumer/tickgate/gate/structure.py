"""The structure stage: which faulty messages go to quarantine, and which halts the partition."""

from typing import NamedTuple

import numpy as np

from tickgate.columns import BROKEN_STREAM, FAULT, INCOMPATIBLE, NEWER_VERSION, UNDECODABLE, WHY, WRITER
from tickgate.gate import census
from tickgate.gate.batch import Batch
from tickgate.gate.finding import Finding
from tickgate.gate.mind import Mind
from tickgate.gate.verdicts import Mark
from tickgate.runs import Runs

_CROWD = "symbols"


class Halt(NamedTuple):
    row: int
    rule: str
    reason: str
    skip: str
    """What `resume --skip` would wave through."""


def faults(batch: Batch) -> list[Mark]:
    rows = np.flatnonzero(batch.faulty)
    if not len(rows):
        return []
    found = batch.view[rows, [FAULT, WHY]].with_row_index()
    return [
        Mark(str(rule), rows[part["index"].to_numpy()], part[WHY].to_list)
        for (rule,), part in found.partition_by(FAULT, as_dict=True).items()
    ]


def first_halt(mind: Mind, batch: Batch, marks: list[Mark]) -> tuple[Halt | None, Finding | None]:
    """The first faulty message that halts, and the count of damaged ones, to commit if none does."""
    halts = []
    if mind.census.crowded and _CROWD not in mind.skips:
        reason = (
            f"the partition has over {census.MOST:,} symbols in use, which is more likely a fault than a market. "
            "If they are real, spread them over more partitions, or lift the limit with `resume --skip`"
        )
        halts.append(Halt(0, BROKEN_STREAM, reason, _CROWD))
    damaged = np.zeros(len(batch), np.bool_)
    for mark in marks:
        if mark.rule == UNDECODABLE:
            damaged[mark.rows] = mark.rule not in mind.skips
            continue
        writers = batch.view[WRITER][mark.rows]
        for at in writers.arg_unique():
            skip = f"{mark.rule} {writers[at]}" if mark.rule in (INCOMPATIBLE, NEWER_VERSION) else mark.rule
            if skip not in mind.skips:
                halts.append(Halt(int(mark.rows[at]), mark.rule, batch.view[WHY][int(mark.rows[at])], skip))
    spent = None
    if mind.damage:
        spent = mind.damage.judge(np.arange(len(batch)), Runs.single(len(batch)), damaged)
        for row in spent.rows.tolist():
            reason = f"{spent.reason(0)}; the last: {batch.view[WHY][row]}"
            halts.append(Halt(row, UNDECODABLE, reason, UNDECODABLE))
    return min(halts, default=None), spent
