"""The registry of the code that this user has named, which decides what a stored run may import.

It is in the user's state directory, where a shared run directory cannot write. Each entry is one file, named by the
hash of its key, so that concurrent jobs need no lock.
"""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from paceline import imports, plugins
from paceline.algorithms import ALGORITHMS
from paceline.algorithms.remembering import NO_MEMORY
from paceline.envs import from_minari
from paceline.networks import encoders
from paceline.networks.memory import CORES
from paceline.settings.experiment import OWN_CODE
from paceline.settings.fingerprints import iterate_strings

BUILT_IN_NAMES = {"algorithm": (*ALGORITHMS,), "encoder": encoders.NAMES, "memory": (*CORES, NO_MEMORY)}
_REGISTERED_ENV = re.compile(r"((gymnax|gym|craftax|playground|envpool|ogbench):)?[\w./-]+(?<!\.py)")
_PLAIN_WORDS = re.compile(r"[\w -]*")
_STANDARD_ENTRY_POINT = re.compile(
    r"(gymnasium\.wrappers|gymnasium\.envs\.(box2d|classic_control|mujoco|toy_text)|gymnasium_robotics\.envs"
    r"|minigrid\.(envs|wrappers))(\.\w+)*:[A-Z]\w*"
)


class _Reference(NamedTuple):
    """Something that a setting can make paceline or an env import."""

    label: tuple[str, ...]
    path: Path | None
    """The file or directory that it resolves to from here, if any."""


def is_trusted(key: str, value: Any) -> bool:
    """Return whether the stored `value` of the setting `key` imports only code that this user has named."""
    return all(
        any(_get_entry_path(each).exists() for each in _iterate_keys(reference))
        for reference in _list_references(key, value)
    )


def register(values: Mapping[str, Any]) -> None:
    """Record that this user has named the code in `values`, which are flat settings.

    If the registry cannot be written, a later command asks for the argument again.
    """
    with contextlib.suppress(OSError):
        for key, value in values.items():
            for reference in _list_references(key, value):
                keys = [*_iterate_keys(reference), *_iterate_keys(reference._replace(path=None))]
                entries = dict.fromkeys(map(_get_entry_path, keys), "")
                if key in OWN_CODE and reference.path is not None and reference.path.is_file():
                    entries[_get_entry_path(["digest", imports.hash_file(reference.path)])] = str(reference.path)
                for path, content in entries.items():
                    if content or not path.exists():
                        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                        path.write_text(content, "utf-8", "surrogateescape")


def find_registered_file(digest: str) -> Path | None:
    """Return the path at which this user last named a file whose content had `digest`."""
    with contextlib.suppress(OSError):
        return Path(_get_entry_path(["digest", digest]).read_text("utf-8", "surrogateescape"))
    return None


def _get_entry_path(key: list[Any]) -> Path:
    return platformdirs.user_state_path("paceline") / "trusted" / hashlib.sha256(json.dumps(key).encode()).hexdigest()


def _iterate_keys(reference: _Reference) -> Iterator[list[Any]]:
    """A path stays trusted after an edit, and a file stays trusted after its directory is renamed.

    Equal content is not enough: a copy would import the modules that someone else has put beside it.
    """
    label, path = reference
    yield ["path", label, path and str(path)]
    if path is not None:
        with contextlib.suppress(OSError):
            status = path.lstat()
            inodes = [status.st_ino, path.parent.lstat().st_ino, status.st_uid, status.st_mtime_ns, status.st_size]
            yield ["inode", label, path.name, inodes]


def _list_references(key: str, value: Any) -> list[_Reference]:
    if key.startswith("env."):
        references = {text: _Reference((key, text), _resolve_text(text)) for text in iterate_strings(value)}
        # Libraries import, unpickle or evaluate what options name. A word that names nothing here is harmless.
        return [
            reference
            for text, reference in references.items()
            if reference.path is not None or not _PLAIN_WORDS.fullmatch(text)
        ]
    if key not in OWN_CODE or not isinstance(value, str):
        return []
    if _REGISTERED_ENV.fullmatch(value) if key == "env" else value in BUILT_IN_NAMES[key]:
        return []
    if plugins.is_file_reference(value):
        return [_Reference((key, value.rpartition(":")[2]), plugins.file_of(value).resolve())]
    if key == "env" and value.startswith("minari:"):
        return _list_minari_references(value)
    modules = imports.locate_modules(plugins.get_module_name(key, value), Path.cwd())
    return [_Reference((key, value), each.file) for each in modules] or [_Reference((key, value), None)]


def _resolve_text(text: str) -> Path | None:
    """Return the file, directory or user module that `text` names."""
    with contextlib.suppress(OSError, ValueError, RuntimeError):
        for candidate in (text, text.rpartition(":")[0]):
            if candidate and (path := Path(candidate).expanduser()).exists():
                return path.resolve()
        if re.fullmatch(r"[\w.:/-]+", text) and (modules := imports.locate_modules(text.split(":")[0], Path.cwd())):
            return modules[-1].file
    return None


def _list_minari_references(name: str) -> list[_Reference]:
    """Making a Minari dataset's env imports the entry points in its metadata."""
    metadata_file = from_minari.folder_of(name.removeprefix("minari:")) / "data" / "metadata.json"
    try:
        metadata = json.loads(metadata_file.read_bytes())
        specs = [json.loads(metadata[key]) for key in ("env_spec", "eval_env_spec") if metadata.get(key)]
        parts = [part for spec in specs for part in (spec, *spec.get("additional_wrappers", ()))]
        is_standard = all(
            _STANDARD_ENTRY_POINT.fullmatch(part["entry_point"]) and not _list_references("env.", part.get("kwargs"))
            for part in parts
        )
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return [_Reference(("env", name), None)]
    return [] if is_standard else [_Reference(("env", name, json.dumps(specs)), None)]
