"""Takes the seeds of a run, or of several that differ only in floats, through training in rounds.

A round lasts about half a second and ends with all seeds at the same iteration. Between rounds the caller
writes files and notices signals. Where rounds end never changes the result.
"""

import collections
import contextlib
import dataclasses
import functools
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import jax
import numpy as np

from paceline.envs.interface import CompiledEnv, HostEnv
from paceline.experience.mixture import Mixture
from paceline.experience.replay import Replay
from paceline.experience.rollout import Rollout
from paceline.settings.experiment import Experiment
from paceline.settings.run import LONGEST_LOG_INTERVAL
from paceline.training import snapshots
from paceline.training.agent import Agent
from paceline.training.budget import Budget
from paceline.training.compiled_driver import CompiledDriver
from paceline.training.driver import Arrays, Driver, Group, Interrupted
from paceline.training.evaluation import Exam
from paceline.training.evaluation_progress import EvaluationProgress
from paceline.training.feed import Feed
from paceline.training.final_slots import FinalSlots
from paceline.training.host_driver import HostDriver
from paceline.training.loop import Knobs, Loop
from paceline.training.naming import by_name, filled
from paceline.training.non_finite import NonFinite, decode_event
from paceline.training.placement import Lane, Lanes, Placement, find_devices, row
from paceline.training.snapshots import Segment

_ROUND_SECONDS = 0.5
_FASTEST_GROWTH = 8
_FEW_PRODUCTS = 2**19
"""In an iteration's updates, roughly. These take less time than a call does."""

Result = TypeVar("Result")


class Progress(NamedTuple):
    """How far a run has come. All seeds share it."""

    iteration: int
    updates_logged: int
    evaluation_due: bool
    failed: list[int]
    good_at: int
    """The iteration of the last log or evaluation, whose agents are those that a failing seed is left with."""


class Snapshot(NamedTuple):
    """One run, but for its ring. Each array leads with its seeds."""

    progress: Progress
    state: Arrays
    envs: Arrays
    good: Arrays


class Report(NamedTuple):
    """Where one seed stood at one moment."""

    seed: int
    env_steps: int
    updates: int
    step: int
    metrics: dict[str, float]
    agent: Agent | None = None
    """To be saved."""
    failed: bool = False
    """Its numbers are no longer finite. This is its last report, of the last moment at which they were."""
    evaluated: bool = False
    run: int = 0
    non_finite: NonFinite | None = None
    """Why it `failed`."""


class Good(NamedTuple):
    """A lane's last agent that was known to be finite. Taking it out from among thousands waits until it is needed."""

    iteration: int
    agents: Agent
    place: int

    @property
    def agent(self) -> Agent:
        return row(self.agents, self.place)


def sizes_of(experiment: Experiment) -> tuple[Rollout | Replay, Budget]:
    """Refuses those that do not fit together."""
    settings = experiment.settings
    experience = experiment.algorithm.experience(experiment.env.spaces, settings.envs)
    if isinstance(experience, Mixture) and (data := experiment.dataset) is not None:
        experience = dataclasses.replace(experience, data_rows=len(data.training.picks), plays=settings.steps > 0)
    return experience, Budget.of(settings.steps, experience, settings.offline_updates)


def _is_python_bound(experiment: Experiment, experience: Rollout | Replay) -> bool:
    """Whether its time goes to stepping a host env and calling programs, rather than to its networks."""
    env, hidden, updates = experiment.env, experiment.algorithm.hidden, experience.updates_per_iteration
    products = updates * experience.batch_size * sum(width**2 for width in hidden)
    is_light = (updates < experience.length or products <= _FEW_PRODUCTS) and not env.spaces.obs.has_images
    return isinstance(env, HostEnv) and is_light and not experiment.settings.offline_updates


