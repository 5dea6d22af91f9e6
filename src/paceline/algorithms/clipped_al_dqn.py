"""Clipped Advantage Learning. Zhang, Gan and Tan (2022). https://arxiv.org/abs/2203.11677

Only an action whose value is near the best is pushed further from it:

    y = y_DQN − α (V̄(s) − Q̄(s, a)) · 1[Q̄(s, a) − Q_l > c (V̄(s) − Q_l)]

The test is a product and not a ratio, so where V̄(s) ≤ Q_l it fails, and the target is DQN's.
"""

from typing import Annotated

import jax.numpy as jnp
from jaxtyping import Array
from pydantic import Field

from paceline.algorithms.al_dqn import ALDQN, GapWeight
from paceline.fields import PositiveShare, Real


class ClippedALDQN(ALDQN):
    gap_weight: GapWeight = 0.7
    clip_ratio: Annotated[PositiveShare, Field(lt=1)] = 0.8
    """An action counts as near the best if it has this share of its value, measured from value_floor."""
    value_floor: Real = 0.0
    """A lower bound on values: 0 if no reward is negative, else the lowest reward / (1 − discount)."""

    def gap(self, best: Array, taken: Array) -> Array:
        return jnp.where(taken - self.value_floor > self.clip_ratio * (best - self.value_floor), best - taken, 0)
