import argparse
import tempfile
from pathlib import Path

from tests.chaos.storm import run
from tests.support.shared import ticks_path

parser = argparse.ArgumentParser("python -m tests.chaos")
parser.add_argument(
    "--ticks", type=Path, default=ticks_path("binance_trades"), help="trades that fit registry/trades"
)
parser.add_argument("--seed", type=int, default=1)
arguments = parser.parse_args()
if not arguments.ticks.is_file():
    parser.error("name a file of trades that pass registry/trades: make chaos ARGS='--ticks FILE'")
folder = Path(tempfile.mkdtemp(prefix="tickgate-chaos-"))
print(f"The gates' logs are in {folder}")
print("Nothing lost, doubled or reordered:", run(folder, arguments.ticks, 1_000_000, 600, arguments.seed))
