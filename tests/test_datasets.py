"""Reading, checking and sampling datasets."""

import os
import pickle
from pathlib import Path

import gymnasium
import h5py
import jax
import numpy as np
import probes
import pytest
from cases import Case

import paceline
from paceline.datasets import fitting, flat
from paceline.datasets.sources import Source
from paceline.envs import sources
from paceline.envs.actions import Continuous
from paceline.envs.interface import Env
from paceline.envs.observations import Observations, Part
from paceline.envs.spaces import Spaces
from paceline.experience.mixture import Mixture
from paceline.experience.transition import Transition

REAL = Path(os.environ.get("PACELINE_DATA", Path(__file__).parents[2] / "shared" / "data"))
ENV = Env(name="line", spaces=Spaces(Observations((Part((1,)),)), Continuous((-10.0,), (10.0,), (1,))))


def column(*values):
    return np.float32(values)[:, None]


STEPS = {"observations": column(1, 2, 11, 12, 13), "actions": column(1, 2, 3, 4, 5), "rewards": np.arange(5.0)}
TERMINALS, TIMEOUTS = np.array([0, 1, 0, 0, 0]), np.array([0, 0, 0, 0, 1])
"""An episode of two steps that terminates, and one of three that is cut off."""


def table(arrays, time_limit=None, stack=1, n_step=1):
    """Each transition's observation, action, rewards, successor, termination, and next action or None."""
    tables = fitting.tables(flat.read_arrays("data", arrays, time_limit), ENV)
    batch = tables.read(np.arange(len(tables.picks)), stack, n_step)
    action, next_action = (np.round(10 * x[:, 0]).tolist() for x in (batch.action, batch.next_action))
    obs, next_obs = (x[0].squeeze().tolist() for x in (batch.obs, batch.next_obs))
    rewards = batch.apply_discount(1.0, np.asarray).reward.tolist()
    next_action = [each if known else None for each, known in zip(next_action, batch.knows_next, strict=True)]
    return [*zip(obs, action, rewards, next_obs, batch.terminated.tolist(), next_action, strict=True)]


def test_with_successors_every_step_is_kept():
    arrays = STEPS | {"terminals": TERMINALS, "timeouts": TIMEOUTS, "next_observations": column(2, 3, 12, 13, 14)}
    first = [(1, 1, 0, 2, False, 2), (2, 2, 1, 3, True, None)]
    assert table(arrays) == [*first, (11, 3, 2, 12, False, 4), (12, 4, 3, 13, False, 5), (13, 5, 4, 14, False, None)]
    assert table(arrays, stack=2, n_step=2)[1:] == [
        ([1, 2], 2, 1, [2, 3], True, None),
        ([11, 11], 3, 5, [12, 13], False, 5),
        ([11, 12], 4, 7, [13, 14], False, None),
        ([12, 13], 5, 4, [13, 14], False, None),
    ]
    shuffled = {key: x[[3, 0, 4, 2, 1]] for key, x in arrays.items()}
    assert sorted(row[:5] for row in table(shuffled)) == [row[:5] for row in table(arrays)]


@pytest.mark.parametrize(
    ("flags", "time_limit"),
    [
        ({"terminals": TERMINALS[:, None], "timeouts": TIMEOUTS}, None),
        ({"terminated": TERMINALS == 1, "truncated": TIMEOUTS == 1}, None),
        ({"terminals": [1.0, 1, 0, 0, 0], "episode_terminals": TERMINALS + TIMEOUTS}, None),
        ({"dones": TERMINALS + TIMEOUTS}, 3),
        ({"dones": TERMINALS + TIMEOUTS}, None),
        ({"episode_starts": [1, 0, 1, 0, 0]}, 3),
        ({"terminals": TERMINALS + TIMEOUTS, "masks": 1 - TERMINALS}, None),
        ({"terminals": TERMINALS}, 3),
        ({"terminal": TERMINALS + TIMEOUTS}, 3),
        ({"terminals": TERMINALS, "timeouts": TIMEOUTS, "qpos": np.zeros((5, 2))}, None),
    ],
    ids=str,
)
def test_without_successors_no_step_is_joined_to_the_next_episode(flags, time_limit):
    first = [(1, 1, 0, 2, False, 2), (2, 2, 1, 2, True, None)]
    assert table(STEPS | flags, time_limit) == [*first, (11, 3, 2, 12, False, 4), (12, 4, 3, 13, False, 5)]


