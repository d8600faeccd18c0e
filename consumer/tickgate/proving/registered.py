"""Whether a contract fits the schema that producers have registered."""

import json
from collections.abc import Iterator
from urllib.parse import quote

from tickgate.contract.contract import Contract
from tickgate.errors import InputError
from tickgate.wire.registry import SchemaRegistry
from tickgate.wire.resolve import Incompatible
from tickgate.wire.writer import Writer


def against_registry(contract: Contract, registry: SchemaRegistry) -> Iterator[str]:
    """Raises `Unreachable`. The registry's own check knows no units or scales, so the gate's is made too."""
    subject = f"{contract.topics.raw}-value"
    if (latest := registry.latest(subject)) is None:
        # The compatibility endpoint would pass it.
        yield f"the schema registry has no subject {subject}, so there is nothing to compare with"
        return
    try:
        Writer(latest.avro, contract)
    except (Incompatible, InputError) as error:
        yield f"the gate would halt on the latest schema of {subject}: {error}"
    if latest.kind == "AVRO" and (objection := _objection(contract, registry, subject)):
        yield f"the schema registry finds the schema incompatible with the latest of {subject}: {objection}"


def _objection(contract: Contract, registry: SchemaRegistry, subject: str) -> str | None:
    path = f"compatibility/subjects/{quote(subject, safe='')}/versions/latest?verbose=true"
    status, answer = registry._ask("POST", path, {"schema": json.dumps(dict(contract.schema.avro))})
    if status == 422 and answer.get("error_code") == 42201:
        return "it calls the schema invalid"
    if status != 200 or not isinstance(answer.get("is_compatible"), bool):
        raise registry._outage(path, status, answer)
    messages = answer.get("messages")
    reasons = "; ".join(map(str, messages))[:1000] if isinstance(messages, list) else ""
    return None if answer["is_compatible"] else reasons or "it gives no reason"
