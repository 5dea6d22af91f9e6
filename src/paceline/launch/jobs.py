"""A job trains some runs together, wherever it is sent. Whatever goes wrong, it says which runs failed and why."""

import contextlib
import dataclasses
import math
import os
import secrets
import socket
import time
import traceback
from collections import defaultdict
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import NamedTuple

from paceline.display.progress import Display
from paceline.errors import InputError, SaveError, one_line
from paceline.launch.plan import Plan, Planned
from paceline.runs import runner
from paceline.runs.checkpoints import Checkpoints
from paceline.runs.durable import write_atomically
from paceline.runs.entry import Entry
from paceline.runs.files import ERROR, SUMMARY
from paceline.runs.preparation import experiment_of
from paceline.runs.sitting import Watcher
from paceline.settings.layers import Layer
from paceline.training.placement import CORES

Errors = dict[str, str]
"""By the name of the run."""
CPU_ENVIRONMENT = {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
"""Environment variables for a job with no GPU. Unpickling a job can import user code that initialises a GPU."""
_OFF_THE_GPUS = Layer("launcher", {"device": "cpu"})


def train(runs: Sequence[Planned], watcher: Watcher, deadline: float | None = None) -> Errors:
    """`deadline` is on `time.perf_counter`'s clock. Without one, `max_seconds` sets it."""
    errors, memo, moments = {}, {}, defaultdict(list)
    for run in runs:
        with _noting(run, errors):
            entry = Entry.of(experiment_of(run.layers, memo, run.fingerprints), memo)
            deadline = deadline or time.perf_counter() + (entry.experiment.settings.max_seconds or math.inf)
            if (earlier := entry.earlier()) is None or earlier.summary["status"] != "finished":
                moments[Checkpoints(entry.path).moment()].append((run, entry))
    for together in moments.values():
        errors |= _attempt(together, watcher, deadline or math.inf)
    return errors


def _attempt(together: list[tuple[Planned, Entry]], watcher: Watcher, deadline: float) -> Errors:
    """If they cannot be trained at once, they are in halves."""
    errors: Errors = {}
    if (left := deadline - time.perf_counter()) <= 0:
        return errors
    is_alone = len(together) == 1
    with _noting(together[0][0], errors) if is_alone else contextlib.suppress(Exception):
        for _, entry in together:
            (entry.path / ERROR).unlink(missing_ok=True)
        runner.train_together([_limited(entry, left) for _, entry in together], watcher)
        return errors
    if is_alone:
        return errors
    middle = len(together) // 2
    return _attempt(together[:middle], watcher, deadline) | _attempt(together[middle:], watcher, deadline)


def _limited(entry: Entry, seconds: float) -> Entry:
    settings = entry.experiment.settings.model_copy(update={"max_seconds": None if math.isinf(seconds) else seconds})
    return entry._replace(experiment=dataclasses.replace(entry.experiment, settings=settings))


@contextlib.contextmanager
def _noting(run: Planned, errors: Errors) -> Generator[None]:
    try:
        yield
    except (InputError, SaveError) as error:
        errors[run.name] = str(error)
    except Exception as error:
        errors[run.name] = one_line(error)
        if (run.path / SUMMARY).exists():
            with contextlib.suppress(SaveError):
                write_atomically(run.path / ERROR, traceback.format_exc().encode())
                errors[run.name] += f". See {run.path / ERROR}."


@dataclasses.dataclass(frozen=True)
class Storage:
    """What a worker has to see at the same paths as the machine that launched it."""

    folder: Path
    token: Path
    files: tuple[Path, ...]

    @classmethod
    def of(cls, plan: Plan) -> "Storage":
        """Writes a file that only a shared folder will show."""
        token = plan.path.absolute() / f".launch-{secrets.token_hex(8)}"
        write_atomically(token, b"")
        return cls(Path.cwd(), token, tuple(sorted(plan.files)))

    def problem(self) -> str | None:
        missing = [path for path in (self.token, self.folder, *self.files) if not path.exists()]
        if missing or not os.access(self.token.parent, os.W_OK):
            what = f"see {missing[0]}" if missing and missing[0] != self.token else f"write to this {self.token.parent}"
            return f"{socket.gethostname()} cannot {what}. Work in a folder that all machines share, at the same path."
        return None


class Job(NamedTuple):
    """For another machine."""

    runs: list[Planned]
    storage: Storage
    cpus: int = 1

    def train(self) -> Errors:
        if problem := self.storage.problem():
            return {run.name: problem for run in self.runs}
        os.chdir(self.storage.folder)
        os.environ[CORES] = str(self.cpus)
        with Display() as display:
            return train(self.runs, display)


def for_cluster(plan: Plan, storage: Storage, has_gpus: bool, cpus: int | None, most_cpus: int) -> list[Job]:
    """A GPU takes runs together at no cost. Without one, each gets a core for each of its seeds."""
    if has_gpus:
        return [Job(batch, storage, cpus or min(2, most_cpus)) for batch in plan.batches()]
    runs = (run._replace(layers=[*run.layers, _OFF_THE_GPUS]) for batch in plan.batches() for run in batch)
    return [Job([run], storage, cpus or min(run.seeds, most_cpus)) for run in runs]