def test_one_flag_is_not_guessed_at_in_scattered_rows():
    arrays = STEPS | {"next_observations": STEPS["observations"] + 0.5}
    with pytest.raises(paceline.InputError, match="not in episodes"):
        table(arrays | {"dones": TERMINALS})
    assert all(row[4] for row in table(arrays | {"dones": np.ones(5)}))
    with pytest.raises(paceline.InputError, match="frame_stack needs whole episodes"):
        paceline.show("bc", "none", data=arrays | {"terminals": TERMINALS}, frame_stack=2)


@pytest.mark.parametrize("key", ["terminals", "dones"])
def test_time_limits_that_no_flag_marks_are_counted(key):
    rows = table(STEPS | {key: np.array([0, 0, 0, 0, 1])}, time_limit=3)
    assert [(row[0], row[4]) for row in rows] == [(1, False), (2, False), (12, False), (13, True)]
    assert [row[0] for row in table(STEPS | {key: np.zeros(5)}, time_limit=2)] == [1, 11]


def test_ant_maze_plays_on_past_its_goal():
    with h5py.File(name := "antmaze-umaze-v2.hdf5", "w") as file:
        file.update(STEPS | {"terminals": TERMINALS, "timeouts": TIMEOUTS, "metadata/algorithm": "waypoints"})
    shown = paceline.show(name)
    assert (shown["episodes"], shown["terminations"], shown["return"]["mean"]) == (1, 1, 10)


def test_stride_keeps_true_successors_and_held_out_episodes_stay_apart():
    env = sources.resolve(probes.Host(probes.Counter(), "discrete"), {})
    whole = fitting.tables(flat.read_arrays("data", probes.recorded(probes.Counter(), "discrete"), None), env)
    training, held_out = (each.read(np.arange(len(each.picks)), 1) for each in fitting.split(whole, 4, 3, 2))
    assert training.obs[0][:, 1, 0].tolist() == [0, 3, 6] * 4 and training.next_obs[0][:3, 1, 0].tolist() == [1, 4, 7]
    starts = [set(batch.obs[0][:, 0, 0].tolist()) for batch in (training, held_out)]
    assert (len(starts[0]), len(starts[1]), len(starts[0] | starts[1])) == (4, 2, 6)


@pytest.mark.parametrize(("mixing", "share"), [("by size", 0.8), ("halves", 0.5)])
def test_mixture_draws_from_each_store_in_its_share_and_knows_next_actions(mixing, share):
    store = Mixture(ENV.spaces, 1, 4_000, 4_000, 0, 0, 1.0, mixing=mixing, data_rows=16)
    ring, no = store.init(), np.zeros((1, 1), bool)
    for i in range(4):
        value = np.full((1, 1, 1), 100.0 + i, np.float32)
        ring = store.add(ring, Transition((value,), value, value[0], (value + 1,), no, no | (i == 1)), np.uint32(i))
    tables = fitting.tables(flat.read_arrays("data", STEPS | {"dones": TIMEOUTS}, None), ENV)
    old = store.from_data(jax.device_put(tables), np.uint32(0), np.uint32(0))
    batch = jax.tree.map(np.asarray, store.mixed(old, ring, store.draw(jax.random.key(0))[0], np.uint32(3)))
    is_new = batch.obs[0][:, 0] >= 100
    assert 1 - is_new.mean() == pytest.approx(share, abs=0.02)
    np.testing.assert_array_equal(batch.reward >= 100, is_new)
    known = is_new & batch.knows_next
    assert set(zip(batch.action[known, 0], batch.next_action[known, 0], strict=True)) == {(100, 101), (102, 103)}


