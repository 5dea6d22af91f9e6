"""Gets this process ready for a request, and resolves it."""

import functools
from typing import Any

from paceline.runs import trust, video
from paceline.runs.dependencies import Fingerprints, resolve_with_dependencies
from paceline.settings.experiment import Configured, Experiment, Memo
from paceline.settings.layers import Layer, merge, validate
from paceline.settings.operation import Operation
from paceline.settings.resolution import resolve
from paceline.training.placement import prepare_jax


def configured(
    layers: list[Layer], needs_env: bool, memo: Memo | None = None, fingerprints: Fingerprints | None = None
) -> Configured:
    # First of all, because importing an env can start JAX and MuJoCo.
    operation = validate(Operation, merge(layers))
    prepare_jax(operation.gpu_memory_fraction, operation.device)
    if operation.video is not None:
        video.prepare(f".{operation.video}")
    resolve_layers = functools.partial(resolve, layers, needs_env, memo)
    return resolve_with_dependencies(_merge_values(layers), resolve_layers, memo, fingerprints)


def experiment_of(
    layers: list[Layer], memo: Memo | None = None, fingerprints: Fingerprints | None = None
) -> Experiment:
    """Return the experiment to train, with its data, and register the code that `layers` name as trusted.

    For `memo` and `fingerprints`, see `resolve_with_dependencies`.
    """
    experiment = configured(layers, True, memo, fingerprints)
    assert isinstance(experiment, Experiment)
    trust.register(_merge_values(layers))
    return experiment.with_data(memo)


def _merge_values(layers: list[Layer]) -> dict[str, Any]:
    return {key: choice.value for key, choice in merge(layers).items()}
