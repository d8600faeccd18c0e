"""`check` on Parquet beside the dataframe validators."""

import json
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
    """The same row rules on a Parquet file, from its path to the count of valid rows; the best of three."""
    rows, file = rig.scaled(5_000_000), rig.folder / "trades.parquet"
    pl.concat(rig.workload.frames(rows)).write_parquet(file)
    file.with_suffix(".yaml").write_text(_CONTRACT.format(schema=json.dumps(SCHEMA)))
    pythons = {
        "tickgate": sys.executable,
        "dataframely": python_with("dataframely"),
        "pandera": python_with("pandera[polars]"),
    }
    seconds = {}
    for name, python in pythons.items():
        call = [python, PEERS / "frames.py", name, file]
        answers = [subprocess.check_output(call, text=True).split() for _ in range(3)]
        if {int(valid) for valid, _ in answers} != {rows}:
            raise SystemExit(f"{name} did not pass every row")
        seconds[name] = min(float(took) for _, took in answers)
        report.line(f"{name:<18} {seconds[name]:.2f} s for {rows:,} rows")
    for name in ("dataframely", "pandera"):
        report.at_most(f"time against {name}", seconds["tickgate"] / seconds[name], 1)
