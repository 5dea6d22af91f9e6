"""What A2C and PPO share: a stochastic actor, a critic of states, and generalised advantages."""

from typing import Annotated, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray
from pydantic import Field

from paceline.algorithms.base import Activation
from paceline.algorithms.remembering import Remembering
from paceline.envs.actions import Actions, Continuous, Discrete, MultiDiscrete
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Transition
from paceline.fields import ADDED, NonNegative, Positive, Real, Share
from paceline.maths.distributions import Categorical, Gaussian, MultiCategorical
from paceline.maths.returns import generalized_advantages
from paceline.maths.schedules import Schedule
from paceline.networks.inputs import Obs
from paceline.networks.layers import Dense, orthogonal
from paceline.networks.memory.recurrent import Recurrent, part_of, with_successors
from paceline.networks.mlp import MLP
from paceline.networks.trainable import Trainable

Distribution = Categorical | MultiCategorical | Gaussian


class Actor(eqx.Module):
    mlp: MLP
    log_std: Array
    """Empty if the actions are not continuous, or their deviation is fixed at 1."""
    space: Actions = eqx.field(static=True)

    def __call__(self, obs: Obs) -> Distribution:
        return self.distribution(self.mlp(obs), obs)

    def distribution(self, heads: Array, obs: Obs) -> Distribution:
        heads = heads[..., : self.space.size]
        if isinstance(self.space, Continuous):
            return Gaussian(heads, jnp.clip(self.log_std, -20, 2) if self.log_std.size else jnp.zeros(1))
        return self.space.distribution(obs.masked(heads))


class Networks(NamedTuple):
    actor: Actor
    critic: MLP | None
    """None if the value is the actor's last head."""

    def __call__(self, obs: Obs) -> tuple[Distribution, Array]:
        heads = self.actor.mlp(obs)
        return self.actor.distribution(heads, obs), (heads if self.critic is None else self.critic(obs))[..., -1]


class Sample(NamedTuple):
    obs: Obs
    action: Array
    log_prob: Array
    value: Array
    advantage: Array

    def standardize_advantages(self) -> Array:
        return (self.advantage - self.advantage.mean()) / (self.advantage.std() + 1e-8)


State = Trainable[Networks]


class PolicyGradient(Remembering):
    action_spaces = (Discrete, Continuous, MultiDiscrete)
    supports_unbounded_actions = True
    head_gains: ClassVar[tuple[float, float]]
    """Of the orthogonal weights that the policy's head and the value's start with."""

    lr: Positive = 2.5e-4
    """Learning rate."""
    gae_lambda: Share = 0.95
    """Decay of the advantage's trace: 0 is one-step, 1 is Monte Carlo."""
    value_weight: NonNegative = 0.5
    """Weight of the value loss."""
    entropy_weight: NonNegative = 0.01
    """Weight of the entropy bonus."""
    bounds_weight: Annotated[Positive | None, ADDED] = None
    """Weight of the penalty on a continuous policy's mean outside the action bounds; null for none."""
    initial_log_std: Annotated[Real, Field(ge=-20, le=2), ADDED] = 0.0
    """First log standard deviation of a continuous policy, whose action bounds are ±1."""
    shared_network: bool = False
    """Make the actor and the critic two heads of one network."""
    activation: Activation = "tanh"
    optimizer_eps: Positive = 1e-5
    lr_schedule: Schedule = "linear"
    max_grad_norm: Positive | None = 0.5

    def unused_with(self, spaces: Spaces) -> dict[str, str]:
        unused = () if isinstance(spaces.action, Continuous) else ("bounds_weight", "initial_log_std")
        return super().unused_with(spaces) | dict.fromkeys(unused, f"{spaces.action.kind} actions")

    def init(self, spaces: Spaces, key: PRNGKeyArray) -> State:
        actor_key, critic_key = jax.random.split(key)
        size, (policy_head, value_head) = spaces.action.size, map(orthogonal, self.head_gains)
        body = orthogonal(2**0.5 if self.memory is None else 2)

        def both_heads(key: PRNGKeyArray, inputs: int, outputs: int) -> Dense:
            heads = policy_head(key, inputs, size), value_head(critic_key, inputs, 1)
            return jax.tree.map(lambda *arrays: jnp.concatenate(arrays, -1), *heads)

        if self.shared_network:
            actor, critic = self.mlp(actor_key, spaces, size + 1, body=body, head=both_heads), None
        else:
            actor = self.mlp(actor_key, spaces, size, body=body, head=policy_head)
            critic = self.mlp(critic_key, spaces, 1, body=body, head=value_head)
        log_std = jnp.full(size if isinstance(spaces.action, Continuous) else 0, self.initial_log_std, jnp.float32)
        networks = Networks(Actor(actor, log_std, spaces.action), critic)
        return self.trainable(self.behind_memory(key, spaces, networks, orthogonal(2**0.5)))

    def policy(self, state: State) -> Actor:
        return part_of(state.network, lambda networks: networks.actor)

    def noise(self, spaces: Spaces, key: PRNGKeyArray, batch: tuple[int, ...], progress: ArrayLike) -> Array:
        return spaces.action.noise(key, batch)

    def act(self, policy: Actor, obs: Obs, noise: Array | None) -> Array:
        return policy(obs).sample(noise)

    def prepare(self, state: State, rollout: Transition) -> Sample:
        (policy, value), (_, next_value) = with_successors(
            state.network, rollout.obs, rollout.next_obs, rollout.cut_off
        )
        advantage = generalized_advantages(
            rollout.reward, value, next_value, rollout.terminated, rollout.truncated, self.discount, self.gae_lambda
        )
        return Sample(rollout.obs, rollout.action, policy.log_prob(rollout.action), value, advantage)

    def compute_bounds_loss(self, networks: Networks, policy: Distribution) -> Array | float:
        """Return `bounds_weight` times the squared distance from the mean of `policy` to the action bounds.

        The env clips actions, so outside the bounds they all earn the same and nothing else brings the mean back.
        """
        if self.bounds_weight is None or not isinstance(policy, Gaussian):
            return 0.0
        space = (networks.heads if isinstance(networks, Recurrent) else networks).actor.space
        assert isinstance(space, Continuous)
        return self.bounds_weight * (space.compute_excess(policy.mean) ** 2).sum(-1)
