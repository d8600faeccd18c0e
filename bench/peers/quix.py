"""Quix Streams, exactly once: the row rules, and dedup in its keyed state."""

import json
import re
import sys
from datetime import timedelta
from io import BytesIO
from math import isfinite
from pathlib import Path

from fastavro import parse_schema, schemaless_reader
from quixstreams import Application

brokers, group, raw, clean, schema_file = sys.argv[1:]
schema = parse_schema(json.loads(Path(schema_file).read_text()))
symbol = re.compile("[A-Z0-9_]{1,20}")


def decode(value):
    return {"bytes": value, **schemaless_reader(BytesIO(value[5:]), schema)}


def valid(tick):
    price, size = tick["price"], tick["size"]
    return (
        tick["market"] in ("spot", "usdm", "cm")
        and symbol.fullmatch(tick["symbol"])
        and isfinite(price)
        and isfinite(size)
        and price > 0
        and size > 0
        and tick["side"] in ("buy", "sell", None)
        and abs(price * 100 - round(price * 100)) < 1e-6
    )


def new(tick, state):
    if state.exists(key := str(tick["trade_id"])):
        return False
    state.set(key, 1, ttl=timedelta(minutes=10))
    return True


app = Application(
    brokers,
    consumer_group=group,
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    commit_interval=1.0,
    state_dir=f"{group}-state",
    producer_extra_config={"partitioner": "murmur2_random"},
)
ticks = app.dataframe(app.topic(raw, value_deserializer="bytes"))
ticks = ticks.apply(decode).filter(valid).filter(new, stateful=True).apply(lambda tick: tick["bytes"])
ticks = ticks.set_headers(lambda *_: [("tickgate.contract", group.encode())])
ticks.to_topic(app.topic(clean, value_serializer="bytes"))
app.run()
