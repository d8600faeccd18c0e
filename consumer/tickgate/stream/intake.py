"""Decodes the waiting messages of all partitions together, and hands each partition its share to judge."""

import structlog

from tickgate.columns import BROKEN_STREAM
from tickgate.contract.contract import Contract
from tickgate.errors import Unreachable
from tickgate.stream.clock import Clock
from tickgate.stream.messages import Messages, blame
from tickgate.stream.partition import Partition, remembers
from tickgate.wire.decode import Decoder, MoreToLookUp

log = structlog.get_logger()

_RETRY_SECONDS = 1.0
_KEYLESS = (
    "the message has no key, so its symbol's ticks may be spread over partitions, where dedup and stream rules "
    "cannot see them together. Key messages by symbol, or vouch for the producers with `keyless: pinned`"
)


class Intake:
    def __init__(self, contract: Contract, decoder: Decoder, clock: Clock) -> None:
        self.decoder = decoder
        self.outage: str | None = None
        """Why the schema registry is being waited for."""
        self._contract, self._clock = contract, clock
        self._needs_keys = remembers(contract) and not contract.pinned
        self._retry_at = 0.0

    def judge(self, partitions: list[Partition], partition_count: int) -> None:
        shares = [
            (part, new) for part in partitions if not part.engine.stopped and len(new := part.undecoded)
        ]
        if not shares or self._clock.elapsed() < self._retry_at:
            return
        messages = Messages.join(new for _, new in shares)
        try:
            frame = messages.decode(self.decoder)
        except MoreToLookUp:
            return
        except Unreachable as error:
            if self.outage is None:
                log.warning(
                    "waiting for the schema registry", dataset=self._contract.dataset, error=str(error)
                )
            self.outage, self._retry_at = str(error), self._clock.elapsed() + _RETRY_SECONDS
            return
        if self.outage:
            log.info("the schema registry is back", dataset=self._contract.dataset)
            self.outage = None
        if self._needs_keys and partition_count > 1 and not all(messages.keys):
            frame = blame(frame, [not key for key in messages.keys], BROKEN_STREAM, _KEYLESS)
        batch = None if self._contract.slice else shares[0][0].engine.sifter.sift(frame)
        start = 0
        for part, new in shares:
            rows = slice(start, start := start + len(new))
            denied = [
                name for name, at in self.decoder.denied.items() if any(rows.start <= n < start for n in at)
            ]
            if batch is None:
                part.gather(frame[rows], denied)
            else:
                part.judge(batch[rows], denied)
