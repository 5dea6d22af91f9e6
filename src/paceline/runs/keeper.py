"""What goes into a checkpoint, and how a run carries on from one."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from paceline.envs.from_playground import is_optional_array
from paceline.errors import InputError
from paceline.runs import folder, learnt
from paceline.runs.checkpoints import Checkpoint, Checkpoints, Moment
from paceline.runs.files import CHECKPOINT, CONFIG, Run
from paceline.runs.record import Record
from paceline.settings.experiment import Experiment
from paceline.training import snapshots
from paceline.training.driver import Arrays
from paceline.training.trainer import Progress, Snapshot, Trainer

_PARTS = ("envs", "good", "best")
"""What a checkpoint holds beside the state, by the first word of each name."""


def checked_checkpoint(run: Run, experiment: Experiment) -> Checkpoint:
    """The one that this experiment can carry on from. Only its budget may differ."""
    checkpoint = Checkpoints(run.path).newest()
    if checkpoint is None:
        raise InputError(
            f"{run.path} has lost its {CHECKPOINT} folder, so it cannot carry on. Copy that back, or train anew with "
            "another out=FOLDER."
        )
    steps, saved = experiment.settings.steps, checkpoint.record["identity"]
    if changes := experiment.changes_since(saved | {"steps": steps}):
        raise InputError(
            f"The checkpoint of {run.path} has other settings ({changes}). Give those, also in {CONFIG}, or start a "
            f"new run from it with init_from={run.path}."
        )
    folder.check_same_data(run, experiment)
    if steps != saved["steps"] and steps <= (done := checkpoint.record["env_steps"]):
        raise InputError(f"steps={steps} is the new total, and this run has already taken {done:,}. Give more.")
    return checkpoint


class Keeper:
    def __init__(
        self, trainer: Trainer, run: int, record: Record, experiment: Experiment, last: Checkpoint | None
    ) -> None:
        self._trainer, self._run, self._record, self._experiment, self._last = trainer, run, record, experiment, last
        self._files = Checkpoints(record.path)
        if last is not None:
            trainer.final_slots.restore_count(last.record.get("final_slots"))

    @property
    def moment(self) -> Moment | None:
        """Of the last checkpoint."""
        return None if self._last is None else self._last.moment

    def saved(self) -> tuple[Snapshot, Iterator[tuple[snapshots.Segment, np.ndarray]]]:
        """For the trainer to carry on from."""
        assert self._last is not None
        state = {name: x for name, x in self._last.arrays.items() if name.partition(".")[0] not in _PARTS}
        # A run that has been offline so far may have had no ring.
        shapes = snapshots.shapes(self._trainer.driver)
        wanted = {name: shape for name, shape in shapes.items() if name in state or not name.startswith("ring.")}
        state = {name: x for name, x in state.items() if name in shapes or not is_optional_array(name, is_saved=True)}
        wanted = {name: x for name, x in wanted.items() if name in state or not is_optional_array(name, is_saved=False)}
        if misfit := _misfit(wanted, {name: x.shape[1:] for name, x in state.items()}):
            raise InputError(
                f"The checkpoint of {self._record.path} does not fit the env and algorithm as they are now ({misfit}). "
                "Go back to the versions in its summary.json, or start a new run with init_from."
            )
        progress = Progress(**self._last.record["progress"])
        return Snapshot(progress, state, self._part("envs"), self._part("good")), self._files.ring(self._last)

    def put_folder_back(self) -> None:
        assert self._last is not None
        best = {int(seed): content.tobytes() for seed, content in self._part("best").items()}
        step = self._trainer.budget.step(self._trainer.iteration)
        self._record.carry_on(self._last.record["so_far"], best, step, self._trainer.evaluation_due)

    def save(self, snapshot: Snapshot) -> None:
        trainer, progress, seeds = self._trainer, snapshot.progress, self._experiment.settings.seed_list
        self._record.metrics.sync()
        best = {seed: np.frombuffer(content, np.uint8) for seed, content in self._record.best.items()}
        beside = zip(_PARTS, (snapshot.envs, snapshot.good, best), strict=True)
        arrays = snapshot.state | {f"{part}.{name}": x for part, each in beside for name, x in each.items()}
        learnt_at = np.full(len(seeds), trainer.budget.step(progress.iteration))
        if self._last is not None and progress.failed:
            failed = np.isin(seeds, progress.failed)
            learnt_at = np.where(failed, self._last.record["learnt_at"], learnt_at)
            for name in filter(learnt.is_learnt, arrays):
                arrays[name][failed] = self._last.arrays[name][failed]
        record = learnt.describe(self._experiment, progress.failed) | {
            "progress": progress._asdict(),
            "env_steps": trainer.budget.env_steps(progress.iteration),
            "learnt_at": learnt_at.tolist(),
            "so_far": self._record.so_far(),
            "final_slots": trainer.final_slots.get_count(),
        }
        # Enlarging the table of final observations renumbers its slots, which outdates the stored segments.
        is_resized = self._last is not None and self._last.record.get("final_slots") != record["final_slots"]
        since = self._last.moment.iteration if self._last and not is_resized else 0
        parts = (trainer.driver, trainer.groups, self._run)
        changed = snapshots.written_segments(*parts, since, progress.iteration)
        self._last = self._files.save(
            self._last, arrays, record, changed, functools.partial(snapshots.take_segment, *parts), not is_resized
        )

    def _part(self, word: str) -> Arrays:
        arrays = self._last.arrays if self._last else {}
        return {name.partition(".")[2]: x for name, x in arrays.items() if name.partition(".")[0] == word}


def _misfit(wanted: Mapping[str, Any], saved: Mapping[str, Any]) -> str:
    names = [name for name in {**wanted, **saved} if wanted.get(name) != saved.get(name)]
    return f"{names[0]} was {saved.get(names[0], 'absent')}, and is {wanted.get(names[0], 'absent')}" if names else ""
