"""Ends the transaction that a partition's last owner has left open. That only saves time: it could not commit.

An owner that lives hands a partition over between two transactions. So one that stays open shows it to be dead or
cut off. The group's list of members would say so too, but librdkafka can crash when it asks for that in an outage.
"""

from collections.abc import Callable, Iterable

import structlog
from confluent_kafka import KafkaException

from tickgate.errors import InputError
from tickgate.stream.commit import Committer
from tickgate.stream.site import Site

log = structlog.get_logger()

_WRITTEN = ("clean", "quarantine", "control", "ledger", "state")
_MARKER_SECONDS = 0.3
"""A commit shows on its partitions a moment after it has returned."""


def see_off(
    site: Site, numbers: list[int], committer: Committer, settle: Callable[[list[int]], None]
) -> None:
    """Returns once no transaction has offsets pending for these partitions, or raises `KafkaException`."""
    committed = site.cluster.committed(site.group, site.topics.raw, numbers)
    owners = {number: owner for number, (_, owner) in committed.items() if owner.startswith(f"{site.group}.")}
    if any(not owner.startswith(site.instance_prefix) for owner in owners.values()):
        raise InputError(
            f"the group {site.group} reads {site.topics.raw} for a gate with another state topic, and each would "
            "get only some of the partitions: give this one a group of its own with -G"
        )
    if owners:
        _fence(site, committer, {owners[number] for number in _left_open(site, list(owners))})
    try:
        settle(numbers)
    except KafkaException:
        _fence(site, committer, owners.values())
        raise


def _left_open(site: Site, numbers: list[int]) -> set[int]:
    ends = site.cluster.ends(place for role in _WRITTEN for place in site.places(role, numbers))
    for pause in (0, _MARKER_SECONDS):
        if ends and pause:
            site.clock.sleep(pause)
        stable = site.cluster.ends(ends, stable=True)
        ends = {place: end for place, end in ends.items() if stable[place] < end}
    return {number for _, number in ends}


def _fence(site: Site, committer: Committer, owners: Iterable[str]) -> None:
    try:
        for owner in sorted(owners):
            committer.fence(owner)
    except KafkaException as failure:
        log.warning(
            "waiting for the last owner's transaction", error=site.connection.describe(failure.args[0])
        )
