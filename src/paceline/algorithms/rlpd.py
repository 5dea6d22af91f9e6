"""RL with Prior Data. Ball et al. (2023). https://arxiv.org/abs/2302.02948

SAC with layer-normalised critics, whose batches are half dataset and half replay. The defaults are those of Park et al.
"""

import functools
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from paceline.algorithms.base import Metrics
from paceline.algorithms.from_data import FromData
from paceline.algorithms.optimization import Clock
from paceline.algorithms.sac import SAC, State
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.fields import ADDED, Count, Interval, Positive, Real, SmallCount
from paceline.networks.ensemble import Aggregate, Ensemble, aggregate
from paceline.networks.trainable import Trainable


class RLPD(FromData, SAC):
    run_defaults: ClassVar[Mapping[str, Any]] = {"steps": 1_000_000, "offline_updates": 0}

    critics: SmallCount = 2
    """How many critics there are."""
    target_critics: Count = 2
    """How many of them, at most, are drawn for each target."""
    q_agg: Aggregate = "min"
    """How those are combined: mean or min."""
    entropy_in_target: bool = False
    """Add the entropy bonus to the critics' targets, as SAC does."""
    policy_delay: Interval = 1
    """Updates of the critics for each one of the actor."""
    norm_before_activation: Annotated[bool, ADDED] = False
    """Put the critics' layer norm before each activation, as Ball et al. do; with false it comes after."""
    balanced_sampling: bool = True
    critic_lr: Positive = 3e-4
    temperature_lr: Positive = 3e-4
    target_entropy: Real = -0.5

    def unused(self) -> dict[str, str]:
        return super().unused() | ({} if self.layer_norm else {"norm_before_activation": "layer_norm=false"})

    def init(self, spaces: Spaces, key: PRNGKeyArray) -> State:
        held = dict.fromkeys(("loss/policy", "policy/entropy", "policy/temperature"), jnp.float32(0))
        return super().init(spaces, key)._replace(actor_metrics=held if self.policy_delay > 1 else None)

    def init_critics(self, spaces: Spaces, key: PRNGKeyArray) -> Trainable[Ensemble]:
        order = {"layer_norm": self.layer_norm, "norm_after": False} if self.norm_before_activation else {}
        return self.trainable(self.ensemble(key, spaces, self.critics, **order))

    def next_value(self, targets: Ensemble, batch: Batch, action: Array, bonus: Array, key: PRNGKeyArray) -> Array:
        encoded = targets.encode(batch.next_obs)
        if self.target_critics >= self.critics:
            values = targets.values(encoded, action)
        else:
            members = [functools.partial(targets.value, i) for i in range(self.critics)]
            drawn = jax.random.permutation(key, self.critics)[: self.target_critics]
            values = jnp.stack([jax.lax.switch(i, members, encoded, action) for i in drawn])
        return aggregate(values, self.q_agg) + self.entropy_in_target * bonus

    def actor_value(self, values: Array) -> Array:
        return values.mean(0)

    def update_actor(self, state: State, batch: Batch, noise: Array, clock: Clock) -> tuple[State, Metrics]:
        if self.policy_delay == 1:
            return super().update_actor(state, batch, noise, clock)

        def move() -> tuple[Any, ...]:
            moved, metrics = SAC.update_actor(self, state, batch, noise, clock)
            return moved.actor, moved.log_temperature, jax.tree.map(jnp.mean, metrics)

        kept = state.actor, state.log_temperature, state.actor_metrics
        actor, log_temperature, metrics = jax.lax.cond(clock.updates % self.policy_delay == 0, move, lambda: kept)
        return state._replace(actor=actor, log_temperature=log_temperature, actor_metrics=metrics), metrics
