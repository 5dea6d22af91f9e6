"""The defaults that follow from an env's spaces, for an algorithm that the env's family has no preset for."""

import inspect
import math
from collections.abc import Mapping

from paceline.algorithms.base import Algorithm, OnPolicy
from paceline.algorithms.from_data import FromData
from paceline.algorithms.lookup import lineage
from paceline.envs.interface import Env, HostEnv
from paceline.envs.observations import Observations
from paceline.errors import InputError
from paceline.networks.vision import Nature
from paceline.settings.layers import Choice, Layer, preset_layers, read_preset_file

ORIGIN = "spaces preset"
_LONG_ROLLOUT, _ROLLOUT_ROWS = 128, 1_024
_REWARD_UNIT_SETTINGS = ("reward_clip", "reward_scale", "reward_shift", "value_floor", "temperature")
"""A user who gives one of these has the env's own reward units in mind."""


def describe_origin(env: Env, origins: Mapping[str, str]) -> list[str]:
    """Return a remark on where the settings for `env` came from, if their `origins` show this preset as the default."""
    if origins.get("preset") != ORIGIN:
        return []
    kinds = " and ".join(_classify_spaces(env))
    return [f"No preset is tuned for this algorithm and env, so the settings follow from its spaces: {kinds}."]


def is_selected(algorithm_class: type[Algorithm], env: Env, given: Mapping[str, Choice]) -> bool:
    """Return whether this preset applies: by the user's `given` settings, or else for lack of another for `env`."""
    if issubclass(algorithm_class, FromData):
        if "preset" in given and given["preset"].value == "spaces":
            raise InputError("preset=spaces is for online algorithms, and this one reads a dataset. Leave it out.")
        return False
    if "preset" in given:
        return given["preset"].value == "spaces"
    if env.family is None:
        return True
    presets, names = read_preset_file(env.family), lineage(algorithm_class)
    listed = {*presets, *presets.get("tasks", {}).get(f"{env.spaces.action.kind} actions", {})}
    # An algorithm that descends from no built-in one keeps its own defaults on a family's envs.
    return bool(names) and listed.isdisjoint(names)


def get_layers(
    algorithm_class: type[Algorithm], env: Env, given: Mapping[str, Choice], core_name: str | None
) -> list[Layer]:
    """Return the layers of presets/spaces.yaml. A default that a user's own class declares is left as it is.

    Args:
        algorithm_class: The algorithm to train.
        env: The env to train on.
        given: The user's settings.
        core_name: The memory core, if there is one.
    """
    if "normalize_reward" in given:
        normalizes_reward = given["normalize_reward"].value
    else:
        normalizes_reward = not any(key in given for key in _REWARD_UNIT_SETTINGS)
    user_classes = [base for base in algorithm_class.__mro__ if not base.__module__.startswith("paceline.")]
    declared = {key for base in user_classes for key in inspect.get_annotations(base)}
    declared |= {key for base in user_classes for key in vars(base).get("run_defaults", {})}
    sections = _classify_spaces(env)
    if normalizes_reward and declared.isdisjoint(_REWARD_UNIT_SETTINGS):
        sections.append("normalized rewards")
    if algorithm_class not in user_classes:
        sections.append("built-in algorithms")
    layers = [Layer(ORIGIN, {"preset": "spaces"})]
    layers += preset_layers(lineage(algorithm_class), [("spaces", sections)], core_name)
    if env.has_lives:  # Atari's RAM. A greedy policy may never press FIRE.
        layers.append(Layer(ORIGIN, {"eval_greedy": False}))
    if isinstance(env, HostEnv) and env.obs_offset and ("normalize_obs" not in given or given["normalize_obs"].value):
        layers.append(Layer(ORIGIN, {"obs_offset": env.obs_offset}))
    return [Layer(ORIGIN, {key: layer.values[key] for key in layer.values if key not in declared}) for layer in layers]


def fit_rollout(algorithm: Algorithm, env_count: int, origins: Mapping[str, str]) -> Algorithm:
    """Return `algorithm` with those of its rollout sizes that `origins` show as this preset's fitted to the user's.

    A long `rollout_length` is shortened for a larger `env_count`, and `minibatches` is lowered until it divides.
    """
    if not isinstance(algorithm, OnPolicy):
        return algorithm
    length, count = algorithm.rollout_length, algorithm.minibatches
    while origins.get("rollout_length") == ORIGIN and length > _LONG_ROLLOUT and env_count * length > _ROLLOUT_ROWS:
        length //= 2
    if origins.get("minibatches") == ORIGIN:
        # With a memory, a minibatch holds whole envs. Any minibatch needs two rows.
        count = math.gcd(count, env_count * length if getattr(algorithm, "memory", None) is None else env_count)
        count = count if env_count * length >= 2 * count else 1
    return algorithm.model_copy(update={"rollout_length": length, "minibatches": count})


def _classify_spaces(env: Env) -> list[str]:
    """Return the kinds of actions and observations of `env`, which name sections of presets/spaces.yaml."""
    return [f"{env.spaces.action.kind} actions", f"{_classify_observations(env.spaces.obs)} observations"]


def _classify_observations(space: Observations) -> str:
    image_sides = [min(part.shape[axis] for axis in part.sides) for part in space.parts if part.sides]
    if not image_sides:
        return "vector"
    return "pixel" if max(image_sides) >= Nature.smallest_side else "grid"
