"""`rejecting` events: at most one a minute for each rule, with the count since the last."""

from tickgate.columns import BROKEN_STREAM
from tickgate.gate.batch import Batch
from tickgate.gate.breaker import State
from tickgate.gate.mind import Mind
from tickgate.gate.verdicts import QUARANTINED, Verdicts

_MINUTE = 60 * 10**9


def count_rejects(mind: Mind, batch: Batch, verdicts: Verdicts, now: int) -> None:
    for mark in verdicts.marks:
        # A tick that is part of a hold is told of by the hold.
        rejects = mark.rows[verdicts.fate[mark.rows] == QUARANTINED]
        if not len(rejects):
            continue
        breaker_id = f"rejecting:{mind.partition}:{mark.rule}"
        known = mind.breakers.get(breaker_id)
        count = len(rejects) + (known["_count"] if known else 0)
        if known and known["_count"]:
            mind.breakers.amend(breaker_id, _count=count)
            continue
        row = int(rejects.min())
        structural = mark.rule.startswith("schema.") or mark.rule == BROKEN_STREAM
        party = mind.parties.get(mark.rule)
        labels = batch.labels.get(mind.contract.symbol)
        facts = {
            "rule": mark.rule,
            "symbol": None if structural or labels is None else labels[row],
            "owner": party.owner if party else mind.contract.owners["source" if structural else "rules"],
            "reason": mark.reasons()[mark.rows.tolist().index(row)],
            "offset": int(batch.offsets[row]),
            "sample": None if structural else batch.samples([row])[0],
        }
        if known:
            mind.breakers.amend(breaker_id, _count=count, **facts)
        else:
            mind.breakers.move(breaker_id, "reject", count=count, _count=0, _told=now, **facts)


def report_rejects(mind: Mind, now: int) -> None:
    """Tell of each rule's rejects again after a minute, or that there have been none."""
    for breaker in mind.breakers.within(State.REJECTING):
        if now - breaker["_told"] >= _MINUTE:
            if breaker["_count"]:
                mind.breakers.move(breaker["id"], "reject", count=breaker["_count"], _count=0, _told=now)
            else:
                mind.breakers.move(breaker["id"], "recover", resolution="no reject for a minute", count=0)
