"""An env in JAX, which runs inside the training program.

paceline train ppo examples/compiled_env.py:Warehouse env.shelves=12
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from gymnax.environments import environment, spaces


class State(NamedTuple):
    robot: jax.Array
    parcel: jax.Array
    time: int
    """The episode is truncated when this reaches max_steps_in_episode."""


class Warehouse(environment.Environment):
    """Walk along the shelves to the one with the parcel. Walking into a wall is not allowed."""

    default_params = environment.EnvParams(max_steps_in_episode=50)

    def __init__(self, shelves: int = 8) -> None:
        self.shelves = shelves

    def observation_space(self, params: Any) -> spaces.Dict:
        shelf = spaces.Discrete(self.shelves)
        return spaces.Dict({"robot": shelf, "parcel": shelf, "action_mask": spaces.Box(0, 1, (2,), bool)})

    def action_space(self, params: Any = None) -> spaces.Discrete:
        return spaces.Discrete(2)

    def reset_env(self, key: jax.Array, params: Any) -> tuple[Any, State]:
        state = State(*jax.random.choice(key, self.shelves, (2,), replace=False), time=0)
        return self.observe(state), state

    def step_env(self, key: jax.Array, state: State, action: jax.Array, params: Any) -> tuple[Any, ...]:
        state = State(state.robot + 2 * action - 1, state.parcel, state.time + 1)
        found = state.robot == state.parcel  # Termination alone, without the time limit.
        return self.observe(state), state, -1.0, found, {"success": found}

    def observe(self, state: State) -> dict[str, jax.Array]:
        allowed = jnp.array([state.robot > 0, state.robot < self.shelves - 1])
        return {"robot": state.robot, "parcel": state.parcel, "action_mask": allowed}
