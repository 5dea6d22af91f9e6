"""Summaries of scores across envs. Agarwal et al. (2021). https://arxiv.org/abs/2108.13264

Scores come as strata, one array of seeds for each env, with any leading axes. Every stratum counts alike, however many
seeds it has.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.special

from paceline.maths.intervals import CONFIDENCE

Strata = Sequence[np.ndarray]
RESAMPLES = 2_000
_MOST_NUMBERS, _LEAST_FREEDOM = 2**21, 4


def interquartile_mean(strata: Strata) -> np.ndarray:
    """The mean of the middle half. A score that straddles a quartile counts in part.

    >>> interquartile_mean([np.array([0.0, 1.0, 2.0, 9.0])]).item()
    1.5
    """
    scores = np.concatenate(strata, -1)
    weights = np.concatenate([np.full(each.shape[-1], 1 / (each.shape[-1] * len(strata))) for each in strata])
    if np.ptp(weights):
        order = np.argsort(scores, -1)
        scores, weights = np.take_along_axis(scores, order, -1), weights[order]
    else:
        scores = np.sort(scores, -1)
    return 2 * (scores * np.diff(np.clip(np.cumsum(weights, -1), 0.25, 0.75), prepend=0.25)).sum(-1)


def median(strata: Strata) -> np.ndarray:
    """Over envs, of each one's mean."""
    return np.median([each.mean(-1) for each in strata], 0)


def optimality_gap(strata: Strata) -> np.ndarray:
    """How far scores fall short of 1, on average."""
    return np.mean([np.maximum(1 - each, 0).mean(-1) for each in strata], 0)


def profile(strata: Strata, thresholds: np.ndarray) -> np.ndarray:
    """The share of scores above each threshold."""
    return sum((each[..., None] > thresholds).mean(-2) for each in strata) / np.float64(len(strata))


def improvement(both: Strata) -> np.ndarray:
    """The chance that a seed of the first half of the strata beats one of the second on the same env; a tie is half.

    >>> improvement([np.array([1.0, 3.0]), np.array([1.0, 2.0])]).item()
    0.625
    """
    pairs = zip(both[: len(both) // 2], both[len(both) // 2 :], strict=True)
    return np.mean([np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs], 0) / 2 + 0.5


def estimates(strata: Strata, *statistics: Callable[[Strata], np.ndarray], cost: int = 1) -> list[dict[str, Any]]:
    """Each one's value, with a percentile interval from resampling the seeds within each stratum.

    With few seeds the plain interval is too narrow. So one seed fewer is drawn than there are (Rao and Wu, 1988), and
    its tails are thinned as Student's t widens a normal interval (Hesterberg, 2015). There is none if a stratum has one
    seed, if there are hardly more seeds than strata, or if no resample differs. `cost` is the numbers that a statistic
    holds for each score.
    """
    freedom = sum(len(each) - 1 for each in strata)
    values = [{"value": statistic(strata).tolist(), "interval": None} for statistic in statistics]
    if min(map(len, strata)) < 2 or freedom < _LEAST_FREEDOM:
        return values
    random, parts = np.random.default_rng(0), []
    pieces = min(RESAMPLES * cost * sum(map(len, strata)) // _MOST_NUMBERS + 1, RESAMPLES)
    for rows in np.array_split(np.arange(RESAMPLES), pieces):
        drawn = [each[random.integers(len(each), size=(len(rows), len(each) - 1))] for each in strata]
        parts.append([statistic(drawn) for statistic in statistics])
    tail = scipy.special.ndtr(scipy.special.stdtrit(freedom, (1 - CONFIDENCE) / 2))
    edges = (np.quantile(np.concatenate(each), [tail, 1 - tail], 0) for each in zip(*parts, strict=True))
    return [
        value | {"interval": None if np.ptp(each, 0).max() < 1e-12 else each.tolist()}
        for value, each in zip(values, edges, strict=True)
    ]
