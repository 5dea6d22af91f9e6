"""Offsets that are subtracted from observations in float64, where float32 alone would round their changes away."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from paceline.envs.observations import Observations, Part
from paceline.errors import InputError

_LARGEST_RATIO = 1e5
"""Of an element's size to its range. At this ratio, float32 still resolves a hundredth of the range."""


def find_offsets(space: Observations, observations: Iterable[Any]) -> tuple[float, ...]:
    """Return an offset for each float element of `space`, or () if `observations` from the env show no need for any.

    The offset of an element is its first value, or 0 if float32 resolves it well or the env gives it as float32.
    """
    parts, observations = _get_float_parts(space), list(observations)
    offsets = [np.zeros(0)]
    for part in parts:
        values = np.array([np.ravel(part.take(obs)) for obs in observations])
        is_wider = not np.can_cast(values.dtype, np.float32)
        with np.errstate(invalid="ignore"):
            value_range = np.ptp(values.astype(np.float64), 0)
        # An element that has not changed yet may do so later, in steps of about 1.
        is_lost = np.abs(values[0]) > _LARGEST_RATIO * np.where(value_range == 0, 1, value_range)
        offsets.append(np.where(is_wider & is_lost, values[0], 0.0))
    flat = np.concatenate(offsets)
    return tuple(flat.tolist()) if flat.any() else ()


def set_offsets(space: Observations, offsets: Sequence[float]) -> Observations:
    """Return `space` with `offsets`, the value of the setting `obs_offset`, shared out among its float parts."""
    parts = _get_float_parts(space)
    edges = [0, *itertools.accumulate(math.prod(part.shape) for part in parts)]
    if len(offsets) != edges[-1]:
        raise InputError(
            f"obs_offset has {len(offsets)} numbers, and the observation ({space}) has {edges[-1]} float32 elements. "
            "Give one for each, or obs_offset=[] for none."
        )
    own_offsets = {part: tuple(offsets[start:stop]) for part, start, stop in zip(parts, edges, edges[1:], strict=False)}
    shifted = {part: dataclasses.replace(part, offset=own) for part, own in own_offsets.items() if any(own)}
    return dataclasses.replace(space, parts=tuple(shifted.get(part, part) for part in space.parts))


def _get_float_parts(space: Observations) -> list[Part]:
    return [part for part in space.parts if part.dtype == "float32"]
