"""A contract in the making: what is proposed, and what became of each proposal."""

from dataclasses import dataclass, field
from typing import Any

from tickgate.columns import DEDUP_RULES

Place = tuple[str, ...]


@dataclass
class Proposal:
    place: Place
    """The keys that lead to it, such as `fields`, `price`, `above`."""
    value: Any
    remark: str = ""
    on: bool = True
    """One that is off is written as a comment."""
    fallback: "Proposal | None" = None
    """What to try in its place if the sample breaks it."""
    may_alert: bool = False
    """Whether it is worth keeping as an alert, if few ticks break it."""
    broken: int = 0

    @property
    def stage(self) -> int:
        """Row rules come first, then dedup, then stream rules."""
        if self.place[0] == "rules" and "check" not in self.value:
            return 2
        return int(self.place == ("dedup",))

    @property
    def rules(self) -> tuple[str, ...]:
        """The ids under which the engine reports it."""
        match self.place:
            case ("fields", path, key):
                return (f"{path}.{key}",)
            case ("rules", name):
                return (name,)
            case ("dedup",):
                return DEDUP_RULES
            case ("ingest_time",):
                return ("time.future",)
        return ()


@dataclass(frozen=True)
class Dirt:
    """Ticks of the sample that break a rule."""

    rule: str
    ticks: int
    places: list[str]
    """Where the first few are."""
    reason: str
    """Why the first one breaks it."""
    outcome: str = ""

    def __str__(self) -> str:
        places = "; ".join(self.places) + ("; ..." if self.ticks > len(self.places) else "")
        ticks = f"{self.ticks:,} tick{'s' * (self.ticks != 1)}"
        return f"{self.rule}: {ticks} ({places}): {self.reason}. {self.outcome}".rstrip()


@dataclass
class Plan:
    head: dict[str, Any]
    proposals: list[Proposal] = field(default_factory=list)

    def add(self, place: Place, value: Any, remark: str = "", **more: Any) -> None:
        self.proposals.append(Proposal(place, value, remark, **more))

    def on(self, *place: str) -> Proposal | None:
        return next((each for each in self.proposals if each.on and each.place == place), None)

    def for_trial(self) -> dict[str, Any]:
        """Each rule that is yet to prove itself rejects ticks, so that they are counted, and spends no budget."""
        document = {**self.head, "budget": "off"}
        for each in self.proposals:
            if not each.on:
                continue
            inner = document
            for key in each.place[:-1]:
                inner = inner.setdefault(key, {})
            counted = each.place[0] == "rules" and not each.broken
            inner[each.place[-1]] = each.value | {"action": "quarantine"} if counted else each.value
        return document
