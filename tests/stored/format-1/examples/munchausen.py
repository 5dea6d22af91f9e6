"""Munchausen DQN. Vieillard, Pietquin and Geist (2020). https://arxiv.org/abs/2007.14430

    paceline train examples/munchausen.py:Munchausen CartPole-v1

With π = softmax(Q̄/τ), the agent adds its own log-probability to the reward:

    y = r + α clip(τ log π(a|s), −limit, 0) + γ (1 − d) τ log Σ_b exp(Q̄(s′, b)/τ)

All else is DQN's, presets included.
"""

import jax
import jax.numpy as jnp

from paceline.algorithms.dqn import DQN
from paceline.algorithms.q_learning import State
from paceline.experience.transition import Batch
from paceline.fields import Positive, Share
from paceline.maths.distributions import Categorical


class Munchausen(DQN):
    temperature: Positive = 0.03
    """Softness of the policy π."""
    bonus_weight: Share = 0.9
    """Weight of the log-probability that is added to the reward."""
    bonus_limit: Positive = 1.0
    """The most that it can take away, before weighting."""

    def unused(self) -> dict[str, str]:
        return super().unused() | {"double": "algorithm=Munchausen"}

    def targets(self, state: State, batch: Batch) -> jax.Array:
        target = state.target.unpack()
        log_prob = Categorical(target(batch.obs) / self.temperature).log_prob(batch.action)
        bonus = jnp.maximum(self.temperature * log_prob, -self.bonus_limit)
        next_value = self.temperature * jax.nn.logsumexp(target(batch.next_obs) / self.temperature, -1)
        return batch.target(next_value, self.discount) + self.bonus_weight * bonus
