"""The contract version that a tick declares, in a header or in a field."""

from typing import NamedTuple

import polars as pl

from tickgate.columns import DEPRECATED, FAULT, NEWER_VERSION, UNDECODABLE, WHY
from tickgate.contract.contract import Contract
from tickgate.contract.model import VERSION


class Declared(NamedTuple):
    fault: str | None = None
    why: str | None = None
    deprecated: str | None = None


def judge_version(text: str, contract: Contract) -> Declared:
    """`text` is `dataset@1.2.0` or a bare version. One of another dataset says nothing about this one."""
    dataset, _, version = text.strip().rpartition("@")
    if dataset not in ("", contract.dataset):
        return Declared()
    if not VERSION.fullmatch(version := version.removeprefix("v")):
        return Declared(UNDECODABLE, f"the tick declares the contract {text[:60]!r}, which is not a version")
    if _major(version) > _major(contract.version):
        return Declared(
            NEWER_VERSION, f"the tick declares version {version}, and the gate has {contract.name}"
        )
    return Declared(deprecated=version if _major(version) < _major(contract.version) else None)


def judge_version_field(frame: pl.DataFrame, contract: Contract) -> pl.DataFrame:
    """Applies `version_field`, if the contract has one, to the rows that have no fault yet.

    Fills `FAULT` and `WHY`, which `frame` may lack, and adds `DEPRECATED` if a row needs it.
    """
    if contract.version_field is None:
        return frame
    top, *inner = contract.version_field.split(".")
    column = frame[top]
    for name in inner:
        column = column.struct.field(name)
    column = column.cast(pl.String)
    judged = {text: judge_version(text, contract) for text in column.unique().drop_nulls()}
    if not any(map(any, judged.values())):
        return frame
    fault, why, deprecated = (
        column.replace_strict(list(judged), list(part), default=None, return_dtype=pl.String)
        for part in zip(*judged.values(), strict=True)
    )
    if FAULT in frame.columns:
        sound = frame[FAULT].is_null()
        fault, why = fault.zip_with(sound, frame[FAULT]), why.zip_with(sound, frame[WHY])
        deprecated = deprecated.set(~sound, None)
    added = [deprecated.alias(DEPRECATED)] if deprecated.count() else []
    return frame.with_columns(fault.alias(FAULT), why.alias(WHY), *added)


def _major(version: str) -> int:
    return int(version.partition("-")[0].partition(".")[0])
