"""From the command line's words to contracts and times."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from tickgate.contract.contract import Contract
from tickgate.contract.load import load
from tickgate.contract.registry import resolve, versions
from tickgate.contract.topics import with_backfill
from tickgate.contract.units import parse_duration
from tickgate.errors import InputError, TickgateError


def contract_for(name: str, registry: Path, backfill: str | None = None) -> Contract:
    contract = resolve(name, registry)
    return with_backfill(contract, backfill) if backfill else contract


def other_schemas(contract: Contract) -> list[Any]:
    """The schemas of the versions beside a contract, which single-object framing may name. Newest first."""
    schemas = []
    for path in reversed(versions(contract.dataset, contract.path.absolute().parent.parent)):
        # Another version's faults are for `contract validate` to report.
        with suppress(TickgateError):
            if path.resolve() != contract.path.resolve():
                schemas.append(load(path).schema.avro)
    return schemas


def moment(text: str, option: str) -> int:
    """Nanoseconds since the epoch, from an ISO 8601 time (UTC unless it says otherwise) or a duration ago."""
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    try:
        when = datetime.fromisoformat(text)
    except ValueError:
        try:
            when = datetime.now(UTC) - timedelta(microseconds=parse_duration(text) // 1000)
        except (ValueError, OverflowError):
            raise InputError(
                f"{option}: '{text}' is neither a time such as 2025-01-31T14:30:00Z nor a duration such as 2h"
            ) from None
    if not 1700 < when.year < 2262:
        raise InputError(f"{option}: '{text}' is outside the years 1701 to 2261")
    return ((when if when.tzinfo else when.replace(tzinfo=UTC)) - epoch) // timedelta(microseconds=1) * 1000


def duration(text: str, option: str) -> int:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
