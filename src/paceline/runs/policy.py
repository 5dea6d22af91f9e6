"""A trained policy as a user calls it."""

import functools
import math
import warnings
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from paceline.envs import from_ale
from paceline.envs.actions import Continuous
from paceline.envs.conversion import InvalidValueError, cast_exactly, to_numeric_array
from paceline.envs.observations import MASK, Raw
from paceline.envs.stacking import pushed, started
from paceline.errors import InputError
from paceline.maths.random import Purpose, stream
from paceline.networks.inputs import Past
from paceline.runs.policies import SavedPolicy
from paceline.training.agent import noise_shape, observe

_WITHOUT_MASK = "This policy was trained with a mask, and may act invalidly without it. Pass action_mask=info[{key!r}]."


class Policy:
    """The env's own observation in, the env's own action out."""

    def __init__(self, saved: SavedPolicy) -> None:
        algorithm, spaces, agent, record = saved
        self._spaces, self._is_atari, self._draws = spaces, record["family"] == "atari", 0
        self._stack: Raw | None = None
        self._past: Past | None = None
        self._blank_past = functools.lru_cache(1)(agent.blank_past)
        self._arrays, structure = jax.tree.flatten(jax.device_put(agent))

        def drawn(draw: Array, batch: tuple[int, ...]) -> Array:
            return algorithm.noise(spaces, stream(record["seed"], Purpose.ACTING, draw), batch, 1.0)

        def act(
            arrays: list[Array], obs: Raw, past: Past | None, draw: Array | None, noise: Any
        ) -> tuple[Array, Past | None]:
            noise = noise if draw is None else drawn(draw, (len(obs[0]),))
            action, past = jax.tree.unflatten(structure, arrays).act(algorithm, spaces, obs, past, noise)
            return spaces.action.to_env(action), past

        def reward(obs: Raw, action: Array, next_obs: Raw, terminated: Array, draws: Array) -> Array:
            seen, reached = (observe(spaces, agent.obs_moments, each) for each in (obs, next_obs))
            implied = functools.partial(algorithm.implied_reward, agent.policy, seen, action, reached, terminated)
            return jax.lax.map(lambda draw: implied(drawn(draw, (len(action),))), draws).mean(0)

        self._act, self._reward, self._algorithm = jax.jit(act), jax.jit(reward), algorithm

    def reset(self) -> None:
        """Call at the start of an episode. It clears the memory, and the frames of a `frame_stack`."""
        self._stack = self._past = None

    def act(self, observation: Any, greedy: bool = True, action_mask: Any = None, noise: Any = None) -> Any:
        """The action for one observation, or the actions for a batch of them along a first axis.

        Args:
            observation: As the env gives it.
            greedy: If false, it explores as it did at the end of training.
            action_mask: `info["action_mask"]`, if the env gives its mask there.
            noise: For a flow policy, the standard normal numbers that it starts from. It draws its own otherwise.
        """
        frame, batch = self._read(observation, action_mask)
        depth = self._spaces.obs.stack
        if self._stack is None or (depth == 1 and self._past is None):
            self._stack, self._past = started(frame, depth, 1), self._blank_past(len(frame[0]))
        elif len(self._stack[0]) == len(frame[0]):
            self._stack = frame if depth == 1 else pushed(self._stack, frame, 1)
        else:
            raise InputError("This policy remembers, so a batch must keep its size. Call reset() first.")
        draw = None
        if noise is not None:
            noise = self._checked_noise(noise, batch)
        elif not greedy or self._algorithm.needs_noise:
            self._draws += 1
            draw = np.uint32(self._draws)
        actions, self._past = self._act(self._arrays, self._stack, self._past, draw, noise)
        natives = self._spaces.action.natives(np.asarray(actions))
        return np.asarray(natives) if batch else natives[0]

    def reward(
        self, observations: Any, actions: Any, next_observations: Any, terminated: Any = False, samples: int = 16
    ) -> np.ndarray:
        """The reward that IQ-Learn has recovered, for a batch of steps in the env's own units.

        With continuous actions it is a mean over that many `samples`. With `frame_stack` the steps must be those of
        one episode, in order from its start.
        """
        space, depth = self._spaces.action, self._spaces.obs.stack
        with warnings.catch_warnings(action="ignore"):  # Of the mask that is not given.
            (obs, batch), (next_obs, other) = self._read(observations, None), self._read(next_observations, None)
        if not batch or batch != other or np.size(actions) != batch[0] * math.prod(space.shape):
            raise InputError("reward takes a batch of steps. Give as many actions as there are of both observations.")
        flat = np.reshape(actions, (*batch, -1))
        inner = space.from_env(flat) if isinstance(space, Continuous) else flat[:, 0] - getattr(space, "start", 0)
        low, high = (-1.001, 1.001) if isinstance(space, Continuous) else (0, space.size - 1)
        is_valid = (low <= inner) & (inner <= high) & (isinstance(space, Continuous) or inner % 1 == 0)
        if not (is_valid.all() and np.size(terminated) in (1, batch[0]) and np.isin(terminated, (0, 1)).all()):
            raise InputError(f"reward takes the env's own actions ({space}), and one terminated flag for each step.")
        if depth > 1:
            obs = tuple(x[np.maximum(np.arange(len(x))[:, None] + np.arange(1 - depth, 1), 0)] for x in obs)
            next_obs = pushed(obs, next_obs, 1)
        flags, draws = np.broadcast_to(np.ravel(terminated), batch) != 0, np.arange(samples, dtype=np.uint32)
        return np.asarray(self._reward(obs, inner.astype(space.dtype), next_obs, flags, draws))

    def _checked_noise(self, noise: Any, batch: tuple[int, ...]) -> np.ndarray:
        if not self._algorithm.needs_noise:
            raise InputError("Only a flow policy takes noise. Leave it out, or give greedy=False.")
        shape = noise_shape(self._algorithm, self._spaces)
        if np.shape(noise) != batch + shape:
            raise InputError(f"noise should have the shape {batch + shape}; got {np.shape(noise)}.")
        return np.float32(noise).reshape(-1, *shape)

    def _read(self, observation: Any, action_mask: Any) -> tuple[Raw, tuple[int, ...]]:
        """One frame with a batch axis, and the shape of the batch that was given."""
        space = self._spaces.obs
        if action_mask is not None and (space.mask is None or space.mask.source == "obs"):
            raise InputError(f"This policy was not trained with info[{MASK!r}]. Leave out {MASK}.")
        try:
            first = to_numeric_array(space.parts[0].take(observation), "observation")
            if self._is_atari and first.ndim == 3 and first.shape[-1] == 3:
                screen = cast_exactly(first, np.dtype(np.uint8), "observation")
                first = from_ale.shrink(screen, space.parts[0].shape)
            batch = first.shape[:1] if first.ndim > len(space.parts[0].shape) else ()
            values = [first, *(part.take(observation) for part in space.parts[1:])]
            arrays = [part.convert(value, batch) for part, value in zip(space.parts, values, strict=True)]
            if space.mask is not None and space.mask.source == "info" and action_mask is None:
                warnings.warn(_WITHOUT_MASK.format(key=space.mask.key), stacklevel=3)
                arrays.append(np.ones((*batch, space.mask.size), bool))
            elif space.mask is not None:
                arrays.append(space.mask.read(observation, {space.mask.key: action_mask}, batch))
        except InvalidValueError as error:
            raise InputError(
                f"This policy cannot take that input: {error}. It takes the env's own observation ({space}) or a "
                "batch of them, as plain numbers: not the pair that reset returns, nor a value inside jax.jit."
            ) from None
        return tuple([array if batch else array[None] for array in arrays]), batch
