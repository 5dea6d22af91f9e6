"""Trains every algorithm on the standard tasks, and prints each result beside the published one.

    python benchmarks/results.py [--out FOLDER] [--only PATTERN]

The same command carries on where it stopped, so after a change to the library give a new FOLDER. Exits with 1 if a
row fails to learn, or if our interval lies wholly below a published interval for the same budget.
"""

import math
import re
import statistics
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from measure import choose, parser

import paceline
from paceline.maths.intervals import margin

CARTPOLE, ACROBOT, MOUNTAIN_CAR = "gymnax:CartPole-v1", "gymnax:Acrobot-v1", "gymnax:MountainCar-v0"
PENDULUM, BREAKOUT, CHEETAH = "gymnax:Pendulum-v1", "gymnax:Breakout-MinAtar", "gym:HalfCheetah-v5"
CONTINUOUS_CAR = "gymnax:MountainCarContinuous-v0"
LEAST = {CARTPOLE: 300, ACROBOT: -130, PENDULUM: -250, BREAKOUT: 2, CHEETAH: 1_000}
"""Far above a random policy's return. The median seed of every row has to reach it."""
EPISODES = {"random": 500, "expert": 10}


class Published(NamedTuple):
    score: float
    spread: float | None
    steps: int | None
    source: str
    while_training: bool = False
    """It is a return of the exploring policy, and not of an evaluation."""

    def __str__(self) -> str:
        spread, steps = (
            "" if self.spread is None else f" ± {self.spread:,g}",
            "" if self.steps is None else f" at {short(self.steps)}",
        )
        return f"{self.score:,g}{spread}{steps} ({self.source})"


class Row(NamedTuple):
    env: str
    algorithm: str
    steps: int
    published: Published | None = None
    settings: Mapping[str, Any] = {}
    data: str = ""
    variant: str = ""

    @property
    def task(self) -> str:
        return self.env.partition(":")[2] + (f", {self.data} data" if self.data else "")

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.algorithm, self.env.partition(":")[2], self.data, self.variant)))


def cleanrl(score: float, spread: float, steps: int = 500_000) -> Published:
    return Published(score, spread, steps, "CleanRL", while_training=True)


def zoo(score: float, steps: int) -> Published:
    return Published(score, None, steps, "Zoo")


CLASSIC = {
    CARTPOLE: {
        "ppo": cleanrl(490.0, 6.1),
        "a2c": zoo(500, 500_000),
        "dqn": cleanrl(488.7, 16.1),
    },
    ACROBOT: {
        "ppo": cleanrl(-86.4, 1.3),
        "a2c": zoo(-83.4, 500_000),
        "dqn": cleanrl(-91.5, 7.2),
    },
    MOUNTAIN_CAR: {
        "ppo": cleanrl(-200, 0),
        "dqn": cleanrl(-195.0, 8.5),
    },
}
PQN_SCORES = {CARTPOLE: cleanrl(495.1, 6.9), ACROBOT: cleanrl(-95.6, 5.7), MOUNTAIN_CAR: cleanrl(-200, 0)}
CLEANRL_PQN = {"envs": 4, "rollout_length": 128, "minibatches": 4, "hidden": [120, 84], "lr": 2.5e-4, "q_lambda": 0.65}
CLEANRL_PQN |= {"epsilon_end": 0.05, "exploration_fraction": 0.5, "reward_scale": 1}
NORMALISED = {"envs": 16, "normalize_obs": True, "normalize_reward": True}
DISCRETE = ("ppo", "a2c", "pqn", "dqn", "al-dqn", "clipped-al-dqn", "soft-q")
# The preset lets ε fall over a fiftieth of its 5M steps. Here it falls over half of the shorter run.
SHORT_DQN = {"exploration_fraction": 0.5}
FAST = {"preset": "fast"}
ROWS = (
    *(
        Row(env, name, 100_000 if name == "soft-q" else 500_000, scores.get(name))
        for env, scores in CLASSIC.items()
        for name in DISCRETE
    ),
    *(Row(env, "pqn", 500_000, score, CLEANRL_PQN, variant="cleanrl") for env, score in PQN_SCORES.items()),
    Row(MOUNTAIN_CAR, "a2c", 1_000_000, zoo(-111.3, 1_000_000), NORMALISED, variant="normalised"),
    Row(PENDULUM, "ppo", 500_000),
    Row(PENDULUM, "a2c", 500_000),
    Row(PENDULUM, "sac", 20_000, zoo(-157.0, 20_000)),
    Row(PENDULUM, "td3", 20_000, zoo(-151.9, 20_000)),
    *(Row(CONTINUOUS_CAR, name, 500_000) for name in ("ppo", "a2c")),
    *(Row(CONTINUOUS_CAR, name, 20_000) for name in ("sac", "td3")),
    Row(BREAKOUT, "ppo", 10_000_000, Published(40, None, None, "PureJaxRL", while_training=True)),
    Row(BREAKOUT, "a2c", 1_000_000),
    Row(BREAKOUT, "pqn", 500_000),
    Row(BREAKOUT, "dqn", 50_000, Published(10, None, 5_000_000, "MinAtar", while_training=True), SHORT_DQN),
    *(Row(BREAKOUT, name, 50_000, None, SHORT_DQN) for name in ("al-dqn", "clipped-al-dqn")),
    Row(BREAKOUT, "soft-q", 30_000),
    Row(CHEETAH, "ppo", 1_000_000, cleanrl(1_443, 46, 1_000_000)),
    Row(CHEETAH, "a2c", 1_000_000, zoo(3_041, 1_000_000)),
    Row(CHEETAH, "sac", 30_000, cleanrl(9_635, 1_424, 1_000_000)),
    Row(CHEETAH, "td3", 50_000, cleanrl(9_583, 126, 1_000_000)),
    *(Row(PENDULUM, name, 0, None, FAST, "random") for name in ("gfp", "fql", "ifql", "iql", "rebrac")),
    Row(PENDULUM, "td3-bc", 0, None, FAST | {"alpha": 250}, "random", variant="alpha=250"),
    Row(PENDULUM, "rlpd", 10_000, None, FAST, "random"),
    *(Row(PENDULUM, name, 0, None, FAST, "expert") for name in ("bc", "iq-learn")),
)


