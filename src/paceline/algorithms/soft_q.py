"""Soft Q-learning with discrete actions. Haarnoja et al. (2017). https://arxiv.org/abs/1702.08165

    V(s) = α log Σ_b exp(Q(s, b)/α),   π(a|s) = exp((Q(s, a) − V(s))/α)

The defaults are those of Garg et al. (2021).
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from paceline.algorithms.action_values import QNetwork
from paceline.algorithms.q_learning import QLearning, State
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.fields import Count, CountOrZero, Interval, Positive
from paceline.maths.distributions import Categorical
from paceline.networks.inputs import Obs


class SoftQ(QLearning):
    run_defaults: ClassVar[Mapping[str, Any]] = {"steps": 1_000_000}

    temperature: Positive = 0.01
    """Weight of the entropy bonus."""
    lr: Positive = 1e-4
    target_every: Interval = 4
    hidden: tuple[Count, ...] = (128, 128)
    batch_size: Count = 32
    buffer_size: Count = 50_000
    warmup_steps: CountOrZero = 1_280

    def noise(self, spaces: Spaces, key: PRNGKeyArray, batch: tuple[int, ...], progress: ArrayLike) -> Array:
        return jax.random.gumbel(key, (*batch, spaces.action.size))

    def act(self, policy: QNetwork, obs: Obs, noise: Array | None) -> Array:
        return Categorical(policy(obs) / self.temperature).sample(noise)

    def targets(self, state: State, batch: Batch) -> Float[Array, " batch"]:
        next_values = state.target.unpack()(batch.next_obs)
        return batch.target(self.temperature * jax.nn.logsumexp(next_values / self.temperature, -1), self.discount)
