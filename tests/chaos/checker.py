"""Works out from raw alone what clean and quarantine must hold. It shares no code with the gate."""

from io import BytesIO

from fastavro import parse_schema, schemaless_reader


def verdict(value, schema, landed):
    body = BytesIO(value[5:])
    try:
        tick = schemaless_reader(body, schema)
    except Exception:
        return "schema.undecodable"
    if tick["price"] <= 0:
        return "price.above"
    key = (tick["market"], tick["symbol"], tick["trade_id"])
    if key in landed:
        return "dedup.duplicate"
    landed.add(key)
    return None


def check(raw, clean, quarantine, avro):
    """Takes the topics' records by partition and offset. Returns the counts, or raises at the first fault."""
    schema, landed = parse_schema(avro), set()
    unread = {"clean": iter(clean), "quarantine": iter(quarantine)}
    counts = {}
    for message in raw:
        rule = verdict(message.value, schema, landed)
        counts[rule or "clean"] = counts.get(rule or "clean", 0) + 1
        topic, place = "quarantine" if rule else "clean", f"{message.partition}/{message.offset}"
        found = next(unread[topic], None)
        assert found is not None, f"raw {place} is missing from {topic}"
        same = (found.partition, found.key, found.value) == (message.partition, message.key, message.value)
        assert same, (
            f"{topic} {found.partition}/{found.offset} is not raw {place}: lost, doubled or reordered"
        )
        if rule:
            assert found.header("source").endswith(f"/{place}"), (
                f"raw {place} has another's place in quarantine"
            )
            assert found.header("rules") == rule, f"raw {place} breaks {rule}, not {found.header('rules')}"
        else:
            assert found.timestamp == message.timestamp, f"raw {place} has another timestamp on clean"
    for topic, rest in unread.items():
        assert next(rest, None) is None, f"{topic} has more than raw gave"
    return counts
