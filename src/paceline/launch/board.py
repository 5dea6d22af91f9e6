"""One display for a whole sweep."""

import contextlib
import statistics
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rich.console import Group
from rich.progress_bar import ProgressBar

from paceline.display.progress import Display
from paceline.display.text import number, table
from paceline.errors import InputError
from paceline.launch.plan import Plan, Planned
from paceline.runs.files import SUMMARY, Run
from paceline.runs.record import Record
from paceline.training.trainer import Report

_RUNS_SHOWN, _REDRAW_SECONDS = 16, 0.25


class Standing(NamedTuple):
    status: str
    share: float = 0.0
    result: float | None = None


class Board(Display):
    def __init__(self, plan: Plan, quiet: bool) -> None:
        super().__init__(quiet)
        self._next_look = self._drawn_at = 0.0
        self._said: set[str] = set()
        self._runs = {run.path.absolute(): run for run in plan.runs}
        self._standings = {
            run.name: Standing("finished", 1) if run.status == "finished" else Standing("waiting") for run in plan.runs
        }

    def announce(self, run: str) -> None:
        pass

    def say(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            super().say(message)

    def update(self, record: Record, reports: list[Report], total_steps: int) -> None:
        seeds = record.seeds.values()
        returns = (seed.latest.get("eval/return") for seed in seeds if not seed.failed)
        self._standings[self._runs[record.path].name] = Standing(
            "running", max(seed.step for seed in seeds) / total_steps, _mean(returns)
        )
        self._draw()

    def follow(self, runs: Iterable[Planned]) -> None:
        """Look at those that have started, but spend no more than a tenth of the time on it."""
        if (began := time.perf_counter()) >= self._next_look:
            self.look_at(run for run in runs if (run.path / SUMMARY).exists())
            self._next_look = began + 10 * (time.perf_counter() - began)

    def look_at(self, runs: Iterable[Planned], errors: Mapping[str, str] | None = None) -> None:
        """Read how they stand from their folders. With `errors`, they have ended."""
        for run in runs:
            with contextlib.suppress(InputError):
                summary = Run.open(run.path).summary
                status = summary["status"] if errors is not None or summary["status"] == "running" else "waiting"
                share = min(summary["timeline"][-1][0] / run.steps, 1)
                self._standings[run.name] = Standing(status, share, _mean(seed["return"] for seed in summary["seeds"]))
            if errors and run.name in errors:
                self._standings[run.name] = self._standings[run.name]._replace(status="failed")
        self._draw()

    def _draw(self) -> None:
        if time.perf_counter() - self._drawn_at < _REDRAW_SECONDS:
            return
        self._drawn_at, standings = time.perf_counter(), self._standings.values()
        share = statistics.fmean(1 if each.status == "failed" else each.share for each in standings)
        counts = [f"{n:,} {status}" for status, n in sorted(Counter(each.status for each in standings).items())]
        line = f"{share:4.0%} of {len(standings):,} runs: {', '.join(counts)}"
        rows = table("run", "", "eval return", right=["eval return"])
        for name, each in [pair for pair in self._standings.items() if pair[1].status == "running"][:_RUNS_SHOWN]:
            rows.add_row(name, ProgressBar(1, each.share, width=20), number(each.result))
        self.show(Group(line, rows), line)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
