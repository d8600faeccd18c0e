"""From each partition's rules that have not run to the dataset's."""

from collections.abc import Mapping

NO_TICK = "it has seen no tick"


def merged(partitions: Mapping[int, Mapping[str, str]]) -> dict[str, str]:
    """A partition that has had no tick for a rule says nothing about it, unless none has."""
    reasons = {}
    for rule in dict.fromkeys(rule for each in partitions.values() for rule in each):
        busy = {number: why for number, each in partitions.items() if (why := each.get(rule)) != NO_TICK}
        number, why = next(((number, why) for number, why in busy.items() if why), (None, NO_TICK))
        if set(busy.values()) <= {why}:
            reasons[rule] = why
        elif number is not None:
            reasons[rule] = f"on partition {number}, {why}"
    return reasons
