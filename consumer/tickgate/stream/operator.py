"""An operator's side of a command: choose its targets, send it, and wait for the gate's answers."""

import secrets
from collections.abc import Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message

from tickgate.commands import Command
from tickgate.errors import InputError, TickgateError, Unreachable
from tickgate.gate.breaker import TRANSITIONS, State
from tickgate.stream.board import Board, Event
from tickgate.stream.clock import iso
from tickgate.stream.cluster import PATIENCE
from tickgate.stream.desk import COMMAND_KEY
from tickgate.stream.output import as_json

_MOST_TARGETS = 10_000
_COUNTS = ("ticks", "clean", "quarantined", "held", "missing")


def choose_holds(
    board: Board, verb: str, ids: Sequence[str], rules: Sequence[str], symbols: Sequence[str]
) -> list[Event]:
    """The holds with these ids; or with none, all that the verb applies to and the filters let through."""
    open_to_it = {hold["id"]: hold for hold in board.holds() if (State(hold["state"]), verb) in TRANSITIONS}
    for hold_id in ids:
        event = board.events.get(hold_id)
        if event is None or "rules" not in event:
            raise InputError(f"{board.contract.dataset} has no hold {hold_id}: `tickgate status` lists them")
        if hold_id not in open_to_it:
            raise TickgateError(f"{hold_id} {_history(event)}")
    return [
        hold
        for hold in open_to_it.values()
        if (not ids or hold["id"] in ids)
        and (not rules or hold["rule"] in rules)
        and (not symbols or hold["symbol"] in symbols)
    ]


def _history(event: Event) -> str:
    if "by" not in event:
        return f"is closed: {event['resolution']}"
    return f"was already answered: {event['resolution']} by {event['by']} ({event['why']})"


def by_partition(breakers: list[Event]) -> list[tuple[int, list[str]]]:
    targets: dict[int, list[str]] = {}
    for breaker in breakers:
        targets.setdefault(breaker["partition"], []).append(breaker["id"])
    return [
        (partition, ids[start : start + _MOST_TARGETS])
        for partition, ids in sorted(targets.items())
        for start in range(0, len(ids), _MOST_TARGETS)
    ]


def send(board: Board, targets: list[tuple[int, list[str]]], **terms: Any) -> dict[str, int]:
    """One command for each partition and its targets. Returns the partitions by command id."""
    contract, sent = board.contract, {}
    producer = board.cluster.connection.producer({"message.timeout.ms": PATIENCE * 1000})
    errors: list[KafkaError] = []

    def confirm(error: KafkaError | None, message: Message) -> None:
        errors.extend([error] if error else [])

    for partition, ids in targets:
        command = Command(id=COMMAND_KEY.decode() + secrets.token_hex(8), targets=ids, **terms)
        place = {"dataset": contract.dataset, "partition": partition, "at": iso(board.clock.now())}
        value = as_json({**command.model_dump(), **place})
        producer.produce(contract.topics.control, value, command.id.encode(), partition, on_delivery=confirm)
        sent[command.id] = partition
    if producer.flush(PATIENCE + 2):
        raise Unreachable("Kafka has not confirmed the command: `tickgate status` shows whether it is queued")
    if errors:
        raise KafkaException(errors[0])
    return sent


def wait(board: Board, sent: dict[str, int]) -> dict[str, Any]:
    """Wait while a gate may still answer, and sum up what was done."""

    def unanswered() -> list[str]:
        return [command for command in sent if board.events.get(command, {}).get("event") != "done"]

    while any(board.may_answer(sent[command]) for command in unanswered()):
        board.follow()
    board.catch_up()
    answers = [board.events[command] for command in sent if command not in unanswered()]
    refused = {target: why for answer in answers for target, why in answer["refused"].items()}
    for target in refused:
        if (event := board.events.get(target, {})).get("by") and refused[target].startswith("it is "):
            refused[target] = f"it {_history(event)}"
    violations: dict[str, int] = {}
    for answer in answers:
        for rule, count in answer.get("violations", {}).items():
            violations[rule] = violations.get(rule, 0) + count
    return {
        "done": [target for answer in answers for target in answer["done"]],
        "refused": refused,
        "queued": unanswered(),
        "behind": _ahead(board, unanswered()),
        **{name: sum(answer.get(name, 0) for answer in answers) for name in _COUNTS},
        "violations": violations,
        "opened": [hold for answer in answers for hold in answer.get("opened", ())],
    }


def _ahead(board: Board, ours: list[str]) -> list[Event]:
    """Other commands that wait too, for the same breakers, and so come first."""
    targets = {target for command in ours for target in board.events.get(command, {}).get("targets", ())}
    return [
        {name: other.get(name) for name in ("command", "by", "why")}
        for other in board.of("command")
        if other["id"] not in ours and targets.intersection(other.get("targets", ()))
    ]
