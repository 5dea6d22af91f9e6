"""Finds the modules, files and objects that a request depends on, and adds their digests to its experiment."""

import contextlib
import dataclasses
import glob
import hashlib
import json
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from paceline import imports, plugins
from paceline.runs.files import CONFIG, PLANNED, SUMMARY
from paceline.runs.provenance import OBJECT_SUFFIX
from paceline.settings.experiment import OWN_CODE, Configured, Experiment, Memo, make_memo_key, recalled
from paceline.settings.fingerprints import compute_fingerprint, is_library_module, is_plain_data, iterate_strings

Fingerprints = Mapping[str, str | None]
"""By the key of each setting whose value is an object from Python."""
_EXCLUDED_DIRECTORY_MARKERS = (PLANNED, "pyvenv.cfg")


def resolve_with_dependencies(
    request: Mapping[str, Any], resolve: Callable[[], Configured], memo: Memo | None, fingerprints: Fingerprints | None
) -> Configured:
    """Call `resolve`, and complete the `sources` of the experiment that it returns.

    Args:
        request: The flat settings that the user gave.
        resolve: Imports the user's code and makes a trial env.
        memo: Shared by the runs of a sweep.
        fingerprints: Those of the sweep's plan, since training can mutate the objects; None to compute them.
    """
    if fingerprints is None:
        fingerprints = _compute_fingerprints(request, memo)
    env, options = request.get("env"), {key: value for key, value in request.items() if key.startswith("env.")}
    memo_key = make_memo_key({"env": env, **options})
    initial_sizes = recalled(memo, "option file sizes", memo_key, lambda: _prepare_env(env, options))
    configured = resolve()
    if not isinstance(configured, Experiment):
        return configured
    sources = dict(configured.sources)
    for role in OWN_CODE:
        if role != "env" and sources.get(role):
            sources |= _hash_imports(role, request.get(role), [])
    sources |= recalled(memo, "env sources", memo_key, lambda: _hash_env(env, options, initial_sizes))
    for key, fingerprint in fingerprints.items():
        if key in options:
            sources[key] = fingerprint and _combine_digests([fingerprint, sources.get(key)])
        elif key in sources or key == "env":  # A built-in class, such as PPO, is no source.
            sources[key + OBJECT_SUFFIX] = fingerprint
    return dataclasses.replace(configured, sources=sources, fingerprints=fingerprints)


def _compute_fingerprints(request: Mapping[str, Any], memo: Memo | None) -> Fingerprints:
    """Each object of a sweep is hashed once, before any env is made from it."""
    objects = {
        key: value
        for key, value in request.items()
        if (key in OWN_CODE or key.startswith("env.")) and not is_plain_data(value)
    }
    spec = _find_gymnasium_spec(env := request.get("env"))
    if spec is not None and env in (spec.id, f"gym:{spec.id}") and (creator := _find_user_creator(spec)) is not None:
        objects["env"] = (creator, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers)
    cache: dict[int, str | None] = recalled(memo, "fingerprints", None, dict)
    for key, value in objects.items():
        if id(request[key]) not in cache:
            cache[id(request[key])] = compute_fingerprint(value)
    return {key: cache[id(request[key])] for key in objects}


def _find_gymnasium_spec(env: Any) -> Any:
    is_registered = isinstance(env, str) and (env.startswith("gym:") or ":" not in env)
    return gymnasium.registry.get(env.rpartition(":")[2]) if is_registered else None


def _find_user_creator(spec: Any) -> Any:
    """Return the entry point of `spec`, or None if it is a library's."""
    if not isinstance(creator := spec.entry_point, str):
        module_name = getattr(getattr(creator, "func", creator), "__module__", "")
        return None if is_library_module(sys.modules.get(module_name)) else creator
    module_name, _, attribute = creator.partition(":")
    if module_name == "__main__":
        return getattr(sys.modules[module_name], attribute, None)
    return creator if imports.locate_modules(module_name, Path.cwd()) else None


def _get_search_directory(reference: Any) -> Path:
    is_file = isinstance(reference, str) and plugins.is_file_reference(reference)
    return plugins.file_of(reference).resolve().parent if is_file else Path.cwd()


