"""Behaviour cloning: the greatest likelihood of the data's actions. For continuous ones that is the squared error."""

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from paceline.algorithms.base import Metrics
from paceline.algorithms.from_data import REWARD_SETTINGS, SMALL_HEAD, FromData
from paceline.algorithms.optimization import Clock
from paceline.algorithms.policy_gradient import Actor
from paceline.envs.actions import Continuous, Discrete, MultiDiscrete
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.fields import Positive
from paceline.networks.inputs import Obs
from paceline.networks.trainable import Trainable

_ONLINE = ("envs", "buffer_size", "warmup_steps", "random_steps", "updates_per_step", "balanced_sampling")


class BC(FromData):
    action_spaces = (Discrete, Continuous, MultiDiscrete)
    reads_rewards = goes_online = False

    lr: Positive = 3e-4
    """Learning rate."""

    def unused(self) -> dict[str, str]:
        return super().unused() | dict.fromkeys((*REWARD_SETTINGS, *_ONLINE, "discount", "layer_norm"), "algorithm=bc")

    def init(self, spaces: Spaces, key: PRNGKeyArray) -> Trainable[Actor]:
        mlp = self.mlp(key, spaces, spaces.action.size, head=SMALL_HEAD)
        return self.trainable(Actor(mlp, jnp.zeros(0), spaces.action))

    def policy(self, state: Trainable[Actor]) -> Actor:
        return state.network

    def act(self, policy: Actor, obs: Obs, noise: Array | None) -> Array:
        return policy(obs).sample(noise)

    def update(
        self, state: Trainable[Actor], batch: Batch, key: PRNGKeyArray, clock: Clock
    ) -> tuple[Trainable[Actor], Metrics]:
        def loss(actor: Actor) -> tuple[Array, Metrics]:
            surprise = -actor(batch.obs).log_prob(batch.action)
            return surprise.mean(), {"loss/policy": surprise}

        return state.descend(loss, self.descent(self.lr, clock))
