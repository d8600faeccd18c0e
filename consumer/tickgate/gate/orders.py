"""Carries out operators' commands on one partition's breakers."""

from functools import partial
from typing import Any

import numpy as np

from tickgate.columns import UNDECODABLE
from tickgate.commands import Command
from tickgate.contract.kinds.jump import Jump
from tickgate.contract.kinds.window import WindowRule
from tickgate.gate.breaker import Breaker, State
from tickgate.gate.engine import Engine
from tickgate.gate.mind import Mind
from tickgate.gate.release import Release

Answer = dict[str, Any]


def obey(engine: Engine, command: Command, now: int) -> Answer | None:
    """Returns what was done; or None if a release has begun, which answers when it ends.

    No release may be under way: a later command waits for it, so that its ticks keep their order.
    """
    mind = engine.mind
    if command.command == "retry":
        Release.begin(mind, command, [], {})
        return None
    signal = command.command
    known = [target for target in dict.fromkeys(command.targets) if mind.breakers.allows(target, signal)]
    refused = {target: _why_not(mind, target, signal) for target in set(command.targets) - set(known)}
    if signal == "replay" and not command.mute:
        refused |= {target: why for target in known if (why := _still_failing(mind, target))}
        known = [target for target in known if target not in refused]
    answer: Answer = {"done": known, "refused": refused}
    said = {"resolution": signal, "by": command.by, "why": command.why}
    if signal == "resume":
        for target in known:
            halt = mind.breakers.move(target, signal, **said)
            if command.skip and halt["_skip"]:
                mind.skips[halt["_skip"]] = True
            if halt["rule"] == UNDECODABLE and mind.damage:
                mind.damage.clear(0)
        return answer

    counts = mind.holds.counts()
    holds = []
    for target in known:
        hold = mind.breakers.get(target)
        assert hold
        _reset(mind, hold, signal)
        if command.mute:
            for rule in hold["rules"]:
                mute = {"rule": rule, "per": hold["per"], "group": hold["group"], "until": now + command.mute}
                mind.mutes[f"{rule}:{hold['group']}"] = mute
        holds.append(mind.holds.move(target, signal, count=counts[target], **said))
    if signal in ("accept", "replay") and holds:
        Release.begin(mind, command, holds, refused)
        return None
    return {**answer, "ticks": sum(counts[target] for target in known)}


def _why_not(mind: Mind, target: str, signal: str) -> str:
    breaker = mind.breakers.get(target)
    return f"it is {breaker['state']}, and {signal} does not apply" if breaker else "it is not open"


def _still_failing(mind: Mind, target: str) -> str | None:
    """No tick waits for its window, so a replay would land a window's worth before such a rule could object."""
    hold = mind.breakers.get(target)
    assert hold
    for rule, figure, _ in mind.levels(hold):
        if not isinstance(rule, WindowRule) or rule.over.unit == "slice" or rule.action == "alert":
            continue
        muted = mind.muted(rule.id)
        if not rule.low <= figure <= rule.high and (
            muted is None or mind.holds.claim(hold).group not in muted
        ):
            return (
                f"the window that opened it still breaks {rule.id}, and a replay would land ticks before "
                "the next one is judged. Change the contract, or accept or discard them"
            )
    return None


def _reset(mind: Mind, hold: Breaker, signal: str) -> None:
    claim, parked = mind.holds.claim(hold), hold["state"] == State.PARKED
    if mind.budget and claim.per == mind.contract.symbol and not parked:
        mind.budget.clear(claim.group)
    for rule, level, _ in mind.levels(hold):
        if not isinstance(rule, Jump):
            continue
        put = partial(mind.live.histories[rule.id].table.put, np.array([claim.group]))
        if signal == "reopen":
            put(rule.NO_HISTORY)
        elif signal == "discard":
            put(rule.NO_SHIFT)
            if not parked:
                # The history has followed the held ticks, and must not vouch for more of the same.
                put(rule.return_to(level, at_once=False))
