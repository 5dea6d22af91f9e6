"""The one loop, as pure functions of one seed's state: act for n steps, store them, make m updates.

A driver supplies the env steps in between, from inside a compiled program or from Python.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from paceline.algorithms.base import Algorithm, Metrics, OnPolicy
from paceline.algorithms.optimization import Clock
from paceline.envs.observations import Raw
from paceline.envs.spaces import Spaces
from paceline.experience.mixture import Data, Mixture
from paceline.experience.replay import Replay, Ring
from paceline.experience.rollout import Rollout
from paceline.experience.transition import Batch, Transition
from paceline.maths.random import Purpose, stream
from paceline.maths.statistics import NORMALIZERS, Moments
from paceline.networks.inputs import Past
from paceline.networks.layers import precision
from paceline.training.agent import Agent, ObsMoments, add_to_moments, after, first_moments, observe
from paceline.training.budget import Budget
from paceline.training.non_finite import NO_EVENT, record_first_event
from paceline.training.one_step_targets import run_update
from paceline.training.tally import Tally, count_endings, follow_episodes

Sampler = Callable[[Array, Array], Any]
"""From a draw and the count of updates to a batch."""


class RunState(NamedTuple):
    """Everything that changes in a run. Only a host env's own insides are not here."""

    iteration: UInt32[Array, ""]
    updates: UInt32[Array, ""]
    seed: UInt32[Array, ""]
    learner: Any
    ring: Ring | None
    obs_moments: ObsMoments | None
    return_moments: Moments | None
    position: Any
    """Where the env copies are, in the driver's own form."""
    episodes: Float[Array, "3 env"]
    tally: Tally
    past: Past | None
    """The memory of each env copy, between iterations."""
    non_finite_code: UInt32[Array, ""]
    """The first NaN or infinity. No checkpoint holds it, since the seed fails before the next one."""


SEED_AXES = RunState._make(None if name in ("iteration", "updates") else 0 for name in RunState._fields)
"""The clock has no seed axis, so under vmap it still drives real loops and writes in place."""


class Knobs(NamedTuple):
    """Numbers that programs take as arguments, so that other values need no other program."""

    counts: UInt32[Array, " 3"]
    floats: Float[Array, " setting"]
    """The algorithm's, in its order. Each lane has its own."""

    @classmethod
    def of(cls, budget: Budget, floats: Any) -> "Knobs":
        counts = (budget.iterations, budget.warmup, budget.updates(budget.iterations))
        return cls._make((np.array(counts, np.uint32), np.array(floats, np.float32)))

    @property
    def iterations(self) -> Array:
        return self.counts[0]

    @property
    def warmup(self) -> Array:
        return self.counts[1]

    @property
    def updates(self) -> Array:
        return self.counts[2]


KNOB_AXES = Knobs._make((None, 0))


