"""The reference's dedup."""

from dataclasses import dataclass

from tests.reference.terms import SQL, label, millis


@dataclass(eq=False)
class Key:
    key: list
    values: dict
    symbol: str
    time: int
    stamp: int
    landed: bool


class Memory:
    def __init__(self):
        self.keys = []
        self.floors = {}
        self.floor_of_all = None
        """The floor of every symbol, since symbols were named in another way."""

    @staticmethod
    def sees(terms, tick):
        return bool(terms.dedup) and SQL.get(terms.dedup.get("when"), bool)(tick) is not False

    def verdict(self, terms, tick, clean=None, expired=False):
        """The dedup rule that a tick breaks, if any. A release gives `clean`, the ticks that have landed."""
        key, values = [tick[name] for name in terms.key], terms.values(tick)
        twins = [each for each in self.keys if each.key == key and (each.landed or clean is None)]
        if any(each.values == values for each in twins):
            return "dedup.duplicate"
        if any(each.landed for each in twins):
            return "dedup.conflict"
        floors = [self.floors.get(label(terms.symbol, tick)), self.floor_of_all]
        if not any(floor is not None and tick["ts"] <= floor for floor in floors):
            return None
        if clean is None or expired:
            return "dedup.late"
        twins = [each for each in clean if all(each[name] == tick[name] for name in (*terms.key, "ts"))]
        if not twins:
            return None
        return "dedup.duplicate" if terms.values(twins[-1]) == values else "dedup.conflict"

    def remember(self, terms, tick, clock, landed):
        key = [tick[name] for name in terms.key]
        self.keys.append(Key(key, terms.values(tick), label(terms.symbol, tick), tick["ts"], clock, landed))
        return self.keys[-1]

    def expire(self, terms, clock):
        if terms.dedup:
            window, most = millis(terms.dedup["window"]), terms.dedup.get("max_keys", 20_000_000)
            while self.keys and (clock - self.keys[0].stamp > window or len(self.keys) > most):
                self._forget()

    def forget_all(self, symbols_too):
        while self.keys:
            self._forget()
        if symbols_too and self.floors:
            self.floor_of_all = max(*self.floors.values(), self.floor_of_all or 0)
            self.floors = {}

    def _forget(self):
        oldest = self.keys.pop(0)
        self.floors[oldest.symbol] = max(oldest.time, self.floors.get(oldest.symbol, oldest.time))
