"""From what the user named to an env: find it, give it its `env.KEY` options, and hand it to an adapter."""

import contextlib
import dataclasses
import functools
import importlib
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
from gymnasium.envs.registration import load_env_creator

from paceline import plugins
from paceline.envs import (
    from_ale,
    from_craftax,
    from_envpool,
    from_gymnasium,
    from_gymnax,
    from_minari,
    from_ogbench,
    from_playground,
    tmaze,
)
from paceline.envs.egl import select_headless_backend, suspend_context
from paceline.envs.foreign import OLD_GYM_HINT, reject_foreign_env
from paceline.envs.gymnasium_bank import Duplicator, make_limited, make_registered
from paceline.envs.interface import Env
from paceline.envs.options import TIME_LIMIT, as_arguments, check_options, keywords, takes_any_keyword, time_limit
from paceline.errors import InputError, did_you_mean, listing, one_line

_FAMILIES = {".classic_control.": "classic", ".minatar.": "minatar", ".mujoco.": "mujoco"}
_ID_PATTERNS = {"ale_py": r"^ALE/|NoFrameskip-v", "minigrid": r"^(MiniGrid|BabyAI)-"}
"""The modules that are imported without being named, each with a regular expression for the IDs that it registers."""
_TRANSPARENT_WRAPPERS = (
    "gymnasium.core.Wrapper",
    "gymnasium.wrappers.common.TimeLimit",
    "gymnasium.wrappers.common.OrderEnforcing",
    "gymnasium.wrappers.common.PassiveEnvChecker",
    "gymnasium.wrappers.common.RecordEpisodeStatistics",
    "gymnasium.wrappers.rendering.RecordVideo",
    "gymnasium.wrappers.rendering.RenderCollection",
    "gymnasium.wrappers.rendering.HumanRendering",
    "stable_baselines3.common.monitor.Monitor",
    "paceline.envs.gymnasium_bank.MaskInInfo",
    "paceline.envs.gymnasium_bank.OwnGlobalGenerator",
)
"""Classes whose `reset` and `step` pass observations, rewards and actions through unchanged."""
_SEE_LIST = "`paceline list envs` shows them; for one that a package registers, write gym:MODULE:ID."
_ATARI = ("atari", "ale-py opencv-python-headless")
_EXTRAS = {
    "mujoco_playground": ("playground", "'playground<1' 'mujoco<3.12' 'mujoco-mjx<3.12'"),
    "gymnasium_robotics": ("minari", "gymnasium-robotics 'mujoco<3.12'"),
    "mujoco": ("mujoco", "'gymnasium[mujoco]' 'mujoco<3.12'"),
    "envpool": ("envpool", "envpool"),
    "craftax": ("craftax", "craftax"),
    "ale_py": _ATARI,
    "opencv": _ATARI,
}
"""By a word in the error that its absence causes: each extra, and the packages in it."""


class Source(NamedTuple):
    tasks: Callable[[], list[str]]
    adapt: Callable[[str, Mapping[str, Any]], Env]


def names() -> list[str]:
    """Those of every source that is installed."""
    found = [tmaze.NAME]
    for module in _ID_PATTERNS:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module(module)
    for prefix, source in _SOURCES.items():
        with contextlib.suppress(ModuleNotFoundError):
            found += [f"{prefix}:{task}" for task in source.tasks()]
    return found


def name_of(reference: str | Any) -> str:
    return reference if isinstance(reference, str) else plugins.load(_core(reference)).name


