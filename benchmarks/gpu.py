"""The GPU table of `speed.py --gpu`.

Each library has one worker process for each row. The workers compile concurrently, and then train one at a time while
the others block on stdin. peers/worker.py is their side of the protocol, and this file is also paceline's worker:

    python benchmarks/gpu.py ROW
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from measure import WORKLOADS, Timing, Workload, median, peer_command, select_contenders
from peers.worker import send_result, wait_for_turn

TARGET_RATIO = 2
LOG_COUNT = 50
"""In the full step budget of a workload, as by default. A row with fewer steps keeps the interval between logs."""
UNPAIRED_WORKLOADS = {
    "gfp": Workload("gfp", "none", 3_000, {}),
    "ppo-craftax-agalite": Workload("ppo", "craftax:Craftax-Symbolic-v1", 10**9, {"memory": "agalite"}),
}
"""The peers have no equivalent of these. GFP's steps are updates on a random dataset."""


class Row(NamedTuple):
    workload: str
    seeds: int
    steps: int
    min_return: float | None
    """What paceline's median seed must reach: well above a random policy's return."""

    @property
    def name(self) -> str:
        return f"{self.workload}-{self.seeds}"

    @property
    def peers(self) -> tuple[str, ...]:
        return () if self.workload in UNPAIRED_WORKLOADS else ("Rejax", "Ajax")


ROWS = (
    *(Row("ppo-cartpole", seeds, 102_400, 100) for seeds in (1, 32, 1024)),
    *(Row("dqn-cartpole", seeds, 100_000, 100) for seeds in (1, 32, 1024)),
    *(Row("sac-pendulum", seeds, 4_000, -600) for seeds in (1, 32)),
    *(Row("ppo-breakout", seeds, 524_288, 3) for seeds in (1, 32)),
    Row("dqn-breakout", 1, 20_000, 1),
    Row("gfp", 1, 3_000, None),
    Row("ppo-craftax-agalite", 1, 524_288, None),
)
Workers = dict[tuple[Row, str], subprocess.Popen[str]]
Timings = dict[Row, dict[str, list[Timing]]]


@contextlib.contextmanager
def start_workers(rows: Sequence[Row], peer_python: str) -> Generator[Workers]:
    """Starts a worker for each library in each of `rows`. `peer_python` is the interpreter of the peers."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    variables = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "JAX_PLATFORMS": "cuda,cpu"}
    with contextlib.ExitStack() as stack:
        workers = {}
        for row in rows:
            commands = {"paceline": [sys.executable, __file__, row.name]}
            for peer in row.peers:
                commands[peer] = [*peer_command(peer, python=peer_python), row.workload, row.seeds, row.steps, "worker"]
            for library, command in commands.items():
                process = stack.enter_context(subprocess.Popen([*map(str, command)], env=variables, **options))
                stack.callback(process.kill)
                workers[row, library] = process
        yield workers


def receive_message(workers: Workers, row: Row, library: str) -> dict[str, Any] | None:
    """The next message of `library`'s worker for `row`. If it exited, removes it from `workers` and returns None."""
    for line in workers[row, library].stdout:
        if line.startswith("{"):  # Libraries print to stdout too.
            return json.loads(line)
    print(f"{row.name}: the {library} worker exited with {workers.pop((row, library)).wait()}", file=sys.stderr)
    return None


def time_workers(workers: Workers, repeats: int) -> Timings:
    """Times each of `workers` up to `repeats` times, alternating the libraries, and logs each run to stderr."""
    timings: Timings = {row: {library: [] for library in ("paceline", *row.peers)} for row, _ in workers}
    for repeat in range(repeats):
        for process in workers.values() if repeat else ():
            print(file=process.stdin, flush=True)
        for row, library in list(workers):
            receive_message(workers, row, library)
        for (row, library), process in list(workers.items()):
            print(file=process.stdin, flush=True)
            if (result := receive_message(workers, row, library)) is None:
                continue
            returns = result.pop("returns")
            timing = Timing(row.seeds * row.steps, result["seconds"], 0, 0, returns=returns)
            timings[row][library].append(timing)
            result |= {"speed": round(timing.speed), "return": statistics.median(returns) if returns else None}
            print(row.name, library, json.dumps(result), file=sys.stderr, flush=True)
        for row, runs in timings.items():
            contenders = select_contenders({peer: runs[peer] for peer in row.peers if runs[peer]})
            for peer in {*row.peers} - {*contenders}:
                workers.pop((row, peer), None)
    return timings


def print_row(row: Row, timings: dict[str, list[Timing]]) -> bool:
    """Prints `row` from each library's `timings`, and returns whether it learns and meets the target ratio."""
    if failed := [library for library, runs in timings.items() if not runs]:
        print(f"| {row.name} | FAILED: {', '.join(failed)} |", flush=True)
        return False
    ours, *peers = (median(runs) for runs in timings.values())
    learns = row.min_return is None or statistics.median(ours.returns) >= row.min_return
    ratio = ours.speed / max(peer.speed for peer in peers) if peers else None
    speeds = [f"{timing.speed:,.0f}" for timing in (ours, *peers)] + ["", ""] * (not peers)
    returns = " / ".join(f"{statistics.median(timing.returns):.1f}" for timing in (ours, *peers) if timing.returns)
    cells = (row.name, *speeds, f"{ratio:.2f}" if peers else "", returns + ", DOES NOT LEARN" * (not learns))
    print("|", " | ".join(cells), "|", flush=True)
    return learns and (ratio is None or ratio >= TARGET_RATIO)


def print_table(rows: Sequence[Row], peer_python: str, repeats: int, parallel_rows: int) -> bool:
    """Times `rows`, compiling `parallel_rows` of them at once, and returns whether all meet their targets."""
    print("| Workload, seeds | Steps/s | Rejax | Ajax | Ratio | Median returns |\n" + "|---" * 6 + "|", flush=True)
    verdicts = []
    for start in range(0, len(rows), parallel_rows):
        with start_workers(rows[start : start + parallel_rows], peer_python) as workers:
            verdicts += [print_row(row, timings) for row, timings in time_workers(workers, repeats).items()]
    return all(verdicts)


def run_worker(row: Row) -> None:
    """Repeats `paceline.train` for `row`, pausing between compilation and the start of its training clock."""
    import paceline
    from paceline.runs.sitting import Sitting

    algorithm, env, full_steps, settings = (WORKLOADS | UNPAIRED_WORKLOADS)[row.workload]
    settings = settings | {"steps": row.steps, "seeds": row.seeds, "eval_every": 0, "device": "gpu"}
    settings["log_every"] = min(max(full_steps, row.steps) // LOG_COUNT, 1_000_000)
    if env == "none":
        from offline import arrays

        settings |= {"data": arrays(10_000), "steps": 0, "offline_updates": row.steps}
    train = Sitting.train

    def train_in_turn(*arguments: Any) -> None:
        wait_for_turn()
        train(*arguments)

    with mock.patch.object(Sitting, "train", train_in_turn):
        while True:
            with tempfile.TemporaryDirectory() as directory:
                summary = paceline.train(algorithm, env, out=Path(directory, "run"), progress=False, **settings).summary
                returns = [seed["return"] for seed in summary["seeds"] if seed["return"] is not None]
                send_result(summary["train_seconds"], returns, checkpoint_seconds=summary["checkpoint_seconds"])


if __name__ == "__main__":
    run_worker({row.name: row for row in ROWS}[sys.argv[1]])