@pytest.mark.parametrize(
    ("name", "episodes", "steps", "terminations", "mean"),
    [
        ("minari/D4RL/door/human-v2", 25, 6_729, 0, 802.8),
        ("pendulum_v1.1.0.h5", 500, 99_500, 0, -180.5),
        ("cartpole_v1.1.0.h5", 1_582, 99_866, 1_448, 63.1),
        ("expert_pendulum.npz", 100, 20_000, 0, -149.9),
    ],
)
def test_real_files(name, episodes, steps, terminations, mean):
    if not (REAL / name).exists():
        pytest.skip("no real datasets; name their folder in PACELINE_DATA")
    shown = paceline.show(REAL / name)
    assert (shown["episodes"], shown["steps"], shown["terminations"]) == (episodes, steps, terminations)
    assert shown["return"]["mean"] == pytest.approx(mean, abs=0.05)


def pendulum(**changes):
    arrays = {"observations": np.zeros((6, 3)), "actions": np.zeros((6, 1)), "rewards": np.zeros(6)}
    arrays |= {"terminals": np.zeros(6), "timeouts": np.array([0, 0, 1, 0, 0, 1])} | changes
    return {key: x for key, x in arrays.items() if x is not None}


def with_one(value, shape):
    array = np.zeros(shape)
    array[4] = value
    return array


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": np.zeros((6, 4))}, r"observations of shape \(4,\), and those of gym:Pendulum-v1 are \(3,\)"),
        ({"observations": with_one(np.nan, (6, 3))}, "NaN or infinity in observations, at step 1 of episode 1"),
        ({"observations": with_one(1e300, (6, 3))}, "no float32 in observations, at step 1 of episode 1"),
        ({"observations": {"angle": np.zeros((6, 3))}}, "observes one array, and .* has angle"),
        ({"rewards": with_one(np.inf, 6)}, "in rewards, at step 1 of episode 1"),
        ({"actions": with_one(2.5, (6, 1))}, "past the bounds .* in actions, at step 1 of episode 1"),
        ({"rewards": np.zeros(5)}, "5 rows of rewards and 6 of actions"),
        ({"rewards": None}, "no rewards, which iql needs"),
        ({"actions": None}, "has no actions"),
        ({"terminals": None, "timeouts": None}, "where episodes end"),
        ({"timeouts": np.arange(6)}, "timeouts should be one flag a step"),
    ],
)
def test_faulty_data_is_refused_by_key_and_episode(changes, message):
    with pytest.raises(paceline.InputError, match=message):
        paceline.train("iql", "gym:Pendulum-v1", data=pendulum(**changes))
    assert not Path("runs").exists()


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("exploded"),)


def test_pickles_are_never_loaded():
    np.savez("inside.npz", **pendulum(observations=np.array([Bomb()] * 6)))
    for name in ("whole.pkl", "renamed.npz"):
        Path(name).write_bytes(pickle.dumps(Bomb()))
    for name in ("inside.npz", "whole.pkl", "renamed.npz"):
        with pytest.raises(paceline.InputError, match="pickle"):
            paceline.show(name)
    assert not Path("exploded").exists()


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "message"),
    [
        ("sac", "Pendulum-v1", {"data": pendulum()}, "sac has no setting data, as it reads no dataset. Use gfp"),
        ("ppo", "none", {}, "cannot have none"),
        ("gfp", "Pendulum-v1", {}, "Give data=FILE"),
        ("gfp", "Pendulum-v1", {"data": "nowhere.h5"}, r"There is no file nowhere\.h5"),
        ("gfp", "Pendulum-v1", {"data": pendulum(), "target_agg": "flow"}, "should be 'actor', 'vabc'"),
        ("gfp", "Pendulum-v1", {"data": pendulum(), "crop_chance": 0.5}, "crop_chance does nothing"),
        ("gfp", "none", {"data": pendulum(), "steps": 10}, "needs an env"),
        ("bc", "Pendulum-v1", {"data": pendulum(), "steps": 10}, "from the dataset alone"),
        ("bc", "Pendulum-v1", {"data": pendulum(), "data_episodes": 3}, "has 2 episodes"),
        ("iq-learn", "Pendulum-v1", {"data": pendulum(), "gradient_penalty": 10}, "needs the learner's own steps"),
        ("iq-learn", "Pendulum-v1", {"data": pendulum(), "reward_scale": 2}, "reward_scale does nothing"),
    ],
)
def test_refusals(algorithm, env, settings, message):
    with pytest.raises(paceline.InputError, match=message):
        paceline.train(algorithm, env, **settings)


