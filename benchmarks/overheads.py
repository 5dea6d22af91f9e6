"""Checks what a run pays for being resumable, and what one action of a loaded policy costs.

    python benchmarks/overheads.py

Exits with 1 if a figure is over its allowance.
"""

import sys
import tempfile
import timeit
from pathlib import Path
from typing import Any

import numpy as np
from measure import report

import paceline

SAVING_SHARE, ACTING_SECONDS = 0.03, 100e-6
SAVED: dict[str, tuple[str, str, dict[str, Any]]] = {
    "DQN, CartPole, a full ring of 1e6 rows": ("dqn", "CartPole-v1", {"steps": 1e6, "buffer_size": 1e6}),
    "the same with 4 seeds": ("dqn", "CartPole-v1", {"steps": 1e6, "buffer_size": 1e6, "seeds": 4}),
    "DQN, Breakout, a ring of 1e6 frames": ("dqn", "Breakout-MinAtar", {"buffer_size": 1e6, "max_seconds": 70}),
    "PPO, CartPole": ("ppo", "CartPole-v1", {}),
}
ACTING = {"PPO, CartPole": ("ppo", "CartPole-v1", 4), "PPO, HalfCheetah": ("ppo", "gym:HalfCheetah-v5", 17)}


def saving_is_cheap(name: str, out: Path) -> bool:
    algorithm, env, settings = SAVED[name]
    summary = paceline.train(algorithm, env, out=out, progress=False, device="cpu", eval_every=0, **settings).summary
    share = summary["checkpoint_seconds"] / summary["train_seconds"]
    return report(share < SAVING_SHARE, f"{name}: saving took {share:.1%} of {summary['train_seconds']:.1f} s")


def acting_is_quick(name: str, out: Path) -> bool:
    algorithm, env, size = ACTING[name]
    policy, obs = paceline.load(paceline.train(algorithm, env, steps=1, out=out, progress=False)), np.zeros(size)
    seconds = np.median(timeit.repeat(lambda: policy.act(obs), number=1_000, repeat=15)) / 1_000
    return report(seconds < ACTING_SECONDS, f"{name}: policy.act takes {seconds * 1e6:.0f} µs")


if __name__ == "__main__":
    checks = [*((acting_is_quick, name) for name in ACTING), *((saving_is_cheap, name) for name in SAVED)]
    with tempfile.TemporaryDirectory() as folder:
        results = [check(name, Path(folder, str(i))) for i, (check, name) in enumerate(checks)]
    sys.exit(0 if all(results) else 1)
