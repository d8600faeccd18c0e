"""`null_rate`: the share of a window's ticks in which a field is null."""

from tickgate.contract.kinds.window import Cells, SampleSettings, WindowRule
from tickgate.contract.refusal import Refused
from tickgate.contract.scope import Scope
from tickgate.contract.units import Percent
from tickgate.runs import Floats, Ints


class NullRateSettings(SampleSettings):
    null_rate: str
    max: Percent


class NullRate(WindowRule):
    key = "null_rate"
    settings_type = NullRateSettings

    def __init__(self, rule_id: str, settings: NullRateSettings, scope: Scope) -> None:
        super().__init__(rule_id, settings, scope)
        if settings.max >= 1:
            raise Refused("max", "no null rate is above 100%, so the rule can never fail")
        self.high = settings.max
        self.subject = settings.null_rate.strip()
        self._measure(self.subject, "null_rate", scope, any_type=True)

    def figure(self, cells: Cells, baselines: Ints) -> Floats:
        rate: Floats = (cells["ticks"] - cells["values"]) / cells["ticks"]
        return rate

    def explain(self, figure: float, window: str) -> str:
        return self._breach(figure, window, f"the null rate of {self.subject}", percent=True)
