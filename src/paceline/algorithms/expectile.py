"""What IQL and IFQL share: values learnt without ever asking about an action that is not in the data.

L_V = |κ − 1[δ < 0]| δ²,   δ = min_j Q̄_j(s, a) − V(s),   L_Q = Σ_j (Q_j(s, a) − r − γ(1 − d)V(s′))²
"""

import abc
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray
from pydantic import Field

from paceline.algorithms.base import Metrics
from paceline.algorithms.from_data import FromData
from paceline.algorithms.optimization import Clock
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.fields import Positive, PositiveShare
from paceline.maths.losses import expectile_loss
from paceline.networks.ensemble import Ensemble
from paceline.networks.mlp import MLP
from paceline.networks.packing import Packed, pack
from paceline.networks.trainable import Trainable


class Networks(NamedTuple):
    actor: Any
    critics: Ensemble
    value: MLP


class State(NamedTuple):
    online: Trainable[Networks]
    targets: Packed[Ensemble]


class Judgement(NamedTuple):
    """None of it passes a gradient to the critics."""

    critics: Ensemble
    encoded: Array
    advantage: Array


class Expectile(FromData):
    lr: Positive = 3e-4
    """Learning rate."""
    expectile: Annotated[Positive, Field(lt=1)] = 0.9
    """κ: the value is this expectile of the data's action values; 0.5 is their mean."""
    target_rate: PositiveShare = 0.005
    """How far the target critics move towards the critics each time."""

    @abc.abstractmethod
    def actor(self, spaces: Spaces, key: PRNGKeyArray) -> Any: ...

    @abc.abstractmethod
    def actor_loss(self, actor: Any, batch: Batch, judgement: Judgement, key: PRNGKeyArray) -> Array:
        """For each row."""

    def init(self, spaces: Spaces, key: PRNGKeyArray) -> State:
        actor_key, critic_key, value_key = jax.random.split(key, 3)
        critics = self.ensemble(critic_key, spaces, 2)
        value = self.mlp(value_key, spaces, 1, norm_after=self.layer_norm)
        return State(self.trainable(Networks(self.actor(spaces, actor_key), critics, value)), pack(critics))

    def update(self, state: State, batch: Batch, key: PRNGKeyArray, clock: Clock) -> tuple[State, Metrics]:
        trailing = state.targets.unpack()(batch.obs, batch.action).min(0)
        target = batch.target(state.online.network.value(batch.next_obs)[..., 0], self.discount)

        def loss(networks: Networks) -> tuple[Array, Metrics]:
            encoded, value = networks.critics.encode(batch.obs), networks.value(batch.obs)[..., 0]
            values = networks.critics.values(encoded, batch.action)
            judgement = jax.lax.stop_gradient(Judgement(networks.critics, encoded, values.min(0) - value))
            losses = {
                "loss/critic": ((values - target) ** 2).sum(0),
                "loss/value": expectile_loss(trailing - value, self.expectile),
                "loss/policy": self.actor_loss(networks.actor, batch, judgement, key),
            }
            return jnp.stack([*losses.values()]).sum(0).mean(), losses | {"critic/value": values}

        online, metrics = state.online.descend(loss, self.descent(self.lr, clock))
        targets = optax.incremental_update(pack(online.network.critics), state.targets, self.target_rate)
        return State(online, targets), metrics
