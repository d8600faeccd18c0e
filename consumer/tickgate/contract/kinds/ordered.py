"""`ordered`: a value went backwards."""

from tickgate.contract import compare
from tickgate.contract.compare import Compare
from tickgate.contract.kinds.base import GroupedSettings
from tickgate.contract.kinds.successor import SuccessorRule
from tickgate.contract.scope import Scope
from tickgate.runs import Array, Bools


class OrderedSettings(GroupedSettings):
    ordered: str


class Ordered(SuccessorRule):
    key = "ordered"
    settings_type = OrderedSettings

    def __init__(self, rule_id: str, settings: OrderedSettings, scope: Scope) -> None:
        super().__init__(rule_id, settings, scope)
        self.follow(settings.ordered, scope.number(settings.ordered, self.key))

    def breaks(self, before: Array, values: Array) -> Bools:
        return values < before

    def explain(self, before: float, value: float) -> str:
        return f"{self.subject} is {value}, less than the previous tick's {before}"

    @classmethod
    def comparisons(cls) -> dict[str, Compare]:
        # A value that falls among some ticks also falls somewhere among all of them.
        return super().comparisons() | {
            "ordered": compare.expression,
            "when": compare.exemption,
            "during": compare.exemption,
        }

    def example(self, before: float, value: float) -> bool | None:
        return value < before
