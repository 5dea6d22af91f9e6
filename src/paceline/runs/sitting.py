"""One invocation's training: rounds, and between them all that is written, sent and shown."""

import contextlib
import dataclasses
import functools
import math
import time
from typing import Protocol

from paceline.errors import SaveError, one_line
from paceline.runs import learnt, video
from paceline.runs.files import VIDEOS
from paceline.runs.keeper import Keeper
from paceline.runs.record import Record
from paceline.runs.trackers import Trackers
from paceline.settings.experiment import Experiment
from paceline.training.examiner import Camera
from paceline.training.trainer import Report, Trainer

_SUMMARY_SECONDS = 5.0
_EVALUATION_GRACE_SECONDS = 0.5
"""`max_seconds` lets an evaluation run this long, as it does a round, since an interrupted one has to be repeated."""
_USUAL_SECONDS, _LARGEST_SHARE = 60.0, 0.02
"""Between checkpoints, and of the time that they may take."""


class Watcher(Protocol):
    def say(self, message: str) -> None: ...

    def announce(self, run: str) -> None:
        """What is about to be trained."""

    def update(self, record: Record, reports: list[Report], total_steps: int) -> None: ...


@dataclasses.dataclass
class Outlet:
    """Where one run's reports go."""

    experiment: Experiment
    record: Record
    keeper: Keeper
    camera: Camera | None


class Sitting:
    def __init__(self, trainer: Trainer, outlets: list[Outlet], watcher: Watcher) -> None:
        self._trainer, self._outlets, self._watcher = trainer, outlets, watcher
        self._saved_at, self._cost = time.perf_counter(), 0.0

    def train(self, signals: list[int]) -> None:
        """To the end, a signal or `max_seconds`, and then save."""
        with contextlib.ExitStack() as closing:
            trackers = []
            for outlet in self._outlets:
                record = outlet.record
                trackers.append(Trackers(record.path, record.id, outlet.experiment, self._watcher.say))
                closing.callback(lambda each=trackers[-1], record=record: each.close(record.failed_seeds()))
                trackers[-1].add(record.metrics.rows(), self._trainer.evaluation_due)
            self._train(trackers, signals)

    def record_agents(self) -> None:
        for outlet, reports in self._shared_out(self._trainer.agents()):
            outlet.record.add(reports)

    def save(self) -> None:
        began = time.perf_counter()
        for outlet, snapshot in zip(self._outlets, self._trainer.snapshots(), strict=True):
            outlet.keeper.save(snapshot)
        self._saved_at = time.perf_counter()
        self._cost = self._saved_at - began
        for outlet in self._outlets:
            outlet.record.seconds["checkpoint_seconds"] += self._cost

    def _train(self, trackers: list[Trackers], signals: list[int]) -> None:
        trainer, settings, budget = self._trainer, self._trainer.settings, self._trainer.budget
        before = [dict(outlet.record.seconds) for outlet in self._outlets]
        began = round_began = summarized = self._saved_at = time.perf_counter()
        deadline = began + (settings.max_seconds or math.inf)

        def read_clock() -> None:
            training = time.perf_counter() - began - trainer.eval_seconds
            for outlet, earlier in zip(self._outlets, before, strict=True):
                seconds = earlier["train_seconds"] + training, earlier["eval_seconds"] + trainer.eval_seconds
                outlet.record.note_time(budget.step(trainer.iteration), *seconds)

        def save() -> None:
            if not trainer.finished:
                self.record_agents()
            read_clock()
            self.save()
            read_clock()

        def is_interrupted() -> bool:
            return bool(signals) or time.perf_counter() > max(deadline, round_began + _EVALUATION_GRACE_SECONDS)

        trainer.say = self._watcher.say
        for reports in trainer.rounds(is_interrupted):
            shares = self._shared_out(reports)
            rows = [outlet.record.add(own) for outlet, own in shares]
            self._keep_evaluation(shares)
            for each, own_rows in zip(trackers, rows, strict=True):
                each.add(own_rows, trainer.evaluation_due and not trainer.finished)
            read_clock()
            for outlet, own in shares:
                self._watcher.update(outlet.record, own, budget.step(budget.iterations))
            if trainer.finished or signals or time.perf_counter() > deadline:
                break
            if self._is_checkpoint_due():
                save()
            if time.perf_counter() - summarized > _SUMMARY_SECONDS:
                for outlet in self._outlets:
                    outlet.record.summarize("running")
                summarized = time.perf_counter()
            round_began = time.perf_counter()
        else:
            if not trainer.finished and not signals:
                self._watcher.say(
                    f"max_seconds interrupted the evaluation at step {budget.step(trainer.iteration):,}. Resuming "
                    "repeats it from its start, so allow enough time for it."
                )
        save()

    def _is_checkpoint_due(self) -> bool:
        every = self._trainer.settings.checkpoint_every
        if every is None:
            every = max(_USUAL_SECONDS, self._cost / _LARGEST_SHARE)
        return time.perf_counter() - self._saved_at >= every

    def _shared_out(self, reports: list[Report]) -> list[tuple[Outlet, list[Report]]]:
        shares: list[tuple[Outlet, list[Report]]] = [(outlet, []) for outlet in self._outlets]
        for report in reports:
            shares[report.run][1].append(report)
        return shares

    def _keep_evaluation(self, shares: list[tuple[Outlet, list[Report]]]) -> None:
        began, snapshots = time.perf_counter(), functools.cache(self._trainer.snapshots)
        for outlet, reports in shares:
            settings, first = outlet.experiment.settings, next((each for each in reports if each.evaluated), None)
            if first is None:
                continue
            if settings.keep_evaluations:
                learnt.keep(outlet.record.path, outlet.experiment, snapshots()[first.run], first.step)
            if first.seed == settings.seed_list[0]:
                self._film(outlet, first)
        self._trainer.eval_seconds += time.perf_counter() - began

    def _film(self, outlet: Outlet, report: Report) -> None:
        if outlet.camera is None or report.agent is None:
            return
        path = outlet.record.path / VIDEOS / f"{report.step}.{outlet.experiment.settings.video}"
        try:
            video.write(path, functools.partial(outlet.camera.film, report.agent, report.seed))
        except SaveError:
            raise
        except Exception as error:
            self._watcher.say(f"Filming failed ({one_line(error)}). Training goes on without video.")
            outlet.camera = None
