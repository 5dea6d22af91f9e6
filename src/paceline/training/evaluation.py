"""Evaluation: a fixed set of episodes, each played to its end, on envs of their own.

Episodes are played in waves, one for each env copy, and a wave waits for its longest. Taking those that
finish first would favour short ones. Episode i of a seed starts the same way in every evaluation.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from paceline.algorithms.base import Algorithm
from paceline.envs.host import HostCopies
from paceline.envs.interface import CompiledEnv, Outcome, Position
from paceline.envs.observations import Observations, Raw
from paceline.envs.spaces import Spaces
from paceline.experience.transition import Transition
from paceline.maths.random import Purpose, host_seed, stream
from paceline.networks.inputs import Past
from paceline.settings.run import RunSettings
from paceline.training.agent import Agent
from paceline.training.non_finite import EventKind, NonFinite, classify_steps, get_env_source
from paceline.training.placement import row
from paceline.training.tally import InfoTally, episode_metrics

UNFINISHED = "eval/unfinished"
"""The share of episodes that were cut off at `eval_max_length`; logged only if there were any."""
Act = Callable[[Raw, Past | None, Any], tuple[Any, Past | None]]
"""From observations, the memory and a tick to the env's own actions and the memory."""
OnProgress = Callable[[int, int], None]
"""Takes the count of finished episodes and the steps taken by those still running. It may raise, to end the play."""
_CALL_SECONDS, _FIRST_CALL_STEPS, _FASTEST_GROWTH = 0.25, 16, 8


class Episodes(NamedTuple):
    """One entry for each episode."""

    returns: Any
    lengths: Any
    playing: Any
    event_kinds: Any
    """An `EventKind`. An episode ends at its first non-finite observation or reward."""
    info: dict[str, Any]

    def find_non_finite(self, step: int | None) -> NonFinite | None:
        """Return the first non-finite value of these episodes, if any, which were played at the run's `step`."""
        if not (episodes := np.flatnonzero(self.event_kinds != EventKind.NONE).tolist()):
            return None
        kind, length = int(self.event_kinds[episodes[0]]), int(self.lengths[episodes[0]])
        return NonFinite(get_env_source(kind), step, "evaluation", episodes[0], length - (kind == EventKind.OBS))

    def metrics(self) -> dict[str, float]:
        info = {key: np.mean(values, dtype=np.float64) for key, values in self.info.items()}
        means = episode_metrics("eval", np.mean(self.returns, dtype=np.float64), np.mean(self.lengths), info)
        return means | ({UNFINISHED: float(np.mean(self.playing))} if np.any(self.playing) else {})


class WaveState(NamedTuple):
    """One episode for each copy of a compiled env, after `time` steps."""

    time: Array
    keys: PRNGKeyArray
    position: Position
    past: Past | None
    episodes: Episodes


