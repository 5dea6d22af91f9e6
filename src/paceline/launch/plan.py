"""Every run of a sweep, checked, with its folder; and which of those that are missing can train together."""

import collections
import contextlib
import dataclasses
import hashlib
import json
from collections.abc import Collection, Generator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from paceline import plugins
from paceline.envs.interface import HostEnv
from paceline.errors import InputError, TooLarge
from paceline.launch import grid
from paceline.runs import folder, provenance, trackers
from paceline.runs.dependencies import Fingerprints
from paceline.runs.entry import Entry
from paceline.runs.files import SUMMARY, Run
from paceline.runs.preparation import experiment_of
from paceline.settings.experiment import OWN_CODE, Experiment, Memo
from paceline.settings.layers import Layer, merge, out_folder
from paceline.settings.text import spell
from paceline.training.trainer import Trainer, sizes_of

_MOST_RUNS_TOGETHER, _MOST_SEEDS_TOGETHER, _MOST_HOST_COPIES = 64, 4_096, 256
_MOST_TRACED = 100


class Planned(NamedTuple):
    name: str
    values: dict[str, Any]
    layers: list[Layer]
    path: Path
    status: str
    """finished, unfinished or new."""
    seeds: int
    steps: int
    """Offline updates and env steps, for each seed."""
    batch: str
    """The same for runs that differ only in floats and seeds."""
    most_seeds: int
    """In a batch."""
    fingerprints: Fingerprints


@dataclasses.dataclass
class Plan:
    path: Path
    runs: list[Planned]
    files: set[Path]
    """The user's, which every worker has to read."""

    def batches(self) -> list[list[Planned]]:
        """Of the runs that are not finished."""
        batches: dict[str, list[list[Planned]]] = collections.defaultdict(lambda: [[]])
        for run in (run for run in self.runs if run.status != "finished"):
            last = batches[run.batch][-1]
            is_full = len(last) == _MOST_RUNS_TOGETHER or sum(each.seeds for each in last) + run.seeds > run.most_seeds
            if last and is_full:
                batches[run.batch].append(last := [])
            last.append(run)
        return [batch for each in batches.values() for batch in each]


def plan(layers: list[Layer], trains_here: bool) -> Plan:
    """Nothing is written. If the runs are for a cluster, this machine's devices and memory do not count."""
    points, memo, tried, digests = grid.points(layers), {}, set(), {}
    here = [] if trains_here else [Layer("launcher", {"device": "cpu", "video": None})]
    root, runs, files = _root(layers, points, here, memo), {}, set()
    earlier_runs = _runs_in(root)
    # In the order of their data, so that each dataset is read once.
    for point in sorted(points, key=lambda point: [str(point.values.get(key))[:200] for key in ("data", "env")]):
        with _naming(point):
            out = [] if root is None else [Layer("sweep", {"out": root / point.name}, from_user=True)]
            entry = Entry.of(experiment_of([*point.layers, *here, *out], memo), memo)
            experiment = entry.experiment
            is_live = None in experiment.sources.values()
            if not (entry.path / SUMMARY).exists() and not is_live:
                key = _make_run_key(experiment.reported(), experiment.list_added_defaults(), experiment.sources)
                entry = entry._replace(path=earlier_runs.get(key, entry.path))
            earlier, batch = entry.earlier(), _batch(experiment, point)
            _check(entry, batch, tried, trains_here)
        if not is_live and digests.setdefault(experiment.digest(), point) is not point:
            raise InputError(f"The sweep has the same run twice, with {_named(point)}. Give each value once.")
        files |= _files(experiment)
        runs[point.name] = _planned(point, entry, earlier, batch)
    ordered = [runs[point.name] for point in points]
    return Plan(root or ordered[0].path, ordered, files)


def _planned(point: grid.Point, entry: Entry, earlier: Run | None, batch: str) -> Planned:
    settings = entry.experiment.settings
    # A seed that is drawn is drawn once.
    fixed = {"out": entry.path.absolute()} | ({"seed": settings.seed} if "seed" in merge(point.layers) else {})
    status = "new"
    if earlier is not None:
        status = "finished" if earlier.summary["status"] == "finished" else "unfinished"
    return Planned(
        name=point.name,
        values=point.values,
        layers=[*point.layers, Layer("sweep", fixed)],
        path=entry.path,
        status=status,
        seeds=len(settings.seed_list),
        steps=settings.offline_updates + settings.steps,
        batch=batch,
        most_seeds=_most_seeds(entry.experiment),
        fingerprints=entry.experiment.fingerprints,
    )


