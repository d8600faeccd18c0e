"""Messages that raw takes, and the gate cannot pass on."""

import re

from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from tickgate.stream.connection import MAX_MESSAGE_BYTES


def test_a_raw_topic_that_takes_larger_messages_is_refused_at_the_start(dataset):
    data = dataset("", raw_config={"max.message.bytes": str(MAX_MESSAGE_BYTES + 1)})
    assert f"set max.message.bytes to {MAX_MESSAGE_BYTES} or less" in data.cli("run", "-e", code=2).stderr


def test_a_message_that_inflates_past_the_limit_is_named_with_a_way_out_that_works(dataset):
    data = dataset("")
    settings = {"compression.type": "zstd", "message.max.bytes": 2 * MAX_MESSAGE_BYTES}
    data.producer = Producer({"bootstrap.servers": data.bootstrap, "log_level": 0, **settings})
    data.send_bytes([("A", b"small"), ("A", b"\xff" * (MAX_MESSAGE_BYTES + 1))])
    refusal = data.cli("run", "-e", code=1).stderr
    assert f"{data.topic('raw')}/0/1 takes 33,55" in refusal and "the limit is 32 MiB" in refusal

    size, flag = re.search(r"set max.message.bytes=(\d+) .* -X (\S+)", refusal).groups()
    entry = ConfigEntry("max.message.bytes", size, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", data.topic("quarantine"), incremental_configs=[entry])
    data.admin.incremental_alter_configs([resource])[resource].result()
    data.cli("run", "-e", "-X", flag)
    assert data.judged() == 2
