"""Evaluating and filming one agent at a time, with no training around it."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from paceline.algorithms.base import Algorithm
from paceline.envs.host import HostCopies
from paceline.envs.interface import CompiledEnv, Env, HostEnv
from paceline.envs.observations import Raw
from paceline.errors import InputError, one_line
from paceline.networks.inputs import Past
from paceline.settings.operation import Filming
from paceline.training.agent import Agent
from paceline.training.env_memory import check_envs_fit
from paceline.training.evaluation import Episodes, Exam, OnProgress, WaveState


class Examiner:
    def __init__(self, env: Env, algorithm: Algorithm, exam: Exam) -> None:
        self._env, self._exam = env, exam
        self._act, self._copies = jax.jit(functools.partial(exam.act, algorithm, env.spaces)), None

        def advance(agent: Agent, seed: Array, *arguments: Any) -> WaveState:
            assert isinstance(env, CompiledEnv)
            return exam.advance_wave(env, functools.partial(self._act, agent, seed), *arguments)

        if isinstance(env, CompiledEnv):
            self._programs = jax.jit(functools.partial(exam.init_wave, env)), jax.jit(advance)

    def play(self, agent: Agent, seed: int, on_progress: OnProgress = lambda *_: None) -> Episodes:
        """Return the episodes of `agent` that `seed` gives, calling `on_progress` as they are played."""
        agent = jax.device_put(agent)
        if not isinstance(self._env, HostEnv):
            init, advance = (functools.partial(program, agent, np.uint32(seed)) for program in self._programs)
            return self._exam.play_compiled(init, advance, on_progress)[0]
        if self._copies is None:
            check_envs_fit(self._env, self._exam.envs, 0, 0, "Lower eval_envs.")
            self._copies = HostCopies(self._env.bank(self._exam.envs), self._env.spaces)
        act, blank = functools.partial(self._actions, agent, seed), agent.blank_past(self._exam.envs)
        return self._exam.play_host(self._copies, self._env.spaces.obs, act, blank, [seed], on_progress)[0]

    def close(self) -> None:
        if self._copies is not None:
            self._copies.close()

    def _actions(self, agent: Agent, seed: int, obs: Raw, past: Past | None, tick: int) -> tuple[Any, Past | None]:
        actions, past = self._act(agent, np.uint32(seed), obs, past, np.uint32(tick))
        return np.asarray(actions), past


class Camera(Examiner):
    """Films an episode that starts as the first of an evaluation does."""

    def __init__(self, env: Env, algorithm: Algorithm, greedy: bool, settings: Filming) -> None:
        super().__init__(env, algorithm, Exam(1, 1, settings.video_steps, greedy))
        self._skip = settings.video_skip
        if isinstance(env, CompiledEnv):
            self._start = jax.jit(functools.partial(self._exam.start_wave, env))
            self._step = jax.jit(functools.partial(self._exam.step_wave, env))

    def check(self) -> None:
        """Refuse an env that gives no picture."""
        env = self._env
        if isinstance(env, CompiledEnv) and env.draw is None:
            raise InputError(f"{env.name} cannot be filmed. Leave out video, or give it render(state, params).")
        try:
            if isinstance(env, HostEnv):
                self._copies = HostCopies(env.camera(), env.spaces)
                self._copies.seed([0])
                frame = self._copies.bank.render()
            else:
                frame = self._drawn(self._start(np.uint32(0), np.arange(1))[1].state)
        except NotImplementedError:
            raise InputError(f"{env.name} cannot be filmed. Leave out video, or give it a render method.") from None
        except Exception as error:
            raise InputError(f"Rendering {env.name} failed ({one_line(error)}). Fix that, or drop video.") from error
        if frame.ndim != 3 or frame.shape[-1] != 3 or frame.dtype != np.uint8:
            raise InputError(
                f"{env.name} does not render as bytes of shape (height, width, 3) with render_mode=rgb_array. "
                "Make it do so, or leave out video."
            )

    def film(self, agent: Agent, seed: int, add: Callable[[np.ndarray], None]) -> None:
        agent = jax.device_put(agent)
        (self._film_compiled if self._copies is None else self._film_host)(agent, seed, add)

    def _film_host(self, agent: Agent, seed: int, add: Callable[[np.ndarray], None]) -> None:
        copies = self._copies
        assert copies is not None

        def act(obs: Raw, past: Past | None, time: int) -> tuple[Any, Past | None]:
            if time % self._skip == 0:
                add(copies.bank.render())
            return self._actions(agent, seed, obs, past, time)

        self._exam.play_host(copies, self._env.spaces.obs, act, agent.blank_past(1), [seed], lambda *_: None)
        add(copies.bank.render())

    def _film_compiled(self, agent: Agent, seed: int, add: Callable[[np.ndarray], None]) -> None:
        (keys, position), past = self._start(np.uint32(seed), np.arange(1)), agent.blank_past(1)
        for time in range(self._exam.max_length):
            if time % self._skip == 0:
                add(self._drawn(position.state))
            actions, past = self._actions(agent, seed, position.obs, past, time)
            outcome = self._step(keys, time, position, actions)
            position = outcome.position
            if outcome.terminated[0] or outcome.truncated[0]:
                break
        add(self._drawn(position.state))

    def _drawn(self, states: object) -> np.ndarray:
        assert isinstance(self._env, CompiledEnv) and self._env.draw is not None
        return self._env.draw(jax.tree.map(lambda copies: copies[0], states))
