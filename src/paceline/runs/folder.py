"""Choosing and claiming a run's folder. Nothing in one is ever deleted or overwritten by another run."""

import contextlib
import itertools
import re
from collections.abc import Generator
from pathlib import Path

import filelock

from paceline.errors import InputError
from paceline.runs import provenance
from paceline.runs.files import CHECKPOINT, CONFIG, EVALUATIONS, METRICS, PLANNED, SUMMARY, VIDEOS, Run
from paceline.settings.experiment import OWN_CODE, Experiment, identity
from paceline.settings.text import read_file

_OURS = ("seed-[0-9]*", "tensorboard/seed-[0-9]*", CHECKPOINT, EVALUATIONS, VIDEOS, METRICS, CONFIG, SUMMARY)
_WAY_OUT = "Give another out=FOLDER, or delete that one."


def choose_path(experiment: Experiment) -> Path:
    if experiment.out is not None:
        return experiment.out
    names = (
        re.sub(r"[^\w.-]+", "-", name.rpartition(":")[2]) for name in (experiment.algorithm_name, experiment.env.name)
    )
    path = Path("runs", "-".join([*names, experiment.digest()[:8]]))
    if None not in experiment.sources.values():
        return path
    # Two live objects of one name may differ in ways that we cannot see, so each gets a new folder.
    return first_free(path)


def earlier_run(path: Path) -> Run | None:
    """The run in a folder. Someone else's files under the names that a run uses are refused."""
    taken = [file.name for pattern in _OURS for file in path.glob(pattern)]
    if (path / PLANNED).exists():
        raise InputError(f"{path} holds a sweep. To add one run to it, give out={path / 'NAME'}.")
    if taken and SUMMARY not in taken:
        raise InputError(
            f"{path} is not a run's folder, and a run would overwrite its {taken[0]}. Give another out=FOLDER."
        )
    return Run.open(path) if taken else None


def has_begun(run: Run) -> bool:
    """If not, it has nothing to lose, and its folder may be taken."""
    has_files = any(any(run.path.glob(pattern)) for pattern in (METRICS, f"{CHECKPOINT}/[!.]*"))
    return has_files or run.summary["status"] == "finished"


def changes_since(run: Run, experiment: Experiment) -> str:
    return experiment.changes_since(identity(read_file(run.path / CONFIG)))


def check_same(earlier: Run, experiment: Experiment, accepts_fingerprints: bool) -> None:
    """Raise InputError unless `earlier` is a run of `experiment`, which `train` may resume or return.

    With `accepts_fingerprints`, a finished run's objects from Python count as unchanged if their fingerprints are.
    """
    if changes := changes_since(earlier, experiment):
        hint = ""
        if changes.startswith("steps:"):
            hint = f"To train on, run `paceline resume {earlier.path} steps=N`. "
        elif changes.startswith("seed"):
            hint = "More seeds go in a run of their own, from seed=N; a report pools them. "
        raise InputError(f"{earlier.path} holds a run with other settings ({changes}). {hint}{_WAY_OUT}")
    finished = earlier.summary["status"] == "finished"
    changed, unverified = provenance.compare_sources(earlier.summary, experiment.sources)
    if changed:
        can_resume = not finished and "data" not in changed
        hint = f"To carry it on regardless, run `paceline resume {earlier.path}`. " if can_resume else ""
        name = _describe_source(experiment, changed[0])
        verb = "changed" if changed[0] in ("init_from", "data") else "was edited"
        raise InputError(f"{earlier.path} holds a run made before {name} {verb}. {hint}{_WAY_OUT}")
    if not finished:
        return
    if not accepts_fingerprints:
        unverified += [key for key, digest in experiment.sources.items() if digest is None]
    if unverified:
        name = _describe_source(experiment, unverified[0])
        raise InputError(f"{earlier.path} holds a finished run, and {name} may have changed since. {_WAY_OUT}")
    if mixed := [change for change in earlier.summary.get("changes", ()) if change["sources"]]:
        description = provenance.describe_change(mixed[0])
        raise InputError(f"{earlier.path} holds a finished run of mixed code: {description}. {_WAY_OUT}")


def _describe_source(experiment: Experiment, key: str) -> str:
    role = key.removesuffix(provenance.OBJECT_SUFFIX)
    return experiment.name_of(role) if role in (*OWN_CODE, "init_from", "data") else provenance.describe_key(key)


def check_same_data(run: Run, experiment: Experiment) -> None:
    if run.summary["sources"].get("data") != experiment.sources.get("data"):
        raise InputError(
            f"{experiment.name_of('data')} is not the data that {run.path} was trained on, or is now read differently. "
            f"Give that data as data=FILE or its keys' roles as data_keys.KEY=ROLE, or start a new run with "
            f"init_from={run.path}."
        )


@contextlib.contextmanager
def locked(path: Path) -> Generator[None]:
    """The system holds the lock, so it ends with the process, however that ends."""
    lock = filelock.FileLock(path / ".lock")
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another process is training in {path}. Wait for it, or give another out=FOLDER.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {path}: {error.strerror}. Give another out=FOLDER.") from None
    try:
        yield
    finally:
        lock.release()


def first_free(stem: Path) -> Path:
    return next(path for n in itertools.count(1) if not (path := stem.with_name(f"{stem.name}-{n}")).exists())
