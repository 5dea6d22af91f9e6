"""Writes what a run reports into its folder: metrics, policies and the summary."""

import dataclasses
import importlib.metadata
import json
import os
import platform
import secrets
import shutil
import statistics
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax

from paceline import plugins
from paceline.runs import policies, provenance
from paceline.runs.durable import write_atomically, writing
from paceline.runs.files import CONFIG, EVALUATIONS, FORMAT, SUMMARY, VIDEOS, Run, is_past, policy_path
from paceline.runs.metrics import MetricsFile, Row
from paceline.settings.experiment import OWN_CODE, Experiment
from paceline.settings.text import to_yaml
from paceline.training.trainer import Report

_WRITERS = 8
_PACKAGES = (
    "paceline",
    "jax",
    "jaxlib",
    "optax",
    "numpy",
    "gymnax",
    "gymnasium",
    "mujoco",
    "ale-py",
    "envpool",
    "playground",
    "craftax",
    "ogbench",
    "minari",
    "gymnasium-robotics",
)


@dataclasses.dataclass
class SeedRecord:
    seed: int
    failed: bool = False
    env_steps: int = 0
    updates: int = 0
    step: int = 0
    evaluated_at: int = 0
    best_return: float | None = None
    latest: dict[str, float] = dataclasses.field(default_factory=dict)
    """The last value of every metric."""
    scores: dict[str, float] = dataclasses.field(default_factory=dict)
    """By step, those of the evaluations that its score is the mean of."""
    non_finite: dict[str, Any] | None = None


