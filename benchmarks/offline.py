"""Times the algorithms for datasets at their published sizes, and the loading of a million rows.

    python benchmarks/offline.py [--only PATTERN]

The share is of the machine's matrix rate, that of a 256 × 512 × 512 product, which is timed between the updates.
Exits with 1 if a target is missed.
"""

import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import jax
import numpy as np
from measure import PACELINE, matrix_rate, parser, report, time_process

import paceline
from paceline.algorithms import ALGORITHMS
from paceline.settings.layers import Layer
from paceline.settings.resolution import resolve
from paceline.training.placement import prepare_jax
from paceline.training.trainer import Trainer

OBSERVATIONS, ACTIONS, REPEATS, TARGET = 37, 5, 15, 0.85
PASSES = {"gfp": 33, "fql": 29, "ifql": 15, "rebrac": 12.5, "bc": 3}
"""An update's matrix products, in forward passes of 256 rows through four layers of 512."""
PASS = 2 * 256 * 512 * (OBSERVATIONS + ACTIONS + 3 * 512)


def arrays(rows: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        "observations": random.standard_normal((rows, OBSERVATIONS), np.float32),
        "actions": random.uniform(-1, 1, (rows, ACTIONS)).astype(np.float32),
        "rewards": -random.random(rows, np.float32),
        "terminals": np.zeros(rows, bool),
        "timeouts": np.arange(rows) % 1_000 == 999,
    }


def seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - began


def updates(name: str) -> bool:
    request = {"algorithm": name, "env": "none", "data": arrays(10_000), "steps": 0, "offline_updates": 10**6}
    trainer, count = Trainer(resolve([Layer.of_user("", request)])), 10
    with trainer.started():
        (group,), speeds, rates = trainer.groups, [], []

        def advance() -> Any:
            trainer.iteration += count
            trainer.driver.advance(group, trainer.iteration - count, trainer.iteration)
            return group.state

        for _ in range(1 + REPEATS):
            speeds.append(count / seconds(advance))
            rates.append(matrix_rate(repeats=1))
    speed, rate = statistics.median(speeds[1:]), statistics.median(rates[1:])
    line = f"{name}: {speed:,.1f} updates a second"
    if name not in PASSES:
        return report(True, line)
    share = statistics.median(np.divide(speeds, rates)[1:]) * PASSES[name] * PASS
    return report(
        share >= TARGET or name not in ("gfp", "fql", "rebrac"), f"{line}, {share:.0%} of {rate / 1e9:,.0f} GFLOP/s"
    )


def loading(folder: Path) -> bool:
    files = {rows: folder / f"{rows}.h5" for rows in (2_000, 1_000_000)}
    for rows, path in files.items():
        with h5py.File(path, "w") as file:
            file.update(arrays(rows))

    def held(seeds: int) -> float:
        command = [*PACELINE, "train", "bc", "none", "hidden=[64]", "offline_updates=2000"]
        small, large = (time_process([*command, f"seeds={seeds}", f"data={path}"])[2] for path in files.values())
        return large - small

    one, eight = held(1), held(8)
    took = seconds(lambda: paceline.show("iql", "none", data=files[1_000_000]) and None)
    line = f"a million rows load in {took:.1f} s, and add {one:,.0f} MB with one seed and {eight:,.0f} MB with eight"
    return report(took < 5 and eight < 1.3 * one, line)


def main() -> None:
    only = parser(__doc__).parse_args().only
    prepare_jax()
    with tempfile.TemporaryDirectory() as folder:  # First, since a child's peak memory starts at its parent's.
        results = [loading(Path(folder))] if re.search(only, "loading") else []
    results += [updates(name) for name, entry in ALGORITHMS.items() if entry.from_data and re.search(only, name)]
    sys.exit(0 if results and all(results) else 1)


if __name__ == "__main__":
    main()
