"""Q-learning from replay with a target network. An algorithm adds its targets and its way of exploring."""

import abc
from typing import Literal, NamedTuple

import optax
from jaxtyping import Array, Float, PRNGKeyArray

from paceline.algorithms.action_values import QNetwork, value_metrics
from paceline.algorithms.base import Metrics, OffPolicy
from paceline.algorithms.optimization import Clock
from paceline.envs.actions import Discrete
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Batch
from paceline.fields import Interval, Positive
from paceline.maths.distributions import pick
from paceline.networks.packing import Packed
from paceline.networks.trainable import Trainable


class State(NamedTuple):
    online: Trainable[QNetwork]
    target: Packed[QNetwork]


class QLearning(OffPolicy):
    action_spaces = (Discrete,)

    lr: Positive = 2.5e-4
    """Learning rate."""
    loss: Literal["squared", "huber"] = "squared"
    """Loss on the temporal-difference error."""
    target_every: Interval = 50
    """Updates between copies to the target network."""
    dueling: bool = False
    """Separate heads for the state's value and the actions' advantages."""

    @abc.abstractmethod
    def targets(self, state: State, batch: Batch) -> Float[Array, " batch"]:
        """What the value of each action taken is moved towards."""

    def init(self, spaces: Spaces, key: PRNGKeyArray) -> State:
        online = self.trainable(QNetwork(self.mlp(key, spaces, spaces.action.size + self.dueling), self.dueling))
        return State(online, online.weights)

    def policy(self, state: State) -> QNetwork:
        return state.online.network

    def update(self, state: State, batch: Batch, key: PRNGKeyArray, clock: Clock) -> tuple[State, Metrics]:
        target = self.targets(state, batch)
        batch.check_shape(f"The result of {type(self).__name__}.targets", target)

        def loss(network: QNetwork) -> tuple[Array, Metrics]:
            values = network(batch.obs)
            value = pick(values, batch.action)
            error = optax.huber_loss(value, target) if self.loss == "huber" else (value - target) ** 2
            return error.mean(), value_metrics(values, value, error)

        online, metrics = state.online.descend(loss, self.descent(self.lr, clock))
        due = (clock.updates + 1) % self.target_every == 0
        return State(online, optax.tree.where(due, online.weights, state.target)), metrics