def short(steps: int) -> str:
    return f"{steps / 1e6:g}M" if steps >= 1e6 else f"{steps / 1e3:g}k"


def with_interval(values: list[float]) -> str:
    reach = margin(statistics.stdev(values), len(values))
    digits = 0 if reach >= 10 else 1
    return f"{statistics.mean(values):,.{digits}f} ± {reach:,.{digits}f}"


def dataset(kind: str, folder: Path) -> Path:
    if not (path := folder / f"{kind}.h5").exists():
        if kind == "random":
            paceline.collect("random", PENDULUM, episodes=EPISODES[kind], out=path)
        else:
            expert = paceline.train("sac", PENDULUM, preset="fast", seed=100, out=folder / "expert")
            paceline.collect(expert, episodes=EPISODES[kind], out=path)
    return path


def result(row: Row, folder: Path) -> tuple[bool, list[str]]:
    """Whether it holds, and the table's cells."""
    settings = {"steps": row.steps, "seeds": 3 if row.env == CHEETAH else 5, "eval_every": 0, **row.settings}
    settings |= {"eval_episodes": 10 if row.env == CHEETAH else 100}
    settings |= {"data": dataset(row.data, folder)} if row.data else {}
    run = paceline.train(row.algorithm, row.env, out=folder / row.name, **settings)
    cells = [row.task, row.algorithm + f", {row.variant}" * bool(row.variant), short(row.steps) if row.steps else "0"]
    if run.summary["status"] != "finished":
        return False, [*cells, "failed", "", "", ""]
    logged = run.metrics
    late = logged[(logged.metric == "train/return") & (logged.env_steps > 0.9 * row.steps)]
    evaluated, trained = [seed["return"] for seed in run.summary["seeds"]], [*late.groupby("seed").value.mean()]
    cells += [with_interval(evaluated), with_interval(trained) if trained else "", str(row.published or "")]
    if statistics.median(evaluated) < LEAST.get(row.env, -math.inf):
        return False, [*cells, "does not learn"]
    if (theirs := row.published) is None or theirs.spread is None or theirs.steps != row.steps:
        return True, [*cells, ""]
    ours = trained if theirs.while_training else evaluated
    gap, reach = statistics.mean(ours) - theirs.score, theirs.spread + margin(statistics.stdev(ours), len(ours))
    return gap >= -reach, [*cells, "below" if gap < -reach else "above" if gap > reach else "overlaps"]


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--out", type=Path, default="runs/results", metavar="FOLDER", help="runs/results by default")
    rows, options = choose(ROWS, arguments)
    tasks = [row.task for row in rows]
    rows.sort(key=lambda row: tasks.index(row.task))
    holds, table = zip(*(result(row, options.out) for row in rows), strict=True)
    header = ["Task", "Algorithm", "Steps", "Evaluation", "Training", "Published", "Interval"]
    for cells in (header, ["---"] * len(header), *table):
        print("|", re.sub(r"(?<![\w-])-(?=\d)", "−", " | ".join(cells)), "|")
    sys.exit(0 if all(holds) else 1)


if __name__ == "__main__":
    main()
