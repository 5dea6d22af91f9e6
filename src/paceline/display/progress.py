"""Progress on standard error: a live display on a terminal, occasional plain lines otherwise."""

import datetime
import time
from types import TracebackType
from typing import TYPE_CHECKING, Self

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from paceline.display.rates import format_rate, split_seconds
from paceline.display.text import CUT_OFF, MOST_ROWS, console, number, table
from paceline.runs.failures import describe_non_finite

if TYPE_CHECKING:
    from paceline.runs.record import Record, SeedRecord
    from paceline.training.trainer import Report

_PLAIN_LINE_SECONDS = 10.0
_SEEDS_SHOWN = 16


class Display:
    def __init__(self, quiet: bool = False) -> None:
        self._console = console(stderr=True, quiet=quiet)
        self._live = Live(console=self._console, transient=True, auto_refresh=False, redirect_stdout=False)
        self._is_live = not quiet and (self._console.is_interactive or self._console.is_jupyter)
        self._last_line = time.perf_counter()
        self._warned = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._live.stop()

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def announce(self, run: str) -> None:
        self.say(run)

    def update(self, record: "Record", reports: list["Report"], total_steps: int) -> None:
        for report in reports:
            if report.non_finite is not None:
                self.say(f"Seed {report.seed} failed. {describe_non_finite(report.non_finite.to_json())}")
            if "eval/unfinished" in report.metrics and not self._warned:
                self._warned = True
                self.say(CUT_OFF)
        seeds = list(record.seeds.values())
        done = max(seed.step for seed in seeds)
        pace = _pace(record, done, total_steps)
        bar = Table.grid(padding=(0, 2))
        bar.add_row(ProgressBar(total_steps, done, width=20), pace)
        line = "  ".join([pace, *_format_returns(seeds, _SEEDS_SHOWN)])
        self.show(Group(bar, _live_returns(seeds)), line)

    def show(self, live: Group, line: str) -> None:
        if self._is_live:
            self._live.update(live)
            self._live.start()
            self._live.refresh()
        elif time.perf_counter() - self._last_line >= _PLAIN_LINE_SECONDS:
            self._last_line = time.perf_counter()
            self._console.print(line, soft_wrap=True)


def _pace(record: "Record", done: int, total: int) -> str:
    progress = f"{100 * done // total:3d}%  {done:,}/{total:,} steps"
    if done == 0:
        return progress
    training, evaluating = record.seconds["train_seconds"], record.seconds["eval_seconds"]
    seconds, seeds = split_seconds(training, record.timeline, record.offline_updates), record.seeds.values()
    if done > record.offline_updates:
        rate = format_rate(sum(seed.env_steps for seed in seeds), seconds.online, "steps")
        seconds_per_step = seconds.online / (done - record.offline_updates)
    else:
        rate = format_rate(sum(seed.updates for seed in seeds), seconds.offline, "offline updates")
        seconds_per_step = seconds.offline / done
    left = datetime.timedelta(seconds=round((seconds_per_step + evaluating / done) * (total - done)))
    return f"{progress}  {rate}  {left} left"


def _format_returns(seeds: list["SeedRecord"], max_count: int) -> list[str]:
    """The latest training and evaluation returns of the first `max_count` of `seeds`, each under its own label."""
    return [
        f"{kind} return {_first([_latest(seed, f'{kind}/return') for seed in seeds], max_count)}"
        for kind in ("train", "eval")
        if any(f"{kind}/return" in seed.latest for seed in seeds)
    ]


def _live_returns(seeds: list["SeedRecord"]) -> Table | str:
    if len(seeds) > _SEEDS_SHOWN:
        return "\n".join(_format_returns(seeds, MOST_ROWS))
    columns = ("seed", "train return", "eval return")
    rows = table(*columns, right=columns)
    for seed in seeds:
        rows.add_row(str(seed.seed), _latest(seed, "train/return"), _latest(seed, "eval/return"))
    return rows


def _first(words: list[str], most: int) -> str:
    return " ".join(words if len(words) <= most else [*words[:most], "..."])


def _latest(seed: "SeedRecord", metric: str) -> str:
    return "failed" if seed.failed else number(seed.latest.get(metric))
