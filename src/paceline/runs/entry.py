"""An experiment with its folder, and what it starts from."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

from paceline.runs import folder
from paceline.runs.files import Run
from paceline.runs.learnt import Learnt
from paceline.runs.seed_bits import adopt_seed_bits
from paceline.settings.experiment import Experiment, Memo, recalled


class Entry(NamedTuple):
    experiment: Experiment
    path: Path
    learnt: Learnt | None = None
    resuming: bool = False
    """The user named the folder to carry on, so its budget may change and its files may have been edited."""

    @classmethod
    def of(cls, experiment: Experiment, memo: Memo | None = None) -> "Entry":
        source = experiment.settings.init_from
        learnt = None if source is None else recalled(memo, "learnt", source, lambda: Learnt.read(source))
        if learnt is not None:
            experiment = dataclasses.replace(experiment, sources={**experiment.sources, "init_from": learnt.digest()})
        path = folder.choose_path(experiment)
        return cls(adopt_seed_bits(experiment, path), path, learnt)

    def earlier(self, trusting: bool = True) -> Run | None:
        """This run, if it has begun; another in its folder is refused.

        With `trusting`, an object from Python is that of a finished run if it has the same fingerprint.
        """
        run = folder.earlier_run(self.path)
        if run is None or not folder.has_begun(run):
            return None
        if not self.resuming:
            folder.check_same(run, self.experiment, trusting)
        return run
