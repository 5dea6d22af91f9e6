"""Parallelised Q-Network. Gallici et al. (2025). https://arxiv.org/abs/2407.04811

Q(λ) on the latest rollout of many envs. Layer normalisation takes the place of replay and a target network.
Traces are not cut at exploratory actions. The defaults are the authors' for classic control.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from jaxtyping import Array, PRNGKeyArray

from paceline.algorithms.action_values import EpsilonGreedy, QNetwork, value_metrics
from paceline.algorithms.base import Metrics
from paceline.algorithms.optimization import Clock, Optimizer
from paceline.algorithms.remembering import Remembering
from paceline.envs.actions import Discrete
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Transition
from paceline.fields import Count, Positive, PositiveShare, Share
from paceline.maths.distributions import pick
from paceline.maths.returns import lambda_returns
from paceline.maths.schedules import Schedule
from paceline.networks.inputs import Obs
from paceline.networks.layers import he_normal
from paceline.networks.memory.recurrent import with_successors
from paceline.networks.trainable import Trainable

State = Trainable[QNetwork]


class Sample(NamedTuple):
    obs: Obs
    action: Array
    target: Array


class PQN(EpsilonGreedy, Remembering):
    action_spaces = (Discrete,)
    run_defaults: ClassVar[Mapping[str, Any]] = {"steps": 500_000, "envs": 32}

    lr: Positive = 1e-4
    """Learning rate."""
    q_lambda: Share = 0.95
    """Decay of the return's trace: 0 is one-step, 1 is Monte Carlo."""
    hidden: tuple[Count, ...] = (256, 256)
    optimizer: Optimizer = "radam"
    lr_schedule: Schedule = "linear"
    max_grad_norm: Positive | None = 10.0
    rollout_length: Count = 64
    minibatches: Count = 16
    epsilon_end: Share = 0.2
    exploration_fraction: PositiveShare = 0.2

    def init(self, spaces: Spaces, key: PRNGKeyArray) -> State:
        network = QNetwork(self.mlp(key, spaces, spaces.action.size, layer_norm=True, body=he_normal))
        return self.trainable(self.behind_memory(key, spaces, network, he_normal, layer_norm=True))

    def policy(self, state: State) -> QNetwork:
        return state.network

    def prepare(self, state: State, rollout: Transition) -> Sample:
        next_value = with_successors(state.network, rollout.obs, rollout.next_obs, rollout.cut_off)[1].max(-1)
        target = lambda_returns(
            rollout.reward, next_value, rollout.terminated, rollout.truncated, self.discount, self.q_lambda
        )
        return Sample(rollout.obs, rollout.action, target)

    def update(self, state: State, batch: Sample, key: PRNGKeyArray, clock: Clock) -> tuple[State, Metrics]:
        def loss(network: QNetwork) -> tuple[Array, Metrics]:
            values = network(batch.obs)
            value = pick(values, batch.action)
            error = 0.5 * (value - batch.target) ** 2
            return error.mean(), value_metrics(values, value, error)

        return state.descend(loss, self.descent(self.lr, clock))
