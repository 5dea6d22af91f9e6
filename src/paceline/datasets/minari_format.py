"""Reading Minari's datasets, through its own package."""

from collections.abc import Mapping

import numpy as np

from paceline.datasets.episodes import clear_time_limits
from paceline.datasets.keys import IGNORE, assign_explicit_roles, format_assignment, match_role
from paceline.datasets.recording import Recording, by_part, with_final_observations
from paceline.envs import from_minari
from paceline.envs.observations import MASK
from paceline.errors import InputError, one_line


def read(name: str, location: str, time_limit: int | None, data_keys: Mapping[str, str]) -> Recording:
    """Read a Minari dataset.

    Args:
        name: The dataset's name, for messages.
        location: Its ID, or the absolute path of its directory.
        time_limit: The env's, if it is known; by default that of the env that the dataset names.
        data_keys: The user's roles by key, which apply to the entries of `infos` and to `terminations`.
    """
    dataset = from_minari.open_dataset(location)
    try:
        episodes = [each for each in dataset.iterate_episodes() if len(each.rewards)]
    except Exception as error:
        raise InputError(f"Cannot read {name} ({one_line(error)}). Copy or download it again.") from error
    if not episodes or isinstance(episodes[0].actions, dict | tuple):
        raise InputError(f"{name} has no episodes, or has Dict or Tuple actions, which no algorithm here can choose.")
    info_keys = list(by_part(episodes[0].infos or {}, "infos/"))
    mask_key = _find_mask_key(name, info_keys, data_keys)
    observed = []
    for each in episodes:
        masks = {} if mask_key is None else {MASK: by_part(each.infos or {}, "infos/").get(mask_key, ())}
        observed.append(by_part(each.observations) | masks)
        counts = {f"observations/{key}".rstrip("/"): len(x) - 1 for key, x in observed[-1].items()}
        counts |= {"actions": len(each.actions), "terminations": len(each.terminations)}
        counts |= {"truncations": len(each.truncations)}
        if odd := [key for key, count in counts.items() if count != len(each.rewards)]:
            raise InputError(
                f"In episode {each.id} of {name}, {odd[0]} and rewards disagree in length. Drop that episode."
            )
    numeric = (key for key, x in observed[0].items() if np.asarray(x).dtype.kind in "biuf")
    obs = {key: np.concatenate([each[key] for each in observed]) for key in numeric}
    actions, rewards, terminated, truncated = (
        np.concatenate([getattr(each, key) for each in episodes])
        for key in ("actions", "rewards", "terminations", "truncations")
    )
    ends = np.zeros(len(rewards), bool)
    ends[np.cumsum([len(each.rewards) for each in episodes]) - 1] = True
    terminated = terminated.ravel() != 0
    if "terminations" not in data_keys:
        time_limit = time_limit or (dataset.env_spec and dataset.env_spec.max_episode_steps)
        terminated = clear_time_limits(terminated, ends, truncated.ravel() != 0, time_limit)
    arrays = with_final_observations(ends, obs, terminated, actions=actions, rewards=rewards.ravel())
    text_keys = [f"observations/{key}" for key in observed[0] if key not in obs]
    return Recording(
        name=name,
        env_id=dataset.env_spec and dataset.env_spec.id,
        spaces=(dataset.observation_space, dataset.action_space),
        unread_keys=(*text_keys, *(key for key in info_keys if key != mask_key)),
        **arrays,
    )


def _find_mask_key(name: str, info_keys: list[str], data_keys: Mapping[str, str]) -> str | None:
    """Return the one of `info_keys` that holds the action mask, after checking `data_keys`."""
    roles = assign_explicit_roles(name, [*info_keys, "terminations"], data_keys)
    for key, role in roles.items():
        if role not in (("terminals",) if key == "terminations" else (MASK, IGNORE)):
            raise InputError(
                f"{format_assignment(key, role)} cannot be used, as Minari fixes the roles of the keys of {name}. An "
                f"entry of infos can be {MASK} or {IGNORE}."
            )
    mask_keys = [key for key, role in roles.items() if role == MASK]
    mask_keys += [key for key in info_keys if key not in roles and match_role(key.removeprefix("infos/")) == MASK]
    return next(iter(mask_keys), None)
