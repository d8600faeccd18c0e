"""Cases for the structure rules, which are about bytes and schemas and not about values."""

from collections.abc import Iterator
from contextlib import suppress

import polars as pl

from tickgate.columns import BROKEN_STREAM, INCOMPATIBLE, NEWER_VERSION, UNDECODABLE
from tickgate.contract.fixtures import values
from tickgate.contract.fixtures.bench import Bench
from tickgate.contract.fixtures.fixture import Remark
from tickgate.errors import InputError
from tickgate.proving.cases import Case, Message
from tickgate.wire.encode import Encoder
from tickgate.wire.framing import single_object_prefix

STRUCTURE = (UNDECODABLE, INCOMPATIBLE, NEWER_VERSION, BROKEN_STREAM)

_HEADER = "tickgate.contract"


def structure_cases(bench: Bench, rule: str) -> Iterator[tuple[str, bool, Case] | Remark]:
    """Each with its name, and whether it fails."""
    contract = bench.contract
    if rule == BROKEN_STREAM:
        yield Remark("no_fixture", "it is a fault of the topic, which no tick can show")
        return
    for frame in bench.series.usual:
        case, messages = Case.of(frame), _encoded(bench, frame)
        newer = int(contract.version.partition("-")[0].partition(".")[0]) + 1
        yield "passes", False, case
        if rule == UNDECODABLE:
            yield "line_cut_short", True, Case((Case.of(frame[0]).lines[0][:-1],))
            if messages:
                yield "message_passes", False, Case(messages=tuple(map(Message, messages)))
                yield "trailing_byte", True, Case(messages=(Message(messages[0] + b"\0"),))
        elif rule == INCOMPATIBLE:
            first = frame.to_series()
            other = pl.lit("yes" if first.dtype == pl.Boolean else True).alias(first.name)
            yield "fails", True, Case(table=frame[0].with_columns(other))
        elif path := contract.version_field:
            declared = newer if values.is_number(bench.table.types[path]) else f"{newer}.0.0"
            yield from (
                ("fails", True, Case.of(each)) for each in bench.alone({**bench.start, path: declared})
            )
        elif messages:
            headers = ((_HEADER, f"{contract.dataset}@{newer}.0.0".encode()),)
            yield "fails", True, Case(messages=(Message(messages[0], headers),))


def _encoded(bench: Bench, frame: pl.DataFrame) -> list[bytes]:
    contract = bench.contract
    prefix = b"" if contract.framing == "none" else single_object_prefix(contract.schema.avro)
    with suppress(InputError):  # a tick may keep the contract with a null that its Avro type forbids
        return Encoder(contract.schema, prefix).encode(frame)
    return []
