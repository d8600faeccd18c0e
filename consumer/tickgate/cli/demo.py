"""`tickgate demo`."""

import json
import logging
import os
from typing import Any

import typer

from tickgate.cli.options import Json
from tickgate.errors import TickgateError

_INTERRUPTED = 130


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    as_json: Json = False,
) -> None:
    """Watch the gate catch faults, on an embedded broker. It needs nothing else."""
    try:
        summary = _show(as_json)
    except KeyboardInterrupt:
        # All that the demo made is in this process's memory, and its Kafka clients would take seconds to close.
        os._exit(_INTERRUPTED)
    if as_json:
        print(json.dumps(summary))
    if failed := [name for name, passed in summary["checks"].items() if not passed]:
        raise TickgateError(f"the demo's topics do not reconcile: {', '.join(failed)}")


def _show(quiet: bool) -> dict[str, Any]:
    from rich.console import Console

    from tickgate.demo.show import show
    from tickgate.demo.tape import generated
    from tickgate.observe.log import configure

    configure(logging.CRITICAL)
    return show(generated(), Console(quiet=quiet, highlight=False))
