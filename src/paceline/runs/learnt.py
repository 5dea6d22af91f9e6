"""The learnt state of a run, which another can start from: the learner, and the normalisers that it relies on."""

import dataclasses
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from paceline.errors import InputError, one_line
from paceline.runs import tensors
from paceline.runs.checkpoints import Checkpoints
from paceline.runs.durable import write_atomically
from paceline.runs.files import EVALUATIONS, Run
from paceline.settings.experiment import Experiment, differences, identity
from paceline.training import snapshots
from paceline.training.driver import Arrays, Driver
from paceline.training.trainer import Snapshot

_FILE = "learner.safetensors"
_SHAPING = ("algorithm", "env", "encoder", "memory", "hidden", "dueling", "shared_network", "frame_stack")
_READ_INTO_WEIGHTS = (
    "activation",
    "normalize_obs",
    "obs_offset",
    "action_bounds",
    "dueling",
    "frame_stack",
    "memory.heads",
)
"""Settings that give weights of the same shape another meaning."""
_DEFAULTS_OF_ADDED = {"obs_offset": [], "action_bounds": "declared"}
"""The values of those that a stored run may lack."""


def is_learnt(name: str) -> bool:
    return name.partition(".")[0] in ("learner", "obs_moments", "return_moments")


def describe(experiment: Experiment, failed: Iterable[int]) -> dict[str, Any]:
    return {"identity": identity(experiment.config()), "seeds": experiment.settings.seed_list, "failed": list(failed)}


def keep(run: Path, experiment: Experiment, snapshot: Snapshot, step: int) -> None:
    """Beside the policies of the evaluation that has just ended."""
    arrays = {name: x for name, x in snapshot.state.items() if is_learnt(name)}
    content = tensors.encode(arrays, describe(experiment, snapshot.progress.failed))
    write_atomically(run / EVALUATIONS / str(step) / _FILE, content)


@dataclasses.dataclass(frozen=True)
class Learnt:
    source: str
    arrays: Arrays
    record: dict[str, Any]

    @classmethod
    def read(cls, source: str) -> "Learnt":
        path = Path(source).expanduser()
        if (path / _FILE).exists():
            try:
                return cls(source, *tensors.read(path / _FILE))
            except tensors.UNREADABLE as error:
                raise InputError(f"Cannot read {path / _FILE} ({one_line(error)}). Copy it again.") from None
        if path.is_file() or path.parent.name == EVALUATIONS:
            raise InputError(
                f"init_from={source} holds no learner. Name a run's folder, or one of the {EVALUATIONS}/STEP folders "
                "that keep_evaluations=true writes."
            )
        if (checkpoint := Checkpoints(Run.open(path).path).newest()) is None:
            raise InputError(f"init_from={source} has no checkpoint. Name another run, or copy that one whole.")
        return cls(source, {name: x for name, x in checkpoint.arrays.items() if is_learnt(name)}, checkpoint.record)

    def digest(self) -> str:
        return hashlib.sha256(tensors.encode(self.arrays, {"format": None})).hexdigest()

    def fitted_to(self, experiment: Experiment, driver: Driver) -> Arrays:
        """For the experiment's seeds. The optimiser's moments come too, if it is the same optimiser."""
        old, new = _DEFAULTS_OF_ADDED | self.record["identity"], identity(experiment.config())
        rows, arrays = self._rows(experiment.settings.seed_list), {}
        for name, shape in snapshots.shapes(driver).items():
            saved = self.arrays.get(name)
            fits = saved is not None and saved.shape[1:] == shape
            if ".optimizer_state." in name:
                fits = fits and old["optimizer"] == new["optimizer"]
            elif not fits and name.startswith("learner."):
                raise self._misfit(experiment, name, shape)
            if fits and saved is not None:
                arrays[name] = saved[rows]
        if extra := [name for name in self.arrays if ".weights." in name and name not in arrays]:
            raise self._misfit(experiment, extra[0], "absent")
        shared = [key for key in _READ_INTO_WEIGHTS if key in old and key in new]
        if changes := differences(*({key: each[key] for key in shared} for each in (old, new))):
            raise InputError(f"What {self.source} has learnt would mean something else ({changes}). Give the same.")
        if "learnt_at" not in self.record and {self.record["seeds"][row] for row in rows} & {*self.record["failed"]}:
            raise InputError(f"Seeds {self.record['failed']} of {self.source} had failed by then. Choose other seeds.")
        return arrays

    def remarks(self, seeds: Iterable[int]) -> list[str]:
        """On the seeds that had failed, and so start from an earlier checkpoint."""
        failed = {row for row in self._rows(seeds) if self.record["seeds"][row] in self.record["failed"]}
        return [
            f"Seed {self.record['seeds'][row]} of {self.source} failed. It starts from its last checkpoint before "
            f"that, at step {self.record['learnt_at'][row]:,}."
            for row in sorted(failed)
        ]

    def _rows(self, seeds: Iterable[int]) -> list[int]:
        """Each seed takes its namesake's; of a run with one seed, all take that one's."""
        rows = {seed: row for row, seed in enumerate(self.record["seeds"])}
        if len(rows) > 1 and (missing := [seed for seed in seeds if seed not in rows]):
            raise InputError(f"{self.source} has no seed {missing[0]} to start from. Choose among {list(rows)}.")
        return [rows.get(seed, 0) for seed in seeds]

    def _misfit(self, experiment: Experiment, name: str, shape: Any) -> InputError:
        old, new = self.record["identity"], identity(experiment.config())
        keys = [key for key in {**old, **new} if key.partition(".")[0] in _SHAPING]
        changes = differences(*({key: each.get(key) for key in keys} for each in (old, new)))
        saved = self.arrays[name].shape[1:] if name in self.arrays else "absent"
        return InputError(
            f"The networks of {self.source} differ from those of this run ({changes or 'other spaces'}): {name} is "
            f"{saved} there and {shape} here. Give an algorithm, an env and sizes that match."
        )