@dataclasses.dataclass(frozen=True)
class Exam:
    episodes: int
    envs: int
    max_length: int
    greedy: bool
    epsilon: float = 0.0
    """The probability of a random action instead of the policy's, unless `greedy`."""

    @classmethod
    def of(cls, settings: RunSettings) -> "Exam":
        envs = min(settings.eval_envs, settings.eval_episodes)
        return cls(settings.eval_episodes, envs, settings.eval_max_length, settings.eval_greedy, settings.eval_epsilon)

    def act(
        self, algorithm: Algorithm, spaces: Spaces, agent: Agent, seed: Array, obs: Raw, past: Past | None, tick: Array
    ) -> tuple[Array, Past | None]:
        """`tick` differs for each step of an evaluation."""
        key = stream(seed, Purpose.EVALUATION_ACTING, tick)
        noise = None if self.greedy and not algorithm.needs_noise else algorithm.noise(spaces, key, (self.envs,), 1.0)
        action, past = agent.act(algorithm, spaces, obs, past, noise)
        if self.epsilon and not self.greedy:
            coin_key, action_key = jax.random.split(jax.random.fold_in(key, 1))
            is_random = jax.random.bernoulli(coin_key, self.epsilon, (self.envs, *[1] * (action.ndim - 1)))
            random_action = spaces.action.random(spaces.action.draw(action_key, (self.envs,)), spaces.encode(obs).mask)
            action = jnp.where(is_random, random_action, action)
        return spaces.action.to_env(action), past

    @property
    def _numbers(self) -> np.ndarray:
        """Each wave's episodes. Those that only fill up the last wave are not played."""
        return np.arange(-(-self.episodes // self.envs) * self.envs).reshape(-1, self.envs)

    def start_wave(self, env: CompiledEnv, seed: Array, numbers: Array) -> tuple[PRNGKeyArray, Position]:
        keys = jax.vmap(lambda number: jax.random.split(stream(seed, Purpose.EVALUATION, number)))(numbers)
        return keys[:, 1], jax.vmap(env.reset)(keys[:, 0])

    def step_wave(self, env: CompiledEnv, keys: PRNGKeyArray, time: Array, position: Position, act: Array) -> Outcome:
        return jax.vmap(env.step)(jax.vmap(jax.random.fold_in, (0, None))(keys, time), position.state, act)

    def init_wave(self, env: CompiledEnv, agent: Agent, seed: Array, numbers: Array) -> WaveState:
        """Return the episodes with those `numbers` before their first step, with the blank memory of `agent`."""
        (keys, position), space, zeros = self.start_wave(env, seed, numbers), env.spaces.action, jnp.zeros(self.envs)
        action = space.to_env(jnp.zeros((self.envs, *space.shape), space.dtype))
        info = dict.fromkeys(
            jax.eval_shape(functools.partial(self.step_wave, env), keys, 0, position, action).info, zeros
        )
        kinds = jnp.full(self.envs, EventKind.NONE, jnp.int32)
        episodes = Episodes(zeros, zeros.astype(jnp.int32), numbers < self.episodes, kinds, info)
        state = WaveState(jnp.int32(0), keys, position, agent.blank_past(self.envs), episodes)
        # Weakly typed leaves would change type in the first step.
        return jax.tree.map(lambda x: x.astype(x.dtype), state)

    def advance_wave(self, env: CompiledEnv, act: Act, state: WaveState, first_tick: Array, stop: Array) -> WaveState:
        """Step `state` with `act` until its episodes end or its time is `stop`. `first_tick` is that of time 0."""

        def step(state: WaveState) -> WaveState:
            time, keys, position, past, (returns, lengths, playing, kinds, info) = state
            action, past = act(position.obs, past, first_tick + time)
            outcome = self.step_wave(env, keys, time, position, action)
            ending = outcome.terminated, outcome.truncated
            transition = Transition._make((position.obs, None, outcome.reward, outcome.position.obs, *ending))
            kinds = jnp.where(playing, classify_steps(env.spaces.obs, transition), kinds)
            episodes = Episodes(
                returns + jnp.where(playing, outcome.reward, 0),
                lengths + playing,
                playing & ~transition.ended & (kinds == EventKind.NONE),
                kinds,
                {key: jnp.where(playing, outcome.info[key], info[key]) for key in info},
            )
            return WaveState(time + 1, keys, outcome.position, past, episodes)

        return jax.lax.while_loop(lambda state: (state.time < stop) & state.episodes.playing.any(), step, state)

    def play_compiled(
        self, init: Callable[..., WaveState], advance: Callable[..., WaveState], on_progress: OnProgress
    ) -> list[Episodes]:
        """Return each seed's episodes, played in short calls with `on_progress` before each.

        `init(numbers)` and `advance(state, first_tick, stop)` are `init_wave` and `advance_wave`, compiled for one
        seed or several. Where a call ends does not change the result.
        """
        waves, call_steps = [], _FIRST_CALL_STEPS
        for numbers in self._numbers.astype(np.int32):
            state, time = init(numbers), 0
            first_tick = np.array(len(waves) * self.max_length).astype(np.int32)
            playing = np.asarray(state.episodes.playing)
            while time < self.max_length and playing.any():
                on_progress(self._count_finished(len(waves), playing), time)
                began, stop = perf_counter(), min(time + call_steps, self.max_length)
                state = advance(state, first_tick, np.int32(stop))
                playing, time = np.asarray(state.episodes.playing), stop
                if playing.any():
                    fitting = int(call_steps * _CALL_SECONDS / (perf_counter() - began))
                    call_steps = max(1, min(fitting, call_steps * _FASTEST_GROWTH))
            waves.append(jax.tree.map(lambda x: np.reshape(np.asarray(x), (-1, self.envs)), state.episodes))
        played = jax.tree.map(lambda *arrays: np.concatenate(arrays, 1)[:, : self.episodes], *waves)
        return [row(played, i) for i in range(len(played.returns))]

    def play_host(
        self,
        copies: HostCopies,
        space: Observations,
        act: Act,
        blank: Past | None,
        seeds: Sequence[int],
        on_progress: OnProgress,
    ) -> list[Episodes]:
        """Return the episodes of each of the `seeds`, for which `copies` holds `envs` each, observed in `space`.

        `act` starts from the memory `blank`, and `on_progress` is called before each step.
        """
        waves, infos = [], [InfoTally() for _ in seeds]
        for numbers in self._numbers:
            copies.seed([host_seed(seed, Purpose.EVALUATION, number) for seed in seeds for number in numbers])
            playing, past = np.tile(numbers < self.episodes, len(seeds)), blank
            (returns, lengths), kinds = np.zeros((2, len(playing))), np.full(len(playing), EventKind.NONE)
            for time in range(self.max_length):
                if not (rows := np.flatnonzero(playing).tolist()):
                    break
                on_progress(self._count_finished(len(waves), playing), time)
                obs = copies.obs
                actions, past = act(obs, past, (len(waves) * self.max_length + time) % 2**32)
                outcome = copies.step_only(rows, actions)
                returns[rows] += outcome.reward
                lengths[rows] += 1
                new_arrays = (outcome.reward, *outcome.next_obs, *(() if time else obs))
                if not all(np.isfinite(x).all() for x in new_arrays if x.dtype.kind == "f"):
                    obs, ending = tuple(x[rows] for x in obs), (outcome.terminated, outcome.truncated)
                    transition = Transition._make((obs, None, outcome.reward, outcome.next_obs, *ending))
                    kinds[rows] = classify_steps(space, transition, np)
                    playing &= kinds == EventKind.NONE
                for i, info in outcome.endings.items():
                    playing[rows[i]] = False
                    infos[rows[i] // self.envs].add(info)
            waves.append(np.reshape([returns, lengths, playing, kinds], (4, len(seeds), self.envs)))
        played = np.concatenate(waves, -1)[..., : self.episodes]
        return [Episodes(*each, info.means()) for *each, info in zip(*played, infos, strict=True)]

    def _count_finished(self, wave_index: int, playing: np.ndarray) -> int:
        """Return the finished episodes of all seeds, given the `playing` flags of the wave at `wave_index`."""
        started = min((wave_index + 1) * self.envs, self.episodes) * (playing.size // self.envs)
        return started - int(np.count_nonzero(playing))
