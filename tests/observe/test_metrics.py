import re
import time
from pathlib import Path

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions

from tests.observe.browsing import listening
from tests.support.contracts import make_contract
from tests.support.gates import BASICS, T0, trade, until
from tickgate.observe.metrics import COMMON_LABELS, Metric

CONTRACT = f"""{BASICS}
owners: {{source: feed, rules: quants}}
fields: {{price: {{above: 0}}, side: {{nullable: true}}}}
dedup: {{key: [symbol, trade_id], window: 10m}}
rules:
  fresh: {{freshness: 2s}}
  sided: {{null_rate: side, max: 50%, over: 10 ticks, owner: research}}
  volume: {{rows: {{min: 1}}, over: 1h}}
"""


def test_the_docs_list_the_metrics_as_they_are_declared():
    text = (Path(__file__).parents[2] / "docs" / "monitoring.md").read_text()
    rows = re.findall(r"^\| `(tickgate_\w+)` \| (\w+) \|([^|]*)\| (.*) \|$", text, re.MULTILINE)
    listed = [
        (name, kind, tuple(re.findall(r"\w+", labels)), meaning) for name, kind, labels, meaning in rows
    ]
    assert listed == [tuple(metric.value) for metric in Metric]


def test_metrics_start_at_zero_and_then_tell_what_was_committed(dataset):
    data = dataset(CONTRACT, raw_config={"retention.ms": "-1"})
    port = listening(data)
    port.await_value("ready", 1)
    assert port.values("ticks_total", "outcome") == {"clean": 0, "quarantined": 0, "held": 0}
    assert port.value("violations_total", rule="dedup.late") == 0
    assert port.values("rule_not_run", "rule") == {"fresh": 0, "sided": 1, "volume": 1}

    good = [trade("GOOD", n, side="buy" if n > 1 else None, recv_ts=T0 + n + 1500) for n in range(10)]
    # Neither of the rejects gets as far as `fresh`, so their delay of a minute is not its figure.
    rejects = [{**good[9], "recv_ts": T0 + 60_000}, trade("GOOD", 10, -1.0, side="buy", recv_ts=T0 + 60_000)]
    values = data.send([*good, *rejects, *(trade("NULLS", n) for n in range(15))])
    data.send_bytes([("GOOD", b"junk")])
    port.await_value("ticks_total", 3, outcome="quarantined")

    assert port.values("ticks_total", "outcome") == {"clean": 19, "quarantined": 3, "held": 6}
    assert len(data.read("clean")) == 19
    broken = {rule: count for rule, count in port.values("violations_total", "rule").items() if count}
    assert broken == {"dedup.duplicate": 1, "price.above": 1, "schema.undecodable": 1}
    assert port.value("decoded_ticks_total") == 27
    assert {name: n for name, n in port.values("nulls_total", "field").items() if n} == {"side": 17}
    assert port.value("judged_bytes_total") == sum(map(len, values)) + 4
    assert port.values("window_figure", "bound", rule="sided", kind="null_rate") == {"min": 0.2, "max": 1}
    assert port.values("window_limit", "bound", rule="sided") == {"max": 0.5}
    assert (port.value("freshness_seconds"), port.value("freshness_limit_seconds")) == (1.5, 2)
    assert port.values("rule_not_run", "rule") == {"fresh": 0, "sided": 0, "volume": 1}
    assert port.values("rule_open_breakers", "owner", rule="sided") == {"research": 1}
    assert port.values("violations_total", "owner", rule="schema.undecodable") == {"feed": 1}
    assert (port.value("open_breakers", state="held"), port.value("held_ticks")) == (1, 6)
    assert (port.value("dedup_keys"), port.value("lag_messages")) == (19, 0)
    assert port.value("state_bytes") > 0 and port.value("state_written_bytes_total") > 0
    assert port.value("commit_duration_seconds_count") >= port.value("batch_duration_seconds_count") >= 1
    assert port.value("last_commit_timestamp_seconds") == pytest.approx(time.time(), abs=60)
    port.await_value("raw_retention_seconds", float("inf"))

    series = port.series()
    declared = {metric.value.name: {*COMMON_LABELS, *metric.value.labels} for metric in Metric}
    served = {re.sub("_(bucket|count|sum)$", "", each.name): each.labels.keys() - {"le"} for each in series}
    del declared[Metric.OLDEST.value.name]
    assert served == declared
    assert not {"GOOD", "NULLS"} & {value for each in series for value in each.labels.values()}
    port.assert_promtool_is_content()

    data.cli("accept", "--all", "--why", "no side is known")
    port.await_value("open_breakers", 0, state="held")
    port.await_value("released_ticks_total", 6, outcome="clean")
    assert (port.value("trips_total", event="held"), port.value("ticks_total", outcome="clean")) == (1, 19)

    data.contract.path.write_text("rules: [")
    port.await_value("contract_load_failed", 1, owner="quants")
    data.rewrite(CONTRACT, version="1.1.0")
    port.await_value("contract_load_failed", 0)
    assert port.values("contract_info", "version") == {"1.1.0": 1}


