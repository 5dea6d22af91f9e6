"""Implicit Flow Q-Learning. Park et al. (2025), after Hansen-Estruch et al. (2023).

IQL's values beside a flow that clones the data. It acts with the best of several of the flow's actions.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from paceline.algorithms.expectile import Expectile, Judgement, State
from paceline.algorithms.flow_matching import FlowMatching
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.fields import Width
from paceline.networks.ensemble import Ensemble
from paceline.networks.flow import Flow
from paceline.networks.inputs import Obs


class Chooser(NamedTuple):
    flow: Flow
    critics: Ensemble


class IFQL(FlowMatching, Expectile):
    candidates: Width = 32
    """Actions that the flow proposes at each step."""

    def actor(self, spaces: Spaces, key: PRNGKeyArray) -> Flow:
        return self.flow(key, spaces)

    def policy(self, state: State) -> Chooser:
        networks = state.online.network
        return Chooser(networks.actor, networks.critics)

    def noise(self, spaces: Spaces, key: PRNGKeyArray, batch: tuple[int, ...], progress: ArrayLike) -> Array:
        return jax.random.normal(key, (*batch, self.candidates, spaces.action.size))

    def act(self, policy: Chooser, obs: Obs, noise: Array | None) -> Array:
        assert noise is not None
        actions = policy.flow.sample(policy.flow.context(obs)[..., None, :], noise)
        best = policy.critics.values(policy.critics.encode(obs)[..., None, :], actions).min(0).argmax(-1)
        return jnp.where((jnp.arange(self.candidates) == best[..., None])[..., None], actions, 0).sum(-2)

    def actor_loss(self, actor: Flow, batch: Batch, judgement: Judgement, key: PRNGKeyArray) -> Array:
        return actor.error(actor.context(batch.obs), batch.action, key)
