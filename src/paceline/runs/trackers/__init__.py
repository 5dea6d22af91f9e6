"""Trackers mirror metrics.csv and the videos. The folder is the record, so they can be brought up to date from it."""

import collections
import contextlib
import importlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from paceline.errors import InputError, one_line, require
from paceline.runs.files import VIDEOS
from paceline.runs.metrics import Row
from paceline.settings.experiment import Experiment
from paceline.settings.text import spell

MOST_SEEDS = 256


class Point(NamedTuple):
    """All that one seed logged at one step."""

    seed: int
    step: int
    values: Mapping[str, float]
    video: Path | None


class Tracker(Protocol):
    """It is given every point of the run in order, from the first, also after a resume."""

    def log(self, points: list[Point]) -> None: ...

    def close(self, failed: Iterable[int]) -> None: ...


def check(experiment: Experiment) -> None:
    settings = experiment.settings
    if "wandb" in settings.track:
        require("track=wandb", "wandb", "wandb", install="wandb")
    if settings.track and len(settings.seed_list) > MOST_SEEDS:
        raise InputError(
            f"A tracker takes up to {MOST_SEEDS} seeds, and there are {len(settings.seed_list):,}. Leave out track; "
            "metrics.csv has them all."
        )


class Trackers:
    """One that fails is dropped, with a message."""

    def __init__(self, run: Path, run_id: str, experiment: Experiment, say: Callable[[str], None]) -> None:
        self._run, self._say, self._filmed_seed = run, say, experiment.settings.seed_list[0]
        self._offline_updates = experiment.settings.offline_updates
        self._open: dict[str, Tracker] = {}
        self._waiting: dict[tuple[int, int], dict[str, float]] = collections.defaultdict(dict)
        self._names = list(dict.fromkeys(experiment.settings.track))
        for name in self._names:
            try:
                self._open[name] = importlib.import_module(f"{__name__}.to_{name}").Tracker(run, run_id, experiment)
            except Exception as error:
                self._give_up(name, error)

    def add(self, rows: Iterable[Row], more_at_last_step: bool) -> None:
        """A step is sent once, so rows wait while an evaluation is yet to join them."""
        if not self._open:
            return
        for row in rows:
            self._waiting[row.step(self._offline_updates), row.seed] |= {
                row.metric: row.value,
                "env_steps": row.env_steps,
                "updates": row.updates,
            }
        if more_at_last_step or not self._waiting:
            return
        videos = {(path.stem, self._filmed_seed): path for path in self._run.glob(f"{VIDEOS}/[0-9]*")}
        waiting = sorted(self._waiting.items())
        points = [Point(seed, step, values, videos.get((str(step), seed))) for (step, seed), values in waiting]
        self._waiting.clear()
        for name, tracker in list(self._open.items()):
            try:
                tracker.log(points)
            except Exception as error:
                self._give_up(name, error)

    def close(self, failed: Iterable[int] = ()) -> None:
        for name in list(self._open):
            try:
                self._open.pop(name).close(failed)
            except Exception as error:
                self._give_up(name, error)

    def _give_up(self, name: str, error: Exception) -> None:
        self._say(
            f"The tracker {name} failed ({one_line(error)}). Training goes on without it; "
            f"`paceline resume {self._run} track={spell(self._names)}` sends it what it has missed."
        )
        with contextlib.suppress(Exception):
            self._open.pop(name).close(())
