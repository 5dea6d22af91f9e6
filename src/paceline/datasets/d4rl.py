"""What the name of a D4RL file says. Fu et al. (2020). https://arxiv.org/abs/2004.07219"""

import dataclasses
import re
from pathlib import Path

from paceline.envs.interface import Env, normalized_score
from paceline.envs.reference_scores import TASKS, get_reference_returns

_KINDS = "random|medium|expert|medium-replay|medium-expert|full-replay|human|cloned|complete|partial|mixed"
_MAZES = {"u-maze": "umaze", "big-maze": "medium", "hardest-maze": "large"}


def tasks(file: str) -> tuple[str, ...]:
    """Its env and then the task itself; nothing if the name is not one of D4RL's.

    >>> tasks("data/hopper_medium_replay-v2.hdf5"), tasks("pendulum-expert-v1.hdf5")
    (('hopper', 'hopper-medium-replay'), ())
    >>> tasks("Ant_maze_big-maze_noisy_multistart_True_multigoal_False_sparse_fixed.hdf5")
    ('antmaze', 'antmaze-medium')
    """
    name = Path(file).stem.lower().replace("_", "-")
    if maze := re.fullmatch(rf"ant-maze-({'|'.join(_MAZES)})-noisy-.*|antmaze-(umaze|medium|large)(-\w+)?-v\d", name):
        return "antmaze", f"antmaze-{maze[2] or _MAZES[maze[1]]}"
    found = re.fullmatch(rf"({'|'.join(TASKS)})-({_KINDS})-v\d", name)
    return (found[1], f"{found[1]}-{found[2]}") if found else ()


def env_named(env: Env) -> str | None:
    found = re.fullmatch(rf"(?:adroithand|franka)?({'|'.join(TASKS)})([-_].*)?", (env.task or "").lower())
    return found[1] if found and env.score is None else None


def with_score(env: Env, file: str | None) -> Env:
    """The normalised score, if the env is the file's by name and there are reference returns for its time limit."""
    name = env_named(env)
    if name and name in tasks(file or "") and (references := get_reference_returns(name, env.time_limit, "d4rl")):
        return dataclasses.replace(env, score=normalized_score(*references))
    return env
