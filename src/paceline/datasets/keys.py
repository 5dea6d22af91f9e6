"""Assigns a role, such as `next_observations`, to each key of a flat dataset."""

import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from paceline.errors import InputError, did_you_mean, listing

IGNORE = "ignore"
FLAG_ROLES = (
    "terminals",
    "not_dones",
    "timeouts",
    "dones",
    "episode_terminals",
    "episode_starts",
    "is_last",
    "masks",
    "valids",
)
PHYSICS_ROLES = ("qpos", "button_states")
SCALAR_ROLES = ("pos", "full")
_GROUP_ROLES = ("observations", "next_observations", "actions")
_OBSERVATION = "(ob|obs|observations?)"
_SPELLINGS = {
    "observations": _OBSERVATION,
    "next_observations": f"(next|new){_OBSERVATION}|{_OBSERVATION}(next|tp1|prime)",
    "actions": "actions?",
    "normalized_actions": "",
    "rewards": "rewards?",
    "terminals": "(is)?(terminal|terminated|termination|terminate)s?",
    "not_dones": "(not|non)(done|terminal|terminated)s?",
    "timeouts": "(is)?(timeout|timedout|truncated|truncation|truncate|timelimit(truncated)?)s?",
    "dones": "(is)?dones?(float)?|(is)?episode(end|done)s?",
    "episode_terminals": "episodeterminals?",
    "episode_starts": "(is)?episodestarts?|isfirst",
    "episode_ids": "",
    "is_last": "islast",
    "masks": "masks?",
    "discounts": "",
    "valids": "valids?",
    "action_mask": "actionmasks?",
    "qpos": "qpos",
    "button_states": "buttonstates",
    "pos": "pos",
    "full": "full",
}
"""For each role, a regular expression that matches its keys after `normalize_key`."""
_END_ROLES = ("timeouts", "dones", "episode_terminals", "episode_starts", "is_last", "valids")
_FALLBACKS = {
    "observations": ("states?", ()),
    "next_observations": ("(next|new)states?|states?(next|tp1|prime)|successors?", ()),
    "actions": ("acts?", ("normalized_actions",)),
    "rewards": ("rews?", ()),
    "terminals": (f".+/({_SPELLINGS['terminals']})", ("not_dones", "masks")),
    "timeouts": (f".+/({_SPELLINGS['timeouts']})", ()),
    "discounts": ("discounts?", ("terminals", "not_dones", "masks")),
    # `eps` alone is usually an exploration rate.
    "episode_ids": (
        "ep|(episode|traj|trajectory)s?|(episode|ep|eps|traj|trajectory)(ids?|idx|index|indices)",
        ("next_observations", *_END_ROLES),
    ),
}
"""Spellings that also have other uses. Each is read only if neither its role nor one of those listed has a key."""


def normalize_key(key: str) -> str:
    """Return `key` in lower case, without separators other than `/`.

    >>> normalize_key("infos/TimeLimit.truncated")
    'infos/timelimittruncated'
    """
    return re.sub(r"[\s_.-]", "", key.lower())


def get_shape(leaf: Any) -> tuple[int, ...]:
    """Return the shape of `leaf` without loading it from its file, or () if it is ragged."""
    try:
        return tuple(np.shape(leaf) or ())
    except ValueError:
        return ()


def format_assignment(key: str, role: str) -> str:
    """Return the command-line argument that gives `key` the role `role`."""
    return shlex.quote(f"data_keys.{key}={role}")


def assign_explicit_roles(name: str, keys: Iterable[str], data_keys: Mapping[str, str]) -> dict[str, str]:
    """Return the role of each of `keys` that `data_keys` names, itself or by its group, in the dataset `name`."""
    roles, keys = {}, list(keys)
    for mapped_key, target in sorted(data_keys.items()):  # A group sorts before its members, which override it.
        spelling, separator, part = target.partition("/")
        role = spelling if spelling in (IGNORE, *_SPELLINGS) else match_role(spelling)
        members = [key for key in keys if f"{key}/".startswith(f"{mapped_key}/")]
        if not members:
            hint = did_you_mean(mapped_key, keys, f"It has {_list_keys(keys)}.")
            if target in keys:
                hint = f"The dataset's key comes first: {format_assignment(target, mapped_key)}."
            raise InputError(f"data_keys names {mapped_key}, which is not a key of {name}. {hint}")
        if role is None or (role not in (IGNORE, *_GROUP_ROLES) and (separator or members != [mapped_key])):
            raise InputError(
                f"{format_assignment(mapped_key, target)} cannot be used: the role should be "
                f"{listing([*_SPELLINGS, IGNORE], 'or')}, and only observations and next_observations can be groups."
            )
        for key in members:
            roles[key] = role if role == IGNORE else f"{role}{separator}{part}{key.removeprefix(mapped_key)}"
    return roles