def _list_indirect_modules(env: Any, options: Mapping[str, Any]) -> list[imports.Module]:
    """Return the user modules that the registered entry points of `env`, or its `options`, name."""
    spec, directory = _find_gymnasium_spec(env), _get_search_directory(env)
    entry_points = [] if spec is None else [each.entry_point for each in (spec, *spec.additional_wrappers)]
    texts = [*iterate_strings([entry_points, [*options.values()]])]
    names = {text.partition(":")[0] for text in texts if re.fullmatch(r"\w+([.:]\w+)+", text)}
    files = {
        Path(match[1]).expanduser() for text in texts if (match := re.fullmatch(r"([^\0]{1,255}\.py)(:\w+)?", text))
    }
    modules = [module for name in sorted(names) for module in imports.locate_modules(name, directory)]
    return modules + [imports.Module(file.stem, file.resolve()) for file in sorted(files) if file.is_file()]


def _prepare_env(env: Any, options: Mapping[str, Any]) -> dict[Path, int]:
    """Evict stale modules, and return the size of each file that `options` name."""
    if modules := _list_indirect_modules(env, options):
        imports.evict_stale_modules(modules, _get_search_directory(env))
    return {file: size for value in options.values() for _, file, size in _iterate_files(env, value)}


def _hash_env(env: Any, options: Mapping[str, Any], initial_sizes: Mapping[Path, int]) -> dict[str, str]:
    sources = _hash_imports("env", env, _list_indirect_modules(env, options))
    for key, value in options.items():
        # A file that the trial env has created or resized is its output, such as a log.
        files = [(name, file) for name, file, size in _iterate_files(env, value) if initial_sizes.get(file) == size]
        if files:
            sources[key] = _combine_digests((name, imports.hash_file(file)) for name, file in files)
    return sources


def _hash_imports(role: str, reference: Any, other_roots: list[imports.Module]) -> dict[str, str]:
    """The file that `reference` names is left out where it is the source `role` itself."""
    directory, roots, own_file = _get_search_directory(reference), [], None
    if isinstance(reference, str) and plugins.is_file_reference(reference):
        own_file = plugins.file_of(reference).resolve()
        roots = [imports.Module(own_file.stem, own_file)]
    elif isinstance(reference, str) and (role != "env" or reference.startswith("gym:")):
        roots = imports.locate_modules(plugins.get_module_name(role, reference), directory)
        own_file = roots[-1].file if roots and role != "env" else None
    digests: dict[str, list[str]] = {}
    for file, name in imports.build_graph([*other_roots, *roots], directory).names.items():
        if file != own_file:
            digests.setdefault(f"{role}:{name}", []).append(imports.hash_file(file))
    return {key: each[0] if len(each) == 1 else _combine_digests(sorted(each)) for key, each in sorted(digests.items())}


def _combine_digests(parts: Iterable[Any]) -> str:
    return hashlib.sha256(json.dumps(list(parts)).encode()).hexdigest()


def _iterate_files(env: Any, value: Any) -> Iterator[tuple[str, Path, int]]:
    """Yield each readable file that the option `value` names, as (path inside the named directory, path, size).

    A relative path or a glob pattern is resolved from the working directory, and from beside the file of `env`.
    """
    bases = dict.fromkeys([Path.cwd(), _get_search_directory(env)])
    for text in iterate_strings(value):
        if not text.strip("/*"):  # A separator or an operator, and not the root directory.
            continue
        paths = []
        with contextlib.suppress(OSError, ValueError, RuntimeError):
            pattern = str(Path(text).expanduser())
            paths = [base / pattern for base in bases if (base / pattern).exists()] or [
                base / match
                for base in bases
                for match in sorted(glob.glob(pattern, root_dir=base, recursive=True))  # noqa: PTH207
            ]
        for path in dict.fromkeys(each.resolve() for each in paths):
            for file in _walk_directory(path) if path.is_dir() else [path]:
                with contextlib.suppress(OSError):  # A broken link, or a temporary file that has just been removed.
                    if stat.S_ISREG((status := file.stat()).st_mode) and os.access(file, os.R_OK):
                        yield file.relative_to(path).as_posix(), file, status.st_size


def _walk_directory(root: Path) -> Iterator[Path]:
    """Hidden entries, bytecode, virtual environments and paceline's own runs are left out."""
    visited = set()
    for directory, subdirectories, names in os.walk(root, followlinks=True):
        path = Path(directory)
        is_run = SUMMARY in names and CONFIG in names
        is_excluded = path != root and (is_run or any(marker in names for marker in _EXCLUDED_DIRECTORY_MARKERS))
        if is_excluded or path.resolve() in visited:
            subdirectories.clear()
            continue
        visited.add(path.resolve())
        subdirectories[:] = sorted(name for name in subdirectories if name[0] != "." and name != "__pycache__")
        yield from (path / name for name in sorted(names) if name[0] != ".")
