"""`sequence`: ids were skipped, or started again."""

from typing import TYPE_CHECKING

import numpy as np

from tickgate.contract import compare
from tickgate.contract.compare import Compare
from tickgate.contract.fixtures.fixture import Needs
from tickgate.contract.kinds.base import GroupedSettings
from tickgate.contract.kinds.successor import SuccessorRule
from tickgate.contract.scope import Refused, Scope
from tickgate.runs import Array, Bools

if TYPE_CHECKING:
    from tickgate.contract.fixtures.bench import Bench


class SequenceSettings(GroupedSettings):
    sequence: str


class Sequence(SuccessorRule):
    key = "sequence"
    settings_type = SequenceSettings
    default_action = "alert"

    def __init__(self, rule_id: str, settings: SequenceSettings, scope: Scope) -> None:
        super().__init__(rule_id, settings, scope)
        expression = scope.number(settings.sequence, self.key)
        if not expression.dtype.is_integer():
            raise Refused(self.key, f"a sequence counts in whole numbers, and {settings.sequence} is not one")
        self.follow(settings.sequence, expression)

    def breaks(self, before: Array, values: Array) -> Bools:
        return np.asarray(values != before + 1)

    def explain(self, before: float, value: float) -> str:
        what = f"{value - before - 1} skipped" if value > before else "it started again"
        return f"{self.subject} is {value} after {before}: {what}"

    @classmethod
    def comparisons(cls) -> dict[str, Compare]:
        return super().comparisons() | {"sequence": compare.expression}

    def usual(self, needs: Needs, bench: "Bench") -> None:
        needs.counters.append(self.value)

    def example(self, before: float, value: float) -> bool | None:
        # An id that falls would break an `ordered` rule too.
        return None if value < before else value > before + 1
