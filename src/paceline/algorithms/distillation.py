"""What FQL and GFP share: a flow Φ, a one-step actor μ that stays near it, and critics.

    L = (Q(s, a) − y)² + w·(flow matching) + α(μ(s, z) − Φ(s, z))² − c·Q(s, μ(s, z))

All four terms see the same weights, and make one step of the optimiser.
"""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, PRNGKeyArray

from paceline.algorithms.base import Metrics
from paceline.algorithms.flow_matching import FlowMatching
from paceline.algorithms.from_data import inverse_size
from paceline.algorithms.optimization import Clock
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.fields import NonNegative, Positive, PositiveShare
from paceline.networks.ensemble import Aggregate, Ensemble
from paceline.networks.flow import Context, Flow
from paceline.networks.inputs import Obs
from paceline.networks.mlp import MLP
from paceline.networks.packing import Packed, pack
from paceline.networks.trainable import Trainable


class Policies(NamedTuple):
    actor: MLP
    flow: Flow


class Networks(NamedTuple):
    policies: Policies
    critics: Ensemble


class State(NamedTuple):
    online: Trainable[Networks]
    targets: Packed[Ensemble]


class Draft(NamedTuple):
    """What an update has worked out so far. None of it passes a gradient."""

    flow: Flow
    context: Context
    noise: Array
    action: Array
    next_noise: Array
    next_action: Array
    """Like `action`, the actor's."""
    scale: Array
    """λ."""


class Guidance(NamedTuple):
    flow_action: Array
    next_value: Array
    weight: Array | float
    metrics: Metrics


class Distillation(FlowMatching):
    policies = ("actor", "flow")

    lr: Positive = 3e-4
    """Learning rate."""
    alpha: NonNegative = 10.0
    """α: how firmly the actor is held near the flow. The setting that most needs tuning for a new task."""
    normalize_q_loss: bool = False
    """Divide the actor's Q by its mean size, so that α need not follow the rewards' scale."""
    q_agg: Aggregate = "mean"
    """How the two critics are combined: mean or min."""
    target_rate: PositiveShare = 0.005
    """How far the target critics move towards the critics each time."""

    @abc.abstractmethod
    def actor_value(self, values: Array) -> Array:
        """What the actor climbs, from each critic's value."""

    @abc.abstractmethod
    def guidance(self, draft: Draft, targets: Ensemble, batch: Batch, clock: Clock) -> Guidance: ...

    def init(self, spaces: Spaces, key: PRNGKeyArray) -> State:
        actor_key, flow_key, critic_key = jax.random.split(key, 3)
        actor = self.mlp(actor_key, spaces, spaces.action.size, action_size=spaces.action.size)
        critics = self.ensemble(critic_key, spaces, 2)
        return State(self.trainable(Networks(Policies(actor, self.flow(flow_key, spaces)), critics)), pack(critics))

    def policy(self, state: State) -> Policies:
        return state.online.network.policies

    def act(self, policy: Policies, obs: Obs, noise: Array | None) -> Array:
        assert noise is not None
        if self.acting == "flow":
            return policy.flow.sample(policy.flow.context(obs), noise)
        return jnp.clip(policy.actor(obs, noise), -1, 1)

    def update(self, state: State, batch: Batch, key: PRNGKeyArray, clock: Clock) -> tuple[State, Metrics]:
        noise_key, flow_key = jax.random.split(key)
        noise, next_noise = jax.random.normal(noise_key, (2, *batch.action.shape))
        fixed, stop = state.online.network, jax.lax.stop_gradient
        next_action = jnp.clip(fixed.policies.actor(batch.next_obs, next_noise), -1, 1)

        def loss(networks: Networks) -> tuple[Array, Metrics]:
            (actor, flow), critics = networks
            encoded, context, unclipped = critics.encode(batch.obs), flow.context(batch.obs), actor(batch.obs, noise)
            action = jnp.clip(unclipped, -1, 1)
            gain = self.actor_value(fixed.critics.values(stop(encoded), action))
            draft = Draft(
                fixed.policies.flow, stop(context), noise, stop(action), next_noise, next_action, inverse_size(gain)
            )
            guidance = self.guidance(draft, state.targets.unpack(), batch, clock)
            values = critics.values(encoded, batch.action)
            critic_loss = (values - batch.target(guidance.next_value, self.discount)) ** 2
            flow_loss = flow.error(context, batch.action, flow_key) * guidance.weight
            distance = ((unclipped - guidance.flow_action) ** 2).mean(-1)
            actor_loss = self.alpha * distance - (draft.scale if self.normalize_q_loss else 1) * gain
            return critic_loss.mean() + flow_loss.mean() + actor_loss.mean(), guidance.metrics | {
                "loss/critic": critic_loss,
                "loss/flow": flow_loss,
                "loss/distillation": distance,
                "loss/policy": actor_loss,
                "critic/value": values,
            }

        online, metrics = state.online.descend(loss, self.descent(self.lr, clock))
        targets = optax.incremental_update(pack(online.network.critics), state.targets, self.target_rate)
        return State(online, targets), metrics
