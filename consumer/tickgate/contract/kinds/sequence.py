"""`sequence`: ids were skipped, or started again."""

import numpy as np

from tickgate.contract.kinds.base import GroupedSettings
from tickgate.contract.kinds.successor import SuccessorRule
from tickgate.contract.scope import Refused, Scope
from tickgate.runs import Array, Bools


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
        return f"{self.text} is {value} after {before}: {what}"