@dataclasses.dataclass(frozen=True)
class Loop:
    algorithm: Algorithm
    spaces: Spaces
    experience: Rollout | Replay
    normalize_obs: bool
    normalize_reward: bool
    knobs: Knobs
    normalizer: str = "standard"

    def traced(self, knobs: Knobs) -> "Loop":
        floats = {name: knobs.floats[i] for i, name in enumerate(self.algorithm.floats())}
        return dataclasses.replace(self, algorithm=self.algorithm.with_floats(floats), knobs=knobs)

    def init(self, seed: Array, position: Any = None, info_keys: tuple[str, ...] = ()) -> RunState:
        envs = self.experience.envs
        state = RunState(
            iteration=jnp.uint32(0),
            updates=jnp.uint32(0),
            seed=seed,
            learner=self.algorithm.init(self.spaces, stream(seed, Purpose.WEIGHTS)),
            ring=self.experience.init() if isinstance(self.experience, Replay) else None,
            obs_moments=first_moments(self.spaces, self.normalizer) if self.normalize_obs else None,
            return_moments=NORMALIZERS[self.normalizer].start(()) if self.normalize_reward else None,
            position=position,
            episodes=jnp.zeros((3, envs)),
            tally=Tally(jnp.zeros((3, envs)), {key: jnp.zeros(envs) for key in info_keys}, {}),
            past=None,
            non_finite_code=jnp.asarray(NO_EVENT),
        )
        state = state._replace(past=self.agent(state).blank_past(envs))
        metrics = {name: jnp.zeros(shape.shape) for name, shape in jax.eval_shape(self.trial_update, state).items()}
        # Weakly typed leaves would change type in the first update.
        return jax.tree.map(lambda x: x.astype(x.dtype), state._replace(tally=state.tally._replace(metrics=metrics)))

    def agent(self, state: RunState) -> Agent:
        return Agent(self.algorithm.policy(state.learner), state.obs_moments)

    def draw_acting(self, seed: Array, iteration: Array, step: Array, random: bool) -> Array:
        key, batch = stream(seed, Purpose.ACTING, iteration * self.experience.length + step), (self.experience.envs,)
        if random:
            return self.spaces.action.draw(key, batch)
        return self.algorithm.noise(self.spaces, key, batch, iteration / self.knobs.iterations)

    def act(self, agent: Agent, obs: Raw, past: Past | None, draw: Array, random: bool) -> tuple[Array, Past | None]:
        if random:
            return self.spaces.action.random(draw, self.spaces.encode(obs).mask), past
        return agent.act(self.algorithm, self.spaces, obs, past, draw)

    def draw_batches(self, seed: Array, iteration: Array) -> Array:
        return self.experience.draw(stream(seed, Purpose.SAMPLING, iteration))

    def learn(
        self,
        state: RunState,
        steps: Transition,
        info: Mapping[str, Array],
        past: Past | None,
        draws: Array | None,
        data: Data | None,
        life_lost: Array | None = None,
    ) -> RunState:
        """Finish an iteration, given its env steps and the memory after them. Without `draws` it makes no update.

        The steps where `life_lost` is set are terminal in a rollout's targets, but not for returns or the memory.
        """
        episodes, (returns, lengths, discounted) = follow_episodes(state.episodes, steps, self.algorithm.discount)
        state = state._replace(episodes=episodes, tally=count_endings(state.tally, steps, returns, lengths, info))
        adapts = not isinstance(self.experience, Mixture)  # A dataset's statistics hold for the whole run.
        if state.return_moments is not None and adapts:
            state = state._replace(return_moments=state.return_moments.add(discounted))
        if isinstance(self.experience, Replay) and state.ring is not None:
            state = state._replace(ring=self.experience.add(state.ring, steps, state.iteration))
        obs_moments = state.obs_moments
        if obs_moments is not None and adapts:
            obs_moments = add_to_moments(self.spaces, obs_moments, steps.obs)
        # With the standard normaliser, on-policy updates see observations exactly as acting did. The scale-free one
        # gives zeros until it has data, so its updates take the statistics that include these steps.
        if self.normalizer == "scale-free":
            state = state._replace(obs_moments=obs_moments)
        if draws is not None:
            state = self._update_all(state, self._sampler(state, steps, data, life_lost), draws)
        code = record_first_event(state.non_finite_code, self.spaces.obs, steps, state.tally.metrics, state.iteration)
        return state._replace(iteration=state.iteration + 1, past=past, obs_moments=obs_moments, non_finite_code=code)

    def study(self, state: RunState, stop: Array, data: Data) -> RunState:
        """Iterations with no env steps: one update each, on the dataset, until there have been `stop`."""
        store = self.experience
        assert isinstance(store, Mixture)

        def update(state: RunState) -> RunState:
            batch = self._normalized(state, store.from_data(data, state.seed, state.updates))
            learner, metrics = self._update(state, state.learner, batch, state.updates, offline=True)
            tally = state.tally._replace(metrics=jax.tree.map(jnp.add, state.tally.metrics, metrics))
            return state._replace(learner=learner, updates=state.updates + 1, tally=tally)

        return jax.lax.while_loop(lambda state: state.updates < stop, update, state)

    def validate(self, state: RunState, batch: Batch) -> Metrics:
        """The metrics of an update that is not made."""
        clock, key = (
            Clock(jnp.uint32(0), jnp.float32(0), offline=True),
            stream(state.seed, Purpose.UPDATE, state.updates),
        )
        return run_update(self.algorithm, state.learner, self._normalized(state, batch), key, clock)[1]

    def cut(self, state: RunState, last: Transition | None, lost: Array) -> tuple[RunState, Transition | None]:
        """End the episodes of the copies that are `lost`, uncounted, as a time limit after the `last` steps would."""
        if isinstance(self.experience, Replay) and state.ring is not None and last is not None:
            last = last._replace(truncated=last.truncated.at[-1].max(lost))
            state = state._replace(ring=self.experience.add(state.ring, last, state.iteration - 1))
        past = None if state.past is None else after(state.past, state.past.start | lost)
        return state._replace(episodes=jnp.where(lost, 0, state.episodes), past=past), last

    def is_finite(self, state: RunState) -> Array:
        watched = (
            state.learner,
            state.obs_moments,
            state.return_moments,
            state.episodes,
            state.tally._replace(info={}),
        )
        flags = [jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(watched)]
        return jnp.stack([*flags, state.non_finite_code == NO_EVENT]).all()

    def blank_steps(self) -> Transition:
        """Zeros in the shape of one iteration's transitions."""
        batch = (self.experience.length, self.experience.envs)
        obs, action = self.spaces.blank(batch), jnp.zeros(batch + self.spaces.action.shape, self.spaces.action.dtype)
        return Transition(obs, action, jnp.zeros(batch), obs, jnp.zeros(batch, bool), jnp.zeros(batch, bool))

    def trial_update(self, state: RunState) -> Metrics:
        """The metrics of an update on blank data, which is only ever traced."""
        if isinstance(store := self.experience, Mixture):
            return self.validate(state, store.from_data(store.blank_data(), state.seed, state.updates))
        sample = self._sampler(state, self.blank_steps(), None)
        batch = sample(self.draw_batches(state.seed, state.iteration)[0], state.updates)
        return self._update(state, state.learner, batch, state.updates)[1]

    def _sampler(
        self, state: RunState, steps: Transition, data: Data | None, life_lost: Array | None = None
    ) -> Sampler:
        experience, ring = self.experience, state.ring
        if isinstance(experience, Mixture) and ring is not None and data is not None:
            from_data = functools.partial(experience.from_data, data, state.seed)
            return lambda draw, updates: self._normalized(
                state, experience.mixed(from_data(updates), ring, draw, state.iteration)
            )
        if isinstance(experience, Replay) and ring is not None:
            return lambda draw, _: self._normalized(state, experience.sample(ring, draw, state.iteration))
        assert isinstance(experience, Rollout) and isinstance(self.algorithm, OnPolicy)
        rollout = self._normalized(state, steps)
        if life_lost is not None:
            rollout = rollout._replace(terminated=rollout.terminated | life_lost)
        if state.past is not None:
            first = jax.tree.map(lambda x: x[None], state.past)
            past = Past(first.carry, jnp.concatenate([first.start, steps.ended[:-1]]))
            rollout = rollout._replace(obs=rollout.obs._replace(past=past))
        with precision(self.algorithm.precision):  # As in the updates, so that PPO's first ratio is 1.
            sample = experience.sampler(self.algorithm.prepare(state.learner, rollout))
        return lambda draw, _: sample(draw)

    def _normalized(self, state: RunState, raw: Transition | Batch) -> Any:
        def transform_reward(reward: Array) -> Array:
            return self.algorithm.shaped(reward if state.return_moments is None else state.return_moments.scale(reward))

        if isinstance(raw, Batch):
            raw = raw.apply_discount(self.algorithm.discount, transform_reward)
        else:
            raw = raw._replace(reward=transform_reward(raw.reward))
        if isinstance(raw, Batch) and raw.first_obs is not None:
            raw = raw._replace(first_obs=observe(self.spaces, state.obs_moments, raw.first_obs))
        return raw._replace(
            obs=observe(self.spaces, state.obs_moments, raw.obs),
            next_obs=observe(self.spaces, state.obs_moments, raw.next_obs),
        )

    def _update(
        self, state: RunState, learner: Any, batch: Any, updates: Array, offline: bool = False
    ) -> tuple[Any, Metrics]:
        clock = Clock(updates, updates / jnp.maximum(self.knobs.updates - 1, 1), offline)
        batch = self.algorithm.augmented(batch, stream(state.seed, Purpose.AUGMENTATION, updates))
        with precision(self.algorithm.precision):
            return run_update(self.algorithm, learner, batch, stream(state.seed, Purpose.UPDATE, updates), clock)

    def _update_all(self, state: RunState, sample: Sampler, draws: Array) -> RunState:
        def update(index: Array | int, carry: tuple[Any, Metrics, Array]) -> tuple[Any, Metrics, Array]:
            learner, totals, updates = carry
            learner, metrics = self._update(state, learner, sample(draws[index], updates), updates)
            return learner, jax.tree.map(jnp.add, totals, metrics), updates + 1

        carry, due = (state.learner, state.tally.metrics, state.updates), self._updates_due(state.iteration)
        just_one = self.experience.updates_per_iteration == 1
        learner, totals, updates = update(0, carry) if just_one else jax.lax.fori_loop(0, due, update, carry)
        return state._replace(learner=learner, updates=updates, tally=state.tally._replace(metrics=totals))

    def _updates_due(self, iteration: Array) -> Array | int:
        """So that k iterations after warm-up, ⌊k × updates_per_iteration⌋ have been made."""
        ratio = self.experience.updates_per_iteration
        whole, rest = divmod(ratio.numerator, ratio.denominator)
        if rest == 0:
            return whole
        owed = (iteration - self.knobs.warmup) % ratio.denominator * rest % ratio.denominator
        return whole + (owed + rest >= ratio.denominator).astype(jnp.int32)
