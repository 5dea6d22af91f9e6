"""Advantage Learning. Bellemare et al. (2016). https://arxiv.org/abs/1512.04860

    y = y_DQN − α (V̄(s) − Q̄(s, a)),   where V̄(s) = max_b Q̄(s, b)

At the fixed point the best action keeps its value, and the others lie 1/(1 − α) times as far below it.
"""

from typing import Annotated

from jaxtyping import Array, Float
from pydantic import Field

from paceline.algorithms.dqn import DQN
from paceline.algorithms.q_learning import State
from paceline.experience.transition import Batch
from paceline.fields import Share
from paceline.maths.distributions import pick

GapWeight = Annotated[Share, Field(lt=1)]


class ALDQN(DQN):
    gap_weight: GapWeight = 0.9
    """How much of an action's shortfall from the best is taken from its target; 0 is DQN."""

    def gap(self, best: Array, taken: Array) -> Array:
        return best - taken

    def targets(self, state: State, batch: Batch) -> Float[Array, " batch"]:
        values = state.target.unpack()(batch.obs)
        return super().targets(state, batch) - self.gap_weight * self.gap(values.max(-1), pick(values, batch.action))
