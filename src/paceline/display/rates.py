"""Training rates. Offline updates and env steps are different units, so each is divided by its own phase's time."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

_MIN_SECONDS = 1e-4

Timeline = Sequence[Sequence[float]]
"""Pairs of a step, which counts offline updates and then env steps, and the training seconds until then."""


class PhaseSeconds(NamedTuple):
    offline: float
    online: float


def split_seconds(train_seconds: float, timeline: Timeline, offline_updates: int) -> PhaseSeconds:
    """Split `train_seconds` at the step `offline_updates`, interpolating if `timeline` has no point there.

    >>> split_seconds(10.0, [[0, 0], [100, 8], [150, 10]], 100)
    PhaseSeconds(offline=8.0, online=2.0)
    """
    if not offline_updates:
        return PhaseSeconds(0.0, train_seconds)
    for (step, seconds), (next_step, next_seconds) in itertools.pairwise(timeline):
        if step <= offline_updates < next_step:
            offline = seconds + (next_seconds - seconds) * (offline_updates - step) / (next_step - step)
            return PhaseSeconds(offline, train_seconds - offline)
    return PhaseSeconds(train_seconds, 0.0)


def format_rate(count: int, seconds: float, unit: str) -> str:
    """Return `count` of `unit` in `seconds` as text, such as `1,500 steps/s`."""
    return f"{count / max(seconds, _MIN_SECONDS):,.0f} {unit}/s"
