"""Twin Delayed DDPG. Fujimoto et al. (2018). https://arxiv.org/abs/1802.09477

The defaults are CleanRL's for MuJoCo.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from paceline.algorithms.base import Metrics
from paceline.algorithms.optimization import Clock
from paceline.algorithms.twin_critics import TwinCritics
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.fields import CountOrZero, Interval, NonNegative
from paceline.networks.ensemble import Ensemble
from paceline.networks.inputs import Obs
from paceline.networks.mlp import MLP
from paceline.networks.packing import Packed
from paceline.networks.trainable import Trainable


class Delayed(NamedTuple):
    """All that moves only with the actor."""

    actor: Trainable[MLP]
    target_actor: Packed[MLP]
    target_critics: Packed[Ensemble]
    actor_loss: Array


class State(NamedTuple):
    critics: Trainable[Ensemble]
    delayed: Delayed


class TD3(TwinCritics):
    exploration_noise: NonNegative = 0.1
    """Standard deviation of the noise on actions, which lie in [−1, 1]."""
    target_noise: NonNegative = 0.2
    """Standard deviation of the noise on the next action in a critic's target."""
    target_noise_clip: NonNegative = 0.5
    """Limit on that noise."""
    policy_delay: Interval = 2
    """Updates of the critics for each one of the actor and the target networks."""
    warmup_steps: CountOrZero = 25_000

    def actor(self, spaces: Spaces, key: PRNGKeyArray) -> MLP:
        return self.mlp(key, spaces, spaces.action.size)

    def next_value(self, targets: Ensemble, batch: Batch, action: Array) -> Array:
        return targets(batch.next_obs, action).min(0)

    def actor_loss(self, critics: Ensemble, batch: Batch, action: Array) -> Array:
        return -critics.value(0, critics.encode(batch.obs), action)

    def init(self, spaces: Spaces, key: PRNGKeyArray) -> State:
        actor_key, critic_key = jax.random.split(key)
        actor = self.trainable(self.actor(spaces, actor_key))
        critics = self.init_critics(spaces, critic_key)
        return State(critics, Delayed(actor, actor.weights, critics.weights, jnp.float32(0)))

    def policy(self, state: State) -> MLP:
        return state.delayed.actor.network

    def noise(self, spaces: Spaces, key: PRNGKeyArray, batch: tuple[int, ...], progress: ArrayLike) -> Array:
        return self.exploration_noise * spaces.action.noise(key, batch)

    def act(self, policy: MLP, obs: Obs, noise: Array | None) -> Array:
        action = jnp.tanh(policy(obs))
        return action if noise is None else jnp.clip(action + noise, -1, 1)

    def update(self, state: State, batch: Batch, key: PRNGKeyArray, clock: Clock) -> tuple[State, Metrics]:
        noise = self.target_noise * jax.random.normal(key, batch.action.shape)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        next_action = self.act(state.delayed.target_actor.unpack(), batch.next_obs, noise)
        next_value = self.next_value(state.delayed.target_critics.unpack(), batch, next_action)
        critics, metrics = self.update_critics(state.critics, batch, next_value, clock)

        def actor_loss(actor: MLP) -> tuple[Array, Array]:
            loss = self.actor_loss(critics.network, batch, self.act(actor, batch.obs, None)).mean()
            return loss, loss

        def move(old: Delayed) -> Delayed:
            actor, loss = old.actor.descend(actor_loss, self.descent(self.actor_lr, clock))
            target_actor, target_critics = optax.incremental_update(
                (actor.weights, critics.weights), (old.target_actor, old.target_critics), self.target_rate
            )
            return Delayed(actor, target_actor, target_critics, loss)

        delayed = jax.lax.cond(clock.updates % self.policy_delay == 0, move, lambda old: old, state.delayed)
        return State(critics, delayed), metrics | {"loss/policy": delayed.actor_loss}
