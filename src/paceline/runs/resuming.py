"""The `resume` command: a run carried on from its folder, perhaps to a new total."""

import contextlib
import dataclasses
import shlex
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NoReturn

from paceline.errors import InputError
from paceline.runs import folder, preparation, provenance, reopening, runner, trackers
from paceline.runs.entry import Entry
from paceline.runs.files import CONFIG, METRICS, Run
from paceline.runs.metrics import MetricsFile
from paceline.runs.record import get_relative_paths, write_summary
from paceline.runs.sitting import Watcher
from paceline.settings.experiment import OWN_CODE, Experiment
from paceline.settings.layers import merge, validate
from paceline.settings.operation import Operation, Tracking


def resume(run: Run, settings: Mapping[str, Any], watcher: Watcher) -> Run:
    if "offline_updates" in settings and "offline_updates" in run.summary["settings"]:
        _refuse_more_updates(run)
    way_out = f"To train on under other settings, start a new run with init_from={run.path}."
    given = reopening.given_layer(
        "resume", settings, ["steps", "data", "data_keys", *OWN_CODE, *Operation.names()], way_out
    )
    is_finished, keys = run.summary["status"] == "finished", given.values.keys()
    if is_finished and keys <= Operation.names().keys() and not any(map(_is_tracker_setting, keys)):
        # These can be checked without importing the run's code or reading its data.
        validate(Operation, merge([reopening.config_layer(run), given]))
        _refuse_training_settings(run, keys)
        return _left_finished(run, watcher)

    experiment = preparation.experiment_of([reopening.saved_layer(run, given, watcher.say), given])
    if not folder.has_begun(run):
        return runner.train(dataclasses.replace(experiment, out=run.path), watcher)
    if not is_finished or experiment.settings.steps != run.summary["budgets"][-1]["steps"]:
        return runner.train_together([Entry(experiment, run.path, resuming=True)], watcher)[0]
    if changes := folder.changes_since(run, experiment):
        raise InputError(f"{run.path} has finished with other settings ({changes}). {way_out}")
    folder.check_same_data(run, experiment)
    _refuse_training_settings(run, keys)
    # Trackers need the run's code only to be named. Otherwise, naming it means that the result should come from it.
    is_tracking = any(map(_is_tracker_setting, keys))
    changed = provenance.compare_sources(run.summary, experiment.sources).changed
    if not is_tracking and (edited := [key for key in changed if key.partition(":")[0] in keys]):
        raise InputError(
            f"{run.path} finished before {provenance.describe_key(edited[0])} changed. To train on with it, give a new "
            f"total as steps=N, or start a new run with init_from={run.path}."
        )
    run = _update_paths(run, experiment, keys)
    return (
        _sent_to_trackers(run, experiment, watcher) if is_tracking or "steps" in keys else _left_finished(run, watcher)
    )


def _is_tracker_setting(key: str) -> bool:
    return key in Tracking.names()


def _refuse_training_settings(run: Run, keys: Iterable[str]) -> None:
    """Refuse those of `keys` that act only while `run` trains. A limit of `max_seconds` is met without training."""
    for key in keys:
        if key in Operation.names() and key != "max_seconds" and not _is_tracker_setting(key):
            raise InputError(
                f"{key} does nothing, as {run.path} has already finished. Leave it out, or give a new total as steps=N."
            )


def _update_paths(run: Run, experiment: Experiment, keys: Collection[str]) -> Run:
    """Store the new paths of the code and data in `keys`, so that later commands find them."""
    paths = {role: path for role, path in get_relative_paths(experiment, run.path).items() if role in keys}
    if paths.items() <= run.summary["files"].items():
        return run
    summary = run.summary | {"files": run.summary["files"] | paths}
    with folder.locked(run.path):
        return write_summary(run.path, summary)


def _left_finished(run: Run, watcher: Watcher) -> Run:
    watcher.say(f"This run has already finished, in {run.path}. To train on, give a new total as steps=N.")
    _warn_of_missing_metrics(run, watcher)
    return run


def _warn_of_missing_metrics(run: Run, watcher: Watcher) -> None:
    if not (run.path / METRICS).exists():
        watcher.say(f"{run.path / METRICS} is missing, so this run has no history. Copy it again.")


def _sent_to_trackers(run: Run, experiment: Experiment, watcher: Watcher) -> Run:
    trackers.check(experiment)
    if experiment.settings.track and not (run.path / METRICS).exists():
        raise InputError(f"{run.path / METRICS} is missing, so there is nothing to send to a tracker. Copy it again.")
    sending = f" Sending it to {' and '.join(experiment.settings.track)}." if experiment.settings.track else ""
    watcher.say(f"This run has already finished, in {run.path}.{sending}")
    _warn_of_missing_metrics(run, watcher)
    with folder.locked(run.path):
        mirrors = trackers.Trackers(run.path, run.summary["id"], experiment, watcher.say)
        with contextlib.closing(mirrors):
            mirrors.add(MetricsFile(run.path).rows(), more_at_last_step=False)
    return run


def _refuse_more_updates(run: Run) -> NoReturn:
    """They are counted back from the first env step, so their number is part of a run's clock."""
    words = ["paceline", "train", "--config", str(run.path / CONFIG), f"init_from={run.path}", "offline_updates=N"]
    raise InputError(
        f"resume cannot change offline_updates. For N more, start a new run from this one: `{shlex.join(words)}`."
    )
