"""Figures as they come, and each target beside its figure."""

from dataclasses import dataclass, field


@dataclass
class Report:
    missed: list[str] = field(default_factory=list)

    def heading(self, text: str) -> None:
        print(f"\n{text}", flush=True)

    def line(self, text: str) -> None:
        print(f"  {text}", flush=True)

    def at_least(self, measure: str, figure: float, target: float) -> None:
        self._judge(measure, figure, figure >= target, f"at least {target:g}")

    def at_most(self, measure: str, figure: float, target: float) -> None:
        self._judge(measure, figure, figure <= target, f"at most {target:.3g}")

    def _judge(self, measure: str, figure: float, met: bool, target: str) -> None:
        self.line(f"{'met   ' if met else 'MISSED'}  {measure}: {figure:.3g} ({target})")
        if not met:
            self.missed.append(measure)
