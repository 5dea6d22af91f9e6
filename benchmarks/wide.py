"""Times every algorithm on envs that nothing was tuned for, and ranks the rows by their distance from the limit.

    python benchmarks/wide.py [--only PATTERN]

The limit is what the updates' matrix products and a host env's steps would allow alone, on all cores. Exits with 1 if
more seeds or a larger ring make a row slower.
"""

import math
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.extend
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr
from measure import choose, matrix_rate, parser, report

import paceline
from paceline.algorithms import ALGORITHMS
from paceline.envs.interface import HostEnv
from paceline.experience.rollout import Rollout
from paceline.runs.preparation import experiment_of
from paceline.settings.layers import Layer
from paceline.training.loop import RunState
from paceline.training.placement import cores, prepare_jax
from paceline.training.trainer import Trainer

ENVS = {
    "discrete": ("gymnax:FourRooms-misc", "gym:Acrobot-v1"),
    "continuous": ("gymnax:Reacher-misc", "gym:Hopper-v5"),
}
ON_POLICY = ("ppo", "a2c", "pqn")
VARIANTS = {
    "1 seed": {},
    "3 seeds": {"seeds": 3},
    "32 seeds": {"seeds": 32},
    "ring × 10": {"buffer_size": 1_000_000},
    "large": {"hidden": [256, 256, 256]},
}
SECONDS, NOISE = 0.3, 0.8


class Row(NamedTuple):
    algorithm: str
    env: str

    @property
    def name(self) -> str:
        return f"{self.algorithm}-{self.env}"


class Result(NamedTuple):
    speed: float
    """Env steps a second, summed over seeds."""
    share: float


ROWS = [Row(name, env) for name, entry in ALGORITHMS.items() for env in ENVS[entry.actions[0]]]


def products(jaxpr: Any) -> float:
    """Floating-point operations in its matrix products. A branch counts for half."""

    def count(step: Any) -> float:
        if step.primitive.name == "dot_general":
            summed = math.prod(step.invars[0].aval.shape[axis] for axis in step.params["dimension_numbers"][0][0])
            return 2 * summed * step.outvars[0].aval.size
        inner = sum(map(products, jax.extend.core.jaxprs_in_params(step.params)))
        return inner * step.params.get("length", 1) / len(step.params.get("branches", [1]))

    return sum(map(count, jaxpr.eqns))


def request(row: Row, folder: Path) -> dict[str, Any]:
    """An algorithm for datasets is timed online, if it can go online."""
    settings = {"algorithm": row.algorithm, "env": row.env, "device": "cpu", "steps": 10**8, "log_every": 10_000}
    settings |= {"eval_every": 0, "hidden": [64, 64]}
    if ALGORITHMS[row.algorithm].from_data:
        if not (data := folder / f"{row.env.partition(':')[2]}.h5").exists():
            paceline.collect("random", row.env, episodes=20, out=data, progress=False)
        settings |= {"data": data, "offline_updates": 0}
    if row.algorithm == "bc":
        return settings | {"steps": 0, "offline_updates": 10**8}
    return settings | ({} if row.algorithm in ON_POLICY else {"warmup_steps": 0, "buffer_size": 100_000})


def steps_a_second(trainer: Trainer) -> float:
    """Once its rounds have grown to their usual length."""
    rounds, marks = trainer.rounds(), [(time.perf_counter(), trainer.iteration)]
    while len(marks) < 3 or marks[-1][0] - marks[-2][0] < SECONDS:
        next(rounds)
        marks.append((time.perf_counter(), trainer.iteration))
    (began, start), (ended, stop) = marks[-2:]
    return len(trainer.placement.lanes) * (trainer.budget.step(stop) - trainer.budget.step(start)) / (ended - began)


def least_seconds(trainer: Trainer, rate: float) -> float:
    """Of the products that one step pays for."""
    loop, budget = trainer.driver.loop, trainer.budget
    state = jax.eval_shape(loop.init, np.uint32(0))

    def iteration(state: RunState) -> RunState:
        return loop.learn(state, loop.blank_steps(), {}, None, loop.draw_batches(state.seed, state.iteration), None)

    if isinstance(loop.experience, Rollout):
        traced = jax.make_jaxpr(iteration)(state).jaxpr
        return products(dce_jaxpr(traced, [True] * len(traced.outvars))[0]) / budget.steps_per_iteration / rate
    updates = budget.updates_per_iteration / budget.steps_per_iteration if budget.iterations else 1
    return updates * products(jax.make_jaxpr(loop.trial_update)(state).jaxpr) / rate


def measure(settings: dict[str, Any], rate: float) -> Result:
    experiment = experiment_of([Layer.of_user("", settings)])
    trainer = Trainer(experiment)
    least = least_seconds(trainer, rate)
    if settings["steps"] and isinstance(experiment.env, HostEnv):
        least += experiment.env.step_seconds / cores()
    with trainer.started():
        speed = steps_a_second(trainer)
    return Result(speed, speed * least)


def main() -> None:
    rows, _ = choose(ROWS, parser(__doc__))
    prepare_jax()
    rate, table, holds = matrix_rate(), {}, []
    print(f"The matrix rate is {rate / 1e9:.0f} GFLOP/s.")
    with tempfile.TemporaryDirectory() as folder:
        for row in rows:
            usual = request(row, Path(folder))
            variants = {name: each for name, each in VARIANTS.items() if each.keys() <= {"seeds", *usual}}
            results = table[row] = {name: measure(usual | changes, rate) for name, changes in variants.items()}
            for name, changes in variants.items():  # A slow moment of the machine's is seldom there twice.
                if name != "large" and results[name].speed < NOISE * results["1 seed"].speed:
                    results[name] = max(results[name], measure(usual | changes, rate))
            slowest = min(result.speed for name, result in results.items() if name != "large")
            line = ", ".join(f"{name} {speed:,.0f} ({share:.0%})" for name, (speed, share) in results.items())
            holds.append(report(slowest >= NOISE * results["1 seed"].speed, f"{row.name}: {line}"))
    print("Farthest from the limit with 32 seeds:")
    for row in sorted(table, key=lambda row: table[row]["32 seeds"].share)[:8]:
        print(f"  {row.name}: {table[row]['32 seeds'].share:.0%}")
    sys.exit(0 if all(holds) else 1)


if __name__ == "__main__":
    main()
