"""A set of stream and window histories. Live ticks have one; a release has its own, so no tick counts twice."""

import hashlib
import json

from tickgate.contract.kinds.base import Rule, StreamRule
from tickgate.contract.kinds.silence import Silence
from tickgate.contract.kinds.window import WindowRule
from tickgate.gate.store import Store
from tickgate.gate.streams import History, Vigil
from tickgate.gate.windows import Windows
from tickgate.runs import NEVER, Ints


class Lane:
    def __init__(self, name: str, store: Store, rules: list[Rule], symbol: tuple[str, ...]) -> None:
        self.name = name
        self._notes = store.notes("clocks")
        names = {
            rule.id: f"{name}/{rule.id}/{_basis(rule, symbol)}"
            for rule in rules
            if isinstance(rule, StreamRule | WindowRule | Silence)
        }
        store.drop_tables(f"{name}/", keep=tuple(names.values()))
        self.histories = {
            rule.id: History(rule, store, names[rule.id]) for rule in rules if isinstance(rule, StreamRule)
        }
        self.vigils = {
            rule.id: Vigil(rule, store, names[rule.id]) for rule in rules if isinstance(rule, Silence)
        }
        self.windows = {
            rule.id: Windows(rule, store, names[rule.id], store.groups(rule.per).labels)
            for rule in rules
            if isinstance(rule, WindowRule)
        }

    def forget(self, per: tuple[str, ...], groups: Ints, are_symbols: bool) -> None:
        keepers: list[History | Vigil] = [*self.histories.values(), *self.vigils.values()]
        for history in keepers:
            if history.rule.per == per:
                history.table.reset(groups)
        for windows in self.windows.values():
            if windows.rule.per == per:
                windows.forget(groups)
            if are_symbols:
                windows.forget_prices(groups)

    @property
    def clock(self) -> int:
        """The greatest event time among the ticks that passed the row stage."""
        return int(self._notes.get(self.name, NEVER))

    @clock.setter
    def clock(self, time: int) -> None:
        self._notes[self.name] = time


def measure(rule: Rule, symbol: tuple[str, ...]) -> str | None:
    """Names what a hold keeps of a rule, so that this outlasts the rule's name and limits."""
    if isinstance(rule, StreamRule):
        return json.dumps([rule.key, rule.subject, rule.per])
    return _basis(rule, symbol) if isinstance(rule, WindowRule) else None


def _basis(rule: StreamRule | WindowRule | Silence, symbol: tuple[str, ...]) -> str:
    """A rule keeps its history through a new contract as long as this stays the same."""
    own = None if isinstance(rule, Silence) else rule.basis
    seen = rule.settings.model_dump(mode="json", include={"when", "during"})
    text = json.dumps([rule.key, own, rule.per, symbol, seen], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]
