"""The promises, checked on one partition's history. No code of the gate's is used."""

import hashlib
from collections import Counter, defaultdict
from itertools import islice

_FINAL = ("accept", "replay", "discard")


def check(history, deduplicated, caught_up):
    """Without `caught_up`, what has yet to happen is not missed."""
    _first_outcomes(history, caught_up)
    _untouched(history)
    if deduplicated:
        twice = _repeated(outcome.tick for outcome in history.clean)
        history.require(not twice, "no duplicate", f"{twice} landed twice")
    _releases(history, _commands(history, caught_up))
    _order(history)
    _ledger(history)
    _group_offsets(history)


def _repeated(things):
    return [thing for thing, count in Counter(things).items() if count > 1]


def _first_outcomes(history, caught_up):
    """Raw is clean and quarantine merged, each in order, up to a halt."""
    rejects = [outcome for outcome in history.quarantine if not outcome.released]
    passed = [outcome for outcome in history.clean if not outcome.released]
    for offset, message in history.raw.items():
        if rejects and rejects[0].source == offset:
            history.first[offset] = rejects.pop(0)
        elif passed and (passed[0].record.value, passed[0].record.timestamp) == (
            message.value,
            message.timestamp,
        ):
            history.first[offset] = passed.pop(0)
            history.first[offset].source = offset
        else:
            states = {event["id"]: event for event in history.events}.values()
            halted = any(event["event"] == "halted" and event["offset"] <= offset for event in states)
            excused = (halted or not caught_up) and not rejects and not passed
            history.require(excused, "one outcome", f"the next outcome is not that of offset {offset}")
            return
    history.require(not rejects and not passed, "one outcome", f"{len(rejects + passed)} outcomes too many")


def _untouched(history):
    for outcome in history.clean + history.quarantine:
        record, message = outcome.record, history.raw.get(outcome.source)
        found = (
            record.key,
            record.value,
            outcome.own_headers,
            int(outcome.marks.get("timestamp", record.timestamp)),
        )
        same = message and found == (message.key, message.value, message.headers or [], message.timestamp)
        history.require(same, "untouched", f"offset {outcome.source} has become {found}")


def _commands(history, caught_up):
    """Each is answered once, in order, and the first for a hold wins. Returns the verb that closed each hold."""
    sent = [command["id"] for command in history.commands]
    for answered in (
        [answer["id"] for answer in history.answers],
        [entry["id"] for entry in history.entries("command")],
        [entry["command"] for entry in history.entries("done")],
    ):
        expected = sent if caught_up else sent[: len(answered)]
        history.require(answered == expected, "one answer", f"{sent} were answered as {answered}")
    born = {}
    for event in history.events:
        born.setdefault(event["id"], event.get("state"))
    by_window = {event["id"] for event in history.events if "usual" in event.get("rules", ())}
    closed, parked = {}, {hold for hold, state in born.items() if state == "parked"}
    for command, answer in zip(history.commands, history.answers, strict=False):
        verb, targets = command["command"], command["targets"]
        if verb in ("resume", "retry"):
            continue
        wins = {hold for hold in targets if hold not in closed and not (verb == "reopen" and hold in parked)}
        if verb == "replay" and not command.get("mute"):
            # Whether the window still fails is for the reference gate to say. Its hold then stays open.
            wins -= {hold for hold in by_window if "still breaks" in answer["refused"].get(hold, "")}
        right = (set(answer["done"]), set(answer["refused"])) == (wins, set(targets) - wins)
        history.require(right, "one winner", f"{command['id']} should win {sorted(wins)}, and got {answer}")
        history.require(not answer.get("missing"), "one release", f"ticks are missing: {answer}")
        if verb in _FINAL:
            closed.update(dict.fromkeys(wins, verb))
        else:
            parked |= wins
    for command in history.commands[len(history.answers) :][:1]:
        closed = dict.fromkeys(command["targets"], "under way") | closed
    return closed


