"""`check` on Parquet beside the dataframe validators."""

import json
import statistics
import subprocess
import sys

import polars as pl

from bench.contenders import PEERS, SCHEMA, python_with
from bench.report import Report
from bench.rig import Rig

_CONTRACT = """
dataset: trades
version: 1.0.0
schema: {schema}
budget: off
fields:
  market: {{one_of: [spot, usdm, cm]}}
  symbol: {{pattern: '[A-Z0-9_]{{1,20}}'}}
  price: {{above: 0}}
  size: {{above: 0}}
  side: {{one_of: [buy, sell], nullable: true}}
"""


def files(rig: Rig, report: Report) -> None:
    """The same row rules on a Parquet file, from its path to the count of valid rows; the median of nine turns each."""
    rows, file = rig.scaled(5_000_000), rig.folder / "trades.parquet"
    pl.concat(rig.workload.frames(rows)).write_parquet(file)
    file.with_suffix(".yaml").write_text(_CONTRACT.format(schema=json.dumps(SCHEMA)))
    pythons = {
        "tickgate": sys.executable,
        "dataframely": python_with("dataframely"),
        "pandera": python_with("pandera[polars]"),
    }
    turns = {name: [] for name in pythons}
    for name in [*pythons] * 9:
        valid, took = subprocess.check_output(
            [pythons[name], PEERS / "frames.py", name, file], text=True
        ).split()
        if int(valid) != rows:
            raise SystemExit(f"{name} did not pass every row")
        turns[name].append(float(took))
    seconds = {name: statistics.median(times) for name, times in turns.items()}
    for name in pythons:
        report.line(f"{name:<18} {seconds[name]:.2f} s for {rows:,} rows")
    for name in ("dataframely", "pandera"):
        report.at_most(f"time against {name}", seconds["tickgate"] / seconds[name], 1)
