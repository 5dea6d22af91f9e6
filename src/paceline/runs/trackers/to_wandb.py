"""Weights & Biases: a run for each seed, whose step is the count of offline updates and env steps."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import wandb

from paceline.runs.trackers import Point
from paceline.settings.experiment import Experiment

_PATIENCE_SECONDS = 60.0
_run_id_owners: dict[str, str] = {}
"""For each WANDB_RUN_ID that this process has used, the default ID of the seed that took it."""


class Tracker:
    def __init__(self, run: Path, run_id: str, experiment: Experiment) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        settings, folder = experiment.settings, run.resolve()
        # `wandb agent` sets WANDB_DIR by itself, to its working directory.
        directory = Path(("WANDB_SWEEP_ID" not in os.environ and os.environ.get("WANDB_DIR")) or folder)
        name = settings.wandb_name or os.environ.get("WANDB_NAME") or folder.name
        has_seed_suffix = len(settings.seed_list) > 1 or settings.wandb_name or not os.environ.get("WANDB_NAME")
        defaults: dict[str, Any] = {"console": "off", "silent": True, "finish_timeout": _PATIENCE_SECONDS}
        defaults = {key: value for key, value in defaults.items() if f"WANDB_{key.upper()}" not in os.environ}
        self._runs, self._next_step = {}, {}
        try:
            for seed in settings.seed_list:
                self._runs[seed] = started = _start_run(
                    f"{run_id}-{seed}",
                    wandb.Settings(**defaults),
                    resume=os.environ.get("WANDB_RESUME") or "allow",
                    dir=directory,
                    entity=settings.wandb_entity,
                    project=settings.wandb_project or os.environ.get("WANDB_PROJECT", "paceline"),
                    group=settings.wandb_group or os.environ.get("WANDB_RUN_GROUP") or folder.name,
                    name=f"{name}-seed-{seed}" if has_seed_suffix else name,
                    tags=settings.wandb_tags or None,
                )
                started.config.update(experiment.config() | {"seed": seed}, allow_val_change=True)
                # The server says where a run stands. Offline there is no telling what a kill has lost, so this
                # recording gets every step, and takes the place of the last.
                self._next_step[seed] = started.step
                # Outside the run's directory, a recording with the user's WANDB_RUN_ID may be of something else.
                patterns = ((directory, f"{run_id}-{seed}"), (folder, started.id)) if started.offline else ()
                for recording in {path for root, key in patterns for path in root.glob(f"wandb/offline-run-*-{key}")}:
                    if recording.exists() and not recording.samefile(Path(started.dir).parent):
                        shutil.rmtree(recording)
        except Exception:
            self.close(())
            raise

    def log(self, points: list[Point]) -> None:
        for seed, step, values, film in points:
            if step >= self._next_step[seed]:
                kind = "gif" if film is not None and film.suffix == ".gif" else "mp4"
                videos = {} if film is None else {"eval/video": wandb.Video(str(film), format=kind)}
                self._runs[seed].log({**values, **videos}, step=step, commit=True)

    def close(self, failed: Iterable[int]) -> None:
        for seed, run in self._runs.items():
            run.finish(exit_code=int(seed in failed))


def _start_run(default_id: str, settings: wandb.Settings, **arguments: Any) -> wandb.Run:
    """Call `wandb.init` with `settings` and `arguments`, for a run whose ID is `default_id` or else WANDB_RUN_ID.

    WANDB_RUN_ID, which is also how an agent names its trial, goes to the first seed that asks.
    """
    given_id, session = os.environ.get("WANDB_RUN_ID"), wandb.setup().settings
    is_free = given_id and (wandb.run is None or wandb.run.id != given_id)
    if is_free and _run_id_owners.setdefault(str(given_id), default_id) == default_id:
        return wandb.init(id=given_id, reinit="create_new", settings=settings, **arguments)
    # While its session has a sweep or a launch, W&B ignores `id`, so a second run would collide with the first.
    sweep_id, launch = session.sweep_id, session.launch
    session.sweep_id, session.launch, settings.sweep_id = None, False, None if given_id else sweep_id
    try:
        return wandb.init(id=default_id, reinit="create_new", settings=settings, **arguments)
    finally:
        session.sweep_id, session.launch = sweep_id, launch
