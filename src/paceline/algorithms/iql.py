"""Implicit Q-Learning. Kostrikov et al. (2021). https://arxiv.org/abs/2110.06169

awr:     L_π = −min(exp(αA), 100) log π(a|s)
ddpgbc:  L_π = −λ min_j Q_j(s, μ(s)) − α log π(a|s)
"""

import math
from typing import Literal

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from paceline.algorithms.expectile import Expectile, Judgement, State
from paceline.algorithms.from_data import SMALL_HEAD, inverse_size
from paceline.algorithms.policy_gradient import Actor
from paceline.envs.actions import Continuous, Discrete
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.fields import Count, NonNegative
from paceline.networks.inputs import Obs

_LARGEST_WEIGHT = 100


class IQL(Expectile):
    action_spaces = (Discrete, Continuous)

    alpha: NonNegative = 10.0
    """α: for awr, how strongly advantages weight the cloning; for ddpgbc, the weight of cloning."""
    extraction: Literal["awr", "ddpgbc"] = "awr"
    """How the policy is got from the values: awr or ddpgbc."""
    learn_std: bool = False
    """Learn the policy's deviation; with false it is 1."""
    hidden: tuple[Count, ...] = (256, 256, 256, 256)

    def unused_with(self, spaces: Spaces) -> dict[str, str]:
        idle = ("extraction", "learn_std") if isinstance(spaces.action, Discrete) else ()
        return super().unused_with(spaces) | dict.fromkeys(idle, "discrete actions")

    def actor(self, spaces: Spaces, key: PRNGKeyArray) -> Actor:
        mlp = self.mlp(key, spaces, spaces.action.size, head=SMALL_HEAD)
        return Actor(mlp, jnp.zeros(spaces.action.size * self.learn_std), spaces.action)

    def policy(self, state: State) -> Actor:
        return state.online.network.actor

    def act(self, policy: Actor, obs: Obs, noise: Array | None) -> Array:
        action = policy(obs).sample(noise)
        return jnp.clip(action, -1, 1) if isinstance(policy.space, Continuous) else action

    def actor_loss(self, actor: Actor, batch: Batch, judgement: Judgement, key: PRNGKeyArray) -> Array:
        policy = actor(batch.obs)
        if self.extraction == "awr":
            weight = jnp.exp(jnp.minimum(self.alpha * judgement.advantage, math.log(_LARGEST_WEIGHT)))
            return -weight * policy.log_prob(batch.action)
        value = judgement.critics.values(judgement.encoded, jnp.clip(policy.sample(None), -1, 1)).min(0)
        return -inverse_size(value) * value - self.alpha * policy.log_prob(batch.action)