def test_missing_download_says_which_file_to_put_where(monkeypatch, tmp_path):
    def offline(*given):
        raise OSError("no network")

    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.setattr("ogbench.download_datasets", offline)
    monkeypatch.setattr("minari.download_dataset", offline)
    with pytest.raises(paceline.InputError, match=r"pointmaze-medium-navigate-v0-val\.npz in .*\.ogbench/data"):
        paceline.train("gfp", "ogbench:pointmaze-medium-navigate-singletask-task3-v0")
    with pytest.raises(paceline.InputError, match=r"main_data\.hdf5 in .*D4RL/pen/human-v2/data"):
        paceline.train("gfp", "minari:D4RL/pen/human-v2")


@pytest.mark.parametrize(
    ("algorithm", "data", "expected"),
    [
        ("gfp", "ogbench:cube-double-play-singletask-task2-v0", {"eta_temperature": 0.01, "target_agg": "mean"}),
        ("fql", "ogbench:cube-double-play-singletask-v0", {"alpha": 300}),
        ("fql", "ogbench:cube-double-noisy-singletask-v0", {"alpha": 10}),
        ("fql", "ogbench:visual-cube-double-play-singletask-task4-v0", {"alpha": 100, "frame_stack": 3}),
        ("fql", "ogbench:humanoidmaze-large-navigate-singletask-v0", {"discount": 0.999, "flow_steps": 30}),
        ("gfp", "minari:D4RL/pen/cloned-v2", {"alpha": 1, "eta_temperature": 1e-4}),
        ("rebrac", "minari:mujoco/hopper/medium-v0", {"actor_alpha": 0.3, "batch_size": 1024}),
        ("gfp", "Ant_maze_big-maze_noisy_multistart_True_multigoal_True_sparse_fixed.hdf5", {"reward_shift": -1}),
        ("fql", "pen-expert-v1.hdf5", {"alpha": 3000}),
        ("fql", "pendulum-expert-v1.hdf5", {}),
    ],
)
def test_presets_go_by_the_parsed_name(algorithm, data, expected):
    layers = paceline.settings.layers.preset_layers([algorithm], [Source(data).presets], None)
    values = {key: value for layer in layers for key, value in layer.values.items()}
    assert expected.items() <= values.items() and bool(values) == bool(expected)


def test_benchmarks_files_keep_rlpd_online_and_are_refused_in_another_env():
    with h5py.File(name := "hopper_expert-v2.hdf5", "w") as file:
        file.update(pendulum(observations=np.zeros((6, 11)), actions=np.zeros((6, 3))))
    for algorithm, updates in (("rlpd", 0), ("iq-learn", 0), ("iql", 1_000_000)):
        shown = paceline.show(algorithm, "gym:Hopper-v5", data=Path(name), **{"hidden": [2]})
        assert shown["settings"]["offline_updates"]["value"] == updates
    with pytest.raises(paceline.InputError, match="is data of hopper"):
        paceline.train("iql", "gym:Walker2d-v5", data=name)


def test_every_preset_names_real_settings():
    from paceline.settings.run import RunSettings
    from paceline.settings.text import read_file

    for family in ("ogbench", "minari", "d4rl", "fast"):
        presets = read_file(Path(paceline.__file__).parent / "settings" / "presets" / f"{family}.yaml")
        for section in (presets, *presets.pop("tasks", {}).values()):
            for name, values in section.items():
                known = Case(name.replace("all", "gfp"), "", "").algorithm.model_fields.keys() | RunSettings.names()
                assert values.keys() <= {"lr", *known}, (family, name)


def test_d4rl_score_is_only_given_to_the_files_own_env():
    from paceline.datasets import d4rl

    hopper, other = (sources.resolve(gymnasium.spec(task).id, {}) for task in ("Hopper-v5", "Pendulum-v1"))
    assert d4rl.with_score(hopper, "hopper_medium-v2.hdf5").score({"return": 3234.3}) == pytest.approx(100)
    assert d4rl.with_score(other, "pen-human-v1.hdf5").score is d4rl.with_score(hopper, "hopper.h5").score is None
