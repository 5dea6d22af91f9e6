"""The names in a run's folder, and a finished or unfinished run as read from it."""

import dataclasses
import json
import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from paceline.errors import InputError

if TYPE_CHECKING:
    import pandas

FilePath = str | os.PathLike[str]

FORMAT = 1
CONFIG, SUMMARY, METRICS = "config.yaml", "summary.json", "metrics.csv"
ERROR, PLANNED = "error.txt", "planned.txt"
CHECKPOINT, EVALUATIONS, VIDEOS = "checkpoint", "evaluations", "videos"
POLICIES = {"last": "policy.safetensors", "best": "best.safetensors"}


def policy_path(run: Path, seed: int, which: str | int) -> Path:
    """`which` is "last", "best", or the step of a kept evaluation."""
    if which in POLICIES:
        return run / f"seed-{seed}" / POLICIES[str(which)]
    return run / EVALUATIONS / str(which) / f"seed-{seed}.safetensors"


def planned_in(sweep: Path) -> list[str]:
    """The names of the runs that have been launched in a sweep's folder."""
    return (sweep / PLANNED).read_text("utf-8-sig", "replace").split() if (sweep / PLANNED).exists() else []


def is_past(step: int, now: int, waits_for_evaluation: bool) -> bool:
    """Whether a run that stands at `now` has already written what belongs to `step`."""
    return step + waits_for_evaluation <= now


def check_format(path: Path, number: int) -> None:
    if number > FORMAT:
        raise InputError(
            f"{path} has format {number}, from a newer paceline; this one reads up to format {FORMAT}. Upgrade it."
        )


@dataclasses.dataclass(frozen=True, repr=False)
class Run:
    path: Path
    summary: dict[str, Any]

    @classmethod
    def open(cls, path: Path, for_report: bool = False) -> "Run":
        """Read and validate the summary in the run directory `path`; with `for_report`, only what a report reads."""
        from paceline.runs.summary_schema import find_problem  # `--help` does not import pydantic.

        try:
            summary = json.loads((path / SUMMARY).read_bytes())
            format_number = operator.index(summary["format"])
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            raise _not_a_run(path) from None
        check_format(path, format_number)
        if problem := find_problem(summary, for_report):
            raise InputError(f"{path / SUMMARY} cannot be used: {problem}. Restore the original file, or train anew.")
        return cls(path, summary)

    @property
    def score(self) -> float | None:
        """The seeds' mean last return, or score if the env has one. None unless every seed finished."""
        return self.summary["score"]

    @property
    def diverged(self) -> list[int]:
        """The seeds that met NaN or infinity."""
        return self.summary.get("diverged", [])

    @property
    def non_finite(self) -> dict[int, dict[str, Any]]:
        """By seed, the `source` (observation, reward or learner) and the `step` of its first NaN or infinity."""
        return {each["seed"]: each["non_finite"] for each in self.summary["seeds"] if "non_finite" in each}

    @property
    def metrics(self) -> "pandas.DataFrame":
        """The rows of metrics.csv: seed, env_steps, updates, metric, value."""
        import pandas

        return pandas.read_csv(self.path / METRICS)

    def policy_file(self, seed: int | None, which: str | int) -> Path:
        """Of the first seed, unless one is named."""
        seeds = [each["seed"] for each in self.summary["seeds"]]
        if seed is not None and seed not in seeds:
            raise InputError(f"{self.path} has no seed {seed!r}. Its seeds are {seeds}.")
        path = policy_path(self.path, seeds[0] if seed is None else int(seed), which)
        if path.exists():
            return path
        if which in POLICIES:
            raise InputError(f"There is no {path}: that seed has not been evaluated. Take another, or train on.")
        kept = sorted(int(each.name) for each in self.path.glob(f"{EVALUATIONS}/*") if each.name.isdecimal())
        others = f"one of {kept}" if kept else "the step of an evaluation that keep_evaluations=true has kept"
        raise InputError(f"which={which} cannot be used: it should be last, best or {others}.")

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, status={self.summary['status']!r}, score={self.score})"


def path_of(run: Run | FilePath) -> Path:
    return run.path if isinstance(run, Run) else Path(run).expanduser()


@dataclasses.dataclass(frozen=True, repr=False)
class Sweep(Sequence[Run]):
    """Its runs, in the order of its grid. `summary` has each one's swept values, status and error."""

    path: Path
    runs: list[Run]
    summary: dict[str, Any]

    def __getitem__(self, index: Any) -> Any:
        return self.runs[index]

    def __len__(self) -> int:
        return len(self.runs)

    def __repr__(self) -> str:
        return f"Sweep({str(self.path)!r}, status={self.summary['status']!r}, runs={len(self)})"


def _not_a_run(path: Path) -> InputError:
    cause = f"it has no readable {SUMMARY}" if path.exists() else "it does not exist"
    if run := next((folder for folder in path.parents if (folder / SUMMARY).is_file()), None):
        way_out = f"Name {run}; seed= and which= choose among its policies."
    elif any(path.glob(f"*/{SUMMARY}")):
        way_out = "Name one of the runs in it; the same train command carries a sweep on."
    else:
        way_out = "Name another."
    return InputError(f"{path} is not a run's folder: {cause}. {way_out}")


class Stopped(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run or a sweep, after it was saved."""

    def __init__(self, run: Run | Sweep, signal_number: int) -> None:
        super().__init__(f"Stopped; the run so far is in {run.path}")
        self.run, self.signal_number = run, signal_number

    def __reduce__(self) -> tuple[Any, ...]:
        return Stopped, (self.run, self.signal_number)
