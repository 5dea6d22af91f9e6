"""Compares default settings with Stable-Baselines3's, at equal step budgets, on envs that have no preset.

    pip install stable-baselines3 minigrid highway-env shimmy dm_control 'gymnasium[box2d,mujoco]'
    python benchmarks/defaults.py [--out DIRECTORY] [--only PATTERN]

Finished rows are kept in DIRECTORY, so after a change to the library give a new one. Exits with 1 if a row is worse
than Stable-Baselines3's by more than the seeds' spread, or if fewer than half are better by that much.
"""

import json
import statistics
import sys
from pathlib import Path
from typing import NamedTuple

import default_envs
from default_envs import TASKS
from measure import choose, parser

import paceline

STEPS = {"ppo": 51_200, "dqn": 50_000, "sac": 8_000}
SEEDS = (100, 101, 102)
"""Tuning used other seeds."""
EPISODE_COUNT = 20


class Row(NamedTuple):
    task_name: str
    algorithm: str

    @property
    def name(self) -> str:
        return f"{self.algorithm}-{self.task_name}"


ROWS = [Row(name, algorithm) for name, task in TASKS.items() for algorithm in ("ppo", task.off_policy_algorithm)]


def get_our_returns(row: Row, output_directory: Path) -> list[float]:
    """Train `row` with default settings, and return each seed's final evaluation."""
    env = {"name": f"{default_envs.__file__}:make_env", "task_name": row.task_name}
    settings = {"steps": STEPS[row.algorithm], "seeds": SEEDS, "eval_every": 0, "eval_episodes": EPISODE_COUNT}
    run = paceline.train(row.algorithm, env, out=output_directory / row.name, **settings)
    return [seed["return"] for seed in run.summary["seeds"]]


def get_baseline_returns(row: Row, output_directory: Path) -> list[float]:
    """The same for Stable-Baselines3, unless `output_directory` already has the result."""
    path = output_directory / f"baseline-{row.name}.json"
    if not path.exists():
        from default_baselines import train_baseline

        steps = STEPS[row.algorithm]
        returns = [train_baseline(row.algorithm, row.task_name, steps, seed, EPISODE_COUNT) for seed in SEEDS]
        path.write_text(json.dumps(returns), "utf-8")
    return json.loads(path.read_bytes())


def compare_returns(ours: list[float], theirs: list[float]) -> str:
    """Return "better" or "worse" if the means differ by more than the sum of the standard deviations, else "tie"."""
    gap, spread = statistics.mean(ours) - statistics.mean(theirs), statistics.stdev(ours) + statistics.stdev(theirs)
    return "better" if gap > spread else "worse" if gap < -spread else "tie"


def format_returns(returns: list[float], reward_scale: float) -> str:
    """Format the mean and standard deviation in the unwrapped env's units."""
    mean, deviation = statistics.mean(returns) / reward_scale, statistics.stdev(returns) / reward_scale
    digits = 2 if abs(mean) < 10 else 0
    return f"{mean:,.{digits}f} ± {deviation:,.{digits}f}".replace("-", "−")


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--out", type=Path, default="runs/defaults", metavar="DIRECTORY")
    rows, options = choose(ROWS, arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    print("| Env | Held out | Algorithm | paceline | Stable-Baselines3 | Result |\n" + "|---" * 6 + "|")
    verdicts = []
    for row in rows:
        task = TASKS[row.task_name]
        ours, theirs = get_our_returns(row, options.out), get_baseline_returns(row, options.out)
        verdicts.append(compare_returns(ours, theirs))
        scores = (format_returns(returns, task.reward_scale) for returns in (ours, theirs))
        cells = (row.task_name, "yes" if task.is_held_out else "no", row.algorithm, *scores, verdicts[-1])
        print("|", " | ".join(cells), "|", flush=True)
    sys.exit(int("worse" in verdicts or 2 * verdicts.count("better") < len(verdicts)))


if __name__ == "__main__":
    main()
