"""What is said as a run starts or carries on."""

from paceline.runs.checkpoints import Checkpoint
from paceline.runs.entry import Entry
from paceline.runs.sitting import Watcher
from paceline.settings.experiment import Experiment
from paceline.training.placement import Placement


def announce(entry: Entry, checkpoint: Checkpoint | None, placement: Placement, watcher: Watcher) -> None:
    experiment, settings = entry.experiment, entry.experiment.settings
    seeds, devices = settings.seed_list, placement.devices
    details = [f"{len(seeds)} seeds" if len(seeds) > 1 else f"seed {seeds[0]}"]
    if experiment.dataset is not None:
        details.append(f"{len(experiment.dataset.training.picks):,} transitions")
    details += [_budget(experiment, checkpoint), *_presets(experiment)]
    details.append(f"{len(devices)} × {devices[0].device_kind}" if len(devices) > 1 else devices[0].device_kind)
    if settings.track:
        details.append(f"tracked in {' and '.join(settings.track)}")
    what = f"{experiment.algorithm_name} on {experiment.env.name} ({', '.join(details)})"
    watcher.announce(f"{'Training' if checkpoint is None else 'Resuming'} {what} in {entry.path}")

    remarks = entry.learnt.remarks(seeds) if entry.learnt is not None and checkpoint is None else []
    for remark in experiment.env.remarks + remarks + ([] if experiment.dataset is None else experiment.dataset.remarks):
        watcher.say(remark)


def _budget(experiment: Experiment, checkpoint: Checkpoint | None) -> str:
    offline, steps = experiment.settings.offline_updates, experiment.settings.steps
    counts = {"offline updates": offline, "steps": steps}
    total = " and then ".join(f"{count:,} {unit}" for unit, count in counts.items() if count)
    if checkpoint is None:
        return total
    # Offline updates are the iterations below 0.
    done = offline + min(checkpoint.moment.iteration, 0) + checkpoint.record["env_steps"]
    return f"from {done:,} of {total}"


def _presets(experiment: Experiment) -> list[str]:
    presets = sorted({origin for origin in experiment.origins.values() if origin.endswith(" preset")})
    needs_alpha = experiment.dataset is not None and experiment.values().keys() & {"alpha", "actor_alpha"}
    if needs_alpha and not any(key.endswith("alpha") for key in experiment.origins):
        presets.append("no tuned alpha for this task")
    return presets
