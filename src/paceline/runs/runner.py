"""Carries experiments from their folders, new or not, to their summaries."""

import contextlib
import time
from collections.abc import Generator, Sequence

from paceline.errors import InputError, SaveError, convert_exit_to_error
from paceline.runs import folder, trackers
from paceline.runs.announcement import announce
from paceline.runs.entry import Entry
from paceline.runs.files import Run, Stopped
from paceline.runs.keeper import Keeper, checked_checkpoint
from paceline.runs.record import Record
from paceline.runs.signals import noticing_signals
from paceline.runs.sitting import Outlet, Sitting, Watcher
from paceline.settings.experiment import Experiment
from paceline.training.examiner import Camera
from paceline.training.trainer import Trainer


def train(experiment: Experiment, watcher: Watcher) -> Run:
    """Start the run, carry it on, or return it as it is."""
    entry = Entry.of(experiment)
    if (earlier := entry.earlier(trusting=False)) is not None and earlier.summary["status"] == "finished":
        watcher.say(f"This run has already finished, in {entry.path}. To train it again, give another out=FOLDER.")
        return earlier
    return train_together([entry], watcher)[0]


@convert_exit_to_error()
def train_together(entries: Sequence[Entry], watcher: Watcher) -> list[Run]:
    """They differ only in floats and seeds, and so share their programs."""
    began, trainer = time.perf_counter(), Trainer(*(entry.experiment for entry in entries))
    starts = [entry.learnt.fitted_to(entry.experiment, trainer.driver) for entry in entries if entry.learnt is not None]
    with contextlib.ExitStack() as closing:
        outlets = [_open(entry, run, trainer, closing, watcher) for run, entry in enumerate(entries)]
        moments = {outlet.keeper.moment for outlet in outlets}
        if len(moments) > 1:
            raise InputError(f"{entries[0].path} and the runs beside it are at different steps. Train again.")
        sitting, is_new = Sitting(trainer, outlets, watcher), None in moments
        signals = closing.enter_context(noticing_signals())
        # A run that carries on is left as it is until its checkpoint has proved usable.
        if not is_new:
            closing.enter_context(trainer.started())
            _carry_on(trainer, outlets, watcher)
            sitting.record_agents()
        with _marking_failure(outlets, signals):
            for outlet in outlets:
                outlet.record.begin()
            if is_new:
                closing.enter_context(trainer.started())
                if starts:
                    trainer.start_from(starts)
                sitting.save()  # Before the first row of metrics, so that every run that has begun can carry on.
                for outlet in outlets:
                    outlet.record.metrics.cut_back(0, trainer.budget.offline, evaluation_due=True)
            for outlet in outlets:
                outlet.record.seconds["compile_seconds"] += time.perf_counter() - began
            sitting.train(signals)
            runs = [outlet.record.summarize("finished" if trainer.finished else "stopped") for outlet in outlets]
    if signals:
        raise Stopped(runs[0], signals[0])
    return runs


@contextlib.contextmanager
def _marking_failure(outlets: list[Outlet], signals: list[int]) -> Generator[None]:
    """Whatever is raised, no summary is left at "running", and the error says how to carry on."""
    try:
        yield
    except BaseException as error:
        # Among several runs, there is no telling whose fault it was.
        is_blameless = isinstance(error, KeyboardInterrupt | SaveError) or len(outlets) > 1 or bool(signals)
        for outlet in outlets:
            with contextlib.suppress(SaveError):
                outlet.record.summarize("stopped" if is_blameless else "failed")
        path = outlets[0].record.path
        if isinstance(error, SaveError):
            raise SaveError(f"{error} Once that is mended, `paceline resume {path}` carries on.") from error
        if isinstance(error, Exception) and signals:
            raise Stopped(Run.open(path), signals[0]) from error
        if isinstance(error, Exception) and not isinstance(error, InputError):
            error.add_note(f"`paceline resume {path}` carries on from the last checkpoint.")
        raise


def _open(entry: Entry, run: int, trainer: Trainer, closing: contextlib.ExitStack, watcher: Watcher) -> Outlet:
    """Lock its folder and read its checkpoint. Nothing is written yet."""
    experiment, settings, camera = entry.experiment, entry.experiment.settings, None
    trackers.check(experiment)
    if settings.video is not None:
        camera = Camera(experiment.env, experiment.algorithm, settings.eval_greedy, settings)
        closing.callback(camera.close)
        camera.check()
    closing.enter_context(folder.locked(entry.path))
    earlier = entry.earlier()
    checkpoint = None if earlier is None else checked_checkpoint(earlier, experiment)
    record = Record(entry.path, experiment, trainer.placement.devices, earlier, trainer.scored_steps)
    announce(entry, checkpoint, trainer.placement, watcher)
    return Outlet(experiment, record, Keeper(trainer, run, record, experiment, checkpoint), camera)


def _carry_on(trainer: Trainer, outlets: list[Outlet], watcher: Watcher) -> None:
    saved = [outlet.keeper.saved() for outlet in outlets]
    if lost := trainer.restore([snapshot for snapshot, _ in saved], [ring for _, ring in saved]):
        watcher.say(
            f"{lost} env {'copy' if lost == 1 else 'copies'} did not come back to the saved observation, and will "
            "begin a new episode. All else is restored, but the run will differ from an unbroken one."
        )
    for outlet in outlets:
        outlet.keeper.put_folder_back()
        for warning in outlet.record.warnings:
            watcher.say(warning)
