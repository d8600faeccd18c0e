"""`tickgate contract baseline`: drift baselines from files or a topic."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from tickgate.cli import options
from tickgate.cli.check import DecimalMark, TimeFormat, Timezone
from tickgate.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from tickgate.files.baselines import Built

_NAMED = 5


def register(app: typer.Typer) -> None:
    app.command()(baseline)


def baseline(
    contract: options.ContractName,
    sources: Annotated[
        list[str] | None,
        Argument(
            metavar="[FILE]...",
            help="Files of ticks, as one stream. With --topic: a role such as raw, or a topic.",
        ),
    ] = None,
    topic: Annotated[bool, Option("--topic", help="Read a topic: clean, unless another is named.")] = False,
    rule: Annotated[str | None, Option("--rule", metavar="NAME", help="Only this rule's baseline.")] = None,
    min_values: Annotated[
        int, Option("--min-values", metavar="N", min=1, help="Leave out groups with fewer values.")
    ] = 100,
    backfill: options.Backfill = None,
    as_json: options.Json = False,
    registry: options.Registry = options.DEFAULT_REGISTRY,
    brokers: options.Brokers = None,
    schema_registry: options.SchemaRegistry = None,
    properties: options.Properties = None,
    properties_file: options.PropertiesFile = None,
    decimal: DecimalMark = None,
    time_format: TimeFormat = None,
    timezone: Timezone = None,
) -> None:
    """Build the baseline files of the contract's psi and ks rules from good ticks."""
    from dataclasses import asdict
    from pathlib import Path

    from tickgate.contract.kinds.drift import baselines_unread
    from tickgate.contract.load import with_backfill
    from tickgate.contract.registry import resolve
    from tickgate.files.baselines import build_baselines
    from tickgate.files.progress import progress_bar
    from tickgate.files.read import TickFile, read_batches
    from tickgate.files.spelling import Spelling
    from tickgate.files.summary import printable

    sources = sources or []
    if len(sources) > 1 if topic else not sources:
        raise InputError("give files of ticks, or --topic with at most one role or topic")
    with baselines_unread():
        loaded = resolve(contract, registry)
    loaded = loaded if backfill is None else with_backfill(loaded, backfill)
    notes = []
    if topic:
        from tickgate.stream.connection import Connection
        from tickgate.stream.reading import read_topic

        name = sources[0] if sources else "clean"
        name = asdict(loaded.topics).get(name, name)
        frames = read_topic(
            Connection.of(brokers, properties, properties_file, schema_registry), loaded, name
        )
        # What is on clean was fresh when it came, and a released tick no longer shows when that was.
        timed = backfill is None and name != loaded.topics.clean
        built = build_baselines(loaded, frames, recorded=False, timed=timed, min_values=min_values, rule=rule)
    else:
        paths = [Path(source) for source in sources]
        files = [TickFile(path, loaded, Spelling(decimal, time_format, timezone)) for path in paths]
        with progress_bar("Reading") as progress:

            def read() -> "Iterator[tuple[int, pl.DataFrame]]":
                rows = 0
                for batch in read_batches(files):
                    progress(rows := rows + len(batch), batch.done)
                    yield 0, batch.ticks

            built = build_baselines(
                loaded,
                read(),
                recorded=True,
                timed=backfill is None,
                min_values=min_values,
                rule=rule,
                inputs=paths,
            )
        notes = [note for file in files for note in file.notes()]
    if as_json:
        print(
            json.dumps(
                {"contract": loaded.name, "baselines": [each.as_json() for each in built], "notes": notes}
            )
        )
    else:
        for line in [*(line for each in built for line in _lines(each, min_values)), *notes]:
            typer.echo(printable(line))


def _lines(built: "Built", min_values: int) -> Iterator[str]:
    facts = built.as_json()
    groups = f"{facts['groups']:,} group{'s' * (facts['groups'] != 1)}"
    values = f"{facts['values']:,} values of {facts['expression']}"
    yield f"Wrote {built.path} for {', '.join(built.rules)}: {values} in {groups}."
    if built.left_out:
        more = len(built.left_out) - _NAMED
        names = ", ".join(list(built.left_out)[:_NAMED]) + (f" and {more:,} more" if more > 0 else "")
        yield f"  Left out, with fewer than {min_values:,} values: {names}."
