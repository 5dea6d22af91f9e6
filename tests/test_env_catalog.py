"""`paceline list envs`, against the installed packages."""

import collections
import contextlib
import gc
import importlib
import json
import subprocess
import sys

import gymnasium
import jax
import numpy as np
import pytest

import paceline
from paceline.envs import sources
from paceline.envs.host import HostCopies
from paceline.envs.interface import HostEnv
from paceline.maths.random import Purpose, stream

UNLISTED_NAMES = [
    "gym:gymnasium_robotics:FetchReach-v4",
    "gym:gymnasium_robotics:FrankaKitchen-v1",
    "gym:gymnasium_robotics:HandReach-v3",
    "gym:gymnasium_robotics:AdroitHandPen-v1",
    "gym:gymnasium_robotics:PointMaze_UMaze-v3",
    "ogbench:antmaze-medium-navigate-singletask-v0",
    "ogbench:cube-single-play-singletask-v0",
]


def get_family(name):
    """Return the package that defines the env `name`, as its own library records that."""
    source, _, task = name.partition(":")
    if source == "gym":
        module = gymnasium.registry[task].entry_point.partition(":")[0]
        return ".".join(module.split(".")[:3])
    if source == "envpool":
        return importlib.import_module("envpool").registration.registry.specs[task][0]
    if source == "playground":
        playground = importlib.import_module("mujoco_playground")
        suites = (playground.dm_control_suite, playground.locomotion, playground.manipulation)
        return next(suite.__name__ for suite in suites if task in suite.ALL_ENVS)
    if source == "gymnax":
        suffix = task.rpartition("-")[2]
        return f"gymnax.{'classic' if suffix[1:].isdecimal() else suffix}"
    return source


def make_and_step(name):
    env, key = sources.resolve(name, {}), stream(0, Purpose.ENV)
    space = env.spaces.action

    def choose_action(obs, batch):
        return space.to_env(space.random(space.draw(key, batch), env.spaces.encode(obs).mask))

    if isinstance(env, HostEnv):
        with contextlib.closing(HostCopies(env.bank(1), env.spaces)) as copies:
            copies.seed([0])
            outcome = copies.step(np.asarray(jax.jit(lambda obs: choose_action(obs, (1,)))(copies.obs)))
        obs, reward = [array[0] for array in outcome.next_obs], outcome.reward
    else:

        @jax.jit
        def reset_and_step(key):
            position = env.reset(key)
            outcome = env.step(key, position.state, choose_action(position.obs, ()))
            return outcome.position.obs, outcome.reward

        obs, reward = reset_and_step(key)
    assert [(array.shape, array.dtype) for array in obs] == [*env.spaces.obs.layout]
    assert np.isfinite(reward).all() and not any(np.isnan(array).any() for array in obs)


@pytest.mark.slow
def test_an_env_of_every_listed_family_steps(subtests):
    # In a new process, since other tests register envs.
    entries = json.loads(subprocess.check_output([sys.executable, "-m", "paceline", "list", "envs", "--json"]))
    sources.names()
    families = collections.defaultdict(list)
    for entry in entries:
        families[get_family(entry["name"])].append(entry)
    assert {entry["name"].partition(":")[0] for entry in entries} == {"TMaze", *sources._SOURCES}
    for family, members in families.items():
        with subtests.test(family):
            # Craftax-Classic compiles in a quarter of the full game's time.
            entry = min(members, key=lambda entry: ("needs" in entry, "Craftax-Classic" not in entry["name"]))
            if "needs" in entry:
                pytest.skip(f"{entry['name']} needs {entry['needs']}")
            make_and_step(entry["name"])
    gc.collect()  # ViZDoom's processes end only when their pool is freed.


@pytest.mark.slow
@pytest.mark.parametrize("name", UNLISTED_NAMES)
def test_env_of_a_dataset_steps(name):
    if name.startswith("ogbench:"):
        pytest.importorskip("ogbench")
    make_and_step(name)


@pytest.mark.slow
def test_list_omits_envs_that_cannot_be_made_and_states_requirements():
    entries = {entry["name"]: entry.get("needs") for entry in paceline.available("envs")}
    unusable = {"gym:Hopper-v2", "gym:Pusher-v4", "gym:GymV26Environment-v0", "envpool:Chess-v1", "envpool:Cig-v1"}
    assert unusable <= set(sources.names()) - entries.keys()
    assert entries["gym:Hopper-v5"] is None and "download" in entries["gymnax:MNISTBandit-bsuite"]
    assert "env.cfg_path" in entries["envpool:VizdoomCustom-v1"]


def test_vizdoom_scenario_for_several_players_is_refused():
    with pytest.raises(paceline.InputError, match="several players"):
        sources.resolve("envpool:MultiDuel-v1", {})
