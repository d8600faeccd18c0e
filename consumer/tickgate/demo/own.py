"""A tape of the user's own ticks, under a contract drafted as by `init`."""

import tempfile
from pathlib import Path

import polars as pl

from tickgate.columns import FAULT, MISSING, MISTYPED
from tickgate.contract.contract import Contract
from tickgate.contract.load import load
from tickgate.demo.tape import Tape
from tickgate.demo.words import count
from tickgate.draft import draft_sample
from tickgate.draft.sample import FileSample
from tickgate.errors import InputError
from tickgate.files.spelling import Spelling
from tickgate.wire.encode import Encoder

MOST_TICKS = 20_000
FEWEST_TICKS = 20
_MOST_BYTES = 2 << 20
"""The embedded broker keeps 5 MiB of a partition."""


class _Head(FileSample):
    def _room(self, width: int) -> int:
        return min(super()._room(width), MOST_TICKS)


def own(path: Path, spelling: Spelling) -> Tape:
    sample = _Head([path], spelling)
    with tempfile.TemporaryDirectory(prefix="tickgate-") as folder:
        drafted = draft_sample(sample, Path(folder))
        contract, text = load(drafted.path), drafted.path.read_text("utf-8")
    (rows,) = sample.read(contract)
    ticks = rows.filter(_encodable(contract, rows)).select(contract.schema.dtypes.names())
    notes = list(drafted.notes)
    if left := len(rows) - len(ticks):
        notes.append(f"Left out: {count(left, 'row')} that Avro cannot hold. `tickgate check` says why.")
    sizes = pl.Series(map(len, Encoder(contract.schema, b"").encode(ticks)), dtype=pl.Int64)
    ticks = ticks.filter(sizes.cum_sum() <= _MOST_BYTES)
    if len(ticks) < FEWEST_TICKS:
        raise InputError(
            f"the demo needs at least {FEWEST_TICKS} ticks in {_MOST_BYTES >> 20} MiB, and {path} has {len(ticks)}; "
            "`tickgate init` and `tickgate check` take any number"
        )
    which = "the" if drafted.whole and len(ticks) + left == drafted.rows else "the first"
    return Tape(
        contract, text, ticks, drafted.prices, f"{which} {len(ticks):,} ticks of {path.name}", path, notes
    )


def _encodable(contract: Contract, rows: pl.DataFrame) -> pl.Expr:
    return pl.all_horizontal(
        pl.col(FAULT).is_null(),
        *(~pl.col(name) for name in rows.columns if name.startswith(MISSING)),
        *(pl.col(name).is_null() for name in rows.columns if name.startswith(MISTYPED)),
        *(pl.col(each.name).is_not_null() for each in contract.schema.fields if not each.type.optional),
    )
