"""OGBench's datasets, made again with the scripted policies in its package: point mazes and manipulation."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Mapping
from typing import Any

import numpy as np

from paceline.envs import from_ogbench
from paceline.envs.gymnasium_bank import OwnGlobalGenerator, make_registered
from paceline.errors import InputError
from paceline.maths.random import Purpose, host_seed

Rows = dict[str, np.ndarray]
_STACKING = {"single": (0, 0), "double": (0, 0.25), "triple": (0.05, 0.35), "quadruple": (0.1, 0.5)}
_NOISE = np.array([1, 1, 1, 3, 10])
_STITCH_CELLS = 4


def episodes(name: str, options: Mapping[str, Any], seed: int, check_interrupt: Callable[[], None]) -> Generator[Rows]:
    """Yield episodes of the task `name` without end, in OGBench's layout.

    `options` are the env's, `seed` seeds the episodes, and `check_interrupt` is called before each step and may raise.
    """
    world, kind = from_ogbench.parse(name).group("env", "kind")
    is_maze = world.startswith("pointmaze") and kind in ("navigate", "stitch")
    has_arm = world.removeprefix("visual-").startswith(("cube", "scene", "puzzle")) and kind in ("play", "noisy")
    if not (is_maze or has_arm):
        raise InputError(
            f"There is no script for {world}-{kind}. Point mazes have navigate and stitch; cubes, scene and "
            "puzzles have play and noisy."
        )
    given: dict[str, Any] = {"terminate_at_goal": False, "max_episode_steps": 201 if kind == "stitch" else 1_001}
    given |= {} if is_maze else {"mode": "data_collection"}
    env = OwnGlobalGenerator(
        make_registered(from_ogbench.spec_of(f"{world}-v0"), **{**given, **options}), in_steps=False
    )
    with contextlib.closing(env):
        for number in itertools.count():
            episode_seed = host_seed(seed, Purpose.COLLECTION, number)
            script = (_in_maze if is_maze else _manipulating)(env, world, kind, episode_seed)
            rows = env.drawing(_played, env, script, check_interrupt)
            if "scene" not in world or _cube_stays_in_view(rows["qpos"]):
                yield rows


Script = tuple[Any, dict[str, Any], Callable[[Any, dict[str, Any]], np.ndarray]]
"""The first observation and `info`, and the policy."""


def _played(env: Any, script: Script, check_interrupt: Callable[[], None]) -> Rows:
    (obs, info, policy), rows, ended = script, [], False
    while not ended:
        check_interrupt()
        action = np.clip(policy(obs, info), -1, 1)
        row = {"observations": obs if obs.dtype == np.uint8 else np.float32(obs), "actions": np.float32(action)}
        obs, _, terminated, truncated, info = env.step(action)
        ended = terminated or truncated
        row |= {key: np.float32(info[f"prev_{key}"]) for key in ("qpos", "qvel")}
        buttons = {"button_states": info["prev_button_states"]} if "prev_button_states" in info else {}
        rows.append(row | {"terminals": ended} | buttons)
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def _in_maze(env: Any, world: str, kind: str, seed: int) -> Script:
    maze, random = env.unwrapped, np.random.default_rng(seed)
    free = {(int(i), int(j)) for i, j in np.argwhere(maze.maze_map == 0)}

    def any_of(cells: Any) -> tuple[int, int]:
        return sorted(cells)[random.integers(len(cells))]

    def around(i: int, j: int) -> list[tuple[int, int]]:
        return [(i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)]

    corridors = ([True, True, False, False], [False, False, True, True])
    goals = [cell for cell in free if [each in free for each in around(*cell)] not in corridors]
    start = any_of(free)
    if kind == "stitch":
        seen, goals = {start}, {start}
        for _ in range(_STITCH_CELLS):
            goals = {each for cell in goals for each in around(*cell) if each in free} - seen or goals
            seen |= goals

    def policy(obs: Any, info: dict[str, Any]) -> np.ndarray:
        if kind == "navigate" and info.get("success"):
            maze.set_goal(any_of(goals))
        way = maze.get_oracle_subgoal(maze.get_xy(), maze.cur_goal_xy)[0] - maze.get_xy()
        return way / (np.linalg.norm(way) + 1e-6) + random.normal(0, 0.5, 2)

    return *env.reset(seed=seed, options={"task_info": {"init_ij": start, "goal_ij": any_of(goals)}}), policy


def _manipulating(env: Any, world: str, kind: str, seed: int) -> Script:
    random, is_puzzle = np.random.default_rng(seed), "puzzle" in world
    stacking = random.uniform(*_STACKING.get(world.rpartition("-")[2], (0.5, 0.5)))
    spread, oracle = random.uniform(0, 0.1) * _NOISE, None

    def oracle_for(obs: Any, info: dict[str, Any]) -> Any:
        task, style = info["privileged/target_task"], "plan" if kind == "play" else "markov"
        options: dict[str, Any] = {"noise": 0.1, "noise_smoothing": 0.5} if kind == "play" else {"min_norm": 0.4}
        options |= {"gripper_always_closed": True} if is_puzzle else {}
        options |= {"max_step": 100} if (kind, task) == ("noisy", "cube") and "scene" in world else {}
        module = from_ogbench.package(f"manipspace.oracles.{style}.{task}_{style}")
        made = getattr(module, f"{task.title()}{style.title()}Oracle")(env=env, **options)
        made.reset(obs, info)
        return made

    def policy(obs: Any, info: dict[str, Any]) -> np.ndarray:
        nonlocal oracle
        if oracle is None or oracle.done:
            oracle = oracle_for(*((obs, info) if oracle is None else env.unwrapped.set_new_target(p_stack=stacking)))
        if kind == "noisy" and random.random() < (0.2 if is_puzzle else 0.1):
            return random.uniform(-1, 1, len(_NOISE))
        return oracle.select_action(obs, info) + (kind == "noisy") * random.normal(0, spread)

    return *env.reset(seed=seed), policy


def _cube_stays_in_view(qpos: np.ndarray) -> bool:
    across, height = qpos[:, 15], qpos[:, 16]
    return not ((across >= 0.29) | ((across <= -0.3) & ((height < 0.06) | (height > 0.08)))).any()
