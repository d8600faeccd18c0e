"""`freshness`: a tick took too long to arrive."""

from collections.abc import Mapping

import polars as pl

from tickgate.columns import INGEST, TIME
from tickgate.contract.kinds.base import GroupedSettings, Reading, StreamRule
from tickgate.contract.scope import Scope
from tickgate.contract.units import Duration, show_duration
from tickgate.runs import Array, Runs


class FreshnessSettings(GroupedSettings):
    freshness: Duration


class Freshness(StreamRule):
    key = "freshness"
    settings_type = FreshnessSettings
    excuses = True
    live_only = True

    def __init__(self, rule_id: str, settings: FreshnessSettings, scope: Scope) -> None:
        super().__init__(rule_id, settings, scope)
        scope.need_time(self.key)
        self.limit = settings.freshness
        self.value = pl.col(INGEST) - pl.col(TIME)
        self.cells = {}
        self.basis = None

    def read(self, runs: Runs, values: Array, memory: Mapping[str, Array]) -> Reading:
        limit = show_duration(self.limit)
        return Reading(
            values > self.limit,
            lambda at: f"arrived {values[at] / 1e9:.3f}s after its event time; the limit is {limit}",
        )
