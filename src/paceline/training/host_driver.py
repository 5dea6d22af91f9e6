"""The driver for host envs: Python steps them, with one compiled call for each step.

The call that ends an iteration stores, updates, and chooses the next iteration's first action.
"""

import collections
import contextlib
import functools
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from paceline.envs.host import HostCopies, Trail
from paceline.envs.interface import HostEnv
from paceline.envs.observations import Raw
from paceline.envs.workers import Workers, fastest_count
from paceline.experience.mixture import Data
from paceline.experience.replay import Replay
from paceline.experience.transition import Transition
from paceline.maths.random import Purpose, host_seed
from paceline.networks.inputs import Past
from paceline.training.agent import Agent, after
from paceline.training.budget import Phase
from paceline.training.driver import Arrays, Driver, Group, Program
from paceline.training.env_memory import check_envs_fit
from paceline.training.evaluation import Episodes, OnProgress
from paceline.training.loop import SEED_AXES, Loop, RunState
from paceline.training.naming import by_name, filled
from paceline.training.placement import Lane, Lanes, cores, size_in_bytes
from paceline.training.tally import InfoTally, info_metrics

Actions = tuple[Array, Array, Past | None]
"""As they are stored and as the env takes them, and the memory once they are chosen."""
_INFO = "info."


class HostDriver(Driver):
    """A group's env copies are one flat list, seed after seed."""

    def __init__(
        self, env: HostEnv, workers: int | Literal["auto"], *others: Any, terminal_on_life_loss: bool = False
    ) -> None:
        super().__init__(*others)
        self._terminal_on_life_loss = terminal_on_life_loss
        self.env, self._wanted_workers = env, workers
        self.workers: Workers | None = None
        self._closing = contextlib.ExitStack()
        self._copies: dict[Lanes, HostCopies] = {}
        self._info: dict[Lane, InfoTally] = collections.defaultdict(InfoTally)
        self._exam_copies: list[HostCopies] = []
        self._exam_past: Past | None = None
        self._steps = jax.device_put(
            [*np.arange(self.loop.experience.length, dtype=np.uint32)], self.placement.sharding(None)
        )
        """Sent ahead, since sending a number takes a third as long as acting."""
        self._check_envs_fit()

    def programs(self, agent_shapes: Agent) -> dict[str, Program]:
        steps = jax.tree.map(lambda x: self.shaped(x.shape, x.dtype), jax.eval_shape(self.loop.blank_steps))
        obs, exam_obs = (
            tuple(self.shaped((copies, *shape), dtype) for shape, dtype in self.loop.spaces.obs.layout)
            for copies in (self.loop.experience.envs, self.exam.envs)
        )
        programs, past = {}, self.state_shapes.past
        life_lost = steps.terminated if self._terminal_on_life_loss else None
        blank = jax.eval_shape(
            self.placement.over_seeds(lambda agent: agent.blank_past(self.exam.envs), (0,)), agent_shapes
        )
        self._exam_past = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), blank)
        for phase, *_ in reversed(self.budget.phases()):
            learn, act = functools.partial(_learn, phase=phase), functools.partial(_act, random=phase.random)
            programs[str(phase)] = Program(
                learn,
                (self.state_shapes, steps, life_lost, obs, past, self.data_shapes),
                (SEED_AXES, 0, 0, 0, 0, self.data_axes),
                (SEED_AXES, 0),
                donates_state=True,
            )
            programs[f"act_{phase.random}"] = Program(
                act,
                (_select_acting_state(self.state_shapes), obs, past, np.uint32(0)),
                (SEED_AXES, 0, 0, None),
                brief=True,
            )
        arguments = (agent_shapes, self.seed_shapes, exam_obs, blank, np.uint32(0))

        def evaluate(loop: Loop, *arguments: Any, policy: str | None) -> Any:
            return self.exam.act(loop.algorithm.acting_with(policy), loop.spaces, *arguments)

        for name in self.policies:
            function = functools.partial(evaluate, policy=name)
            programs[f"evaluate_{name}"] = Program(function, arguments, (0, 0, 0, 0, None), brief=True)
        return programs

    def open(self) -> None:
        count = self._count_workers()
        if self._wanted_workers != "auto":
            return self._open(count)
        if count:
            # Not every env can be sent to another process. If the fault is the env's own, it comes up again below.
            with contextlib.suppress(Exception):
                return self._open(count)
            self.close()
        return self._open(0)

    def _check_envs_fit(self) -> None:
        placement, groups = self.placement, self.placement.groups
        evaluating = min(placement.threads, len(groups)) * len(groups[0]) * self.exam.envs
        count = len(placement.lanes) * self.loop.experience.envs + evaluating
        on_host = placement.device.platform == "cpu"
        state_bytes = len(groups) * size_in_bytes(self.state_shapes) if on_host else 0
        check_envs_fit(
            self.env, count, self._count_workers(), state_bytes, "Lower envs, seeds, eval_envs or env_workers."
        )

    def _count_workers(self) -> int:
        experience, groups = self.loop.experience, self.placement.groups
        copies, steps = len(self.placement.lanes) * experience.envs, self.budget.iterations * experience.length
        if self.budget.offline:  # The env's time goes to evaluation, which is taken to happen about ten times.
            copies = len(self.placement.lanes) * self.exam.envs
            steps = 10 * -(-self.exam.episodes // self.exam.envs) * (self.env.time_limit or 1_000)
        if self._wanted_workers != "auto":
            return min(self._wanted_workers, copies)
        return fastest_count(self.env, copies, len(groups), steps, cores())

    def start(self, lanes: Lanes, floats: Sequence[Sequence[float]]) -> Group:
        envs = range(self.loop.experience.envs)
        self._copies[lanes].seed([host_seed(lane.seed, Purpose.FIRST_RESET, i) for lane in lanes for i in envs])
        return super().start(lanes, floats)

    def close(self) -> None:
        self._closing.close()

    def play(self, group: Group, start: int, stop: int, data: Data | None) -> None:
        for phase, first, end in self.budget.phases(start, stop):
            for _ in range(first, end):
                steps, life_lost, past = self._collect(group, phase)
                arguments = (group.state, steps, life_lost, self._by_seed(self._copies[group.lanes].obs), past, data)
                group.state, group.next_actions = self.call(str(phase), group, *arguments)
                group.last_steps = steps if isinstance(self.loop.experience, Replay) else None

    def save_envs(self, group: Group) -> Arrays:
        count, arrays = len(group.lanes), {}
        trail = jax.tree.map(
            lambda flat: flat.reshape(count, len(flat) // count, *flat.shape[1:]), self._copies[group.lanes].trail()
        )
        ahead = {"next_actions": group.next_actions, "last_steps": group.last_steps}
        ahead = jax.tree.map(
            lambda array: np.array(array if self.placement.vmapped else np.asarray(array)[None]), ahead
        )
        for i, lane in enumerate(group.lanes):
            for key, totals in self._info[lane].totals.items():
                arrays.setdefault(_INFO + key, np.zeros((count, 2)))[i] = totals
        return arrays | by_name({"trail": trail, **ahead})

    def restore_envs(self, groups: list[Group], arrays: Arrays) -> int:
        for name, rows in arrays.items():
            for lane, totals in zip(self.placement.lanes, rows, strict=True) if name.startswith(_INFO) else ():
                self._info[lane].totals[name.removeprefix(_INFO)] = tuple(totals.tolist())
        obs, lost_in_all, cut = tuple(self.loop.spaces.obs.layout), 0, None
        like = {
            "trail": Trail._make((0, 0, 0, (0,) * len(obs))),
            "next_actions": (0, 0, self.state_shapes.past) if "next_actions.0" in arrays else None,
            "last_steps": jax.eval_shape(self.loop.blank_steps) if "last_steps.action" in arrays else None,
        }
        for i, group in enumerate(groups):
            saved = filled(like, {name: rows if self.placement.vmapped else rows[i] for name, rows in arrays.items()})
            group.next_actions, group.last_steps = saved["next_actions"], saved["last_steps"]
            lost = self._copies[group.lanes].retrace(jax.tree.map(self._flat, saved["trail"]))
            if lost.any():
                arguments = (group.state, group.last_steps, *self._by_seed((lost,)))
                cut = cut or self.compile_one(Program(Loop.cut, arguments, (SEED_AXES, 0, 0), (SEED_AXES, 0), True))
                (group.state, group.last_steps), group.next_actions = cut(group.knobs, *arguments), None
            lost_in_all += int(lost.sum())
        return lost_in_all

    def drain(self, group: Group, iteration: int) -> list[dict[str, float]]:
        infos = [info_metrics("train", self._info.pop(lane, InfoTally()).means()) for lane in group.lanes]
        return [means | info for means, info in zip(super().drain(group, iteration), infos, strict=True)]

    def evaluate(self, group: Group, agent: Agent, policy: str | None, on_progress: OnProgress) -> list[Episodes]:
        seeds = self.seed_array(group.seeds)

        def act(obs: Raw, past: Past | None, tick: int) -> tuple[np.ndarray, Past | None]:
            actions, past = self.call(
                f"evaluate_{policy}", group, agent, seeds, self._by_seed(obs), past, np.uint32(tick)
            )
            return self._flat(actions), past

        # Every episode is seeded afresh, so seeds can take turns with a few sets of copies.
        try:
            copies = self._exam_copies.pop()
        except IndexError:
            copies = self._new_copies(len(group.lanes) * self.exam.envs)
        try:
            return self.exam.play_host(copies, self.env.spaces.obs, act, self._exam_past, group.seeds, on_progress)
        finally:
            self._exam_copies.append(copies)

    def _open(self, workers: int) -> None:
        self.workers = self._closing.enter_context(contextlib.closing(Workers(self.env, workers))) if workers else None
        self._copies = {
            lanes: self._new_copies(len(lanes) * self.loop.experience.envs) for lanes in self.placement.groups
        }

    def _new_copies(self, count: int) -> HostCopies:
        banks = len(self.placement.groups)
        bank = self.env.bank(count) if self.workers is None else self.workers.bank(count, banks)
        return self._closing.enter_context(contextlib.closing(HostCopies(bank, self.env.spaces)))

    def _collect(self, group: Group, phase: Phase) -> tuple[Transition, np.ndarray | None, Past | None]:
        copies, envs, rows = self._copies[group.lanes], self.loop.experience.envs, []
        act, ready = self.compiled[f"act_{phase.random}"], group.next_actions
        state, past, lost_lives = _select_acting_state(group.state), group.state.past, []
        for step in self._steps:
            obs = copies.obs
            action, env_action, past = ready or act(group.knobs, state, self._by_seed(obs), past, step)
            next_obs, reward, terminated, truncated, endings, life_lost = copies.step(self._flat(env_action))
            lost_lives.append(life_lost)
            rows.append((self._flat(action), reward, terminated, truncated, *obs, *next_obs))
            ready, past = None, past and after(past, *self._by_seed((terminated | truncated,)))
            for copy, info in endings.items():
                self._info[group.lanes[copy // envs]].add(info)
        time_axis = len(self.placement.seed_shape)
        columns = (np.stack(self._by_seed(column), time_axis) for column in zip(*rows, strict=True))
        action, reward, terminated, truncated, *both = columns
        obs, next_obs = tuple(both[: len(both) // 2]), tuple(both[len(both) // 2 :])
        life_lost = np.stack(self._by_seed(tuple(lost_lives)), time_axis) if self._terminal_on_life_loss else None
        return Transition._make((obs, action, reward, next_obs, terminated, truncated)), life_lost, past

    def _by_seed(self, arrays: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
        if not self.placement.vmapped:
            return arrays
        return tuple(flat.reshape(len(self.placement.lanes), -1, *flat.shape[1:]) for flat in arrays)

    def _flat(self, by_seed: Array) -> np.ndarray:
        array = np.asarray(by_seed)
        return array.reshape(len(array) * array.shape[1], *array.shape[2:]) if self.placement.vmapped else array


def _select_acting_state(state: RunState) -> RunState:
    """Return `state` without the fields that `_act` does not read, since a call pays for every array it is given."""
    used_names = ("iteration", "seed", "learner", "obs_moments")
    return RunState._make(value if name in used_names else None for name, value in state._asdict().items())


def _act(loop: Loop, state: RunState, obs: Raw, past: Past | None, step: Array, random: bool) -> Actions:
    draw = loop.draw_acting(state.seed, state.iteration, step, random)
    action, past = loop.act(loop.agent(state), obs, past, draw, random)
    return action, loop.spaces.action.to_env(action), past


def _learn(
    loop: Loop,
    state: RunState,
    steps: Transition,
    life_lost: Array | None,
    obs: Raw,
    past: Past | None,
    data: Data | None,
    phase: Phase,
) -> tuple[RunState, Actions | None]:
    draws = loop.draw_batches(state.seed, state.iteration) if phase.learns else None
    state = loop.learn(state, steps, {}, past, draws, data, life_lost)
    is_last_phase = phase.learns and not phase.random
    return state, _act(loop, state, obs, past, jnp.uint32(0), random=False) if is_last_phase else None
