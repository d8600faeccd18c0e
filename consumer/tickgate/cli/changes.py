"""`tickgate contract show`, `validate` and `diff`."""

import json
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tickgate.cli import options
from tickgate.cli.text import count, plain
from tickgate.errors import InputError

_SIDE = "A contract, an export from `contract show`, or a registry's folder."


def register(app: typer.Typer) -> None:
    for command in (show, validate, diff):
        app.command()(command)


def show(
    contract: Annotated[
        str | None, Argument(metavar="[CONTRACT]", help="Default: the newest version of every dataset.")
    ] = None,
    out: Annotated[Path | None, Option("--out", metavar="FILE", help="Write it to a file.")] = None,
    as_json: Annotated[bool, Option("--json", help="The result is JSON in any case.")] = False,
    registry: options.Registry = options.DEFAULT_REGISTRY,
) -> None:
    """Export a contract as stable JSON, with its fingerprint, schema and baselines."""
    from tickgate.contract.export import as_text, export, export_all, newest
    from tickgate.contract.registry import resolve
    from tickgate.files.output import atomic_write, refuse_clashes

    contracts = newest(registry) if contract is None else [resolve(contract, registry)]
    text = as_text(export_all(contracts) if contract is None else export(contracts[0]))
    if out is None:
        print(text, end="")
        return
    refuse_clashes({"--out": out}, [path for each in contracts for path in each.files])
    with atomic_write(out) as draft:
        draft.write_bytes(text.encode())


def validate(
    files: Annotated[
        list[str] | None,
        Argument(metavar="[FILE]...", help="Default: every contract in the registry's folder."),
    ] = None,
    against: Annotated[
        bool,
        Option("--against-registry", help="Also compare with the schema registry's latest schema for raw."),
    ] = False,
    as_json: options.Json = False,
    registry: options.Registry = options.DEFAULT_REGISTRY,
    schema_registry: options.SchemaRegistry = None,
    properties: options.Properties = None,
    properties_file: options.PropertiesFile = None,
) -> None:
    """Check that contracts load, and report all that do not."""
    from tickgate.contract.validate import validate as validate_all

    with ExitStack() as stack:
        check = None
        if against:
            from tickgate.proving.registered import against_registry
            from tickgate.stream.connection import Connection

            client = Connection.of(None, properties, properties_file, schema_registry).schema_registry()
            if client is None:
                raise InputError("--against-registry needs the schema registry's URL: give it with -r")
            check = partial(against_registry, registry=stack.enter_context(closing(client)))
        validation = validate_all(*files or (), registry=registry, against=check)
    if as_json:
        print(json.dumps(validation.as_json()))
    else:
        for result in validation.results:
            for line in result.problems or [f"{result.file}: ok, {result.contract} {result.fingerprint}"]:
                print(plain(line))
        failed = sum(bool(result.problems) for result in validation.results)
        print(f"{count(len(validation.results), 'contract')}, {failed} invalid")
    raise typer.Exit(0 if validation.passed else 1)


def diff(
    old: Annotated[str, Argument(metavar="OLD", help=_SIDE)],
    new: Annotated[str, Argument(metavar="NEW", help=_SIDE)],
    allow_breaking: Annotated[bool, Option("--allow-breaking", help="Let breaking changes pass.")] = False,
    transitive: Annotated[
        bool, Option("--transitive", help="Also compare NEW with every earlier version in the registry.")
    ] = False,
    as_json: options.Json = False,
    registry: options.Registry = options.DEFAULT_REGISTRY,
) -> None:
    """Class each change as compatible, tighter, looser or breaking, and fail if NEW may not follow OLD."""
    from tickgate.contract.diff import diff as compare
    from tickgate.contract.diff import earlier_versions, home_of, read_export

    before, after = read_export(old, registry), read_export(new, registry)
    earlier = earlier_versions(after, home_of(new, after, registry)) if transitive else []
    found = compare(before, after, allow_breaking=allow_breaking, earlier=earlier)
    if as_json:
        print(json.dumps(found.as_json()))
    else:
        heading = None
        for change in found.changes:
            if heading != (
                heading := change.dataset + (f", since {change.against}" if change.against else "")
            ):
                print(plain(heading))
            print(plain(f"  {change.effect:<10}  {change.place}: {change.what}"))
        for problem in found.problems:
            print(plain(problem))
        print(f"{count(len(found.changes), 'change')}: {'passed' if found.passed else 'failed'}")
    raise typer.Exit(0 if found.passed else 1)
