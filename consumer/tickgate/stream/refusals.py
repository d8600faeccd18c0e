"""Refusals that no waiting will mend, each with its cause and the way out."""

from collections.abc import Iterator

from confluent_kafka import KafkaError

from tickgate.errors import Denied
from tickgate.stream import envelope
from tickgate.stream.connection import MAX_MESSAGE_BYTES
from tickgate.stream.messages import Headers
from tickgate.stream.output import Output
from tickgate.stream.site import Site

_REMEDIES = {
    KafkaError.MSG_SIZE_TOO_LARGE: "raise max.message.bytes on clean and quarantine",
    KafkaError.RECORD_LIST_TOO_LARGE: "raise segment.bytes on clean and quarantine",
    KafkaError.INVALID_TIMESTAMP: "raise message.timestamp.before.max.ms and .after.max.ms on clean",
    KafkaError.INVALID_RECORD: "see the broker's log for what it checks",
}
_ADDED = 1024
"""Room for the contract's header, and for what Kafka adds to a record."""


def refused(site: Site, error: KafkaError, outputs: list[Output]) -> str | None:
    """Why a transaction of these outputs would abort on every try, if it would."""
    if error.code() == KafkaError.MSG_SIZE_TOO_LARGE and (why := _oversize(outputs)):
        return why
    if error.code() not in _REMEDIES:
        return None
    places = ", ".join(f"{site.topics.raw}/{out.partition} before {out.offset}" for out in outputs)
    return (
        f"Kafka refuses a message from {places}: {site.connection.describe(error)}. "
        f"Nothing is lost: {_REMEDIES[error.code()]}, and start the gate again"
    )


def denied(site: Site, error: KafkaError, instance: str) -> str:
    """A transaction's errors do not name their resource."""
    right = "a right that it needs"
    if error.code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
        right = f"the transactional id {instance}"
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        written = [topic for role, topic in vars(site.topics).items() if role != "raw"]
        if topics := site.cluster.forbidden("WRITE", written):
            right = f"writing {', '.join(topics)}"
    return f"Kafka denies the gate of group {site.group} {right}: {site.connection.describe(error)}"


def check_release_rights(site: Site) -> None:
    """Only a release reads these, so a missing right would otherwise stop the gate during an incident."""
    if topics := site.cluster.forbidden("READ", [site.topics.clean, site.topics.quarantine]):
        raise Denied(
            f"Kafka denies the gate of group {site.group} reading {', '.join(topics)}, "
            "which it needs to release held ticks"
        )


def _oversize(outputs: list[Output]) -> str | None:
    """A message too large for the gate's own producer. Raw's limit is on compressed batches, and lets it in."""
    size, place = max((each for output in outputs for each in _sizes(output)), default=(0, ""))
    if size + _ADDED <= MAX_MESSAGE_BYTES:
        return None
    room = size + (1 << 20)
    return (
        f"the message at {place} takes {size:,} bytes, and the limit is {MAX_MESSAGE_BYTES >> 20} MiB with "
        f"the gate's headers. Nothing is lost: to get past it, set max.message.bytes={room} on clean and "
        f"quarantine, and start the gate with -X message.max.bytes={room}"
    )


def _sizes(output: Output) -> Iterator[tuple[int, str]]:
    raw = f"{output.contract.topics.raw}/{output.partition}"
    for _, value, key, headers in output.records:
        if source := dict(headers or ()).get(envelope.SOURCE):
            yield _size(value, key, headers), source.decode(errors="replace")
    for ticks in output.clean:
        for offset, value, key, headers in zip(
            ticks.offsets, ticks.values, ticks.keys, ticks.headers, strict=True
        ):
            yield _size(value, key, headers), f"{raw}/{offset}"


def _size(value: bytes | None, key: bytes | None, headers: Headers | None) -> int:
    named = sum(len(name.encode()) + len(held or b"") + 2 for name, held in headers or ())
    return len(value or b"") + len(key or b"") + named
