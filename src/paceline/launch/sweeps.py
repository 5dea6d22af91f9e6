"""Carries a sweep, or one run for a cluster, from its plan to its results."""

import math
import signal
import time
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from paceline.errors import InputError, require
from paceline.launch import jobs, on_ray, on_slurm
from paceline.launch.board import Board
from paceline.launch.launchers import Launcher, Local, Ray, Slurm
from paceline.launch.plan import Plan, Planned, plan
from paceline.runs.durable import write_atomically
from paceline.runs.failures import describe_non_finite
from paceline.runs.files import PLANNED, Run, Stopped, Sweep, planned_in
from paceline.runs.signals import raising_signals
from paceline.settings.layers import Layer, merge, validate
from paceline.settings.operation import Operation


def train(layers: list[Layer], launcher: Launcher, dry_run: bool, quiet: bool) -> Sweep:
    if isinstance(launcher, Ray):
        require("launcher=ray", "ray", "ray", install="ray")
    elif isinstance(launcher, Slurm):
        require("launcher=slurm", "slurm", "submitit", install="submitit")
        on_slurm.check()
    planned, operation = plan(layers, isinstance(launcher, Local)), validate(Operation, merge(layers))
    if ":" in operation.device and not isinstance(launcher, Local):
        raise InputError(
            f"device={operation.device} cannot be used on a cluster, which chooses each job's. Drop the number."
        )
    if isinstance(launcher, Slurm):
        on_slurm.validate_output_directory(planned.path)
    if dry_run:
        return _results(planned, {}, dry_run=True)
    errors: jobs.Errors = {}
    with Board(planned, quiet) as board:
        missing = sum(map(len, planned.batches()))
        board.say(f"{missing:,} of {len(planned.runs):,} runs to train, in {planned.path}")
        if planned.runs[0].name:
            names = dict.fromkeys([*planned_in(planned.path), *(run.path.name for run in planned.runs)])
            write_atomically(planned.path / PLANNED, "".join(f"{name}\n" for name in names).encode())
        try:
            with raising_signals():
                if isinstance(launcher, Local):
                    _here(planned, operation.max_seconds, board, errors)
                elif missing and isinstance(launcher, Ray):
                    on_ray.launch(planned, launcher, operation.device, board, errors)
                elif missing and isinstance(launcher, Slurm):
                    on_slurm.launch(planned, launcher, operation.device, board, errors)
        except KeyboardInterrupt as stop:
            raise Stopped(_results(planned, errors), getattr(stop, "signal_number", signal.SIGINT)) from None
    sweep = _results(planned, errors)
    if missing and isinstance(launcher, Slurm) and not launcher.wait:
        sweep.summary["status"] = "submitted"
    return sweep


def _here(planned: Plan, max_seconds: float | None, board: Board, errors: jobs.Errors) -> None:
    deadline = time.perf_counter() + (max_seconds or math.inf)
    for batch in planned.batches():
        if time.perf_counter() >= deadline:
            return
        errors |= jobs.train(batch, board, deadline)
        board.look_at(batch, errors)


def _results(planned: Plan, errors: jobs.Errors, dry_run: bool = False) -> Sweep:
    runs = [_opened(each.path) for each in planned.runs]
    rows = [_row(each, run, errors.get(each.name), dry_run) for each, run in zip(planned.runs, runs, strict=True)]
    status = "planned" if dry_run else _overall({row["status"] for row in rows})
    return Sweep(planned.path, runs, {"status": status, "path": str(planned.path), "runs": rows})


def _opened(path: Path) -> Run:
    try:
        return Run.open(path)
    except InputError:
        return Run(path, {"status": "new", "score": None, "seeds": []})


def _row(planned: Planned, run: Run, error: str | None, dry_run: bool) -> dict[str, Any]:
    status = planned.status if dry_run else run.summary["status"]
    if dry_run or status == "finished":
        error = None
    elif error or run.diverged:
        causes = dict.fromkeys(map(describe_non_finite, run.non_finite.values()))
        status, error = "failed", error or " ".join([f"Seeds {run.diverged} met NaN or infinity.", *causes][:3])
    return {
        "name": planned.name,
        "path": str(planned.path),
        "values": to_jsonable_python(planned.values, fallback=lambda value: type(value).__name__),
        "status": status,
        "score": run.score,
        "error": error,
    }


def _overall(statuses: set[str]) -> str:
    if "failed" in statuses:
        return "failed"
    return "finished" if statuses == {"finished"} else "stopped"
