"""Confluent's deserializer, with the row rules as a data contract in CEL, in the ceiling's transactions."""

import sys
from pathlib import Path

from confluent_kafka import Consumer, Producer
from confluent_kafka.schema_registry import Rule, RuleKind, RuleMode, RuleSet, Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.rules.cel.cel_executor import CelExecutor
from confluent_kafka.serialization import MessageField, SerializationContext, SerializationError

RULES = [
    "message.market in ['spot', 'usdm', 'cm']",
    "message.symbol.matches('^[A-Z0-9_]{1,20}$')",
    "message.price > 0.0",
    "message.size > 0.0",
    "message.side == null || message.side in ['buy', 'sell']",
]

brokers, group, raw, clean, schema_file = sys.argv[1:]
CelExecutor.register()
rules = [
    Rule(f"rule{number}", "", RuleKind.CONDITION, RuleMode.READ, "CEL", None, None, text, None, None, False)
    for number, text in enumerate(RULES)
]
# The client's own registry in memory keeps rule sets, and gives its first schema the id that the ticks have.
registry = SchemaRegistryClient.new_client({"url": "mock://"})
registry.register_schema(
    f"{raw}-value", Schema(Path(schema_file).read_text(), "AVRO", [], None, RuleSet(None, rules))
)
deserialize, context = AvroDeserializer(registry), SerializationContext(raw, MessageField.VALUE)

reading = {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False}
consumer = Consumer({"bootstrap.servers": brokers, **reading})
producer = Producer({"bootstrap.servers": brokers, "transactional.id": group, "retry.backoff.ms": 2})
producer.init_transactions()
consumer.subscribe([raw])
headers = [("tickgate.contract", group.encode())]

while True:
    if not (messages := consumer.consume(1000, 0.02)):
        continue
    producer.begin_transaction()
    for message in messages:
        try:
            deserialize(message.value(), context)
        except SerializationError:
            continue
        key, timestamp = message.key(), message.timestamp()[1]
        producer.produce(
            clean, message.value(), key, message.partition(), timestamp=timestamp, headers=headers
        )
    producer.send_offsets_to_transaction(
        consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
    )
    producer.commit_transaction()
