"""The driver for compiled envs: any number of iterations in one call."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from paceline.envs.compiled import Chance, CompiledCopies
from paceline.envs.interface import CompiledEnv
from paceline.experience.mixture import Data
from paceline.experience.transition import Transition
from paceline.maths.bundles import Bundle, bundle
from paceline.maths.random import Purpose, stream
from paceline.training.agent import Agent, after
from paceline.training.budget import Phase
from paceline.training.driver import Driver, Group, Program
from paceline.training.evaluation import Episodes, OnProgress, WaveState
from paceline.training.loop import SEED_AXES, Loop, RunState
from paceline.training.placement import size_in_bytes

_BLOCK_BYTES = 2**18
_LONGEST_BLOCK = 64


class Draws(NamedTuple):
    """All that is random in one iteration."""

    acting: Array
    chance: Chance
    batches: Array | None


class CompiledDriver(Driver):
    def __init__(self, env: CompiledEnv, loop: Loop, *others: Any) -> None:
        self.env, self.copies = env, CompiledCopies(env, loop.experience.envs)
        super().__init__(loop, *others)

    def init(self, loop: Loop, seed: Array) -> RunState:
        key = stream(seed, Purpose.FIRST_RESET)
        position = self.copies.reset(key)
        state, action = jax.tree.map(lambda copies: copies[0], (position.state, loop.blank_steps().action[0]))
        outcome = jax.eval_shape(self.env.step, key, state, loop.spaces.action.to_env(action))
        return loop.init(seed, bundle(position), tuple(outcome.info))

    def programs(self, agent_shapes: Agent) -> dict[str, Program]:
        def run(phase: Phase) -> Program:
            function = functools.partial(self._run, phase=phase)
            return Program(
                function,
                (self.state_shapes, np.uint32(0), self.data_shapes),
                (SEED_AXES, None, self.data_axes),
                SEED_AXES,
                donates_state=True,
            )

        def play(loop: Loop, agent: Agent, seed: Array, *arguments: Any, policy: str | None) -> WaveState:
            act = functools.partial(self.exam.act, loop.algorithm.acting_with(policy), loop.spaces, agent, seed)
            return self.exam.advance_wave(self.env, act, *arguments)

        runs = {str(phase): run(phase) for phase, *_ in reversed(self.budget.phases())}
        # Jitted, so that the env is traced once for both the shapes and the program.
        init_wave = jax.jit(functools.partial(self.exam.init_wave, self.env))
        numbers = np.zeros(self.exam.envs, np.int32)
        init = Program(lambda _, *given: init_wave(*given), (agent_shapes, self.seed_shapes, numbers), (0, 0, None))
        arguments = (agent_shapes, self.seed_shapes, self._jit(init).out_info, np.int32(0), np.int32(0))
        evaluations = {
            f"evaluate_{name}": Program(functools.partial(play, policy=name), arguments, (0, 0, 0, None, None))
            for name in self.policies
        }
        return runs | evaluations | {"init_wave": init}

    def play(self, group: Group, start: int, stop: int, data: Data | None) -> None:
        for phase, _, end in self.budget.phases(start, stop):
            group.state = self.call(str(phase), group, group.state, np.uint32(end), data)

    def evaluate(self, group: Group, agent: Agent, policy: str | None, on_progress: OnProgress) -> list[Episodes]:
        init, advance = (
            functools.partial(self.call, name, group, agent, self.seed_array(group.seeds))
            for name in ("init_wave", f"evaluate_{policy}")
        )
        return self.exam.play_compiled(init, advance, on_progress)

    def _run(self, loop: Loop, state: RunState, stop: Array, data: Data | None, phase: Phase) -> RunState:
        """Iterate up to `stop`. Random numbers are cheaper in bulk, so they are drawn for a block at a time.

        Blocks start at multiples of their length, so where a call starts and stops changes no bit.
        """
        draw = functools.partial(self._draw, loop, state.seed, phase=phase)
        length = int(np.clip(_BLOCK_BYTES // size_in_bytes(jax.eval_shape(draw, state.iteration)), 1, _LONGEST_BLOCK))

        def run_block(state: RunState) -> RunState:
            first = state.iteration // length * length
            block = jax.vmap(draw)(first + jnp.arange(length, dtype=jnp.uint32))

            def iterate(state: RunState) -> RunState:
                draws = jax.tree.map(lambda rows: rows[state.iteration - first], block)
                return self._iterate(loop, state, draws, data, phase)

            end = first + jnp.minimum(stop - first, length)
            return jax.lax.while_loop(lambda state: state.iteration < end, iterate, state)

        return jax.lax.while_loop(lambda state: state.iteration < stop, run_block, state)

    def _draw(self, loop: Loop, seed: Array, iteration: Array, phase: Phase) -> Draws:
        steps = jnp.arange(loop.experience.length, dtype=jnp.uint32)
        return Draws(
            jax.vmap(lambda step: loop.draw_acting(seed, iteration, step, phase.random))(steps),
            self.copies.draw(stream(seed, Purpose.ENV, iteration), len(steps)),
            loop.draw_batches(seed, iteration) if phase.learns else None,
        )

    def _iterate(self, loop: Loop, state: RunState, draws: Draws, data: Data | None, phase: Phase) -> RunState:
        agent = loop.agent(state)

        def step(carry: tuple[Bundle, Any], draw: tuple[Array, Chance]) -> tuple[tuple[Bundle, Any], Bundle]:
            position = carry[0].unbundle()
            action, past = loop.act(agent, position.obs, carry[1], draw[0], phase.random)
            following, (reached, reward, terminated, truncated, info) = self.copies.step(position, action, draw[1])
            transition = Transition(position.obs, action, reward, reached.obs, terminated, truncated)
            return (bundle(following), after(past, transition.ended)), bundle((transition, info))

        (position, past), history = jax.lax.scan(step, (state.position, state.past), (draws.acting, draws.chance))
        steps, info = history.unbundle()
        return loop.learn(state._replace(position=position), steps, info, past, draws.batches, data)
