"""What the adapters for compiled envs share: from a loosely typed reset and step to ones that a loop can carry."""

import contextlib
from collections.abc import Callable, Generator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from paceline.envs.banks import describe_invalid_value
from paceline.envs.conversion import InvalidValueError, convert_flag, convert_reward
from paceline.envs.info import flatten_scalars
from paceline.envs.interface import CompiledEnv, Outcome, Position
from paceline.envs.observations import LATE_MASK_MESSAGE, MASK, Observations
from paceline.envs.spaces import Spaces
from paceline.errors import InputError
from paceline.maths.random import Purpose, stream

_TRIAL_STEPS = 256

Reset = Callable[[PRNGKeyArray], tuple[Any, Any]]
"""Gives (obs, state)."""
Step = Callable[[PRNGKeyArray, Any, Array], tuple[Any, ...]]
"""Gives (obs, state, reward, terminated, truncated, info)."""


def adapt(name: str, spaces: Spaces, family: str | None, reset: Reset, step: Step) -> CompiledEnv:
    try:
        return _adapt(name, spaces, family, reset, step, lambda key: key)
    except InputError:
        raise
    except (NotImplementedError, TypeError, ValueError):
        # Some code, such as `jax.random.poisson`, takes only JAX's default keys, which are slower than ours.
        return _adapt(name, spaces, family, reset, step, lambda key: jax.random.wrap_key_data(jax.random.key_data(key)))


def _adapt(
    name: str, spaces: Spaces, family: str | None, reset: Reset, step: Step, env_key: Callable[[Array], Array]
) -> CompiledEnv:
    inexact_labels: set[str] = set()

    def position(obs: Any, state: Any, info: Mapping[str, Any]) -> Position:
        if spaces.lacks_mask and MASK in info:
            raise InvalidValueError(LATE_MASK_MESSAGE)
        frame = spaces.obs.split(obs, info, xp=jnp)
        inexact_labels.update(_find_inexact_entries(spaces.obs, obs))
        return Position(tuple(map(jnp.asarray, frame)), jax.tree.map(jnp.asarray, state))

    # Jitted, so that they are traced once however many programs they are part of.
    @jax.jit
    def first(key: PRNGKeyArray) -> Position:
        with _naming_env(name, "from its reset"):
            return position(*reset(env_key(key)), {})

    @jax.jit
    def following(key: PRNGKeyArray, state: Any, action: Array) -> Outcome:
        obs, state, reward, terminated, truncated, info = step(env_key(key), state, action)
        with _naming_env(name, "from its step"):
            flags = {"terminated": terminated, "truncated": truncated}
            converted_flags = [jnp.asarray(convert_flag(flag, label, jnp)) for label, flag in flags.items()]
            inexact_labels.update(label for label, flag in flags.items() if jnp.asarray(flag).dtype != np.bool_)
            reward = jnp.asarray(convert_reward(reward, jnp), jnp.float32)
            scalars = {label: jnp.asarray(value, jnp.float32) for label, value in flatten_scalars(info, jnp).items()}
            return Outcome(position(obs, state, info), reward, converted_flags[0], converted_flags[1], scalars)

    def both(key: PRNGKeyArray) -> tuple[Any, Any]:
        state, action = first(key).state, jnp.zeros(spaces.action.shape, spaces.action.dtype)
        return state, following(key, state, spaces.action.to_env(action)).position.state

    # A loop's carry keeps one type, but a state may well start from the integer 0 and go on in floats.
    states = jax.eval_shape(both, jax.eval_shape(lambda: stream(0, Purpose.ENV)))
    types = jax.tree.map(lambda a, b: a.dtype if a.dtype == b.dtype else jnp.result_type(a, b), *states)

    def settle_state(state: Any) -> Any:
        return jax.tree.map(lambda x, dtype: jnp.asarray(x, dtype), state, types)

    def settled(position: Position) -> Position:
        return position._replace(state=settle_state(position.state))

    if inexact_labels:
        _check_trial_values(
            name, spaces, lambda key: reset(env_key(key)), lambda key, *rest: step(env_key(key), *rest), settle_state
        )

    def settled_step(key: PRNGKeyArray, state: Any, action: Array) -> Outcome:
        outcome = following(key, state, action)
        return outcome._replace(position=settled(outcome.position))

    return CompiledEnv(
        name=name, spaces=spaces, family=family, reset=lambda key: settled(first(key)), step=settled_step
    )


@contextlib.contextmanager
def _naming_env(name: str, when: str) -> Generator[None]:
    try:
        yield
    except InvalidValueError as error:
        raise describe_invalid_value(name, error, when) from None


def _find_inexact_entries(space: Observations, obs: Any) -> list[str]:
    """The names of the entries of a traced `obs` whose dtypes do not prove that every value is stored unaltered."""

    def is_exact(value: Any, dtype: str) -> bool:
        return dtype == "float32" or all(np.can_cast(jnp.result_type(leaf), dtype) for leaf in jax.tree.leaves(value))

    names = [part.name for part in space.parts if part.sizes or not is_exact(part.take(obs), part.dtype)]
    return names if space.mask is None or is_exact(obs[MASK], "bool") else [*names, MASK]


def _check_trial_values(
    name: str, spaces: Spaces, reset: Reset, step: Step, settle_state: Callable[[Any], Any]
) -> None:
    """Take random steps and check the values on the host, which a compiled training program cannot do."""

    @jax.jit
    def run_reset(counter: Array) -> tuple[Any, Any]:
        obs, state = reset(stream(0, Purpose.FIRST_RESET, counter))
        return obs, settle_state(state)

    @jax.jit
    def run_step(counter: Array, state: Any, mask: Array | None) -> tuple[Any, ...]:
        action = spaces.action.random(spaces.action.draw(stream(0, Purpose.ACTING, counter), ()), mask)
        obs, state, _, *flags, _ = step(stream(0, Purpose.ENV, counter), state, spaces.action.to_env(action))
        return obs, settle_state(state), *flags

    done, step_index, state, frame = True, 0, None, []
    for counter in np.arange(_TRIAL_STEPS, dtype=np.uint32):
        step_index = 0 if done else step_index + 1
        with _naming_env(name, f"at step {step_index} of an episode"):
            if done:
                (obs, state), done = run_reset(counter), False
            else:
                obs, state, terminated, truncated = run_step(counter, state, spaces.obs.mask and frame[-1])
                done = convert_flag(terminated, "terminated") | convert_flag(truncated, "truncated")
            frame = spaces.obs.split(obs, {})
