"""What the two drivers share: compiling the loop's functions, and reading a group's state between chunks."""

import ctypes
import dataclasses
import functools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from paceline.experience.mixture import Data
from paceline.experience.replay import Replay
from paceline.experience.rollout import Rollout
from paceline.experience.transition import Transition
from paceline.training.agent import Agent
from paceline.training.budget import Budget
from paceline.training.evaluation import Episodes, Exam, OnProgress
from paceline.training.feed import Feed
from paceline.training.footprint import check_fits
from paceline.training.loop import KNOB_AXES, SEED_AXES, Knobs, Loop, RunState
from paceline.training.placement import Lanes, Placement, size_in_bytes

Arrays = dict[str, np.ndarray]


class Interrupted(Exception):
    """An evaluation was given up, so that the run can be saved without waiting for it."""


class Program(NamedTuple):
    """`function(loop, *arguments)` for one seed, with the arguments' shapes for a whole group."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    in_axes: tuple[Any, ...]
    out_axes: Any = 0
    donates_state: bool = False
    brief: bool = False
    """Called at every env step, so that the cost of the call is what counts."""


@dataclasses.dataclass
class Group:
    """Lanes that run in one call."""

    lanes: Lanes
    knobs: Knobs
    state: RunState
    updates_logged: int = 0
    next_actions: Any = None
    """For a host env: chosen ahead by the last update."""
    last_steps: Transition | None = None
    """For a host env: what the last iteration added to the replay ring."""

    @property
    def seeds(self) -> tuple[int, ...]:
        return tuple(lane.seed for lane in self.lanes)


class Driver:
    """By itself it has no env, and can only learn from a dataset."""

    def __init__(self, loop: Loop, budget: Budget, exam: Exam, placement: Placement, feed: Feed | None) -> None:
        self.loop, self.budget, self.exam, self.placement, self.feed = loop, budget, exam, placement, feed
        self.data_shapes, self.data_axes = (None, None) if feed is None else (feed.shapes, feed.axes)
        self.compiled: dict[str, jax.stages.Compiled] = {}
        self._knob_shapes = Knobs._make((loop.knobs.counts, self.shaped(loop.knobs.floats.shape, np.float32)))
        self.seed_shapes = self.shaped((), np.uint32)
        self.set_experience(loop.experience)
        check_fits(
            placement, self.state_shapes, feed, len(placement.lanes) * size_in_bytes(jax.eval_shape(loop.blank_steps))
        )

    def set_experience(self, experience: Rollout | Replay) -> None:
        """Give the state the shapes of `experience`. Programs that were compiled before no longer fit it."""
        self.loop = dataclasses.replace(self.loop, experience=experience)
        self._init = self._jit(Program(self.init, (self.seed_shapes,), (0,), SEED_AXES))
        self.state_shapes: RunState = self._init.out_info

    def init(self, loop: Loop, seed: Array) -> RunState:
        """One seed's first state."""
        return loop.init(seed)

    def programs(self, agent_shapes: Agent) -> dict[str, Program]:
        """What else there is to compile, the slowest first."""
        return {}

    def play(self, group: Group, start: int, stop: int, data: Data | None) -> None:
        """Run the iterations from `start` up to `stop`, which take env steps."""
        raise NotImplementedError

    def evaluate(self, group: Group, agent: Agent, policy: str | None, on_progress: OnProgress) -> list[Episodes]:
        """Each seed's episodes. It calls `on_progress` between compiled calls."""
        return []

    def advance(self, group: Group, start: int, stop: int) -> None:
        """Run the iterations from `start` up to `stop`, all offline or all not."""
        for first, end, data in (
            [(start, stop, None)] if self.feed is None else self.feed.spans(group.lanes, start, stop)
        ):
            if first < 0:
                group.state = self.call("study", group, group.state, np.uint32(self.budget.updates(end)), data)
            else:
                self.play(group, first, end, data)

    @property
    def policies(self) -> tuple[str | None, ...]:
        """Those that are evaluated. None is the usual one."""
        return (None, *self.loop.algorithm.policies[1:])

    def lowered(self) -> Iterator[tuple[str, jax.stages.Lowered, dict[str, Any]]]:
        """Each program's name, code and compiler options."""

        def inspect(loop: Loop, state: RunState) -> tuple[Agent, Array]:
            return loop.agent(state), loop.is_finite(state)

        update_size = self.loop.experience.batch_size * size_in_bytes(self.state_shapes.learner)
        options = functools.partial(
            self.placement.compiler_options, update_size, in_order=isinstance(self.loop.experience, Rollout)
        )
        yield "init", self._init.lower(), options()
        inspection = self._jit(Program(inspect, (self.state_shapes,), (SEED_AXES,)))
        for name, program in (self._offline_programs() | self.programs(inspection.out_info[0])).items():
            yield name, self._jit(program).lower(), options(program.brief)
        yield "inspect", inspection.lower(), options()

    def compile(self) -> None:
        """Compile every program, and refuse a run whose state and scratch space would not fit in memory."""
        self.compile_programs()
        scratch = (getattr(program.memory_analysis(), "temp_size_in_bytes", 0) for program in self.compiled.values())
        at_once = self.placement.threads * len(self.placement.devices)
        check_fits(self.placement, self.state_shapes, self.feed, at_once * max(scratch))

    def compile_programs(self) -> None:
        # Tracing holds the interpreter's lock and compiling does not, so one program is traced while the last compiles.
        with ThreadPoolExecutor() as pool:
            jobs = {name: pool.submit(code.compile, options) for name, code, options in self.lowered()}
        self.compiled = {name: job.result() for name, job in jobs.items()}
        if sys.platform == "linux":
            ctypes.CDLL(None).malloc_trim(0)  # glibc would keep what the compiler freed: gigabytes, on Craftax.

    def compile_one(self, program: Program) -> Callable[..., Any]:
        """It takes a group's knobs first."""
        return self._jit(program).lower().compile()

    def start(self, lanes: Lanes, floats: Sequence[Sequence[float]]) -> Group:
        """With each lane's float settings."""
        knobs = Knobs.of(self.budget, np.reshape(floats, self._knob_shapes.floats.shape))
        knobs = jax.device_put(knobs, self.placement.sharding(KNOB_AXES))
        state = jax.block_until_ready(self.compiled["init"](knobs, self.seed_array([lane.seed for lane in lanes])))
        for name in ("obs_moments", "return_moments"):
            if self.feed is not None and getattr(state, name) is not None:
                given = jax.tree.map(
                    lambda x: np.broadcast_to(x, self.placement.seed_shape + x.shape), getattr(self.feed, name)
                )
                state = state._replace(**{name: jax.device_put(given, self.placement.sharding(0))})
        return Group(lanes, knobs, state)

    def open(self) -> None:
        """Get the envs ready."""

    def close(self) -> None:
        """Release what `open` took."""

    def save_envs(self, group: Group) -> Arrays:
        """What the envs need to carry on and the state does not hold. Each array leads with the group's seeds."""
        return {}

    def restore_envs(self, groups: list[Group], arrays: Arrays) -> int:
        """Given those arrays for all seeds, says how many env copies had to begin a new episode instead."""
        return 0

    def inspect(self, group: Group) -> tuple[Agent, list[bool]]:
        """The group's agents as they are now, and whether each seed's numbers are all finite."""
        agent, finite = self.call("inspect", group, group.state)
        return agent, self.placement.fetch(finite).tolist()

    def drain(self, group: Group, iteration: int) -> list[dict[str, float]]:
        """Each seed's training metrics since the last call."""
        tally, updates = group.state.tally, self.budget.updates(iteration)
        means = self.placement.fetch(tally).means(updates - group.updates_logged)
        cleared = jax.tree.map(lambda sums: np.zeros(sums.shape, sums.dtype), tally)
        group.state, group.updates_logged = group.state._replace(tally=cleared), updates
        if self.feed is None or iteration > 0 or "validate" not in self.compiled:
            return means
        checked = self.placement.split(
            self.call("validate", group, group.state, self.feed.validation_batch(group.lanes, updates))
        )
        losses = (
            {f"validation/{name}": float(x.mean()) for name, x in each.items() if name.startswith("loss/")}
            for each in checked
        )
        return list(map(operator.or_, means, losses))

    def call(self, name: str, group: Group, *arguments: Any) -> Any:
        return self.compiled[name](group.knobs, *arguments)

    def seed_array(self, seeds: Sequence[int]) -> np.ndarray:
        return np.array(seeds, np.uint32).reshape(self.placement.seed_shape)

    def shaped(self, shape: tuple[int, ...], dtype: Any) -> jax.ShapeDtypeStruct:
        """An argument that each seed has one of."""
        return jax.ShapeDtypeStruct(self.placement.seed_shape + shape, dtype)

    def _offline_programs(self) -> dict[str, Program]:
        if self.feed is None or not self.budget.offline:
            return {}
        arguments, axes = (self.state_shapes, np.uint32(0), self.data_shapes), (SEED_AXES, None, self.data_axes)
        programs = {"study": Program(Loop.study, arguments, axes, SEED_AXES, donates_state=True)}
        if self.feed.dataset.validation is None:
            return programs
        return programs | {
            "validate": Program(Loop.validate, (self.state_shapes, self.feed.batch_shapes), (SEED_AXES, 0))
        }

    def _jit(self, program: Program) -> jax.stages.Traced:
        def with_loop(knobs: Knobs, *arguments: Any) -> Any:
            return program.function(self.loop.traced(knobs), *arguments)

        placement, axes = self.placement, (KNOB_AXES, *program.in_axes)
        return jax.jit(
            placement.over_seeds(with_loop, axes, program.out_axes),
            in_shardings=placement.sharding(axes),
            out_shardings=placement.sharding(program.out_axes),
            donate_argnums=(1,) if program.donates_state else (),
        ).trace(self._knob_shapes, *program.arguments)
