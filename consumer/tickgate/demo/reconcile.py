"""The demo's closing checks, made on what the topics hold."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import polars as pl

from tickgate.contract.contract import Contract
from tickgate.demo.alter import view_of
from tickgate.demo.evidence import Record, Topics
from tickgate.stream import envelope


class Check(NamedTuple):
    id: str
    claim: str
    passed: bool


def one_outcome(topics: Topics, sent: int) -> Check:
    """Clean must be raw without what quarantine names: the same bytes, in the same order."""
    clean, rejects = (
        [record for record in records if envelope.RELEASED not in record.marks]
        for records in (topics.clean, topics.quarantine)
    )
    raw = {(record.partition, record.offset): record.value for record in topics.raw}
    named = {_source(record): record.value for record in rejects}
    rest = [record for record in topics.raw if (record.partition, record.offset) not in named]
    return Check(
        "one_outcome",
        f"each of the {sent:,} raw messages has exactly one first outcome: "
        f"{len(clean):,} clean, byte for byte and in order, and {len(rejects):,} in quarantine",
        len(raw) == sent
        and len(named) == len(rejects)
        and named.items() <= raw.items()
        and _in_order(clean) == _in_order(rest),
    )


def kept_out(name: str, claim: str, values: Collection[bytes], topics: Topics) -> Check:
    """These values must have reached raw, and none of them clean."""
    bad = set(values)
    sent = bad <= {record.value for record in topics.raw}
    return Check(name, claim, sent and bad.isdisjoint(record.value for record in topics.clean))


def no_duplicate(contract: Contract, clean: pl.DataFrame) -> Check:
    """A resend has the key and the event time of an earlier tick."""
    assert contract.dedup and contract.time
    view = view_of(contract, clean)
    if contract.dedup.applies is not None:
        view = view.filter(contract.dedup.applies)
    repeats = view.select(*dict.fromkeys([*contract.dedup.key, contract.time])).is_duplicated()
    return Check("no_duplicate", "no duplicate is on clean", not repeats.any())


def rules(rejects: Sequence[Record]) -> Counter[str]:
    return Counter(rule for record in rejects for rule in record.marks[envelope.RULES].split(","))


def _source(record: Record) -> tuple[int, int]:
    _, partition, offset = record.marks[envelope.SOURCE].rsplit("/", 2)
    return int(partition), int(offset)


def _in_order(records: Sequence[Record]) -> list[tuple[int, str, bytes]]:
    return [(each.partition, each.symbol, each.value) for each in sorted(records, key=lambda each: each[:2])]
