"""Advantage Actor-Critic, the synchronous form of Mnih et al. (2016). https://arxiv.org/abs/1602.01783

One gradient step on each whole rollout. The defaults are RL Baselines3 Zoo's for classic control.
"""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from jaxtyping import Array, PRNGKeyArray

from paceline.algorithms.base import Metrics
from paceline.algorithms.optimization import Clock, Optimizer
from paceline.algorithms.policy_gradient import Networks, PolicyGradient, Sample, State
from paceline.fields import ADDED, Count, NonNegative, Positive, Share


class A2C(PolicyGradient):
    run_defaults: ClassVar[Mapping[str, Any]] = {"steps": 500_000, "envs": 8}
    head_gains = (1.0, 2**0.5)

    normalize_advantages: Annotated[bool, ADDED] = False
    """Standardise the advantages in each minibatch, as PPO does."""
    lr: Positive = 7e-4
    optimizer: Optimizer = "rmsprop"
    gae_lambda: Share = 1.0
    entropy_weight: NonNegative = 0.0
    rollout_length: Count = 5
    epochs: Count = 1
    minibatches: Count = 1

    def update(self, state: State, batch: Sample, key: PRNGKeyArray, clock: Clock) -> tuple[State, Metrics]:
        advantage = batch.standardize_advantages() if self.normalize_advantages else batch.advantage

        def loss(networks: Networks) -> tuple[Array, Metrics]:
            policy, value = networks(batch.obs)
            policy_loss, entropy = -advantage * policy.log_prob(batch.action), policy.entropy()
            value_loss = (value - (batch.value + batch.advantage)) ** 2
            total = policy_loss + self.value_weight * value_loss - self.entropy_weight * entropy
            total += self.compute_bounds_loss(networks, policy)
            return total.mean(), {
                "loss/policy": policy_loss,
                "loss/value": value_loss,
                "policy/entropy": entropy,
                "critic/value": value,
            }

        return state.descend(loss, self.descent(self.lr, clock))
