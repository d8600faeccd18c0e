"""Real ticks, which lie beside the repository and are no part of it."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def ticks_path(name: str) -> Path:
    return SHARED / "ticks" / f"{name}.parquet"
