"""A loaded contract: everything resolved and compiled, so that using it needs no I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import polars as pl

from tickgate.contract.kinds.base import Rule
from tickgate.contract.model import ContractSpec
from tickgate.contract.needs import why_needed
from tickgate.contract.schema import Field, Schema
from tickgate.contract.view import View


@dataclass(frozen=True)
class Dedup:
    key: tuple[str, ...]
    window: int
    """Nanoseconds."""
    compared: tuple[str, ...]
    """The paths, records left out, whose values tell a duplicate from a conflict."""
    max_keys: int
    """Per partition. Past it the oldest keys are forgotten early."""
    applies: pl.Expr | None
    """Never null; None where dedup sees every tick."""


@dataclass(frozen=True)
class Budget:
    rejects: int
    ticks: int


@dataclass(frozen=True)
class Topics:
    raw: str
    clean: str
    quarantine: str
    control: str
    ledger: str
    state: str


@dataclass(frozen=True, eq=False)
class Contract:
    path: Path
    files: tuple[Path, ...]
    """Every file that was read to load it."""
    spec: ContractSpec
    """The document as written."""
    dataset: str
    version: str
    fingerprint: str
    """`sha256:…` over what decides a verdict, but for the reference table."""
    reference_digest: str | None
    owners: Mapping[Literal["source", "rules"], str]
    schema: Schema
    view: View
    symbol: tuple[str, ...]
    time: str | None
    ingest_time: str | None
    rules: tuple[Rule, ...]
    """Field rules, built-in rules and named rules, in the order in which a verdict lists them."""
    dedup: Dedup | None
    budget: Budget | None
    slice: int | None
    """Nanoseconds."""
    compatibility: Literal["additive", "exact"]
    widen: frozenset[tuple[str, str]]
    """Pairs of the writer's type and the contract's."""
    pinned: bool
    version_field: str | None
    data_version: int
    framing: Literal["auto", "none"]
    topics: Topics

    @property
    def name(self) -> str:
        return f"{self.dataset}@{self.version}"

    def why_needed(self, field: Field) -> str | None:
        """Why a writer must have this field, or None if its default will do."""
        return why_needed(field, self.schema, self.spec.model_dump())
