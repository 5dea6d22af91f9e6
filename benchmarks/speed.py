"""Times paceline beside the fastest other libraries on the same work. Run it with nothing else running.

    python benchmarks/speed.py [--only PATTERN] [--repeats N] [--bfloat16 | --gpu PYTHON [--parallel-rows N]]

Each peer is a script in peers/, for which uv makes an environment on first use. Runs alternate, and figures are
medians. Exits with 1 if a ratio is below its target or a run does not learn.
"""

import statistics
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import gpu
from measure import (
    WORKLOADS,
    Timing,
    choose,
    empty_cache,
    median,
    parser,
    peer_command,
    select_contenders,
    time_paceline,
    time_process,
)


class Row(NamedTuple):
    workload: str
    seeds: int
    peers: tuple[str, ...]
    target: float
    """As a multiple of the fastest peer's speed."""
    least_return: float | None = None
    """What the median seed must reach, unless the budget is too short to tell; see results.py."""
    changes: Mapping[str, Any] = {}
    """To our settings alone."""

    @property
    def name(self) -> str:
        return "-".join([self.workload, str(self.seeds), *self.changes.values()])


COMPILED, HOST, BFLOAT16 = ("Rejax", "Ajax"), ("SB3", "SBX"), {"precision": "bfloat16"}
CPU_ROWS = (
    Row("ppo-cartpole", 1, COMPILED, 2, 300),
    Row("ppo-cartpole", 16, COMPILED, 2.5, 300),
    Row("dqn-cartpole", 1, COMPILED, 3, 100),
    Row("dqn-cartpole", 16, COMPILED, 3, 100),
    Row("sac-pendulum", 1, COMPILED, 1.5, -600),
    Row("sac-pendulum", 4, COMPILED, 1.7, -600),
    Row("a2c-halfcheetah", 1, ("SB3",), 3),
    Row("ppo-halfcheetah", 1, HOST, 4),
    Row("sac-halfcheetah", 1, HOST, 2),
    Row("td3-pendulum", 1, COMPILED, 1),
    Row("td3-halfcheetah", 1, HOST, 1),
    Row("pqn-cartpole", 1, COMPILED, 1, 100),
    Row("ppo-cartpole-gru", 1, ("Ajax",), 1, 100),
    Row("dqn-breakout", 1, COMPILED, 1),
    Row("ppo-breakout", 1, COMPILED, 1, 5),
    Row("ppo-pong", 1, HOST, 1),
    Row("ppo-mountaincar", 3, COMPILED, 1),
    Row("dqn-mountaincar", 32, COMPILED, 1),
    Row("sac-continuouscar", 32, COMPILED, 1),
)
BFLOAT16_ROWS = (
    Row("sac-pendulum", 1, COMPILED, 2, -600, BFLOAT16),
    Row("sac-halfcheetah", 1, HOST, 2, None, BFLOAT16),
)


def race(row: Row, repeats: int) -> dict[str, list[Timing]]:
    steps, contenders = WORKLOADS[row.workload].steps, row.peers
    timings: dict[str, list[Timing]] = {name: [] for name in ("paceline", *row.peers)}
    for _ in range(repeats):
        timings["paceline"].append(time_paceline(row.workload, seeds=row.seeds, **row.changes))
        for peer in contenders:
            output, *costs = time_process([*peer_command(peer), row.workload, row.seeds, steps])
            timings[peer].append(Timing(row.seeds * steps, float(output.split()[-1]), *costs))
        speeds = (f"{name} {timings[name][-1].speed:,.0f}" for name in ("paceline", *contenders))
        print(row.name, *speeds, file=sys.stderr)
        contenders = select_contenders({peer: timings[peer] for peer in contenders})
    return timings


def is_met(row: Row, timings: dict[str, list[Timing]]) -> bool:
    """Prints the row. Our first run compiles, and our last finds its programs in the cache."""
    fastest = max(row.peers, key=lambda peer: median(timings[peer]).speed)
    ours, theirs, first, last = (
        median(timings["paceline"]),
        median(timings[fastest]),
        *(timings["paceline"][i] for i in (0, -1)),
    )
    ratio, learns = (
        ours.speed / theirs.speed,
        row.least_return is None or statistics.median(ours.returns) >= row.least_return,
    )
    verdict = ", DOES NOT LEARN" if not learns else "" if ratio >= row.target else ", missed"
    cells = (
        row.name,
        f"{ours.speed:,.0f}",
        f"{fastest} {theirs.speed:,.0f}",
        f"{ratio:.2f}",
        f"{row.target}{verdict}",
        f"{first.compile_seconds:.1f} / {last.compile_seconds:.1f}",
        f"{first.wall_seconds:.0f} / {last.wall_seconds:.0f} / {theirs.wall_seconds:.0f}",
        f"{first.megabytes:,.0f} / {theirs.megabytes:,.0f}",
    )
    print("|", " | ".join(cells), "|", flush=True)
    return not verdict


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--repeats", type=int, default=3, choices=range(1, 100), metavar="N", help="3 by default")
    arguments.add_argument("--bfloat16", action="store_true", help="time the rows for a CPU that has that type")
    arguments.add_argument("--gpu", metavar="PYTHON", help="time the GPU rows; PYTHON has Rejax, Ajax and CUDA JAX")
    arguments.add_argument(
        "--parallel-rows", type=int, default=1, choices=range(1, 100), metavar="N", help="GPU rows to compile at once"
    )
    asked = arguments.parse_args()
    rows, options = choose(gpu.ROWS if asked.gpu else BFLOAT16_ROWS if asked.bfloat16 else CPU_ROWS, arguments)
    if options.gpu:
        sys.exit(0 if gpu.print_table(rows, options.gpu, options.repeats, options.parallel_rows) else 1)
    print("| Workload, seeds | Steps/s | Fastest peer | Ratio | Goal | Compile s, first / again ", end="")
    print("| Wall s, first / again / peer | Peak MB, ours / peer |")
    print("|---" * 8 + "|")
    verdicts = []
    for row in rows:
        with empty_cache():
            verdicts.append(is_met(row, race(row, options.repeats)))
    sys.exit(0 if all(verdicts) else 1)


if __name__ == "__main__":
    main()
