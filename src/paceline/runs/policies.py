"""Policy files: the agent's arrays by path name, with what is needed to rebuild it in the metadata."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from pydantic import ValidationError

from paceline.algorithms.base import Algorithm
from paceline.algorithms.lookup import find_algorithm, load_encoder
from paceline.algorithms.remembering import NO_MEMORY, find_memory
from paceline.envs.spaces import Spaces
from paceline.errors import InputError, one_line
from paceline.runs import tensors
from paceline.runs.files import FilePath, Run, path_of
from paceline.runs.trust import BUILT_IN_NAMES
from paceline.settings.experiment import Experiment
from paceline.training.agent import Agent, first_moments
from paceline.training.naming import by_name, filled
from paceline.training.placement import prepare_jax
from paceline.training.trainer import Report


class SavedPolicy(NamedTuple):
    algorithm: Algorithm
    spaces: Spaces
    agent: Agent
    record: dict[str, Any]

    def acting_with(self, policy: str | None) -> "SavedPolicy":
        return self._replace(algorithm=self.algorithm.acting_with(policy))

    def sibling(self, path: Path) -> "SavedPolicy":
        """Another of the same run, without building its networks again."""
        arrays, record = _read(path)
        if not _fits(self.agent, arrays):
            raise InputError(f"{path} does not belong with the other policies of its run. Copy it again.")
        return self._replace(agent=filled(self.agent, arrays), record=record)


def serialize(experiment: Experiment, report: Report) -> bytes:
    record = {
        "algorithm": experiment.algorithm_name,
        "settings": experiment.algorithm.model_dump(mode="json"),
        "spaces": experiment.env.spaces.to_json(),
        "family": experiment.env.family,
        "normalizer": experiment.settings.normalizer,
        "seed": report.seed,
        "env_steps": report.env_steps,
        "updates": report.updates,
    }
    return tensors.encode(by_name(report.agent), record)


def find(run: Run | FilePath, seed: int | None, which: str | int, *own_code: Any) -> SavedPolicy:
    """One of a run's policies, or the one in the file that is given in its place."""
    prepare_jax()
    if not (path := path_of(run)).is_file():
        path = Run.open(path).policy_file(seed, which)
    elif seed is not None or which != "last":
        raise InputError(f"{path} is already one policy. Leave out seed and which, or give the run's folder.")
    return read(path, *own_code)


def read(path: Path, own_algorithm: Any = None, own_encoder: Any = None, own_memory: Any = None) -> SavedPolicy:
    arrays, record = _read(path)
    settings, stored_memory = record["settings"], record["settings"].get("memory", NO_MEMORY)
    memory_settings = stored_memory if isinstance(stored_memory, dict) else {"name": stored_memory}
    core = memory_settings.get("name")
    # Policy files get shared, so a stored name only ever selects among the built-in ones.
    if own_algorithm is None and record["algorithm"] not in BUILT_IN_NAMES["algorithm"]:
        raise InputError(f"{path} was trained with {record['algorithm']}. Pass that class, as algorithm=.")
    for role, name, own in (("encoder", settings["encoder"], own_encoder), ("memory", core, own_memory)):
        if (own is None) != (name in BUILT_IN_NAMES[role]):
            way_out = f"Pass that class, as {role}=." if own is None else f"Leave out {role}."
            raise InputError(f"{path} was trained with {role}={name}. {way_out}")
    if own_memory is not None:
        settings = settings | {"memory": memory_settings | {"name": find_memory(own_memory)}}
    plugin, spaces = find_algorithm(own_algorithm or record["algorithm"]), Spaces.from_json(record["spaces"])
    memory = "" if core == NO_MEMORY else f" and memory={core}"
    mismatch = InputError(
        f"{path} does not fit {plugin.name}. Pass what trained it: {record['algorithm']}, "
        f"with encoder={settings['encoder']}{memory}."
    )
    if not settings.keys() <= plugin.value.model_fields.keys():
        raise mismatch
    try:
        algorithm = plugin.value(**settings | {"encoder": load_encoder(own_encoder) or settings["encoder"]})
    except ValidationError:
        raise mismatch from None

    def blank() -> Agent:
        normalizes = any(name.startswith("obs_moments.") for name in arrays)
        moments = first_moments(spaces, record.get("normalizer", "standard")) if normalizes else None
        return Agent(algorithm.policy(algorithm.init(spaces, jax.random.key(0))), moments)

    template = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), jax.eval_shape(blank))
    if not _fits(template, arrays):
        raise mismatch
    return SavedPolicy(algorithm, spaces, filled(template, arrays), record)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        arrays, record = tensors.read(path)
        settings = record.get("settings")
        if not ({"spaces", "algorithm"} <= record.keys() and isinstance(settings, dict) and "encoder" in settings):
            raise InputError(f"{path} is not a policy. Name a run's folder, or a file in one of its seed-N folders.")
    except tensors.UNREADABLE as error:
        raise InputError(f"Cannot read a policy from {path} ({one_line(error)}). Copy it again.") from None
    return arrays, record


def _fits(agent: Agent, arrays: dict[str, Any]) -> bool:
    return {name: leaf.shape for name, leaf in by_name(agent).items()} == {name: x.shape for name, x in arrays.items()}
