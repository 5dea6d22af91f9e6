"""Jobs as a Slurm array, through submitit. One that is preempted or meets its time limit saves and requeues."""

import contextlib
import importlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from paceline.errors import InputError, one_line
from paceline.launch import jobs
from paceline.launch.board import Board
from paceline.launch.launchers import Slurm
from paceline.launch.plan import Plan
from paceline.runs.signals import Signalled, noticing_signals

FOLDER = "slurm"
_LONGEST_ARRAY, _MOST_CPUS = 1_000, 8
_LOOK_SECONDS, _WARNING_SECONDS = 10.0, 120

Pending = dict[Any, jobs.Job]
"""By submitit's handle on each."""


def check() -> None:
    if not shutil.which("sbatch"):
        raise InputError("launcher=slurm finds no sbatch. Run it on the cluster's login node.")


def validate_output_directory(output_directory: Path) -> None:
    """Raise `InputError` if `output_directory` would not stay literal text in a batch script.

    A line break ends an #SBATCH comment, whatever the quoting. Slurm expands patterns such as %j in the paths of
    logs, and removes backslashes from them.
    """
    path = str(output_directory.absolute())
    if match := re.search(r"[\x00-\x1f\x7f-\x9f\\]|%[%0-9A-Za-z]", path):
        raise InputError(
            f"launcher=slurm cannot write the output directory {path!r} into a batch script, because it contains "
            f"{match[0]!r}. Give out=DIRECTORY an absolute path with no control character, backslash or % pattern."
        )


def launch(plan: Plan, settings: Slurm, device: str, board: Board, errors: jobs.Errors) -> None:
    gpus = int(device.startswith("gpu")) if settings.gpus is None else settings.gpus
    work = jobs.for_cluster(plan, jobs.Storage.of(plan), gpus > 0, settings.cpus, _MOST_CPUS)
    executor = _executor(plan, settings, max(job.cpus for job in work), gpus)
    pending: Pending = {}
    try:
        for start in range(0, len(work), _LONGEST_ARRAY):
            _submit(executor, work[start : start + _LONGEST_ARRAY], pending)
        arrays = ",".join(dict.fromkeys(each.job_id.partition("_")[0] for each in pending))
        board.say(f"Submitted as {arrays}. The logs are in {plan.path / FOLDER}.")
        if settings.wait:
            _wait(pending, board, errors)
    except BaseException:
        # Those that are training get a SIGTERM, and save.
        if pending:
            subprocess.run(["scancel", *(each.job_id for each in pending)], check=False)
        raise
    if not pending:
        work[0].storage.token.unlink()


def _executor(plan: Plan, settings: Slurm, cpus: int, gpus: int) -> Any:
    submitit = importlib.import_module("submitit")
    executor = submitit.SlurmExecutor(plan.path.absolute() / FOLDER, max_num_timeout=settings.retries)
    options = settings.model_dump(include={"partition", "account", "qos", "constraint"}) | {
        "job_name": "paceline",
        "time": settings.minutes,
        "cpus_per_task": cpus,
        "gres": f"gpu:{gpus}" if gpus else None,
        "mem": settings.memory_gb and f"{settings.memory_gb}G",
        "array_parallelism": settings.parallel,
        "signal_delay_s": min(_WARNING_SECONDS, 15 * settings.minutes),
        "setup": None if gpus else [f"export {name}={value}" for name, value in jobs.CPU_ENVIRONMENT.items()],
        "additional_parameters": {"requeue": True},
    }
    executor.update_parameters(**{key: value for key, value in options.items() if value is not None})
    return executor


def _submit(executor: Any, array: list[jobs.Job], pending: Pending) -> None:
    try:
        with noticing_signals() as signals:  # So that no array is submitted without being known of.
            pending |= zip(executor.map_array(_Task(), array), array, strict=True)
    except importlib.import_module("submitit.core.utils").FailedJobError as error:
        raise InputError(f"Slurm refused the jobs ({one_line(error)}). Change the launcher's settings.") from error
    if signals:
        raise Signalled(signals[0])


def _wait(pending: Pending, board: Board, errors: jobs.Errors) -> None:
    queued = None
    while pending:
        time.sleep(_LOOK_SECONDS)
        # These were last seen a while ago, which has let a network file system catch up.
        ended = [] if queued is None else [each for each in pending if each.job_id not in queued]
        queued = _queued()
        for each in ended:
            job = pending.pop(each)
            errors |= _outcome(each, job)
            board.look_at(job.runs, errors)
        board.follow(run for job in pending.values() for run in job.runs)


def _queued() -> set[str] | None:
    """None if the controller does not answer. Unlike sacct, which submitit asks, this needs no accounting."""
    return _run_squeue("--me", "--format=%i")


def _is_cancelled(job_id: str) -> bool:
    """Return whether `job_id` is ending because of scancel, which sends the same SIGTERM as preemption does.

    Slurm shows every job that it is ending as COMPLETING. A preempted one has a PreemptTime, and one that reached
    its time limit has that as its Reason.
    """
    fields = _run_squeue(f"--jobs={job_id}", "--states=all", "--Format=State:30,Reason:30,PreemptTime:30") or set()
    is_preempted = any(field[0].isdecimal() for field in fields)
    return bool(fields & {"COMPLETING", "CANCELLED"}) and not is_preempted and "TimeLimit" not in fields


def _run_squeue(*options: str) -> set[str] | None:
    """Return the fields that squeue prints with `options`, or None if it fails."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    command = ["squeue", "--all", "--array", "--noheader", *options]
    try:
        listed = subprocess.run(
            command, capture_output=True, text=True, env=variables | {"SLURM_TIME_FORMAT": "standard"}, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return set(listed.stdout.split())


def _outcome(submitted: Any, job: jobs.Job) -> jobs.Errors:
    try:
        if submitted.paths.result_pickle.exists():
            return submitted.result()
        cause = "it was cancelled or ran out of memory, or its node does not share this folder"
    except Exception as error:
        cause = one_line(error)
    return {
        run.name: f"Job {submitted.job_id} ended early ({cause}). See {submitted.paths.stderr}." for run in job.runs
    }


class _Task:
    def __call__(self, job: jobs.Job) -> jobs.Errors:
        """Train `job`. On SIGTERM or SIGUSR2, in any order and number, save and requeue unless it was cancelled."""

        def interrupt(signal_number: int, frame: Any) -> None:
            if not isinstance(sys.exception(), KeyboardInterrupt):
                raise Signalled(signal_number)

        # While a run trains, its own SIGTERM handler replaces `interrupt`, and defers the signal until it has saved.
        signal.signal(signal.SIGTERM, interrupt)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        requeue: Any = signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGTERM))
        try:
            return job.train()
        except KeyboardInterrupt as stop:
            job_id = importlib.import_module("submitit").JobEnvironment().job_id
            if getattr(stop, "signal_number", None) == signal.SIGTERM and not _is_cancelled(job_id):
                # scontrol fails if Slurm has already requeued the job.
                with contextlib.suppress(subprocess.CalledProcessError):
                    requeue(signal.SIGUSR2, None)
            raise

    def checkpoint(self, job: jobs.Job) -> Any:
        return importlib.import_module("submitit.helpers").DelayedSubmission(self, job)