def _runs_in(root: Path | None) -> dict[str, Path]:
    """A run keeps its folder when the sweep grows, and its name would no longer be the same."""
    runs = {}
    for file in [] if root is None else root.glob(f"*/{SUMMARY}"):
        with contextlib.suppress(InputError, KeyError):
            summary = Run.open(file.parent).summary
            sources = provenance.get_latest(summary, "sources")
            runs[_make_run_key(summary["settings"], summary.get("added_defaults", ()), sources)] = file.parent
    return runs


def _make_run_key(settings: Mapping[str, Any], added_defaults: Collection[str], sources: provenance.Sources) -> str:
    """Return a key that is equal for runs of one experiment, also if only the newer has `added_defaults`."""
    compared = {name: value for name, value in settings.items() if name not in added_defaults}
    return json.dumps([compared, sources], sort_keys=True, default=str)


def _most_seeds(experiment: Experiment) -> int:
    settings = experiment.settings
    most = _MOST_HOST_COPIES // settings.envs if isinstance(experiment.env, HostEnv) else _MOST_SEEDS_TOGETHER
    return min(most, trackers.MOST_SEEDS) if settings.track else most


@contextlib.contextmanager
def _naming(point: grid.Point) -> Generator[None]:
    try:
        yield
    except InputError as error:
        if not point.values:
            raise
        raise InputError(f"With {_named(point)}: {error}") from error


def _named(point: grid.Point) -> str:
    return " ".join(f"{key}={spell(value)[:80]}" for key, value in point.values.items())


def _root(layers: list[Layer], points: list[grid.Point], here: list[Layer], memo: Memo) -> Path | None:
    """None for a single run, which has its usual folder."""
    if not points[0].values:
        return None
    if (root := out_folder(getattr(merge(layers).get("out"), "value", None))) is None:
        ends = []
        for point in (points[0], points[-1]):
            with _naming(point):
                ends.append(Entry.of(experiment_of([*point.layers, *here], memo), memo).experiment)
        identity = [[each.digest() for each in ends], [point.name for point in points]]
        path = Path("runs", f"sweep-{hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:8]}")
        return folder.first_free(path) if any(None in each.sources.values() for each in ends) else path
    if root.is_file() or (root / SUMMARY).exists():
        raise InputError(f"{root} is a file or a single run, and a sweep is a folder of runs. Give another out=FOLDER.")
    return root


def _check(entry: Entry, batch: str, tried: set[Any], trains_here: bool) -> None:
    """A trace takes up to a second, so in a grid of very many shapes, only each algorithm and env gets one."""
    experiment = entry.experiment
    trackers.check(experiment)
    kind = (*(str(experiment.config().get(role)) for role in OWN_CODE), experiment.settings.device)
    if kind not in tried or (batch not in tried and len(tried) < _MOST_TRACED):
        tried |= {kind, batch}
        with contextlib.nullcontext() if trains_here else contextlib.suppress(TooLarge):
            trainer = Trainer(experiment)
            if entry.learnt is not None:
                entry.learnt.fitted_to(experiment, trainer.driver)


def _batch(experiment: Experiment, point: grid.Point) -> str:
    floats = experiment.algorithm.floats()
    config = {key: value for key, value in experiment.config().items() if key not in (*floats, "seed", "seeds")}
    return json.dumps([config, [*floats], point.kind, repr(sizes_of(experiment))], default=str)


def _files(experiment: Experiment) -> set[Path]:
    config = experiment.config()
    names = (str(config.get(role)) for role in OWN_CODE)
    code = [plugins.file_of(name) for name in names if plugins.is_file_reference(name)]
    others = [experiment.source.path if experiment.source else None, experiment.settings.init_from]
    return {Path(each).expanduser().absolute() for each in (*code, *others) if each}
