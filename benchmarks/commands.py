"""Times what a user waits for besides training: starting, and each command on a small input and a large one.

    python benchmarks/commands.py

Each command is timed as a whole process, and as a call in a Python that has made one before. Exits with 1 if a
target is missed.
"""

import itertools
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from measure import PACELINE, empty_cache, peer_command, report, time_paceline, time_process

import paceline

REPEATS = 3
ANSWERS = {
    "--help": (1, 0),
    "list": (1, 0),
    "show ppo CartPole-v1": (3, 0),
    "show sac gym:HalfCheetah-v5": (3, 0),
    "train ppo CartPole-v1 lr=-1": (3, 2),
    "train sac CartPole-v1": (3, 2),
}
"""The seconds allowed, and the exit status."""
RUNS = {
    "small": ("ppo", "Acrobot-v1", {"steps": 10_000}),
    "large": ("dqn", "gym:Acrobot-v1", {"steps": 30_000, "seeds": 8, "hidden": [256, 256], "updates_per_step": 0.01}),
}


def answers(words: str) -> bool:
    allowed, status = ANSWERS[words]
    seconds = statistics.median(time_process([*PACELINE, *words.split()], status)[1] for _ in range(REPEATS))
    return report(seconds < allowed, f"paceline {words}: {seconds:.1f} s (allowed {allowed})")


def starts(workload: str, steps: int) -> bool:
    """The whole process of a run that ends at once, after a first that may leave programs in a cache."""
    seconds: dict[str, list[float]] = {"paceline": [], "Rejax": [], "Ajax": []}
    with empty_cache():
        for seed in range(1 + REPEATS):
            seconds["paceline"].append(
                time_paceline(workload, steps=steps, seed=seed, lr=1e-4 * (1 + seed)).wall_seconds
            )
            for peer in ("Rejax", "Ajax"):
                seconds[peer].append(time_process([*peer_command(peer), workload, 1, steps, "with-cache"])[1])
    ours, *theirs = medians = [statistics.median(each[1:]) for each in seconds.values()]
    cells = (
        f"{name} {again:.1f} s (first {each[0]:.1f})"
        for (name, each), again in zip(seconds.items(), medians, strict=True)
    )
    return report(2 * ours <= min(theirs), f"starting {workload}: {', '.join(cells)}")


def time_commands(size: str, folder: Path) -> None:
    algorithm, env, settings = RUNS[size]
    run, names = paceline.train(algorithm, env, out=folder / size, progress=False, **settings), itertools.count()
    episodes, longer = {"small": 10, "large": 32}[size], {"steps": settings["steps"] + 1_000}

    def new(suffix: str) -> Path:
        return folder / f"{size}-{next(names)}{suffix}"

    paceline.collect(run, episodes=episodes, out=(data := new(".h5")), progress=False)
    requests: dict[str, tuple[Callable[..., Any], Callable[[], tuple[Path, dict[str, Any]]]]] = {
        "resume": (paceline.resume, lambda: (shutil.copytree(run.path, new("")), longer)),
        "eval": (paceline.evaluate, lambda: (run.path, {"episodes": episodes})),
        "collect": (paceline.collect, lambda: (run.path, {"episodes": episodes, "out": new(".h5")})),
        "report": (paceline.report, lambda: (run.path, {"out": new(".html")})),
        "export": (paceline.export, lambda: (run.path, {"out": new(".onnx")})),
        "show": (paceline.show, lambda: (data, {})),
    }
    for verb, (function, request) in requests.items():
        for _ in range(2):  # The second counts.
            subject, given = request()
            words = (f"{key}={value}" for key, value in given.items())
            whole = time_process([*PACELINE, verb, subject, *words])[1]
            (subject, given), began = request(), time.perf_counter()
            function(subject, **given)
        print(f"      {verb}, {size}: {whole:.1f} s, or {time.perf_counter() - began:.2f} s in Python", flush=True)


if __name__ == "__main__":
    results = [*map(answers, ANSWERS), starts("ppo-cartpole", 1_024), starts("sac-pendulum", 260)]
    with tempfile.TemporaryDirectory() as folder:
        for size in RUNS:
            time_commands(size, Path(folder))
    sys.exit(0 if all(results) else 1)
