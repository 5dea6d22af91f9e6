"""Import what a user names as `FILE.py:Name` or `module:Name`."""

import hashlib
import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from paceline import imports
from paceline.errors import InputError, did_you_mean, one_line

_MODULE_PREFIX = "paceline_user_"


class Plugin(NamedTuple):
    value: Any
    name: str
    digest: str | None
    """Of the source file, so that an edit makes another run. None for a live object, whose contents
    cannot be told from another's."""
    file: Path | None = None
    """If it was named as FILE.py:Name."""


def is_file_reference(name: str) -> bool:
    return name.endswith(".py") or name.rpartition(":")[0].endswith(".py")


def file_of(reference: str) -> Path:
    return Path(reference.rpartition(":")[0]).expanduser()


def digest_of(file: str | Path | None) -> str:
    return imports.hash_file(file) if file else hashlib.sha256().hexdigest()


def get_module_name(role: str, reference: str) -> str:
    """Return the MODULE of `reference`, which is gym:MODULE:ID if `role` is env and otherwise MODULE:Name."""
    return (reference.removeprefix("gym:") if role == "env" else reference).rpartition(":")[0]


def import_module(name: str) -> ModuleType:
    """Import the module `name` as its source is now. It may also be in the working directory."""
    if name.partition(".")[0] != "paceline":
        importlib.invalidate_caches()
        if modules := imports.locate_modules(name, Path.cwd()):
            top_level = Path.cwd() / name.partition(".")[0]
            if modules[0].file.is_relative_to(top_level) or modules[0].file.parent == Path.cwd():
                imports.add_search_directory(Path.cwd())
            imports.evict_stale_modules(modules, Path.cwd())
    return importlib.import_module(name)


def load(reference: str | Any) -> Plugin:
    """Import the object that a string names, or describe an object that is given directly."""
    if not isinstance(reference, str):
        named = reference if hasattr(reference, "__qualname__") else type(reference)
        return Plugin(reference, f"{named.__module__}:{named.__qualname__}", None)
    location, _, attribute = reference.rpartition(":")
    if reference.endswith(".py") or not attribute:
        raise InputError(f"Say what to take from the file, as in {reference.rstrip(':')}:Name.")
    module = _import(location)
    if not hasattr(module, attribute):
        hint = did_you_mean(attribute, vars(module), "Name a class or function that it defines.", fuzzy=True)
        raise InputError(f"{location} has no {attribute}. {hint}")
    file = Path(str(module.__file__)) if location.endswith(".py") else None
    return Plugin(getattr(module, attribute), reference, digest_of(module.__file__), file)


def failing_line(error: BaseException) -> str:
    """The last line of a user's file that `error` passed, as " at FILE:LINE"; empty if none, or in `one_line`."""
    places = [
        f" at {Path(frame.f_code.co_filename).name}:{line}"
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__", "").startswith(_MODULE_PREFIX)
    ]
    return places[-1] if places and not one_line(error).endswith(places[-1]) else ""


def _import(location: str) -> ModuleType:
    path = Path(location).expanduser().resolve()
    if location.endswith(".py") and not path.is_file():
        neighbours = [str(Path(location).with_name(file.name)) for file in path.parent.glob("*.py")]
        hint = did_you_mean(location, neighbours, "Check the path.", fuzzy=True)
        raise InputError(f"There is no file {location}. {hint}")
    try:
        if not location.endswith(".py"):
            return import_module(location)
        importlib.invalidate_caches()
        imports.evict_stale_modules([imports.Module(path.stem, path)], path.parent)
        return run_file(path)
    except Exception as error:
        raise InputError(f"Importing {location} failed{failing_line(error)}: {one_line(error)}.") from error


def run_file(path: Path) -> ModuleType:
    # As with `python FILE.py`, the file can import its neighbours.
    imports.add_search_directory(path.parent)
    module = ModuleType(_MODULE_PREFIX + path.stem)
    module.__file__ = str(path)
    if (earlier := sys.modules.get(module.__name__)) is not None:
        # Left to the cycle collector, a file that it had opened could be closed without being flushed.
        sys.modules[f"{module.__name__}_{id(earlier)}"] = earlier
    sys.modules[module.__name__] = module
    # Compiled from the source itself: cached bytecode can miss an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
