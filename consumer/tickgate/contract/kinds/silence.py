"""`silence`: no tick came for too long."""

from tickgate.contract.kinds.base import GroupedSettings, Rule
from tickgate.contract.scope import Refused, Scope
from tickgate.contract.units import Duration, show_duration
from tickgate.runs import Ints


class SilenceSettings(GroupedSettings):
    silence: Duration


class Silence(Rule):
    key = "silence"
    settings_type = SilenceSettings
    default_action = "alert"
    live_only = True

    def __init__(self, rule_id: str, settings: SilenceSettings, scope: Scope) -> None:
        super().__init__(rule_id, settings, scope)
        if self.action not in ("alert", "hold"):
            raise Refused("action", f"silence has no tick to {self.action} at: use alert or hold")
        self.limit = settings.silence

    def quiet(self, since: Ints, until: Ints) -> Ints:
        """The time between two instants that counts against the limit."""
        return self.during.elapsed(until) - self.during.elapsed(since) if self.during else until - since

    def explain(self, quiet: int) -> str:
        return f"no tick for {quiet / 1e9:.1f}s; the limit is {show_duration(self.limit)}"
