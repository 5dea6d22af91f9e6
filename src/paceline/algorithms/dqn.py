"""Deep Q-Network. Mnih et al. (2015), with double Q-learning as an option.

The defaults are CleanRL's for classic control.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from jaxtyping import Array, Float

from paceline.algorithms.action_values import EpsilonGreedy
from paceline.algorithms.base import UpdateRatio
from paceline.algorithms.q_learning import QLearning, State
from paceline.experience.transition import Batch
from paceline.fields import Count, CountOrZero
from paceline.maths.distributions import pick


class DQN(EpsilonGreedy, QLearning):
    run_defaults: ClassVar[Mapping[str, Any]] = {"steps": 500_000}

    double: bool = False
    """Choose the next action with the online network, and value it with the target."""
    hidden: tuple[Count, ...] = (120, 84)
    batch_size: Count = 128
    buffer_size: Count = 10_000
    warmup_steps: CountOrZero = 10_000
    updates_per_step: UpdateRatio = 0.1

    def targets(self, state: State, batch: Batch) -> Float[Array, " batch"]:
        next_values = state.target.unpack()(batch.next_obs)
        if self.double:
            return batch.target(pick(next_values, self.policy(state)(batch.next_obs).argmax(-1)), self.discount)
        return batch.target(next_values.max(-1), self.discount)