class Trainer:
    def __init__(self, experiment: Experiment, *others: Experiment) -> None:
        """Checks that the runs are possible. Nothing is compiled or allocated yet."""
        algorithm, env, settings = experiment.algorithm, experiment.env, experiment.settings
        self.settings, (experience, self.budget) = settings, sizes_of(experiment)
        self._floats = [[*each.algorithm.floats().values()] for each in (experiment, *others)]
        lanes = [Lane(i, seed) for i, each in enumerate((experiment, *others)) for seed in each.settings.seed_list]
        python_bound = _is_python_bound(experiment, experience)
        self.placement = Placement.choose(find_devices(settings.device), lanes, python_bound, settings.deterministic)
        knobs = Knobs.of(self.budget, self._floats[0])
        normalizes = (settings.normalize_obs, settings.normalize_reward)
        loop = Loop(algorithm, env.spaces, experience, *normalizes, knobs, settings.normalizer)
        self._feed = None
        if isinstance(experience, Mixture) and experiment.dataset is not None:
            self._feed = Feed(experiment.dataset, experience, self.budget, self.placement, settings.stream_data)
        parts = (loop, self.budget, Exam.of(settings), self.placement, self._feed)
        if isinstance(env, HostEnv):
            self.driver: Driver = HostDriver(
                env,
                settings.env_workers,
                *parts,
                terminal_on_life_loss=settings.terminal_on_life_loss and env.has_lives,
            )
        else:
            self.driver = CompiledDriver(env, *parts) if isinstance(env, CompiledEnv) else Driver(*parts)
        self.final_slots = FinalSlots(self.driver)
        self.iteration, self.evaluation_due = -self.budget.offline, settings.eval_every > 0
        score_fractions = settings.score_fractions or env.scored_at
        self._marks = self.budget.marks(score_fractions)
        self.scored_steps = [*map(self.budget.step, self._marks[-len(score_fractions) :])]
        self.eval_seconds, self._env = 0.0, env
        self.say: Callable[[str], None] = lambda message: None
        """Gets the progress messages of a long evaluation."""
        self.groups: list[Group] = []
        self._failed = {lane for lane in self.placement.lanes if lane.run < 0}
        self._good: dict[Lane, Good] = {}
        self._pool = ThreadPoolExecutor(self.placement.threads)

    @contextlib.contextmanager
    def started(self) -> Generator[None]:
        """Compile, and give every seed its first state and its envs."""
        with contextlib.closing(self.driver), self._feed or contextlib.nullcontext(), self._pool:
            self.driver.open()
            self.driver.compile()
            self.groups = [
                self.driver.start(lanes, [self._floats[max(lane.run, 0)] for lane in lanes])
                for lanes in self.placement.groups
            ]
            self._remember_agents()
            yield

    def snapshots(self) -> list[Snapshot]:
        lanes, logged = self.placement.lanes, max(group.updates_logged for group in self.groups)
        good = by_name(jax.tree.map(lambda *each: np.stack(each), *(self._good[lane].agent for lane in lanes)))
        whole = (snapshots.take(self.driver, self.groups), snapshots.take_envs(self.driver, self.groups), good)

        def snapshot(rows: slice) -> Snapshot:
            failed = sorted(lane.seed for lane in lanes[rows] if lane in self._failed)
            good_at = max(self._good[lane].iteration for lane in lanes[rows])
            progress = Progress(self.iteration, logged, self.evaluation_due, failed, good_at)
            return Snapshot(progress, *({name: x[rows] for name, x in arrays.items()} for arrays in whole))

        return [snapshot(self.placement.rows(run)) for run in range(len(self._floats))]

    @property
    def finished(self) -> bool:
        return not self._live_groups() or (self.iteration == self.budget.iterations and not self.evaluation_due)

    def start_from(self, learnt: Sequence[Arrays]) -> None:
        snapshots.put(self.driver, self.groups, self._for_all_lanes(learnt))
        self._remember_agents()

    def restore(self, saved: Sequence[Snapshot], rings: Sequence[Iterable[tuple[Segment, np.ndarray]]]) -> int:
        """Carry on from there, which is the same moment for every run. Says how many env copies began a new episode."""
        progresses, *parts = zip(*saved, strict=True)
        state, envs, good = map(self._for_all_lanes, parts)
        agents = filled(self._good[self.placement.lanes[0]].agents, good)
        for i, lane in enumerate(self.placement.lanes):
            self._good[lane] = Good(progresses[max(lane.run, 0)].good_at, agents, i)
        self._failed |= {Lane(run, seed) for run, progress in enumerate(progresses) for seed in progress.failed}
        self.iteration, self.evaluation_due = progresses[0].iteration, progresses[0].evaluation_due
        for group in self.groups:
            clock = np.uint32(max(self.iteration, 0)), np.uint32(self.budget.updates(self.iteration))
            iteration, updates = jax.device_put(clock, self.placement.sharding(None))
            group.state = group.state._replace(iteration=iteration, updates=updates)
            group.updates_logged = max(progress.updates_logged for progress in progresses)
        snapshots.put(self.driver, self.groups, state)
        snapshots.put_segments(self.driver, self.groups, rings)
        return self.driver.restore_envs(self.groups, envs)

    def rounds(self, interrupted: Callable[[], bool] = lambda: False) -> Iterator[list[Report]]:
        """Once `interrupted`, it may end early, with an evaluation still due."""
        budget, size = self.budget, 1
        if failures := self._for_all(self._check):
            yield failures
        while not self.finished:
            if self.evaluation_due:
                try:
                    yield self._evaluate_all(interrupted)
                except Interrupted:
                    return
                continue
            next_slot_check = self.final_slots.reserve(self.groups, self.iteration)
            start, began = self.iteration, time.perf_counter()
            evaluation = min(
                budget.next_due(start, self.settings.eval_every), *(mark for mark in self._marks if mark > start)
            )
            # Warm-up is far quicker than learning, so its pace says nothing about what follows.
            phase_end = budget.phase_end(start)
            stop = min(start + size, evaluation, phase_end, next_slot_check)
            reports = self._for_all(functools.partial(self._train, start=start, stop=stop))
            fitting = int((stop - start) * _ROUND_SECONDS / (time.perf_counter() - began))
            size = 1 if stop == phase_end else max(1, min(fitting, size * _FASTEST_GROWTH))
            self.iteration, self.evaluation_due = stop, stop == evaluation
            yield reports

    def agents(self) -> list[Report]:
        """Each seed's agent as it is now, without evaluating it."""
        return self._for_all(lambda group: self._with_agents(group, self.iteration, None))

    def _train(self, group: Group, start: int, stop: int) -> list[Report]:
        reports, log, log_every = [], start, self.settings.log_every or LONGEST_LOG_INTERVAL
        while start < stop:
            log = self.budget.next_due(start, log_every)
            self.driver.advance(group, start, min(log, stop))
            start = min(log, stop)
            if start == log:
                reports += self._with_agents(group, start, self.driver.drain(group, start), saved=False)
        return reports if stop == log else reports + self._check(group)

    def _for_all_lanes(self, runs: Sequence[Arrays]) -> Arrays:
        """Spare lanes take copies of the last."""
        counts = collections.Counter(lane.run for lane in self.placement.lanes if lane.run >= 0)
        rows = np.minimum(np.arange(len(self.placement.lanes)), counts.total() - 1)
        return {name: x[rows] for name, x in snapshots.joined(runs, [*counts.values()]).items()}

    def _check(self, group: Group) -> list[Report]:
        """A seed that is no longer finite would fail at its next log. It fails now, with the same result."""
        finite = self.driver.inspect(group)[1]
        failing = [(i, lane) for i, lane in enumerate(group.lanes) if not finite[i] and lane not in self._failed]
        return [report for i, lane in failing for report in self._fail(lane, self._find_cause(group, i))]

    def _remember_agents(self) -> None:
        for group in self.groups:
            agents = self.placement.fetch(self.driver.inspect(group)[0])
            self._good |= {lane: Good(-self.budget.offline, agents, i) for i, lane in enumerate(group.lanes)}

    def _evaluate_all(self, interrupted: Callable[[], bool]) -> list[Report]:
        progress, step = EvaluationProgress(self.say, self.settings.eval_episodes), self.budget.step(self.iteration)
        causes: dict[Lane, NonFinite | None] = {}

        def evaluate(group: Group) -> tuple[Lanes, list[dict[str, float]]]:
            agent, metrics, seeds = self.driver.inspect(group)[0], [{} for _ in group.lanes], group.seeds

            def on_progress(finished_count: int, episode_steps: int) -> None:
                if interrupted():
                    raise Interrupted
                progress.report(seeds, finished_count, episode_steps)

            for policy in self.driver.policies:
                prefix = "eval/" if policy is None else f"eval/{policy}/"
                played = self.driver.evaluate(group, agent, policy, on_progress)
                for lane, means, episodes in zip(group.lanes, metrics, played, strict=False):
                    causes[lane] = causes.get(lane) or episodes.find_non_finite(step)
                    means |= {
                        prefix + name.removeprefix("eval/"): mean
                        for name, mean in self._env.scored(episodes.metrics()).items()
                    }
            return group.lanes, metrics

        def report(group: Group) -> list[Report]:
            failures = [each for lane in group.lanes if (cause := causes.get(lane)) for each in self._fail(lane, cause)]
            return failures + self._with_agents(group, self.iteration, metrics[group.lanes])

        began = time.perf_counter()
        try:
            metrics = dict(self._map(evaluate))
        finally:
            self.eval_seconds += time.perf_counter() - began
        self.evaluation_due = False
        return self._for_all(report)

    def _with_agents(
        self, group: Group, iteration: int, metrics: list[dict[str, float]] | None, saved: bool = True
    ) -> list[Report]:
        """Moments that have `metrics` are fixed by the settings, so only those are remembered as good."""
        reports, (agents, finite) = [], self.driver.inspect(group)
        agents, moment = self.placement.fetch(agents), self._moment(iteration)
        for i, lane in enumerate(group.lanes):
            means = {} if metrics is None else self._env.scored(metrics[i])
            if lane in self._failed:
                continue
            if not (finite[i] and all(map(math.isfinite, means.values()))):
                reports += self._fail(lane, self._find_cause(group, i))
                continue
            agent, evaluated = row(agents, i) if saved else None, saved and metrics is not None
            reports.append(Report(lane.seed, *moment, means, agent, evaluated=evaluated, run=lane.run))
            if metrics is not None:
                self._good[lane] = Good(iteration, agents, i)
        return reports

    def _find_cause(self, group: Group, lane_index: int) -> NonFinite:
        code, budget = int(np.ravel(np.asarray(group.state.non_finite_code))[lane_index]), self.budget
        return decode_event(code, self.settings.envs, budget.env_steps(int(group.state.iteration)), budget.offline)

    def _fail(self, lane: Lane, cause: NonFinite) -> list[Report]:
        if lane in self._failed:
            return []
        self._failed.add(lane)
        good = self._good[lane]
        moment = self._moment(good.iteration)
        return [Report(lane.seed, *moment, {}, good.agent, failed=True, run=lane.run, non_finite=cause)]

    def _moment(self, iteration: int) -> tuple[int, int, int]:
        return self.budget.env_steps(iteration), self.budget.updates(iteration), self.budget.step(iteration)

    def _live_groups(self) -> list[Group]:
        return [group for group in self.groups if not self._failed.issuperset(group.lanes)]

    def _map(self, work: Callable[[Group], Result]) -> list[Result]:
        return list((self._pool.map if len(self.groups) > 1 else map)(work, self._live_groups()))

    def _for_all(self, work: Callable[[Group], list[Report]]) -> list[Report]:
        return sorted((report for each in self._map(work) for report in each), key=lambda report: report.step)
