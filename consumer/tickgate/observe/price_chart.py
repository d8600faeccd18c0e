"""One symbol's prices as SVG paths, on a scale that an outlier cannot flatten."""

import math
from dataclasses import dataclass

import numpy as np

from tickgate.gate.verdicts import CLEAN
from tickgate.observe.pages import number
from tickgate.observe.prices import Trace
from tickgate.observe.totals import OUTCOMES
from tickgate.runs import Floats

LEFT, RIGHT, TOP, BOTTOM = 72, 530, 16, 136
_HUGE = 1e300


@dataclass(frozen=True)
class Chart:
    grid: list[tuple[float, str]]
    paths: list[tuple[str, str]]
    """Each with its classes."""
    notes: list[str]


def scale(trace: Trace) -> tuple[float, float]:
    """Spans the clean prices that are near the usual ones, and the rejects that are near those."""
    fates = slice(0, 1) if len(_known(trace.last[:, CLEAN])) else slice(None)
    usual = np.sort(_known(trace.last[:, fates]))
    if not len(usual):
        return 0, 1
    first, middle, third = (usual[round((len(usual) - 1) * part)] for part in (0.25, 0.5, 0.75))
    # Among very few prices, a quartile may be the outlier itself.
    reach = max(4 * (third - first) * (len(usual) > 4), abs(middle) / 2) or 1
    low, high = _within(trace, fates, middle - reach, middle + reach)
    margin = max(2 * (high - low), abs(middle) / 1000) or 1
    low, high = _within(trace, slice(None), low - margin, high + margin)
    return (low, high) if high > low else (low - margin, high + margin)


def chart(trace: Trace) -> Chart:
    low, high = scale(trace)
    count = len(trace.low)
    xs = LEFT + 6 + (RIGHT - LEFT - 12) * (np.arange(count) / (count - 1) if count > 1 else np.array([0.5]))

    def y(price: float) -> float:
        return round(BOTTOM - (float(price) - low) / (high - low) * (BOTTOM - TOP), 1)

    def at(bucket: int, price: float) -> str:
        return f"{xs[bucket]:.1f} {y(price)}"

    lows, highs, lasts = (
        np.where((each >= low) & (each <= high), each, np.nan) for each in (trace.low, trace.high, trace.last)
    )
    line = []
    for bucket, prices in enumerate(zip(lows[:, CLEAN], highs[:, CLEAN], lasts[:, CLEAN], strict=True)):
        line += [at(bucket, price) for price in dict.fromkeys(_known(np.array(prices)))]
    paths = [("line price", f"M{'L'.join(line)}h0" if line else "")]
    if len(line) < 30:
        paths.append(("dots price", "".join(f"M{point}h0" for point in line)))
    # Quarantined ticks are drawn last, since they are few and must not be covered.
    for fate in (0, 2, 1):
        tone = OUTCOMES[fate] if fate else "price"
        above, below = np.flatnonzero(trace.high[:, fate] > high), np.flatnonzero(trace.low[:, fate] < low)
        arrows = [f"M{xs[bucket]:.1f} {TOP - 14}l4 8h-8z" for bucket in above]
        arrows += [f"M{xs[bucket]:.1f} {BOTTOM + 14}l4-8h-8z" for bucket in below]
        paths.append((f"beyond {tone}", "".join(arrows)))
        if fate != CLEAN:
            dots = (
                at(b, price)
                for b in range(count)
                for price in np.unique(_known(np.array([lows[b, fate], highs[b, fate]])))
            )
            paths.append((f"dots {tone}", "".join(f"M{dot}h0" for dot in dots)))
    paths.append(("line bad", "".join(f"M{xs[b] - 3:.1f} {BOTTOM + 7}l6 6m0-6l-6 6" for b in trace.unpriced)))

    every = np.concatenate([trace.low, trace.high])
    every = every[~np.isnan(every)]
    notes = [f"▲ up to {number(every.max(), 7)}"] if (every > high).any() else []
    notes += [f"▼ down to {number(every.min(), 7)}"] if (every < low).any() else []
    notes += ["✕ without a price"] if len(trace.unpriced) else []
    digits = min(max(3 + math.ceil(math.log10(max(abs(low), abs(high)) / (high - low))), 3), 9)
    grid = (
        [(y(price), number(price, digits)) for price in (low, (low + high) / 2, high)] if len(every) else []
    )
    return Chart(grid, [(classes, path) for classes, path in paths if path], notes)


def _known(prices: Floats) -> Floats:
    """Without NaN, and without what would overflow on the way to a scale."""
    return prices[np.abs(prices) < _HUGE]


def _within(trace: Trace, fates: slice, least: float, most: float) -> tuple[float, float]:
    prices = _known(np.concatenate([each[:, fates] for each in (trace.low, trace.high, trace.last)]))
    near = prices[(prices >= least) & (prices <= most)]
    return float(near.min()), float(near.max())
