"""Checks that memories remember, that the algorithms for datasets learn, and that bfloat16 learns as float32 does.

    python benchmarks/learning.py [--only PATTERN] [--data FOLDER] [--out FOLDER]

The data FOLDER holds pendulum_v1.1.0.h5 and expert_pendulum.npz, which docs/results.md credits. Without it their checks
are left out. The other datasets are collected here. Exits with 1 if a median is out of its bounds.
"""

import math
import statistics
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from measure import choose, parser, report

import paceline

CARTPOLE, PENDULUM = "gymnax:CartPole-v1", "gymnax:Pendulum-v1"
CRAFTAX, MAZE = "craftax:Craftax-Classic-Symbolic-v1", "ogbench:pointmaze-medium-navigate-singletask-task1-v0"
FILES = {"mixed": "pendulum_v1.1.0.h5", "expert": "expert_pendulum.npz"}


class Check(NamedTuple):
    name: str
    algorithm: str
    env: str
    settings: Mapping[str, Any]
    above: float = -math.inf
    below: float = math.inf
    data: str = ""


def with_memory(name: str, env: str, above: float, below: float = math.inf, **settings: Any) -> Check:
    return Check(f"memory-{name}", "ppo", env, {"seeds": 5, **settings}, above, below)


def on_data(
    data: str, algorithm: str, above: float, below: float = math.inf, env: str = PENDULUM, **settings: Any
) -> Check:
    name = f"{data}-{algorithm}{'-online' * ('steps' in settings)}"
    return Check(
        name, algorithm, env, {"preset": "fast", "seeds": 3, "eval_episodes": 30, **settings}, above, below, data
    )


def in_each_precision(algorithm: str, env: str, above: float) -> list[Check]:
    settings = {"preset": "fast", "seeds": 8, "eval_every": 0, "eval_episodes": 100}
    return [
        Check(f"precision-{algorithm}-{kind}", algorithm, env, settings | {"precision": kind}, above)
        for kind in ("float32", "bfloat16")
    ]


SHORT_CRAFTAX = {"seeds": 1, "steps": 999_424, "envs": 64, "rollout_length": 64, "lr": 1e-3, "hidden": [128]}
SMALL_AGALITE = {
    "name": "agalite",
    "width": 64,
    "layers": 2,
    "heads": 2,
    "head_size": 32,
    "mlp_width": 64,
    "expansion": 4,
}
IN_MAZE = {"env": MAZE, "eval_every": 0, "eval_episodes": 10, "normalize_obs": True}
CHECKS = (
    *(with_memory(f"tmaze-{core}", "TMaze", 0.95, memory=core) for core in ("gru", "lstm", "gtrxl", "agalite")),
    with_memory("tmaze-none", "TMaze", 0.4, 0.6),
    with_memory("tmaze-30", "TMaze", 0.9, memory="agalite", seeds=3, steps=1_000_000, **{"env.length": 30}),
    *(with_memory(f"cartpole-{core}", CARTPOLE, 400, memory=core, hide=[1, 3]) for core in ("gru", "agalite")),
    with_memory("craftax-gru", CRAFTAX, 3, memory={"name": "gru", "width": 128}, **SHORT_CRAFTAX),
    with_memory("craftax-agalite", CRAFTAX, 3, memory=SMALL_AGALITE, **SHORT_CRAFTAX),
    *(on_data("mixed", name, -250) for name in ("gfp", "fql", "ifql", "iql", "rebrac", "td3-bc")),
    on_data("random", "bc", -math.inf, -900),
    *(on_data("expert", name, -250) for name in ("bc", "iq-learn")),
    on_data("cartpole", "iq-learn", 475, env=CARTPOLE),
    on_data("maze", "gfp", 50, n_step=25, discount=0.995, alpha=0.3, **IN_MAZE),
    on_data("maze", "bc", -math.inf, 20, **IN_MAZE),
    on_data("scant", "gfp", -math.inf, -500, offline_updates=5_000),
    on_data("scant", "gfp", -250, offline_updates=5_000, steps=10_000),
    *in_each_precision("ppo", "gymnax:Acrobot-v1", -100),
    *in_each_precision("dqn", "gymnax:Acrobot-v1", -100),
    *in_each_precision("sac", PENDULUM, -200),
)


def dataset(kind: str, given: Path, folder: Path) -> Path:
    path = given / FILES[kind] if kind in FILES else folder / f"{kind}.h5"
    if kind in FILES or path.exists():
        return path
    if kind == "cartpole":
        expert = paceline.train("soft-q", "CartPole-v1", out=folder / "expert", progress=False)
        paceline.collect(expert, which="best", episodes=1, min_return=500, out=path, progress=False)
    elif kind == "maze":
        paceline.collect("scripted", MAZE, episodes=200, out=path, progress=False)
    else:
        paceline.collect("random", PENDULUM, episodes={"random": 500, "scant": 1}[kind], out=path, progress=False)
    return path


def passes(check: Check, given: Path, folder: Path) -> bool:
    data = {"data": dataset(check.data, given, folder)} if check.data else {}
    run = paceline.train(check.algorithm, check.env, out=folder / check.name, progress=False, **check.settings, **data)
    if run.summary["status"] != "finished":
        return report(False, f"{check.name}: {run.summary['status']}")
    scores = sorted(seed.get("score", seed["return"]) for seed in run.summary["seeds"])
    if check.env == "TMaze":
        scores = sorted(run.metrics[run.metrics.metric == "eval/success"].groupby("seed").value.last())
    median, each = statistics.median(scores), ", ".join(f"{score:.4g}" for score in scores)
    line = f"{check.name}: median {median:.4g} (needs {check.above} to {check.below}); seeds {each}"
    return report(check.above < median < check.below, line)


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--data", type=Path, metavar="FOLDER")
    arguments.add_argument("--out", type=Path, help="keep the runs here; those already finished are not repeated")
    checks, options = choose(CHECKS, arguments)
    checks = [check for check in checks if options.data or check.data not in FILES]
    with tempfile.TemporaryDirectory() as scratch:
        results = [passes(check, options.data, options.out or Path(scratch)) for check in checks]
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
