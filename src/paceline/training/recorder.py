"""Plays whole episodes and keeps every step, in the env's own units."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from paceline.algorithms.base import Algorithm
from paceline.envs.host import HostCopies
from paceline.envs.interface import CompiledEnv, Env, HostEnv
from paceline.envs.observations import Part, Raw
from paceline.maths.random import Purpose, host_seed, stream
from paceline.networks.inputs import Past
from paceline.training.agent import Agent


class Episode(NamedTuple):
    frames: Raw
    """One more than there are steps."""
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool
    info: dict[str, float]


class Player(NamedTuple):
    algorithm: Algorithm
    agent: Agent
    greedy: bool


def episodes(
    env: Env, player: Player | None, seed: int, copies: int, max_length: int, check_interrupt: Callable[[], None]
) -> Generator[Episode]:
    """Yield episodes without end. None starts as one of training or evaluation does.

    If a step raises, the episodes that have finished are yielded first. The exception then propagates, also from
    `close()`.

    Args:
        env: The env to play in.
        player: The policy, or None for random actions.
        seed: Seeds the resets and the actions.
        copies: The number of parallel envs.
        max_length: The number of steps after which an episode is truncated.
        check_interrupt: Called before each step; it raises to stop the recording.
    """
    spaces, agent = env.spaces, player and jax.device_put(player.agent)

    @jax.jit
    def act(agent: Agent | None, obs: Raw, past: Past | None, tick: Array) -> tuple[Array, Past | None]:
        key = stream(seed, Purpose.COLLECTION_ACTING, tick)
        if player is None or agent is None:
            action = spaces.action.random(spaces.action.draw(key, (copies,)), spaces.encode(obs).mask)
        else:
            is_exact = player.greedy and not player.algorithm.needs_noise
            noise = None if is_exact else player.algorithm.noise(spaces, key, (copies,), 1.0)
            action, past = agent.act(player.algorithm, spaces, obs, past, noise)
        return spaces.action.to_env(action), past

    def newest(obs: Raw) -> Raw:
        frame = [np.array(x if spaces.obs.stack == 1 else x[:, -1]) for x in obs]
        parts = spaces.obs.parts
        return (*map(Part.restore_offset, parts, frame), *frame[len(parts) :])

    ticks = itertools.count(1)
    with contextlib.closing(_Host(env, copies) if isinstance(env, HostEnv) else _Compiled(env)) as envs:
        for first in itertools.count(0, copies):
            obs, past = envs.reset(seed, range(first, first + copies)), agent and agent.blank_past(copies)
            frames, steps, playing = [newest(obs)], [], np.ones(copies, bool)
            lengths, endings = np.zeros(copies, int), [(False, {})] * copies
            try:
                while playing.any() and len(steps) < max_length:
                    check_interrupt()
                    actions, past = act(agent, obs, past, np.uint32(next(ticks)))
                    obs, rewards, ended = envs.step(np.asarray(actions), playing)
                    frames.append(newest(obs))
                    steps.append((np.asarray(actions), rewards))
                    lengths += playing
                    for row, ending in ended.items():
                        endings[row], playing[row] = ending, False
            except BaseException:
                with contextlib.suppress(GeneratorExit):
                    yield from _extract_episodes(frames, steps, lengths, endings, np.flatnonzero(~playing))
                raise
            yield from _extract_episodes(frames, steps, lengths, endings, np.arange(copies))


def _extract_episodes(
    frames: Sequence[Raw], steps: Sequence[Any], lengths: np.ndarray, endings: Sequence[Any], env_indices: np.ndarray
) -> Iterator[Episode]:
    """Yield the episode of each of `env_indices`, from `frames` and `steps` that are batched over the parallel envs."""
    observations, step_arrays = (tuple(map(np.stack, zip(*batches, strict=True))) for batches in (frames, steps))
    for index in env_indices:
        actions, rewards = (array[: lengths[index], index].copy() for array in step_arrays)
        own_frames = tuple(array[: lengths[index] + 1, index].copy() for array in observations)
        yield Episode(own_frames, actions, rewards, *endings[index])


Stepped = tuple[Raw, np.ndarray, dict[int, tuple[bool, dict[str, float]]]]
"""Observations and rewards and, for each copy that has just ended, whether it terminated and its `info`."""


class _Host:
    def __init__(self, env: HostEnv, copies: int) -> None:
        self._copies = HostCopies(env.bank(copies), env.spaces)

    def close(self) -> None:
        self._copies.close()

    def reset(self, seed: int, numbers: Sequence[int]) -> Raw:
        self._copies.seed([host_seed(seed, Purpose.COLLECTION, number) for number in numbers])
        return self._copies.obs

    def step(self, actions: np.ndarray, playing: np.ndarray) -> Stepped:
        rows, rewards = np.flatnonzero(playing).tolist(), np.zeros(len(playing), np.float32)
        outcome = self._copies.step_only(rows, actions)
        rewards[rows] = outcome.reward
        ended = {rows[i]: (bool(outcome.terminated[i]), info) for i, info in outcome.endings.items()}
        return self._copies.obs, rewards, ended


class _Compiled:
    def __init__(self, env: Any) -> None:
        assert isinstance(env, CompiledEnv)
        self._reset = jax.jit(jax.vmap(functools.partial(_with_new_key, env.reset)))
        self._step = jax.jit(jax.vmap(functools.partial(_with_new_key, env.step)))

    def reset(self, seed: int, numbers: Sequence[int]) -> Raw:
        keys = jax.vmap(functools.partial(stream, seed, Purpose.COLLECTION))(np.array(numbers, np.uint32))
        self._keys, (obs, self._state) = self._reset(keys)
        return obs

    def step(self, actions: np.ndarray, playing: np.ndarray) -> Stepped:
        self._keys, ((obs, self._state), *outcome) = self._step(self._keys, self._state, actions)
        rewards, terminated, truncated, info = jax.tree.map(np.asarray, outcome)
        rows = np.flatnonzero(playing & (terminated | truncated)).tolist()
        return (
            obs,
            rewards,
            {row: (bool(terminated[row]), {key: float(x[row]) for key, x in info.items()}) for row in rows},
        )

    def close(self) -> None:
        pass


def _with_new_key(function: Any, key: Array, *arguments: Any) -> tuple[Array, Any]:
    kept, used = jax.random.split(key)
    return kept, function(used, *arguments)