def assign_roles(name: str, leaves: Mapping[str, Any], data_keys: Mapping[str, str]) -> dict[str, str]:
    """Return the role of each key that has one. A part of a Dict observation has the role `observations/PART`.

    Args:
        name: The dataset's name, for error messages.
        leaves: The dataset's arrays by key, with `/` between groups. None is loaded.
        data_keys: The user's roles by key. No other key is given a role that it assigns.
    """
    roles = assign_explicit_roles(name, leaves, data_keys)
    explicit_roles = _get_base_roles(roles)
    explicit_roles |= {"actions"} if "normalized_actions" in explicit_roles else set()
    root = _find_root_group(name, [key for key in leaves if roles.get(key) != IGNORE], "actions" in explicit_roles)
    relative_keys = {key: key.removeprefix(root) for key in leaves if key.startswith(root) and key not in roles}
    for key, relative_key in relative_keys.items():
        role = _match_path(relative_key)
        is_scalar = not get_shape(leaves[key])
        if role is None or role.partition("/")[0] in explicit_roles:
            continue
        if role.partition("/")[0] in _GROUP_ROLES or is_scalar == (role in SCALAR_ROLES):
            roles[key] = role
    _assign_fallback_roles(roles, relative_keys, leaves)

    assigned_roles = _get_base_roles(roles)
    for role, alternative in (("observations", None), ("actions", "normalized_actions")):
        if not {role, alternative} & assigned_roles:
            raise InputError(
                f"{name} has no {role}; it holds {_list_keys(leaves)}. Name the key that has them, as "
                f"data_keys.KEY={role}."
            )
    if any(role.startswith("actions/") for role in roles.values()):
        raise InputError(f"The actions of {name} are a Dict or Tuple, which no algorithm here can choose.")
    return roles


def _assign_fallback_roles(roles: dict[str, str], relative_keys: Mapping[str, str], leaves: Mapping[str, Any]) -> None:
    for role, (pattern, other_roles) in _FALLBACKS.items():
        if {role, *other_roles} & _get_base_roles(roles):
            continue
        candidates = {key: relative_key for key, relative_key in relative_keys.items() if key not in roles}
        # Beside a `state` that is not the observation, `next_state` is not the observation's successor.
        if role == "next_observations" and any(re.fullmatch("states?", key.lower()) for key in candidates.values()):
            continue
        row_counts = {get_shape(leaves[key])[:1] for key in roles if roles[key].endswith("actions")}
        for key, relative_key in candidates.items():
            group, separator, part = relative_key.partition("/") if role in _GROUP_ROLES else (relative_key, "", "")
            has_rows = role in _GROUP_ROLES or get_shape(leaves[key])[:1] in row_counts
            if has_rows and re.fullmatch(pattern, normalize_key(group)):
                roles[key] = f"{role}{separator}{part}"


def _find_root_group(name: str, keys: list[str], has_explicit_actions: bool) -> str:
    """Return the prefix of the group that holds the actions, such as `steps/`; it is empty at the top level."""
    pattern = f"{_SPELLINGS['actions']}|{_FALLBACKS['actions'][0]}"
    if has_explicit_actions or any(re.fullmatch(pattern, normalize_key(key.partition("/")[0])) for key in keys):
        return ""
    groups = sorted({key.rpartition("/")[0] for key in keys if match_role(key.rpartition("/")[2]) == "actions"})
    if len(groups) > 1:
        raise InputError(
            f"{name} has actions in {len(groups):,} groups, such as {groups[0]} and {groups[1]}. Concatenate the "
            f"groups into one array for each key, or leave the others out, as {format_assignment(groups[1], IGNORE)}."
        )
    return f"{groups[0]}/" if groups else ""


def match_role(key: str) -> str | None:
    """Return the role of which `key` is a usual spelling, or None."""
    normalized = normalize_key(key)
    return next((role for role, pattern in _SPELLINGS.items() if pattern and re.fullmatch(pattern, normalized)), None)


def _match_path(key: str) -> str | None:
    group, separator, part = re.sub("^next/", "next_", key, flags=re.IGNORECASE).partition("/")
    role = match_role(group)
    return f"{role}{separator}{part}" if role in _GROUP_ROLES or (role and not separator) else None


def _get_base_roles(roles: Mapping[str, str]) -> set[str]:
    return {role.partition("/")[0] for role in roles.values()}


def _list_keys(keys: Iterable[str]) -> str:
    return listing(list(dict.fromkeys(key.partition("/")[0] for key in keys)) or ["nothing"], "and")