def test_a_halt_shows_its_oldest_message_beside_the_present_retention(dataset):
    data = dataset(CONTRACT, raw_config={"retention.ms": "86400000"})
    data.send([trade("A", 1)])
    data.cli("run", "-e")
    stamp = int(time.time() - 3600) * 1000
    data.send([trade("A", 2), trade("A", 3)], partition=0, timestamp=stamp)
    # This halt comes before any message is read, so the gate itself never sees the timestamp.
    data.admin.create_partitions([NewPartitions(data.topic("raw"), 2)])[data.topic("raw")].result()
    port = listening(data)
    port.await_value("halted", 1, partition="0")
    port.await_value("oldest_unjudged_timestamp_seconds", stamp / 1000, partition="0")
    assert port.value("lag_messages", partition="0") == 2
    port.await_value("raw_retention_seconds", 86400)
    assert port.get("healthz").status_code == 200
    port.assert_promtool_is_content()

    longer = ConfigEntry("retention.ms", "172800000", incremental_operation=AlterConfigOpType.SET)
    raw = ConfigResource("topic", data.topic("raw"), incremental_configs=[longer])
    data.admin.incremental_alter_configs([raw])[raw].result()
    port.await_value("raw_retention_seconds", 172800)


def test_a_partition_that_moves_to_another_gate_takes_its_gauges_along(dataset):
    data = dataset(CONTRACT, partitions=2)
    first = listening(data)
    first.await_value("partitions", 2)
    second = listening(data)
    second.await_value("partitions", 1)
    first.await_value("partitions", 1)
    for name in ("lag_messages", "halted", "state_bytes", "dedup_keys", "symbols"):
        assert sorted([*first.values(name, "partition"), *second.values(name, "partition")]) == ["0", "1"]
    assert "has 1 of the 2 partitions" in first.get().text


def test_a_shadow_of_two_contracts_serves_both_and_offers_no_command(dataset, tmp_path):
    data = dataset(CONTRACT)
    text = f"dataset: {data.name}b\ntopics: {{raw: {data.topic('raw')}}}\n{BASICS}"
    other = make_contract(tmp_path / "other", text)
    data.send([trade("A", n) for n in range(12)])
    port = listening(data, other.path, "--shadow")
    wanted = {data.name: 3, other.dataset: 0}
    until(lambda: port.values("ticks_total", "dataset", outcome="held", mode="shadow") == wanted)
    port.await_value("ticks_total", 12, outcome="quarantined", dataset=other.dataset)
    assert port.get("readyz").text == "ok\n"
    page = port.get().text
    assert data.contract.name in page and other.name in page and "by sided" in page
    assert "tickgate accept" not in page
    port.assert_promtool_is_content()
    data.stop(port.gate)
