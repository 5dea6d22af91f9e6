"""Derives terminations and episode ends from the flags of a dataset."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from paceline.datasets.keys import FLAG_ROLES, IGNORE, format_assignment, normalize_key
from paceline.errors import InputError

_END_ROLES = {"terminals", "dones", "episode_terminals", "episode_starts", "is_last"}


class EpisodeFlags(NamedTuple):
    terminated: np.ndarray
    last: np.ndarray


def collect_flags(
    name: str, columns: Mapping[str, np.ndarray], keys: Mapping[str, str], has_successors: bool
) -> dict[str, np.ndarray]:
    """Return boolean flags by role, with inverted and derived ones converted, after checking that they agree.

    Args:
        name: The dataset's name, for error messages.
        columns: Vectors by role, with one value for each step.
        keys: The dataset's key for each role.
        has_successors: Whether the dataset has next observations.
    """

    def create_conflict_error(role: str, other_role: str, is_conflict: np.ndarray) -> InputError:
        return InputError(
            f"In {name}, {keys[role]} and {keys[other_role]} disagree about the termination in row "
            f"{is_conflict.argmax()}. Leave one out, as {format_assignment(keys[role], IGNORE)}, or give it another "
            "role, such as dones."
        )

    spellings = {role: normalize_key(key.rpartition("/")[2]) for role, key in keys.items()}
    flags = {role: column.astype(bool) for role, column in columns.items() if role in FLAG_ROLES}
    if "episode_ids" in columns:
        flags.setdefault("episode_starts", np.append(True, columns["episode_ids"][1:] != columns["episode_ids"][:-1]))
    if "discounts" in columns:
        flags.setdefault("masks", columns["discounts"] != 0)
    if "valids" in flags and flags["valids"].all():
        del flags["valids"]
    if "valids" in flags and (has_successors or not flags.get("terminals", flags["valids"])[~flags["valids"]].all()):
        raise InputError(
            f"In {name}, {keys['valids']} is 0 in rows that are not final observations, as they are in OGBench's "
            f"compact layout. Delete those rows, or give {format_assignment(keys['valids'], IGNORE)}."
        )
    if {"terminals", "masks"} <= flags.keys() & keys.keys():
        # In OGBench `terminals` marks every episode end. Under any other name or beside timeouts, it is a termination.
        marks_ends = spellings["terminals"] in ("terminal", "terminals") and "timeouts" not in flags
        marks_ends &= not (spellings["masks"] == "mask" and flags["masks"].all())  # That is usually a padding mask.
        is_conflict = flags["terminals"] & flags["masks"] & ~flags.get("timeouts", np.False_)
        if not marks_ends and is_conflict.any():
            raise create_conflict_error("masks", "terminals", is_conflict)
    if (not_dones := flags.pop("not_dones", None)) is not None:
        terminals = flags.setdefault("terminals", ~not_dones)
        # Beside terminals it may be the inverse of those, or of all episode ends.
        if (terminals == not_dones).any() and ((terminals | flags.get("timeouts", False)) == not_dones).any():
            raise create_conflict_error("not_dones", "terminals", terminals == not_dones)
    if "masks" in flags and "valids" not in flags:
        is_only_end_flag = not has_successors and not _END_ROLES & flags.keys()
        if is_only_end_flag or ("terminals" in flags and np.array_equal(flags["terminals"], ~flags["masks"])):
            flags["terminals"] = ~flags.pop("masks")
    rlds_keys = {"episode_starts": "isfirst", "terminals": "isterminal"}
    if not has_successors and {role: spellings.get(role) for role in flags} == rlds_keys:
        flags["is_last"] = np.append(flags["episode_starts"][1:], True)
    if has_successors and "is_last" in flags:  # Then every row is a transition, and none holds only an observation.
        flags["episode_terminals"] = flags.pop("is_last") | flags.get("episode_terminals", False)
    return flags


def find_rlds_episodes(flags: Mapping[str, np.ndarray], boundaries: np.ndarray, time_limit: int | None) -> EpisodeFlags:
    """Return the flags of RLDS steps, in which `is_last` and `is_terminal` mark the row of the final observation.

    `flags` are by role, `boundaries` marks the last row of each env, and `time_limit` is the env's, if it is known.
    """
    unset = np.zeros_like(boundaries)
    last = flags["is_last"] | np.roll(flags.get("episode_starts", unset), -1) | boundaries
    is_terminal = flags.get("terminals", flags.get("dones", unset) & ~flags.get("timeouts", unset))
    terminated = (np.roll(is_terminal & last, -1) | is_terminal | ~flags.get("masks", ~unset)) & ~last
    is_last_step = np.roll(last, -1)[~last]
    terminated[~last] = clear_time_limits(terminated[~last], is_last_step, None, time_limit)
    return EpisodeFlags(terminated, last)


def find_episodes(
    flags: Mapping[str, np.ndarray],
    breaks: np.ndarray | None,
    boundaries: np.ndarray,
    time_limit: int | None,
    *,
    continues_after_termination: bool,
    starts_mid_episode: bool,
    infers_time_limits: bool,
) -> EpisodeFlags:
    """Return the flags of a dataset in which every row is a step.

    Args:
        flags: By role.
        breaks: The rows whose next observation is not the next row's observation; None without next observations.
        boundaries: The last row of each env.
        time_limit: The env's, if it is known.
        continues_after_termination: A termination does not end the episode, as in D4RL's ant mazes.
        starts_mid_episode: The first episode of each env may lack its first steps.
        infers_time_limits: Apply `clear_time_limits` to an explicit termination flag.
    """
    unset = np.zeros_like(boundaries)
    terminals, timeouts, dones = (flags.get(role, unset) for role in ("terminals", "timeouts", "dones"))
    before_start = np.roll(flags.get("episode_starts", unset), -1) & ~boundaries
    last = boundaries | dones | timeouts | before_start | flags.get("episode_terminals", unset)
    last |= unset if breaks is None else breaks
    if "masks" in flags:  # Then `terminals` marks the ends, as in OGBench.
        terminated, last = ~flags["masks"], last | terminals
    elif {"terminals", "episode_terminals"} <= flags.keys():  # d3rlpy also sets `terminals` one row early.
        terminated = terminals & (flags["episode_terminals"] | timeouts)
    elif "terminals" in flags:
        terminated, last = terminals, last if continues_after_termination else last | terminals
    else:
        terminated = (dones if "dones" in flags else before_start) & ~timeouts
    if continues_after_termination:
        return EpisodeFlags(terminated, last)

    is_explicit = bool({"terminals", "masks"} & flags.keys())
    if is_explicit and {"timeouts", "masks", "episode_terminals"} & flags.keys():
        if infers_time_limits:
            terminated = clear_time_limits(terminated, last, flags.get("timeouts"), time_limit)
        return EpisodeFlags(terminated, last)
    # Stable-Baselines3 leaves `timeouts` at zero unless handle_timeout_termination is set.
    if timeouts.any() or ("timeouts" in flags and time_limit is None):
        return EpisodeFlags(terminated, last)

    # One flag, which may or may not mark time limits too. Those fall at the env's, or where the longest episodes end.
    ends, lengths = _measure_episodes(last)
    is_longest = (lengths == lengths.max()) & (lengths > 1) & terminated.any()
    is_truncated = is_longest & (time_limit is None or is_longest.sum() > 1)
    is_truncated &= not is_explicit and "timeouts" not in flags
    if time_limit is not None:
        counts_steps = breaks is None and not {"episode_starts", "episode_terminals", "timeouts"} & flags.keys()
        step = np.arange(len(last)) - np.repeat(ends - lengths, lengths)
        at_limit = step % time_limit == 0 if counts_steps else last & (step >= time_limit)
        last, terminated = last | (at_limit & ~np.repeat(is_truncated, lengths)), terminated & ~at_limit
    terminated[ends[is_truncated]] = False
    # The length of a partial episode says nothing, so it is truncated if all the complete ones are.
    is_partial = np.roll(boundaries[ends], 1)
    if starts_mid_episode and (~is_partial & ~boundaries[ends]).any() and not terminated[ends[~is_partial]].any():
        terminated[ends[is_partial]] = False
    return EpisodeFlags(terminated, last)


def clear_time_limits(
    terminated: np.ndarray, last: np.ndarray, timeouts: np.ndarray | None, time_limit: int | None
) -> np.ndarray:
    """Return `terminated` without the time limits, if it is set at every one of them and so means "done".

    Args:
        terminated: The termination flag of each step, as stored.
        last: The last step of each episode.
        timeouts: The time-limit flag of each step, if the dataset has one.
        time_limit: The env's, if it is known; otherwise the length that several of the longest episodes share.

    >>> done = np.array([1, 0, 1, 0, 1], bool)
    >>> clear_time_limits(done, done, np.array([0, 0, 1, 0, 1], bool), 2).tolist()
    [True, False, False, False, False]
    """
    if not terminated.any() or (terminated & ~last).any():  # In mid-episode it marks a goal, also at the time limit.
        return terminated
    ends, lengths = _measure_episodes(last)
    at_limit = np.zeros_like(last)
    at_limit[ends[lengths >= (time_limit or lengths.max())]] = True
    if timeouts is None:
        is_done_flag = time_limit is not None and at_limit.sum() > 1 and terminated[at_limit].all()
        return terminated & ~at_limit if is_done_flag else terminated
    if not terminated[timeouts].all():
        return terminated
    if np.mean(lengths == 1) > 0.5 and not (terminated | timeouts).all():  # Shuffled rows have no episode lengths.
        return terminated & ~timeouts
    at_limit &= timeouts
    if at_limit.sum() < (1 if time_limit else 2):
        return terminated
    # A `timeouts` that is set at every termination marks episode ends, and only the length tells them apart.
    marks_all_ends = not (terminated & ~timeouts).any()
    return terminated & ~(at_limit if marks_all_ends else timeouts)


def _measure_episodes(last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the last row of each episode, and its length."""
    ends = np.flatnonzero(last)
    return ends, np.diff(ends, prepend=-1)
