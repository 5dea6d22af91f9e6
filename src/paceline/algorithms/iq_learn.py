"""Inverse soft-Q Learning. Garg et al. (2021). https://arxiv.org/abs/2106.12142

Soft Q-learning or SAC with no reward. A critic implies one, R = Q(s, a) − y with y = γ(1 − d)V(s′), and learns by

    L = −⟨wR⟩_expert + ⟨V(s) − y⟩ + ⟨R²⟩/(4α_χ)

A batch is the expert's rows, and then, online, as many of the learner's own.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from paceline.algorithms.base import Activation, Metrics
from paceline.algorithms.from_data import REWARD_SETTINGS, FromData
from paceline.algorithms.optimization import Clock
from paceline.algorithms.sac import Actor
from paceline.envs.actions import Continuous, Discrete
from paceline.envs.spaces import Spaces
from paceline.experience.mixture import Mixture
from paceline.experience.transition import Batch
from paceline.fields import Count, CountOrZero, NonNegative, Positive, PositiveShare, SmallCount
from paceline.maths.distributions import Categorical, pick
from paceline.maths.divergences import Divergence, slope
from paceline.networks.ensemble import Ensemble
from paceline.networks.inputs import Obs
from paceline.networks.layers import orthogonal, uniform
from paceline.networks.packing import Packed
from paceline.networks.trainable import Trainable


class Imitator(NamedTuple):
    critics: Ensemble
    actor: Actor | None
    """None if actions are discrete."""


class State(NamedTuple):
    critics: Trainable[Ensemble]
    targets: Packed[Ensemble] | None
    actor: Trainable[Actor] | None


class IQLearn(FromData):
    action_spaces = (Discrete, Continuous)
    reads_rewards = False
    run_defaults: ClassVar[Mapping[str, Any]] = {"steps": 0, "offline_updates": 100_000}
    defaults_by_action: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "continuous": {"hidden": (256, 256), "activation": "relu", "batch_size": 256}
        | {"critic_lr": 3e-4, "temperature": 0.01, "target_rate": 0.005}
    }

    critic_lr: Positive = 1e-4
    """Learning rate of the critic."""
    actor_lr: Positive = 3e-5
    """Learning rate of the actor."""
    temperature: Positive = 1e-3
    """Weight of the entropy bonus. It is never learnt."""
    value_term: Literal["value", "value_expert", "v0", "initial"] = "value"
    """value: V(s) − y on all rows; value_expert: on the expert's; v0: (1 − γ)V on those; initial: on first states."""
    regularize: Literal["all", "expert", "none"] = "all"
    """Whose implied rewards are kept small: all, expert or none."""
    chi_alpha: Positive = 0.5
    """α_χ: the larger, the weaker that is."""
    divergence: Divergence = "chi"
    """What gives w: chi, kl, kl_fix, kl2, js or hellinger."""
    critics: SmallCount = 1
    """How many critics there are; V takes their minimum."""
    target_rate: PositiveShare | None = None
    """How far a target critic moves each time; null for none, and then the gradient passes through y too."""
    gradient_penalty: NonNegative | None = None
    """Online, the weight of a penalty that keeps Q's slope near 1, usually 10; null for none."""
    bounded: bool = False
    """Squash Q into ±1/(1 − γ)."""
    observations_only: bool = False
    """Take the policy's own actions in place of the expert's."""
    hidden: tuple[Count, ...] = (64, 64)
    activation: Activation = "elu"
    layer_norm: bool = False
    batch_size: Count = 32
    buffer_size: Count = 500_000
    warmup_steps: CountOrZero = 1_280
    random_steps: CountOrZero | None = 0

    def unused(self) -> dict[str, str]:
        idle = dict.fromkeys((*REWARD_SETTINGS, "balanced_sampling"), "algorithm=iq-learn")
        return super().unused() | idle | ({"chi_alpha": "regularize=none"} if self.regularize == "none" else {})

    def unused_with(self, spaces: Spaces) -> dict[str, str]:
        idle = {"actor_lr": "discrete actions"} if isinstance(spaces.action, Discrete) else {}
        return super().unused_with(spaces) | idle

    def needing_env_steps(self) -> list[str]:
        return [] if self.gradient_penalty is None else ["gradient_penalty"]

    def experience(self, spaces: Spaces, envs: int) -> Mixture:
        return dataclasses.replace(
            super().experience(spaces, envs), mixing="both", with_starts=self.value_term == "initial"
        )

    def init(self, spaces: Spaces, key: PRNGKeyArray) -> State:
        actor_key, critic_key = jax.random.split(key)
        is_discrete = isinstance(spaces.action, Discrete)
        weights = dict.fromkeys(("body", "head"), uniform if is_discrete else orthogonal(1))
        critics = self.trainable(self.ensemble(critic_key, spaces, self.critics, **weights))
        actor = None
        if not is_discrete:
            actor = self.trainable(Actor(self.mlp(actor_key, spaces, 2 * spaces.action.size, **weights)))
        return State(critics, None if self.target_rate is None else critics.weights, actor)

    def policy(self, state: State) -> Imitator:
        return Imitator(state.critics.network, None if state.actor is None else state.actor.network)

    def act(self, policy: Imitator, obs: Obs, noise: Array | None) -> Array:
        if policy.actor is not None:
            return policy.actor(obs).sample(noise)
        return Categorical(obs.masked(self._table(policy.critics, obs).min(0)) / self.temperature).sample(noise)

    def implied_reward(
        self, policy: Imitator, obs: Obs, action: Array, next_obs: Obs, terminated: Array, noise: Array
    ) -> Array:
        next_value = self._values(policy, next_obs, action, noise)[1]
        taken = self._values(policy, obs, action, noise)[0].mean(0)
        return taken - self.discount * jnp.where(terminated, 0, next_value)

    def update(self, state: State, batch: Batch, key: PRNGKeyArray, clock: Clock) -> tuple[State, Metrics]:
        policy, rows, expert = self.policy(state), len(batch.action), slice(self.batch_size)
        normal_key, gumbel_key, penalty_key = jax.random.split(key, 3)
        noise, next_noise, actor_noise, spare_noise = jax.random.normal(normal_key, (4, *batch.action.shape))
        action = batch.action
        if self.observations_only:
            draw = spare_noise
            if policy.actor is None:
                draw = jax.random.gumbel(gumbel_key, self._table(policy.critics, batch.obs).shape[1:])
            action = action.at[expert].set(self.act(policy, batch.obs, draw)[expert])

        def critic_loss(critics: Ensemble) -> tuple[Array, Metrics]:
            live = policy._replace(critics=critics)
            if state.targets is None and policy.actor is None:
                both = jax.tree.map(lambda *each: jnp.concatenate(each), batch.obs, batch.next_obs)
                taken, soft = self._values(live, both, jnp.tile(action, 2), None)
                taken, value, next_value = taken[:, :rows], soft[:rows], soft[rows:]
            else:
                trailing = live if state.targets is None else policy._replace(critics=state.targets.unpack())
                taken, value = self._values(live, batch.obs, action, noise)
                next_value = self._values(trailing, batch.next_obs, action, next_noise)[1]
            onward = self.discount * jnp.where(batch.terminated, 0, next_value)
            reward = taken - onward
            if self.value_term == "initial":
                value = self._values(live, batch.first_obs, action[expert], spare_noise[expert])[1]
            if self.value_term in ("v0", "initial"):
                value_term = (1 - self.discount) * value[expert]
            else:
                value_term = (value - onward)[expert if self.value_term == "value_expert" else slice(None)]
            loss = value_term.mean() - (slope(self.divergence, reward[:, expert]) * reward[:, expert]).mean()
            if self.regularize != "none":
                loss += ((reward if self.regularize == "all" else reward[:, expert]) ** 2).mean() / (4 * self.chi_alpha)
            if self.gradient_penalty is not None and not clock.offline:
                loss += self.gradient_penalty * self._steepness(live, batch.obs, action, penalty_key)
            return loss, {
                "loss/critic": loss,
                "critic/value": taken[:, expert],
                "critic/implied_reward": reward[:, expert],
            }

        critics, metrics = state.critics.descend(critic_loss, self.descent(self.critic_lr, clock))
        targets = state.targets and optax.incremental_update(critics.weights, state.targets, self.target_rate)
        if state.actor is None:
            return State(critics, targets, None), metrics

        def actor_loss(actor: Actor) -> tuple[Array, Metrics]:
            loss = -self._values(Imitator(critics.network, actor), batch.obs, action, actor_noise)[1].mean()
            return loss, {"loss/policy": loss}

        actor, actor_metrics = state.actor.descend(actor_loss, self.descent(self.actor_lr, clock))
        return State(critics, targets, actor), metrics | actor_metrics

    def _limited(self, values: Array) -> Array:
        return jnp.tanh(values) / (1 - self.discount) if self.bounded else values

    def _table(self, critics: Ensemble, obs: Obs) -> Array:
        """Each critic's value of every discrete action."""
        encoded = Obs(critics.encode(obs))
        return self._limited(jnp.stack([member(encoded) for member in critics.members]))

    def _values(self, policy: Imitator, obs: Obs, action: Array, noise: Any) -> tuple[Array, Array]:
        """Each critic's Q(s, a), and V(s)."""
        if policy.actor is None:
            table = self._table(policy.critics, obs)
            logits = obs.masked(table.min(0)) / self.temperature
            return pick(table, action), self.temperature * jax.nn.logsumexp(logits, -1)
        (own, log_prob), encoded = policy.actor(obs).sample_with_log_prob(noise), policy.critics.encode(obs)
        taken, chosen = (self._limited(policy.critics.values(encoded, each)) for each in (action, own))
        return taken, chosen.min(0) - self.temperature * log_prob

    def _steepness(self, policy: Imitator, obs: Obs, action: Array, key: PRNGKeyArray) -> Array:
        """⟨(‖∇Q‖ − 1)²⟩, at points between the expert's rows and the learner's."""
        share = jax.random.uniform(key, (self.batch_size,))

        def between(x: Array) -> Array:
            return jax.vmap(lambda share, a, b: share * a + (1 - share) * b)(share, *jnp.split(x, 2))

        def outputs(point: tuple[Any, ...]) -> Array:
            if policy.actor is None:
                return self._table(policy.critics, Obs(point[0])).sum((0, 1))
            return self._limited(policy.critics(Obs(point[0]), point[1])).sum()[None]

        point = jax.tree.map(between, (obs.features, None if policy.actor is None else action))
        slopes = jax.tree.leaves(jax.jacrev(outputs)(point))
        squared_norm = sum((x**2).reshape(*x.shape[:2], -1).sum(-1) for x in slopes)
        return ((jnp.sqrt(squared_norm + 1e-12) - 1) ** 2).mean()
