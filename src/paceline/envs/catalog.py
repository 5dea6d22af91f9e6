"""The envs that `paceline list envs` shows, with what each one needs that is not installed."""

import ctypes.util
import functools
import importlib
import importlib.util
import re
import sys
from pathlib import Path

import gymnasium

from paceline.envs import from_envpool, from_playground, sources

_RETIRED_ENTRY_POINTS = re.compile(r"_raise_\w+_error|\.pusher_v4:|MujocoPy|gymnasium_robotics\.envs\.mujoco\.")
"""Gymnasium's placeholders for removed envs, and envs for mujoco-py or MuJoCo 2."""
_PACKAGES_BY_ENTRY_POINT = {
    "gymnasium.envs.box2d.": ("Box2D", "the packages swig and gymnasium[box2d]"),
    "gymnasium.envs.mujoco.": ("mujoco", "the mujoco extra"),
    "ale_py.": ("cv2", "the atari extra"),
    "minigrid.envs.wfc": ("networkx", "the package minigrid[wfc]"),
}
"""For each prefix of an entry point, a module that it imports and what provides that."""


def list_envs() -> list[dict[str, str]]:
    """Return the `name` of each env that can be trained on, and `needs` if something must be obtained first."""
    entries = []
    for name in sources.names():
        source, _, task = name.partition(":")
        if _is_supported(source, task):
            requirement = _find_requirement(source, task)
            entries.append({"name": name} | ({"needs": requirement} if requirement else {}))
    return entries


def _is_supported(source: str, task: str) -> bool:
    if source == "gym":
        return not _RETIRED_ENTRY_POINTS.search(str(gymnasium.registry[task].entry_point))
    return source != "envpool" or not from_envpool.is_multiplayer(task)


def _find_requirement(source: str, task: str) -> str | None:
    if source == "gym":
        entry_point = str(gymnasium.registry[task].entry_point)
        for prefix, (module, provider) in _PACKAGES_BY_ENTRY_POINT.items():
            if entry_point.startswith(prefix) and importlib.util.find_spec(module) is None:
                return provider
    if source == "envpool":
        return _find_envpool_requirement(task)
    if source == "playground" and from_playground.needs_download(task):
        return "a download of MuJoCo Menagerie on first use"
    return "a download of MNIST on first use" if (source, task) == ("gymnax", "MNISTBandit-bsuite") else None


def _find_envpool_requirement(task: str) -> str | None:
    package, _, options = importlib.import_module("envpool").registration.registry.specs[task]
    if package == "envpool.procgen" and not _has_qt():
        return "the Qt 5 libraries"
    if "Sudoku" in task and not Path(options["base_path"], "jumanji").exists():
        return "an EnvPool that includes Jumanji's puzzle files"
    return "env.cfg_path and env.wad_path" if options.get("cfg_path") == "" else None


@functools.cache
def _has_qt() -> bool:
    return sys.platform != "linux" or ctypes.util.find_library("Qt5Gui") is not None
