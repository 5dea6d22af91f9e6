"""Soft Actor-Critic with a learnt temperature. Haarnoja et al. (2018). https://arxiv.org/abs/1812.05905

The defaults are CleanRL's for MuJoCo. It updates the actor twice on every second step; this updates it
once on every step, as the paper does.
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
from paceline.fields import Positive, Real
from paceline.maths.distributions import Gaussian, SquashedGaussian
from paceline.networks.ensemble import Ensemble
from paceline.networks.inputs import Obs
from paceline.networks.mlp import MLP
from paceline.networks.packing import Packed
from paceline.networks.trainable import Trainable


class Actor(NamedTuple):
    mlp: MLP

    def __call__(self, obs: Obs) -> SquashedGaussian:
        mean, spread = jnp.split(self.mlp(obs), 2, -1)
        return SquashedGaussian(Gaussian(mean, -5 + 3.5 * (jnp.tanh(spread) + 1)))


class State(NamedTuple):
    actor: Trainable[Actor]
    critics: Trainable[Ensemble]
    targets: Packed[Ensemble]
    log_temperature: Trainable[Array]
    actor_metrics: Metrics | None = None
    """The latest, if the actor is not updated every time."""


class SAC(TwinCritics):
    temperature_lr: Positive = 1e-3
    """Learning rate of the temperature."""
    temperature: Positive = 1.0
    """Weight of the entropy bonus; its first value, if it is learnt."""
    learn_temperature: bool = True
    """Adjust the temperature so that the policy keeps the target entropy."""
    target_entropy: Real = -1.0
    """Entropy to keep, for each dimension of the action."""
    critic_lr: Positive = 1e-3

    def unused(self) -> dict[str, str]:
        idle = () if self.learn_temperature else ("temperature_lr", "target_entropy")
        return super().unused() | dict.fromkeys(idle, "learn_temperature=false")

    def init(self, spaces: Spaces, key: PRNGKeyArray) -> State:
        actor_key, critic_key = jax.random.split(key)
        actor = self.trainable(Actor(self.mlp(actor_key, spaces, 2 * spaces.action.size)))
        critics = self.init_critics(spaces, critic_key)
        return State(actor, critics, critics.weights, self.trainable(jnp.log(self.temperature)))

    def policy(self, state: State) -> Actor:
        return state.actor.network

    def noise(self, spaces: Spaces, key: PRNGKeyArray, batch: tuple[int, ...], progress: ArrayLike) -> Array:
        return spaces.action.noise(key, batch)

    def act(self, policy: Actor, obs: Obs, noise: Array | None) -> Array:
        return policy(obs).sample(noise)

    def next_value(self, targets: Ensemble, batch: Batch, action: Array, bonus: Array, key: PRNGKeyArray) -> Array:
        return targets(batch.next_obs, action).min(0) + bonus

    def actor_value(self, values: Array) -> Array:
        return values.min(0)

    def update(self, state: State, batch: Batch, key: PRNGKeyArray, clock: Clock) -> tuple[State, Metrics]:
        noise_key, key = jax.random.split(key)
        noise, next_noise = jax.random.normal(noise_key, (2, *batch.action.shape))
        next_action, next_log_prob = state.actor.network(batch.next_obs).sample_with_log_prob(next_noise)
        bonus = -self._temperature(state) * next_log_prob
        next_value = self.next_value(state.targets.unpack(), batch, next_action, bonus, key)
        critics, metrics = self.update_critics(state.critics, batch, next_value, clock)
        targets = optax.incremental_update(critics.weights, state.targets, self.target_rate)
        state, actor_metrics = self.update_actor(state._replace(critics=critics, targets=targets), batch, noise, clock)
        return state, metrics | actor_metrics

    def update_actor(self, state: State, batch: Batch, noise: Array, clock: Clock) -> tuple[State, Metrics]:
        temperature = self._temperature(state)

        def actor_loss(actor: Actor) -> tuple[Array, Metrics]:
            action, log_prob = actor(batch.obs).sample_with_log_prob(noise)
            loss = temperature * log_prob - self.actor_value(state.critics.network(batch.obs, action))
            return loss.mean(), {"loss/policy": loss, "policy/entropy": -log_prob, "policy/temperature": temperature}

        actor, metrics = state.actor.descend(actor_loss, self.descent(self.actor_lr, clock))
        log_temperature = state.log_temperature
        if self.learn_temperature:
            excess = metrics["policy/entropy"].mean() - self.target_entropy * batch.action.shape[-1]
            descent = self.descent(self.temperature_lr, clock)
            log_temperature, _ = log_temperature.descend(lambda log: (log * excess, None), descent)
        return state._replace(actor=actor, log_temperature=log_temperature), metrics

    def _temperature(self, state: State) -> Array:
        return jnp.exp(state.log_temperature.network) if self.learn_temperature else jnp.array(self.temperature)