@suspend_context()
def resolve(reference: str | Any, options: Mapping[str, Any]) -> Env:
    select_headless_backend()
    name = name_of(reference)
    try:
        if isinstance(reference, str) and not plugins.is_file_reference(reference):
            return _registered(reference, options)
        plugin = plugins.load(reference)
        return dataclasses.replace(_own(name, plugin.value, options), digest=plugin.digest, file=plugin.file)
    except InputError:
        raise
    except (gymnasium.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        for word, (extra, packages) in _EXTRAS.items():
            if word in str(error).lower():
                raise InputError(f"{name} needs the {extra} extra. Run: pip install {packages}") from error
        raise InputError(f"{name} needs a package that is missing: {error}") from error
    except Exception as error:
        given = "".join(f" env.{key}={value}" for key, value in options.items())
        where = plugins.failing_line(error)
        raise InputError(f"Trying out {name}{given} failed{where}: {one_line(error)}.") from error


def _core(env: Any) -> Any:
    """The env itself, and not a wrapper or a pair with its parameters."""
    return env[0] if isinstance(env, tuple) else env.unwrapped if isinstance(env, gymnasium.Env) else env


def _registered(reference: str, options: Mapping[str, Any]) -> Env:
    if reference == tmaze.NAME:
        return tmaze.make(options)
    prefix, _, task = reference.partition(":") if ":" in reference else ("", "", reference)
    if prefix in _WITH_DATA:
        return dataclasses.replace(_WITH_DATA[prefix](task, options), task=task)
    if prefix and prefix not in _SOURCES:
        forms = listing([*(f"{each}:ID" for each in (*_SOURCES, *_WITH_DATA)), "FILE.py:Name"], "or")
        hint = did_you_mean(prefix, [*_SOURCES, *_WITH_DATA], f"Use {forms}.")
        hint = f"Did you mean {prefix}.py:{task}?" if Path(f"{prefix}.py").is_file() else hint
        raise InputError(f"There is no source of envs named {prefix}. {hint}")
    module, _, short = task.rpartition(":") if prefix == "gym" else ("", "", task)
    if module:
        plugins.import_module(module)
    elif prefix in ("", "gym") and task not in gymnasium.registry:
        for name in (name for name, pattern in _ID_PATTERNS.items() if re.search(pattern, task)):
            importlib.import_module(name)
    known = [] if prefix else [tmaze.NAME]
    for source in [_SOURCES[each] for each in ([prefix] if prefix else ["gymnax", "gym"])]:
        if short in (tasks := source.tasks()):
            return dataclasses.replace(source.adapt(task, options), task=short)
        known += tasks
    if prefix == "gymnax" and task in gymnasium.registry:
        raise InputError(f"gymnax has no env {task}. Did you mean gym:{task}?")
    old_registry = getattr(sys.modules.get("gym.envs.registration"), "registry", ())
    if module and short in getattr(old_registry, "env_specs", old_registry):
        raise InputError(f"{module} registers {short} with the old gym package. {OLD_GYM_HINT}")
    if not prefix and task.startswith("Craftax"):
        raise InputError(f"There is no env {task}. Did you mean craftax:{task}?")
    newest = {name.rpartition("-v")[0] or name: name for name in known}
    hint = did_you_mean(task, newest.values(), _SEE_LIST, f"{prefix}:" if prefix else "", fuzzy=True)
    raise InputError(f"There is no env {reference}. {hint}")


def _in_gymnax(task: str, options: Mapping[str, Any]) -> Env:
    name, make = f"gymnax:{task}", functools.partial(from_gymnax.library().make, task)
    defaults = keywords(type(make()[0]))
    built = make(**as_arguments({key: value for key, value in options.items() if key in defaults}, defaults))
    return _compiled(name, built, options, [*defaults])


def _gymnasium_tasks() -> list[str]:
    with contextlib.suppress(ModuleNotFoundError):
        importlib.import_module("ale_py")
    return list(gymnasium.registry)


def _in_gymnasium(task: str, options: Mapping[str, Any]) -> Env:
    name, spec = f"gym:{task}", gymnasium.spec(task.rpartition(":")[2])
    creator = spec.entry_point if callable(spec.entry_point) else load_env_creator(str(spec.entry_point))
    reject_foreign_env(name, creator)
    defaults = keywords(creator)
    is_atari = from_ale.is_game(spec) and options.get("obs_type") != "ram"
    make = functools.partial(from_ale.make if is_atari else make_registered, spec, **as_arguments(options, defaults))
    try:
        sample = make()
    except TypeError:
        check_options(name, options, [*defaults | (from_ale.PREPROCESSING if is_atari else {}), TIME_LIMIT])
        raise
    env = from_gymnasium.adapt(name, sample, make, "atari" if is_atari else _family(sample))
    if from_ale.is_game(spec):
        return dataclasses.replace(env, bank=functools.partial(from_ale.LifeCountingBank, env.bank), has_lives=True)
    return env


_SOURCES = {
    "gymnax": Source(lambda: list(from_gymnax.library().registered_envs), _in_gymnax),
    "gym": Source(_gymnasium_tasks, _in_gymnasium),
    "craftax": Source(from_craftax.tasks, from_craftax.adapt),
    "playground": Source(from_playground.tasks, from_playground.adapt),
    "envpool": Source(from_envpool.tasks, from_envpool.adapt),
}
_WITH_DATA = {"ogbench": from_ogbench.adapt, "minari": from_minari.adapt}


def _own(name: str, value: Any, options: Mapping[str, Any]) -> Env:
    """A class, a function or an env object, of either kind."""
    make: Callable[[], Any]
    reject_foreign_env(name, value)
    if isinstance(value, gymnasium.Env):
        make, arguments = Duplicator(value), []
    elif callable(value):
        defaults = keywords(value)
        arguments = [*defaults, *(key for key in options if key != TIME_LIMIT and takes_any_keyword(value))]
        given = {key: option for key, option in options.items() if key in arguments}
        make = functools.partial(value, **as_arguments(given, defaults))
    else:
        return _compiled(name, value, options, [])
    built = make()
    reject_foreign_env(name, built)
    if not isinstance(built, gymnasium.Env):
        return _compiled(name, built, options, arguments)
    check_options(name, options, [*arguments, TIME_LIMIT])
    limit = None if TIME_LIMIT in arguments else options.get(TIME_LIMIT)
    if limit is not None:
        make = functools.partial(make_limited, make, time_limit(limit))
    built.close()  # Before the next is made, since closing a renderer releases the current EGL context.
    if (sample := make()).unwrapped is built.unwrapped:
        raise InputError(
            f"{name} returns the same env every time. Have it build a new one, as each copy needs its own."
        )
    return from_gymnasium.adapt(name, sample, make, _family(sample))


def _compiled(name: str, built: Any, options: Mapping[str, Any], arguments: list[str]) -> Env:
    env, params = built if isinstance(built, tuple) else (built, getattr(built, "default_params", None))
    if not hasattr(env, "default_params"):
        raise InputError(
            f"{name} gives a {type(env).__name__}, which is not an env. Give a gymnasium.Env, a gymnax-style env, "
            "or a function that returns one."
        )
    parameters = from_gymnax.parameter_names(params)
    check_options(name, options, [*arguments, *parameters])
    params = from_gymnax.with_options(params, {key: value for key, value in options.items() if key in parameters})
    return from_gymnax.adapt(name, env, params, _family(env))


def _family(env: Any) -> str | None:
    """None behind a wrapper that could change the observations, rewards or actions that presets are tuned for."""
    while isinstance(env, gymnasium.Wrapper):
        owners = [next(kind for kind in type(env).__mro__ if method in vars(kind)) for method in ("reset", "step")]
        if any(f"{kind.__module__}.{kind.__qualname__}" not in _TRANSPARENT_WRAPPERS for kind in owners):
            return None
        env = env.env
    kind = type(env)
    if not kind.__module__.startswith(("gymnax.", "gymnasium.")):
        return None
    return next((family for package, family in _FAMILIES.items() if package in kind.__module__), None)