class Record:
    def __init__(
        self,
        path: Path,
        experiment: Experiment,
        devices: Sequence[jax.Device],
        earlier: Run | None,
        scored_steps: list[int],
    ) -> None:
        """Nothing is written yet."""
        self.path, self.metrics, self._experiment = path, MetricsFile(path), experiment
        self._scored_steps, self.timeline = scored_steps, [[0, 0.0]]
        self.offline_updates = experiment.settings.offline_updates
        self.seeds = {seed: SeedRecord(seed) for seed in experiment.settings.seed_list}
        self.seconds = dict.fromkeys(("compile_seconds", "train_seconds", "eval_seconds", "checkpoint_seconds"), 0.0)
        before = {} if earlier is None else earlier.summary
        self.id: str = before.get("id") or secrets.token_hex(6)
        numbers = ",".join(str(device.id) for device in devices)
        self._provenance: dict[str, Any] = {
            "id": self.id,
            "device": f"{devices[0].platform}:{numbers} ({devices[0].device_kind})",
            "versions": before.get("versions") or _versions(),
            "sources": before.get("sources", dict(experiment.sources)),
            "changes": list(before.get("changes", ())),
            "files": get_relative_paths(experiment, path),
        }
        self._earlier_summary = before
        self._settings = experiment.reported()
        self._chosen: list[str] = before.get("chosen", experiment.chosen())
        self._budgets: list[dict[str, int]] = [{"from": 0, "steps": experiment.settings.steps}]
        self.best: dict[int, bytes] = {}
        """Each seed's best policy file."""
        self.warnings: list[str] = []
        """For the user, from `carry_on`."""

    def failed_seeds(self) -> list[int]:
        return [seed.seed for seed in self.seeds.values() if seed.failed]

    def note_time(self, step: int, train_seconds: float, eval_seconds: float) -> None:
        """The timeline keeps a point for each 5% of growth in time, the end of the offline phase, and the latest."""
        self.seconds |= {"train_seconds": train_seconds, "eval_seconds": eval_seconds}
        ends_offline_phase = self.timeline[-1][0] == self.offline_updates < step
        if not ends_offline_phase and len(self.timeline) > 1 and self.timeline[-1][1] < 1.05 * self.timeline[-2][1]:
            self.timeline.pop()
        self.timeline.append([step, round(train_seconds, 3)])

    def so_far(self) -> dict[str, Any]:
        """For a checkpoint."""
        seeds = [dataclasses.asdict(seed) for seed in self.seeds.values()]
        return {
            "seeds": seeds,
            "seconds": dict(self.seconds),
            "budgets": list(self._budgets),
            "rows": self.metrics.count,
            "timeline": list(self.timeline),
        }

    def carry_on(self, so_far: Mapping[str, Any], best: dict[int, bytes], step: int, evaluation_due: bool) -> None:
        """Put the folder back as it was at a checkpoint, and record the code and versions that differ from there."""
        offline = self._experiment.settings.offline_updates
        if so_far["rows"] and not self.metrics.path.exists():
            self.warnings.append(f"{self.metrics.path} is missing. The new one has no rows before step {step:,}.")
        self.metrics.cut_back(step, offline, evaluation_due, so_far["rows"])
        if change := provenance.build_change(self._earlier_summary, self._experiment.sources, _versions(), step):
            self._provenance["changes"].append(change)
            self.warnings.append(f"{SUMMARY} records that {provenance.describe_change(change)}.")
        self.best = best
        self.seeds = {seed["seed"]: SeedRecord(**seed) for seed in so_far["seeds"]}
        self.seconds |= so_far["seconds"]
        self.timeline = list(so_far["timeline"])
        steps, self._budgets = self._experiment.settings.steps, list(so_far["budgets"])
        if steps != self._budgets[-1]["steps"]:
            self._budgets.append({"from": max(step - offline, 0), "steps": steps})
        self._write({policy_path(self.path, seed, "best"): content for seed, content in best.items()})
        with writing(self.path):
            for seed in self.seeds.keys() - best.keys():
                policy_path(self.path, seed, "best").unlink(missing_ok=True)
            for path in [*self.path.glob(f"{EVALUATIONS}/*"), *self.path.glob(f"{VIDEOS}/*")]:
                if path.stem.isdecimal() and not is_past(int(path.stem), step, evaluation_due):
                    (shutil.rmtree if path.is_dir() else Path.unlink)(path)

    def begin(self) -> None:
        """The summary first: it marks the folder as a run's, and as unfinished under the settings that follow."""
        self.summarize("running")
        write_atomically(self.path / CONFIG, to_yaml(self._experiment.config()).encode())

    def add(self, reports: list[Report]) -> list[Row]:
        rows = [Row(*report[:3], *metric) for report in reports for metric in report.metrics.items()]
        if rows:
            self.metrics.append(rows)
        self._write({path: content for report in reports for path, content in self._note(report).items()})
        return rows

    def summarize(self, status: str) -> Run:
        """Write the summary. A run in which a seed failed never counts as finished."""
        seeds = [
            {
                "seed": each.seed,
                "status": "failed" if each.failed else status,
                "return": None if each.failed else each.latest.get("eval/return"),
                "env_steps": each.env_steps,
                "updates": each.updates,
            }
            | ({"non_finite": each.non_finite} if each.non_finite else {})
            | ({"score": None if each.failed else self._score(each)} if self._experiment.env.score else {})
            for each in self.seeds.values()
        ]
        if status == "finished" and self.failed_seeds():
            status = "failed"
        scores: list[Any] = [each.get("score", each["return"]) for each in seeds]
        summary: dict[str, Any] = {
            "format": FORMAT,
            "status": status,
            "algorithm": self._experiment.algorithm_name,
            "env": self._experiment.env.name,
            "score": statistics.fmean(scores) if status == "finished" and None not in scores else None,
            **{name: round(seconds, 4) for name, seconds in self.seconds.items()},
            "seeds": seeds,
            "diverged": self.failed_seeds(),
            "evaluated_at": max(each.evaluated_at for each in self.seeds.values()),
            "budgets": self._budgets,
            **self._provenance,
            "settings": self._settings,
            "added_defaults": self._experiment.list_added_defaults(),
            "chosen": sorted({*self._chosen, "steps"} if len(self._budgets) > 1 else self._chosen),
            "timeline": self.timeline,
        }
        return write_summary(self.path, summary)

    def _score(self, seed: SeedRecord) -> float | None:
        scores = [seed.scores[str(step)] for step in self._scored_steps if str(step) in seed.scores]
        return statistics.fmean(scores) if scores else seed.latest.get("eval/score")

    def _write(self, files: Mapping[Path, bytes]) -> None:
        with ThreadPoolExecutor(_WRITERS) as pool:
            list(pool.map(write_atomically, files, files.values()))

    def _note(self, report: Report) -> dict[Path, bytes]:
        """Gives the policy files to write."""
        seed = self.seeds[report.seed]
        seed.env_steps, seed.updates, seed.failed = report.env_steps, report.updates, report.failed
        seed.step, seed.non_finite = report.step, report.non_finite and report.non_finite.to_json()
        seed.latest = seed.latest | report.metrics
        if report.agent is None:
            return {}
        names: list[str | int] = ["last"]
        content = policies.serialize(self._experiment, report)
        if report.evaluated:
            seed.evaluated_at = report.step
            if self._experiment.settings.keep_evaluations:
                names.append(report.step)
        if report.step in self._scored_steps and "eval/score" in report.metrics:
            seed.scores = seed.scores | {str(report.step): report.metrics["eval/score"]}
        mean = report.metrics.get("eval/return")
        if mean is not None and (seed.best_return is None or mean >= seed.best_return):
            seed.best_return, self.best[report.seed] = mean, content
            names.append("best")
        return {policy_path(self.path, report.seed, which): content for which in names}


def write_summary(path: Path, summary: dict[str, Any]) -> Run:
    """Write `summary` into the run directory `path`, and return that run."""
    write_atomically(path / SUMMARY, f"{json.dumps(summary, indent=2)}\n".encode())
    return Run(path, summary)


def get_relative_paths(experiment: Experiment, run: Path) -> dict[str, str]:
    """Return the paths of the code and data of `experiment` relative to `run`, so that they can be moved together."""
    names = {role: experiment.name_of(role) for role in OWN_CODE if role in experiment.sources}
    files = {role: plugins.file_of(name).resolve() for role, name in names.items() if plugins.is_file_reference(name)}
    if experiment.source is not None and (data := experiment.source.path) is not None:
        # A link keeps its own name, which may say what task the data is of.
        files["data"] = data.absolute().parent.resolve() / data.absolute().name
    return {role: os.path.relpath(file, run.resolve()) for role, file in files.items()}


def _versions() -> dict[str, str]:
    found = (each for name in _PACKAGES for each in importlib.metadata.distributions(name=name))
    return {"python": platform.python_version()} | {each.name: each.version for each in found}
