"""Confidence intervals. This imports no JAX."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special

CONFIDENCE = 0.95


def margin(deviation: Any, count: Any) -> Any:
    """Half the width of Student's interval for a mean; NaN for a single value."""
    return scipy.special.stdtrit(count - 1, (1 + CONFIDENCE) / 2) * deviation / np.sqrt(count)


def interval(values: Sequence[float]) -> list[float] | None:
    """Student's 95% interval for their mean; None for a single value.

    >>> [round(edge, 2) for edge in interval([1.0, 2.0, 3.0])]
    [-0.48, 4.48]
    """
    if len(values) < 2 or not np.isfinite(values).all():
        return None
    mean, reach = float(np.mean(values)), float(margin(np.std(values, ddof=1), len(values)))
    return [mean - reach, mean + reach]
