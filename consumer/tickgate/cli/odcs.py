"""`tickgate contract odcs`: a contract in the Open Data Contract Standard."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from tickgate.cli import options


def register(app: typer.Typer) -> None:
    app.command()(odcs)


def odcs(
    contract: options.ContractName,
    out: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="FILE",
            help="Write this file, such as trades.odcs.yaml. Default: standard output.",
        ),
    ] = None,
    registry: options.Registry = options.DEFAULT_REGISTRY,
) -> None:
    """Write the contract in the Open Data Contract Standard (ODCS 3), with the same fingerprint."""
    from tickgate.contract.odcs.write import export
    from tickgate.contract.registry import resolve
    from tickgate.files.output import atomic_write, refuse_clashes

    loaded = resolve(contract, registry)
    if out is None:
        sys.stdout.buffer.write(export(loaded, Path(f"{loaded.dataset}.odcs.yaml")).encode())
        return
    refuse_clashes({"--out": out}, loaded.files)
    with atomic_write(out) as draft:
        draft.write_bytes(export(loaded, out).encode())
