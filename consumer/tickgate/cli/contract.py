"""`tickgate contract`: the commands for a contract's life before it reaches the gate."""

from importlib import import_module

import typer

# Each module adds its subcommands in `register(app)`; help lists them in this order.
_MODULES = [
    "changes",
    "proving",
    "baseline",
    "odcs",
]


def register(app: typer.Typer) -> None:
    commands = typer.Typer(no_args_is_help=True, help="Work on a contract before it reaches the gate.")
    for module in _MODULES:
        import_module(f"tickgate.cli.{module}").register(commands)
    app.add_typer(commands, name="contract")
