"""Proximal Policy Optimization. Schulman et al. (2017). https://arxiv.org/abs/1707.06347

The defaults and details are CleanRL's: a clipped value loss, and advantages standardised in each minibatch.
Unlike there, a time limit bootstraps.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from paceline.algorithms.base import Metrics
from paceline.algorithms.optimization import Clock
from paceline.algorithms.policy_gradient import Networks, PolicyGradient, Sample, State
from paceline.fields import Positive
from paceline.maths.losses import clipped_surrogate_loss, clipped_value_loss


class PPO(PolicyGradient):
    run_defaults: ClassVar[Mapping[str, Any]] = {"steps": 500_000, "envs": 4}
    head_gains = (0.01, 1.0)

    clip: Positive = 0.2
    """How far the probability ratio and the value may move in one round of learning."""

    def update(self, state: State, batch: Sample, key: PRNGKeyArray, clock: Clock) -> tuple[State, Metrics]:
        advantage = batch.standardize_advantages()

        def loss(networks: Networks) -> tuple[Array, Metrics]:
            policy, value = networks(batch.obs)
            log_ratio = policy.log_prob(batch.action) - batch.log_prob
            ratio, entropy = jnp.exp(log_ratio), policy.entropy()
            policy_loss = clipped_surrogate_loss(ratio, advantage, self.clip)
            value_loss = clipped_value_loss(value, batch.value, batch.value + batch.advantage, self.clip)
            total = policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy
            total += self.compute_bounds_loss(networks, policy)
            return total.mean(), {
                "loss/policy": policy_loss,
                "loss/value": value_loss,
                "policy/entropy": entropy,
                "policy/kl": ratio - 1 - log_ratio,
                "policy/clipped": jnp.abs(ratio - 1) > self.clip,
                "critic/value": value,
            }

        return state.descend(loss, self.descent(self.lr, clock))
