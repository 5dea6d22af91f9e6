"""OGBench's single tasks. Park et al. (2025). https://arxiv.org/abs/2410.20092"""

import contextlib
import dataclasses
import functools
import importlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from paceline.envs import from_gymnasium
from paceline.envs.egl import select_headless_backend
from paceline.envs.gymnasium_bank import OwnGlobalGenerator, make_registered
from paceline.envs.interface import HostEnv
from paceline.errors import InputError, did_you_mean, one_line, require

_NAME = re.compile(r"(?P<env>.+)-(?P<kind>navigate|stitch|explore|play|noisy)(?P<task>-singletask(-task\d)?)-v0")


def package(module: str = "") -> Any:
    require("OGBench", "ogbench", "ogbench", install="ogbench 'mujoco<3.12'")
    select_headless_backend()
    return importlib.import_module(f"ogbench.{module}".rstrip("."))


def parse(name: str) -> re.Match[str]:
    if (found := _NAME.fullmatch(name)) is None:
        raise InputError(
            f"ogbench:{name} is no single task of OGBench. Name one as in ogbench:cube-double-play-singletask-task2-v0."
        )
    return found


def preset_names(name: str) -> tuple[str, ...]:
    """
    >>> preset_names("visual-scene-play-singletask-task3-v0")
    ('visual', 'visual-scene', 'visual-scene-play')
    """
    env, kind = parse(name).group("env", "kind")
    general = ("visual",) if env.startswith("visual-") else ()
    return *general, env, f"{env}-{kind}"


def file_of(name: str) -> Path:
    folder = Path(package("utils").DEFAULT_DATASET_DIR).expanduser()
    return folder / "{env}-{kind}-v0.npz".format_map(parse(name))


def download(name: str) -> Path:
    if not (file := file_of(name)).exists():
        try:
            package().download_datasets([file.stem], str(file.parent))
        except OSError as error:
            raise InputError(
                f"Downloading {file.name} failed ({one_line(error)}). Put it and {file.stem}-val.npz in {file.parent}, "
                "or give data=FILE, which `paceline collect scripted` can make."
            ) from error
    return file


def spec_of(task: str) -> gymnasium.envs.registration.EnvSpec:
    package()
    if task not in gymnasium.registry:
        known = {spec.id.partition("-singletask")[0] for spec in gymnasium.registry.values() if "singletask" in spec.id}
        world = task.partition("-singletask")[0]
        hint = did_you_mean(world, known - {world}, "", fuzzy=True)
        raise InputError(f"OGBench has no env {task}; its tasks are 1 to 5. {hint}".rstrip())
    return gymnasium.spec(task)


def adapt(name: str, options: Mapping[str, Any]) -> HostEnv:
    spec = spec_of("{env}{task}-v0".format_map(parse(name)))
    plain = functools.partial(make_registered, spec, **options)
    make = functools.partial(OwnGlobalGenerator.around, plain, "teleport" in name)

    def label(physics: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        with contextlib.closing(make()) as env:
            package("relabel_utils").relabel_dataset(spec.id, env, labelled := dict(physics))
        return labelled["rewards"], labelled["masks"] == 0

    return dataclasses.replace(
        from_gymnasium.adapt(f"ogbench:{name}", make(), make, None),
        score=lambda means: 100 * means.get("success", 0),
        scored_at=(0.8, 0.9, 1),
        label=label,
    )
