"""Checks that what should cost nothing does: a longer run, a larger ring, and calling from Python.

    python benchmarks/scaling.py

Exits with 1 if a change costs more than its allowance.
"""

import sys
from typing import Any, NamedTuple

from measure import median, report, time_paceline


class Change(NamedTuple):
    name: str
    workload: str
    before: dict[str, Any]
    after: dict[str, Any]
    cost: str
    allowance: float


CHANGES = (
    Change("ten times the steps", "ppo-cartpole", {}, {"steps": 5_120_000}, "megabytes", 1.05),
    Change("ten times the steps", "dqn-cartpole", {}, {"steps": 5_000_000}, "megabytes", 1.05),
    Change("ten times the steps", "ppo-halfcheetah", {}, {"steps": 204_800}, "megabytes", 1.05),
    Change("a ring of 1e6", "dqn-cartpole", {"seeds": 4}, {"buffer_size": 1_000_000}, "train_seconds", 1.25),
    Change("from Python", "ppo-cartpole", {}, {"from_python": True}, "train_seconds", 1.1),
    Change("from Python", "ppo-halfcheetah", {}, {"from_python": True}, "train_seconds", 1.1),
)


def holds(change: Change) -> bool:
    sides = (change.before, change.before | change.after)
    runs = [
        [time_paceline(change.workload, **side) for side in sides]
        for _ in range(1 if change.cost == "megabytes" else 3)
    ]
    before, after = (getattr(median(side), change.cost) for side in zip(*runs, strict=True))
    held = after <= change.allowance * before
    return report(
        held,
        f"{change.workload}, {change.name}: {change.cost} {before:.2f} → {after:.2f} "
        f"(×{after / before:.2f}; allowed ×{change.allowance})",
    )


if __name__ == "__main__":
    sys.exit(0 if all([*map(holds, CHANGES)]) else 1)
