"""Times the whole command to a good score: ours with preset=fast, and each peer with its documented settings.

    python benchmarks/reach.py [--only PATTERN]

Ours trains for the preset's whole budget, and its last evaluation counts. A peer stops at its first evaluation that
reaches the score. The seeds were not used for tuning. Each library keeps compiled programs if it does so
by default. Exits with 1 unless our median is half the best peer's.
"""

import json
import math
import statistics
import sys
from typing import NamedTuple

from measure import PACELINE, choose, empty_cache, parser, peer_command, report, time_process

SEEDS, PATIENCE = range(3), 3
"""A peer is stopped at that multiple of our first run's time."""


class Row(NamedTuple):
    algorithm: str
    env: str
    score: float
    peers: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.algorithm}-{self.env}"


ROWS = (
    Row("ppo", "CartPole-v1", 475, ("Rejax PPO", "Ajax", "SB3", "SBX")),
    Row("sac", "Pendulum-v1", -200, ("Rejax PPO", "Rejax SAC", "Ajax", "SB3", "SBX")),
    Row("ppo", "Breakout-MinAtar", 20, ("Rejax PPO",)),
    Row("ppo", "HalfCheetah-v5", 1_000, ("SB3", "SBX")),
)


def ours(row: Row, seed: int) -> tuple[float, float]:
    """Its seconds, and its return."""
    words = [row.algorithm, row.env, "preset=fast", "device=cpu", "eval_every=0", f"seed={seed}", "--json"]
    output, seconds, _ = time_process([*PACELINE, "train", *words])
    return seconds, json.loads(output)["score"]


def theirs(row: Row, peer: str, seed: int, limit: float) -> float:
    """Its script prints the seconds that are not to count."""
    output, seconds, _ = time_process([*peer_command(peer, "reach"), row.env, row.score, seed], limit=limit)
    return seconds - float(output.split()[-1]) if output else math.inf


def is_met(row: Row) -> bool:
    runs, peers = [], {peer: [] for peer in row.peers}
    for seed in SEEDS:
        runs.append(ours(row, seed))
        best = min((statistics.median(times) for times in peers.values() if times), default=math.inf)
        for peer, times in peers.items():
            # One that has been far behind another peer twice, or has missed on most seeds, is not timed again.
            if sum(seconds > 1.5 * best for seconds in times) < 2 and times.count(math.inf) <= len(SEEDS) // 2:
                times.append(theirs(row, peer, seed, PATIENCE * runs[0][0]))
    median = statistics.median(seconds if score >= row.score else math.inf for seconds, score in runs)
    medians, first = {peer: statistics.median(times) for peer, times in peers.items()}, runs[0][0]
    scores = ", ".join(f"{score:.0f}" for _, score in runs)
    others = ", ".join(f"{peer} {seconds:.1f} s" for peer, seconds in medians.items())
    line = f"{row.name}: {median:.1f} s ({first:.1f} s with an empty cache), returns {scores}; {others}"
    return report(2 * median < min(medians.values()), f"{line}; peers are stopped at {PATIENCE * first:.0f} s")


def main() -> None:
    verdicts = []
    for row in choose(ROWS, parser(__doc__))[0]:
        with empty_cache():
            verdicts.append(is_met(row))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
