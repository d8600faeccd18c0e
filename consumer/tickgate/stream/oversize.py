"""Names a message that is too large for the gate's own producer, whatever the topics would take."""

from collections.abc import Iterator

from tickgate.stream import envelope
from tickgate.stream.connection import MAX_MESSAGE_BYTES
from tickgate.stream.messages import Headers
from tickgate.stream.output import Output

_ADDED = 1024
"""Room for the contract's header, and for what Kafka adds to a record."""


def oversize(outputs: list[Output]) -> str | None:
    """Raw's own limit is on compressed batches, so it does not keep such a message out."""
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
