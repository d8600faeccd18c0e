"""Turns records that are known to be sound into a frame, as one block of an Avro container."""

import io
import json
from typing import Any

import polars as pl

# `polars_avro.read_avro` wraps this in a lazy query, which costs twenty times as much for a small batch.
from polars_avro._avro_rs import AvroSource

from tickgate.wire.framing import varint

MAGIC = b"Obj\x01"
_SYNC = bytes(16)


class BlockReader:
    """polars-avro is lenient with some damage and aborts on other, so it is never shown any."""

    def __init__(self, fields: list[dict[str, Any]], skip: int) -> None:
        """Each record is `skip` bytes, then `fields`."""
        prefix = (
            [{"name": "prefix", "type": {"type": "fixed", "name": "prefix", "size": skip}}] if skip else []
        )
        schema = json.dumps({"type": "record", "name": "tick", "fields": prefix + fields}).encode()
        self._header = b"".join([MAGIC, b"\x02\x16avro.schema", varint(len(schema)), schema, b"\0", _SYNC])

    def probe(self) -> None:
        """Raises whatever polars-avro has against the schema."""
        AvroSource([lambda: io.BytesIO(self._header)], False, False).schema()

    def read(self, records: bytes | memoryview, count: int) -> pl.DataFrame:
        data = b"".join([self._header, varint(count), varint(len(records)), records, _SYNC])
        return pl.DataFrame(
            next(AvroSource([lambda: io.BytesIO(data)], False, False).batch_iter(count, None))
        )