def _releases(history, closed):
    """A held tick leaves its hold once if that is accepted or replayed, and otherwise never."""
    twice = _repeated(outcome.source for outcome in history.clean)
    history.require(not twice, "one release", f"offsets {twice} landed twice")
    held, left = defaultdict(list), defaultdict(list)
    for outcome in history.quarantine:
        held[outcome.hold].append(outcome.source)
    for outcome in history.clean + history.quarantine:
        if outcome.released:
            left[outcome.released].append(outcome)
    rejects = set(held.pop(None, ()))
    for command in history.commands:
        if command["command"] == "retry":
            stray = {outcome.source for outcome in left.pop(command["id"], ())} - rejects
            history.require(not stray, "one release", f"{command['id']} took {stray}, which were no rejects")
    for hold in sorted(held.keys() | left.keys()):
        verb, gone = closed.get(hold), sorted(outcome.source for outcome in left[hold])
        expected = sorted(held[hold]) if verb in ("accept", "replay") else []
        right = not _repeated(gone) and (gone == expected or verb == "under way")
        history.require(right, "one release", f"{hold} ({verb}) had {held[hold]}, and {gone} left it")
        for outcome in left[hold] if verb == "accept" else ():
            if not outcome.landed and not outcome.hold:
                _require_twin(history, outcome)


def _require_twin(history, outcome):
    """Only dedup may keep an accepted tick from landing, and only for one with its key that has."""
    rule = outcome.marks["rules"]
    twin = any(
        other.tick[:2] == outcome.tick[:2] and other.record.moment <= outcome.record.moment
        for other in history.clean
    )
    right = twin and rule in ("dedup.duplicate", "dedup.conflict")
    history.require(
        right, "one release", f"offset {outcome.source} was accepted, and then rejected as {rule}"
    )


def _order(history):
    """A symbol's ticks land in raw's order, but for those that an operator has let others overtake."""
    late = {event["id"] for event in history.events if event.get("state") in ("parked", "releasing_late")}
    late |= {command["id"] for command in history.commands}
    overtaken = {outcome.source for outcome in history.clean + history.quarantine if outcome.released in late}
    last = {}
    for outcome in history.clean:
        if outcome.source not in overtaken:
            symbol, offset = outcome.tick[0], outcome.source
            history.require(
                offset > last.get(symbol, -1), "order", f"{offset} landed after {last.get(symbol)}"
            )
            last[symbol] = offset


def _ledger(history):
    """The entries account for all of clean and quarantine, in order."""
    clean, quarantine = iter(history.clean), iter(history.quarantine)
    counted = Counter()
    starts = history.entries("start")
    history.require(
        len(starts) <= 1 and not any("state_lost" in e for e in starts), "ledger", f"starts: {starts}"
    )
    for entry in history.ledger:
        for role, end in entry.get("anchor", {}).items():
            before = sum(outcome.record.offset < end for outcome in getattr(history, role))
            history.require(
                before == counted[role], "ledger", f"{before} of {role} lie before the anchor of {entry}"
            )
        if entry["kind"] not in ("stretch", "release"):
            continue
        landed = list(islice(clean, entry["clean"]))
        rejected = list(islice(quarantine, entry["quarantined"] + entry["held"]))
        counted.update(clean=len(landed), quarantine=len(rejected))
        found = {
            "clean": len(landed),
            "quarantined": sum(not outcome.hold for outcome in rejected),
            "held": sum(bool(outcome.hold) for outcome in rejected),
            "digest": "sha256:"
            + hashlib.sha256(b"".join(outcome.record.value for outcome in landed)).hexdigest(),
        }
        history.require(found.items() <= entry.items(), "ledger", f"the topics have {found} for {entry}")
        outcomes = landed + rejected
        kinds = {(bool(o.released), o.marks["contract"], o.record.moment) for o in outcomes}
        right = kinds <= {(entry["kind"] == "release", entry["contract"], entry["moment"])}
        if entry["kind"] == "stretch":
            stretch = [offset for offset in history.raw if entry["first"] <= offset <= entry["last"]]
            right = right and sorted(outcome.source for outcome in outcomes) == stretch
        history.require(right, "ledger", f"other records stand in the place of {entry}")
    history.require(not [*clean, *quarantine], "ledger", "some outcomes are in no entry")
    versions = [entry["contract"] for entry in history.ledger]
    history.require(versions == sorted(versions), "ledger", "an older contract came back into force")


def _group_offsets(history):
    """The group's offset moves in the same commit as the outcomes, so lag never lies."""
    for moment, offset in history.group_offsets:
        behind = [at for at in history.raw if at < offset]
        judged = [at for at, outcome in history.first.items() if outcome.record.moment <= moment]
        history.require(
            behind == judged, "offsets", f"{offset} was committed when {len(judged)} had outcomes"
        )
