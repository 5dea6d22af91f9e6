"""A run's saved settings, under those that a command gives now."""

import dataclasses
import json
import os
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from paceline import plugins
from paceline.envs import sources
from paceline.errors import InputError, refuse_unknown
from paceline.runs import provenance, trust
from paceline.runs.files import CONFIG, SUMMARY, Run
from paceline.settings.experiment import OWN_CODE
from paceline.settings.fingerprints import OBJECT_DESCRIPTION
from paceline.settings.layers import Layer
from paceline.settings.text import read_file

Say = Callable[[str], None]


def given_layer(command: str, settings: Mapping[str, Any], allowed: list[str], way_out: str) -> Layer:
    """Every command that reopens a run takes the env's options as well as those that are `allowed`."""
    given = Layer.of_user("argument", settings)
    # The nearest spelling to a core's size would be `memory`, which is no way out.
    if sizes := [key for key in given.values if key.startswith("memory.")]:
        raise InputError(f"{command} does not take {sizes[0]}. {way_out}")
    groups = ("env.", "data_keys.") if "data_keys" in allowed else ("env.",)
    refuse_unknown(command, (key for key in given.values if not key.startswith(groups)), allowed, way_out)
    return given


def config_layer(run: Run) -> Layer:
    return Layer.of_user(CONFIG, read_file(run.path / CONFIG))


def saved_layer(run: Run, given: Layer, say: Say) -> Layer:
    """Return the stored settings of `run`, for use under the arguments `given`, with only trusted code in them."""
    saved = dict(config_layer(run).values)
    saved.pop("max_seconds", None)
    if "env" in given.values and not _may_be_same_env(saved.get("env"), given.values["env"]):
        saved = {key: value for key, value in saved.items() if key[:4] != "env." or trust.is_trusted(key, value)}
    saved = _check_stored_code(run, saved, given.values, say)
    if (data := run.summary["files"].get("data")) and _beside(run, data).exists():
        saved["data"] = str(_beside(run, data))
    # A run from the first release has no entries in the registry, even where it is this user's.
    if not provenance.records_dependencies(run.summary):
        trust.register(given.values)
    return Layer(CONFIG, saved, from_user=True, is_stored=True)


def read_config_file(path: Path, given: Layer) -> Layer:
    """Return the settings in `--config path`. A run's config.yaml is checked as `saved_layer` checks it.

    Any other file counts as written by the user, like the arguments `given`.
    """
    origin, path = str(path), path.expanduser()
    layer = Layer.of_user(origin, read_file(path))
    if path.name.lower() != CONFIG or not (path.parent / SUMMARY).exists():
        return layer
    if keys := [key for key in layer.values if key.partition(".")[0] in ("sweep", "launcher", "out")]:
        raise InputError(
            f"{path} is a run's config, which cannot set {keys[0]}. Remove it, and pass it as an argument."
        )
    swept = given.values["sweep"] if isinstance(given.values.get("sweep"), Mapping) else {}
    values = _check_stored_code(Run.open(path.parent), layer.values, {**swept, **given.values}, lambda _: None)
    # The config repeats its run exactly, unless an argument calls for other presets.
    is_stored = {*swept, *given.values}.isdisjoint(("algorithm", "env", "memory", "preset", "data"))
    return dataclasses.replace(layer, values=values, is_stored=is_stored)


def _may_be_same_env(stored: Any, given: Any) -> bool:
    name = sources.name_of(given)
    return Path(name).name == Path(str(stored)).name or name == str(stored).partition(":")[2]


def _check_stored_code(run: Run, stored: Mapping[str, Any], given: Mapping[str, Any], say: Say) -> dict[str, Any]:
    """Return `stored` with the present paths of its files. Nothing is imported.

    Raises:
        InputError: If a setting that `given` does not override was an object, or names code that is not trusted.
    """
    digests = provenance.get_latest(run.summary, "sources")
    for role in ("algorithm", "env"):
        if role not in stored:
            raise InputError(f"{run.path / CONFIG} has no {role}. Copy it again.")
    values = {key: value for key, value in stored.items() if key not in given}
    for key, value in values.items():
        if key in OWN_CODE and not isinstance(value, str) and (key, value) != ("memory", None):
            raise InputError(f"{key} in {run.path / CONFIG} should be a name, and is {value!r}. Copy it again.")
        is_object = key.startswith("env.") and isinstance(value, str) and OBJECT_DESCRIPTION.fullmatch(value)
        if is_object or (key in OWN_CODE and digests.get(key, "") is None):
            raise InputError(f"{run.path} had its {key} from Python ({value}). Pass it again, as {key}=.")
        if key in OWN_CODE and plugins.is_file_reference(str(value)):
            values[key] = _find_file(run, key, value, digests.get(key))
    if untrusted := [_format_argument(key, value) for key, value in values.items() if not trust.is_trusted(key, value)]:
        raise InputError(
            f"{run.path / CONFIG} names code, or gives the env an option that can load code, which you have not "
            f"trained with on this account. Nothing was imported. If you trust it, pass: {' '.join(untrusted)}"
        )
    trust.register(values)  # So that a file that has moved is known by its new path.
    for role in OWN_CODE:
        name = given.get(role, values.get(role))
        if not (isinstance(name, str) and (module := plugins.get_module_name(role, name))):
            continue
        is_file = plugins.is_file_reference(name) and plugins.file_of(name).is_file()
        if role in values and (is_file or role != "env" or name.startswith("gym:")):
            say(f"Importing {module}, which {run.path / CONFIG} names.")
        if is_file and digests.get(role) and plugins.digest_of(plugins.file_of(name)) != digests[role]:
            say(f"{plugins.file_of(name)} has been edited since this run last trained, or is another file.")
    return {**stored, **values}


def _format_argument(key: str, value: Any) -> str:
    """Return `key=value` as a shell word that the command line reads back as `value`."""
    is_verbatim = isinstance(value, str) and re.fullmatch(r"(\.*/|~/|[A-Za-z_])[\w./:-]*", value)
    return shlex.quote(f"{key}={value if is_verbatim else json.dumps(value, default=str)}")


def _beside(run: Run, file: str | Path) -> Path:
    """A path from the run's folder, as one from here."""
    return Path(os.path.relpath(run.path.resolve() / file))


def _find_file(run: Run, role: str, name: str, digest: str | None) -> str:
    """Return the reference `name` with its file's present path: relative to the run, as typed, or in the registry.

    A trusted file wins, and then one whose content has `digest`.
    """
    typed, attribute = plugins.file_of(name), name.rpartition(":")[2]
    is_recorded = run.summary["settings"].get(role) == Path(name).name
    beside = _beside(run, run.summary["files"].get(role, typed) if is_recorded else typed)
    files = [file for file in (beside, typed) if file.is_file()]
    if not files and is_recorded and digest and (file := trust.find_registered_file(digest)) and file.is_file():
        files = [file]
    if not files:
        raise InputError(
            f"{run.path} was trained with {name}, and that file has moved. Give it as "
            f"{role}=FOLDER/{typed.name}:{attribute}."
        )
    best = max(
        files, key=lambda file: (trust.is_trusted(role, f"{file}:{attribute}"), plugins.digest_of(file) == digest)
    )
    return f"{best}:{attribute}"
