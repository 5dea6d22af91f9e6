"""Times a sweep of 8 learning rates beside 8 seeds, and a report over 1,000 runs.

    python benchmarks/studies.py [--device gpu]

Exits with 1 if a target is missed.
"""

import argparse
import itertools
import json
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import PACELINE, report, time_process

import paceline


def sweep(device: str) -> bool:
    train = [*PACELINE, "train", "ppo", "CartPole-v1", f"device={device}"]
    rates = "lr=" + ",".join(f"{i}e-4" for i in range(1, 9))
    timings = [[time_process([*train, word])[1] for word in (rates, "seeds=8")] for _ in range(3)]
    swept, seeded = map(statistics.median, zip(*timings, strict=True))
    return report(swept <= 1.2 * seeded, f"8 learning rates take {swept:.1f} s, and 8 seeds {seeded:.1f} s")


def large_report(folder: Path) -> bool:
    """Copies of one real run of five seeds, under other settings and with other scores."""
    run = paceline.train("ppo", "CartPole-v1", seeds=5, steps=50_000, out=folder / "real", progress=False)
    metrics, random = (run.path / "metrics.csv").read_bytes(), np.random.default_rng(0)
    for i, (env, lr, clip) in enumerate(itertools.product(range(10), repeat=3)):
        settings = run.summary["settings"] | {"env": f"Env{env}", "lr": 10 ** (lr / 4 - 5), "clip": (1 + clip) / 20}
        seeds = [seed | {"return": random.normal(10 * lr, 30)} for seed in run.summary["seeds"]]
        (path := folder / "study" / str(i)).mkdir(parents=True)
        (path / "summary.json").write_text(json.dumps(run.summary | {"settings": settings, "seeds": seeds}))
        (path / "metrics.csv").write_bytes(metrics)
    seconds = time_process([*PACELINE, "report", folder / "study", "out=report.html"])[1]
    return report(seconds < 10, f"a page over 1,000 runs of {len(run.metrics):,} rows takes {seconds:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cpu", help="where the sweep trains")
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if all([sweep(parser.parse_args().device), large_report(Path(folder))]) else 1)


if __name__ == "__main__":
    main()
