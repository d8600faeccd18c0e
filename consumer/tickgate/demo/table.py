"""The table of symbols: where their ticks went, and what a subscriber makes of them."""

from collections import Counter

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tickgate.demo.stage import Stage
from tickgate.demo.words import count
from tickgate.draft.render import printable

STARTING = "The broker is starting, and the gate is joining its consumer group..."
_ROWS = 6
_BARS = "▁▂▃▄▅▆▇"
_COUNTS = {"raw": "", "clean": "green", "quarantined": "yellow", "held": "red"}
_OTHER_COLUMNS = 64
"""The width of all but the symbol and the chart."""
_TICKS_A_BAR = 25


def symbols_table(stage: Stage, prices: list[str], width: int, console: Console) -> Table | Text:
    counts = stage.evidence.counts
    if not counts:
        return Text(STARTING, "dim")
    busiest = sorted(counts, key=lambda symbol: (not counts[symbol]["held"], -counts[symbol]["raw"]))
    shown = sorted(busiest if len(busiest) <= _ROWS else busiest[: _ROWS - 1])
    others = count(len(counts) - len(shown), "other")
    named = min(max(len(others), *(len(printable(symbol)) for symbol in shown)), 28)
    prices = prices if named + _OTHER_COLUMNS <= width + 2 else []
    bars = width - named - _OTHER_COLUMNS if console.is_terminal and not console.options.ascii_only else 0

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0, header_style="dim")
    table.add_column("symbol", no_wrap=True, max_width=named, overflow="crop", style="bold")
    for name in _COUNTS:
        table.add_column(name, justify="right", min_width=max(len(name), 6), no_wrap=True)
    table.add_column("  subscriber", min_width=13, no_wrap=True)
    if prices:
        table.add_column("last clean", justify="right", min_width=10, no_wrap=True)
    for symbol in shown:
        trusted = stage.trust.trusted(symbol)
        cells = [Text(printable(symbol)), *_numbers(counts[symbol])]
        cells.append(Text("  trusts it", "green") if trusted else Text("  NOT TRUSTED", "bold red"))
        if prices:
            last, line = _prices(stage, symbol, prices[0], bars)
            cells += [last, *([Text(f" {line:<{bars}}", "cyan" if trusted else "dim")] if bars >= 5 else [])]
        table.add_row(*cells)
    if rest := [counts[symbol] for symbol in counts if symbol not in shown]:
        table.add_row(Text(others, "not bold"), *_numbers(sum(rest, Counter())))
    return table


def _numbers(counts: Counter[str]) -> list[Text]:
    return [Text(f"{counts[name]:,}", style if counts[name] else "dim") for name, style in _COUNTS.items()]


def _prices(stage: Stage, symbol: str, field: str, bars: int) -> tuple[Text, str]:
    """The last price on clean, and a chart of some before it."""
    landed = stage.evidence.landed[symbol]
    values = (landed[::_TICKS_A_BAR] + landed[-1:])[-max(bars, 1) :]
    if not values:
        return Text(), ""
    prices = stage.evidence.decode(values)[field].cast(pl.Float64, strict=False)
    if not (points := prices.drop_nulls().to_list()):
        return Text(), ""
    low, span = min(points), (max(points) - min(points)) or 1
    whole = stage.contract.schema.dtypes[field].is_integer()
    places = 0 if whole else max(2, *(len(f"{point:.8f}".rstrip("0").partition(".")[2]) for point in points))
    line = "".join(_BARS[round((point - low) / span * (len(_BARS) - 1))] for point in points)
    return Text(f"{points[-1]:.{places}f}"), line
