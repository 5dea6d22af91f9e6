"""The run's clock in exact integers: iterations, the env steps and updates they stand for, and intervals."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from paceline.errors import InputError
from paceline.experience.replay import Replay
from paceline.experience.rollout import Rollout

_MOST = 2**32 - 1
_MAX_STEPS_PER_ITERATION = 2**31 - 1


class Phase(NamedTuple):
    """What an iteration does. Each phase of a run is a program of its own, and not a branch in one."""

    random: bool
    learns: bool

    def __str__(self) -> str:
        return ("train" if self.learns else "warm_up") + ("_at_random" if self.random else "")


@dataclasses.dataclass(frozen=True)
class Budget:
    """An iteration collects `steps_per_iteration` env steps and, once warm-up is over, makes its updates.

    Updates on a dataset come first, as the iterations from −`offline` up to 0. The run's `step` counts those and then
    env steps.
    """

    iterations: int
    warmup: int
    random: int
    steps_per_iteration: int
    updates_per_iteration: Fraction
    offline: int = 0

    @classmethod
    def of(cls, steps: int, experience: Rollout | Replay, offline: int = 0) -> "Budget":
        """All counts of steps are rounded up to whole iterations."""
        each = experience.envs * experience.length
        if each > _MAX_STEPS_PER_ITERATION:
            raise InputError(
                f"envs={experience.envs} × rollout_length={experience.length} is {each:,} steps in one rollout, and "
                f"the limit is {_MAX_STEPS_PER_ITERATION:,}. Lower envs or rollout_length."
            )
        if offline > _MOST:
            raise InputError(f"offline_updates={offline} is past the limit of {_MOST:,} updates. Lower it.")
        iterations, warmup, random = (
            -(-count // each) for count in (steps, experience.warmup_steps, experience.random_steps)
        )
        # A run that has no env steps accepts any warmup_steps, and the compiled program's counter is uint32.
        budget = cls(
            iterations, min(warmup, max(iterations, _MOST)), random, each, experience.updates_per_iteration, offline
        )
        updates = budget.updates(budget.iterations)
        if updates == offline and (steps or not offline):
            raise InputError(
                f"steps={steps} ends before the first update, with warmup_steps={experience.warmup_steps}. "
                "Raise steps or lower warmup_steps."
            )
        if max(budget.iterations, updates) > _MOST:
            update_rate_setting = "epochs" if isinstance(experience, Rollout) else "updates_per_step"
            raise InputError(
                f"steps={steps} makes {budget.iterations:,} iterations and {updates:,} updates, and the limit "
                f"for each is {_MOST:,}. Lower steps or {update_rate_setting}, or raise envs."
            )
        return budget

    def phases(self, start: int = 0, stop: int = _MOST) -> list[tuple[Phase, int, int]]:
        """The stretches of the run from `start` up to `stop`, each with its own start and stop.

        >>> budget = Budget(10, warmup=2, random=5, steps_per_iteration=1, updates_per_iteration=Fraction(1))
        >>> [(str(phase), *span) for phase, *span in budget.phases(1)]
        [('warm_up_at_random', 1, 2), ('train_at_random', 2, 5), ('train', 5, 10)]
        """
        stop = min(stop, self.iterations)
        edges = sorted({start, stop, *(edge for edge in (self.warmup, self.random) if start < edge < stop)})
        return [(Phase(a < self.random, a >= self.warmup), a, b) for a, b in itertools.pairwise(edges)]

    def env_steps(self, iteration: int) -> int:
        return max(iteration, 0) * self.steps_per_iteration

    def updates(self, iteration: int) -> int:
        online = math.floor(max(iteration - self.warmup, 0) * self.updates_per_iteration)
        return self.offline + min(iteration, 0) + online

    def step(self, iteration: int) -> int:
        return step_of(self.env_steps(iteration), self.updates(iteration), self.offline)

    def phase_end(self, iteration: int) -> int:
        return 0 if iteration < 0 else self.phases(iteration)[0][2]

    def marks(self, shares: Sequence[float]) -> list[int]:
        """The iterations that complete those shares of each phase, offline and online, that there is."""
        spans = [(start, size) for start, size in ((-self.offline, self.offline), (0, self.iterations)) if size]
        return [start + max(round(share * size), 1) for start, size in spans for share in shares]

    def next_due(self, iteration: int, every: int) -> int:
        """The next iteration that reaches a multiple of `every` env steps, or offline updates; else the last of those.

        >>> budget = Budget(10, 0, 0, steps_per_iteration=3, updates_per_iteration=Fraction(1), offline=15)
        >>> budget.next_due(0, 10), budget.next_due(4, 10), budget.next_due(4, 0)
        (4, 7, 10)
        >>> budget.next_due(-15, 10), budget.next_due(-5, 10)
        (-5, 0)
        """
        if every == 0:
            return 0 if iteration < 0 else self.iterations
        if iteration < 0:
            return min((self.updates(iteration) // every + 1) * every - self.offline, 0)
        multiple = (self.env_steps(iteration) // every + 1) * every
        return min(-(-multiple // self.steps_per_iteration), self.iterations)


def step_of(env_steps: int, updates: int, offline_updates: int) -> int:
    return min(updates, offline_updates) + env_steps
